//! Guards the tool calls of an agent. The hook and the MCP proxy share this module.

mod call;
#[doc(hidden)]
pub mod cooldown;
mod dry_run;
#[doc(hidden)]
pub mod harness;
mod name;
mod normal_form;
mod outcome_criteria;
mod raw_rule;
mod response;
mod rule;
mod rules;
mod unguarded;

pub use call::ToolCall;
pub use name::format_mcp_name as full_name;
pub use response::{Ending, Part, Response};
pub use rule::Rule;
pub use rules::Rules;

/// The maximum size, in bytes, of a call of a guarded tool.
pub const LARGEST_CALL: usize = 64 << 20;
