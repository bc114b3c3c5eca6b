//! Code that the two programs share: exit codes, argument parsers and output.

#![allow(missing_docs, reason = "this is not part of the library's API")]

#[cfg(feature = "cli")]
pub mod exit;
pub mod hint;
#[cfg(feature = "cli")]
pub mod messages;
#[cfg(feature = "cli")]
pub mod operands;
#[cfg(feature = "cli")]
pub mod streams;
#[cfg(feature = "cli")]
pub mod suggestion;
#[cfg(feature = "cli")]
pub mod terminal;
#[cfg(feature = "cli")]
pub mod timeline;
#[cfg(feature = "cli")]
pub mod usage;

#[cfg(feature = "cli")]
pub use usage::VERSION;

pub use crate::text::quote;
