//! Parses the hook events of Claude Code, Codex, Gemini CLI and Copilot CLI. Cursor's events are
//! parsed only far enough to block a call.

use crate::tools::{Response, Rule, full_name};
use crate::{Error, Json, Result};

/// When an event occurs, relative to the tool call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HookPhase {
    Before,
    /// The call has ended, and its response shows whether it failed.
    After,
    AfterFailure,
    /// The event concerns a call, but neither starts nor ends the call.
    Ignored,
    /// The event's name is not supported. The event may be the last chance to block a call.
    Unknown,
}

impl HookPhase {
    /// Accepts a truncated or malformed `event`, because the phase decides the exit code of the
    /// parse error.
    pub fn from_event(event: &[u8]) -> Option<Self> {
        Some(match &*Json::salvage(event, "hook_event_name")?.string()? {
            "PreToolUse" | "BeforeTool" => Self::Before,
            "PostToolUse" | "AfterTool" => Self::After,
            "PostToolUseFailure" => Self::AfterFailure,
            "PermissionRequest" | "PermissionDenied" => Self::Ignored,
            _ => Self::Unknown,
        })
    }
}

/// The fields of a hook event that describe the tool call.
#[derive(Default)]
pub struct CallEvent {
    pub tool_name: String,
    /// Gemini CLI sends no call id.
    pub call_id: Option<String>,
    arguments: Option<Json>,
    pub response: Option<Json>,
    error: Option<Json>,
    is_interrupted: bool,
}

impl CallEvent {
    /// Returns `None` if `event` names no tool.
    pub fn from_json(event: &Json) -> Option<Self> {
        let mut call = Self::default();
        let (mut tool_name, mut mcp_name, mut omits_server) = (None, None, false);
        for (key, value) in event.fields() {
            match &*key {
                "tool_name" => tool_name = value.string(),
                "tool_use_id" => call.call_id = value.string(),
                "tool_input" => call.arguments = Some(value),
                "tool_response" | "tool_result" => call.response = Some(value),
                "error" if !value.is_null() => call.error = Some(value),
                "is_interrupt" => call.is_interrupted = value.is_true(),
                // Gemini CLI abbreviates a long `tool_name`, but `mcp_context` has the full name.
                "mcp_context" => mcp_name = parse_mcp_context(&value),
                // In this event of Cursor, `tool_name` does not include the server's name.
                "hook_event_name" => {
                    omits_server = value.string().as_deref() == Some("beforeMCPExecution");
                }
                _ => {}
            }
        }
        call.tool_name = match mcp_name {
            Some(mcp_name) => mcp_name,
            None if omits_server => format!("MCP:{}", tool_name?),
            None => tool_name?,
        };
        Some(call)
    }

    /// Returns the error as a response, if the harness itself reports that the call failed.
    pub fn find_failure(&self, phase: HookPhase) -> Option<Response> {
        let gemini_failure = self
            .response
            .as_ref()
            .filter(|response| response.field("llmContent").is_some() && response.shows_failure());
        let error = match self.error.as_ref().or(gemini_failure) {
            Some(error) => error.clone(),
            None if phase == HookPhase::AfterFailure => Json::from("no reason given"),
            None => return None,
        };
        Some(if self.is_interrupted {
            Response::unfinished("the call was interrupted", error)
        } else {
            Response::of_error(error)
        })
    }

    pub fn arguments(&self) -> Result<&Json> {
        let arguments = self.arguments.as_ref();
        arguments.ok_or_else(|| {
            Error::invalid_input("event-field-missing", "the event has no tool_input")
        })
    }

    pub fn is_dry_run(&self, rule: &Rule) -> bool {
        // An event contains no schema, so the tool's supported arguments are unknown.
        self.arguments()
            .is_ok_and(|arguments| rule.is_dry_run(arguments, |_| None))
    }
}

/// Returns `mcp__SERVER__TOOL`.
fn parse_mcp_context(context: &Json) -> Option<String> {
    let server = context.field("server_name")?.string()?;
    let tool = context.field("tool_name")?.string()?;
    Some(full_name(&server, &tool))
}
