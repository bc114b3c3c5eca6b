//! Adapters for the hook events and the tool responses of agent harnesses.

#![allow(missing_docs, reason = "only the hook uses this module")]

mod event;
mod response;

pub use event::{CallEvent, HookPhase};
pub use response::parse_response;
