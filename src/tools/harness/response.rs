//! Extracts a tool's output from the response format of each harness.

use crate::Json;
use crate::tools::{Ending, Part, Response};

const STILL_RUNNING: Ending =
    Ending::Unfinished("the call was moved to the background, and may still be running");
const INTERRUPTED: Ending = Ending::Unfinished("the command was interrupted");
const COMMAND_FAILED: Ending = Ending::Failed("the command failed");

const SHELL_TOOLS: [&str; 4] = ["bash", "shell", "exec_command", "run_shell_command"];

/// The prefixes of the status lines that Gemini CLI adds to a command's output. Codex adds none.
/// The first match wins. An interrupted command also has an exit code, so that prefix is last.
const STATUS_PREFIXES: [(&str, Ending); 5] = [
    ("Command moved to background", STILL_RUNNING),
    ("Command is running in background", STILL_RUNNING),
    ("Command was ", INTERRUPTED),
    ("Signal: ", INTERRUPTED),
    ("Exit Code: ", COMMAND_FAILED),
];

/// Parses the `tool_response` or `tool_result` of an event, in the format of any harness.
pub fn parse_response(tool_name: &str, response: Json) -> Response {
    let (mut parts, mut ending) = if response.is_array() {
        (parse_content_blocks(&response), Ending::Returned)
    } else if let Some(content) = response.field("llmContent") {
        (parse_content_blocks(&content), Ending::Returned)
    } else if let Some(result_type) = response.field("result_type") {
        parse_copilot_result(&response, &result_type)
    } else if is_mcp_result(&response) {
        let Response { parts, ending, .. } = Response::of_mcp(response.clone());
        (parts, ending)
    } else if let Some(stdout) = get_string(&response, "stdout") {
        parse_claude_shell_result(&response, stdout)
    } else {
        // The response is a string, or the object that a built-in tool returned.
        (vec![Part::Value(response.clone())], Ending::Returned)
    };

    let texts = Vec::from_iter(parts.iter().filter_map(extract_text));
    if texts.iter().any(|text| is_background_notice(text)) {
        ending = STILL_RUNNING;
    }
    // Only Claude Code, whose response has `stdout`, sends a separate event for a failed command.
    let lacks_exit_code = is_shell_tool(tool_name) && response.field("stdout").is_none();
    if lacks_exit_code {
        if ending == Ending::Returned {
            ending = parse_status_lines(&texts);
        }
        let displayed_text = get_string(&response, "returnDisplay");
        parts = Vec::from_iter(texts.into_iter().chain(displayed_text).map(Part::Prose));
    }
    Response {
        lacks_exit_code,
        ..Response::new(response, parts, ending)
    }
}

fn is_mcp_result(response: &Json) -> bool {
    response
        .field("content")
        .as_ref()
        .is_some_and(Json::is_array)
        || response.field("structuredContent").is_some()
}

/// Parses the content of Claude Code or Gemini CLI: a string, a text block, or an array of either.
fn parse_content_blocks(content: &Json) -> Vec<Part> {
    let parse_block = |block: Json| {
        let text = block.field("text").unwrap_or(block).string()?;
        let text = strip_gemini_tags(&text).unwrap_or(&text);
        Some(Part::Value(Json::from(text)))
    };
    let blocks = content.items().chain([content.clone()]);
    blocks.filter_map(parse_block).collect()
}

fn strip_gemini_tags(text: &str) -> Option<&str> {
    text.strip_prefix("<untrusted_context>\n")?
        .strip_suffix("\n</untrusted_context>")
}

fn parse_copilot_result(response: &Json, result_type: &Json) -> (Vec<Part>, Ending) {
    let text = response.field("text_result_for_llm").map(Part::Value);
    let ending = match result_type.string().as_deref() {
        Some("success") => Ending::Returned,
        Some("failure") => Ending::Failed("the tool call failed"),
        _ => Ending::Unfinished("the tool call did not complete"),
    };
    (Vec::from_iter(text), ending)
}

fn parse_claude_shell_result(response: &Json, stdout: String) -> (Vec<Part>, Ending) {
    let is_set = |key| {
        let value = response.field(key);
        value.is_some_and(|value| !value.is_null() && !value.is_false())
    };
    let ending = if is_set("backgroundTaskId") {
        STILL_RUNNING
    } else if is_set("interrupted") {
        INTERRUPTED
    } else if is_set("returnCodeInterpretation") {
        // For a few programs, such as grep, Claude Code reports exit code 1 only in this field.
        COMMAND_FAILED
    } else {
        Ending::Returned
    };
    let parts = vec![Part::Value(response.clone()), Part::Prose(stdout)];
    (parts, ending)
}

fn get_string(object: &Json, key: &str) -> Option<String> {
    object.field(key)?.string()
}

fn extract_text(part: &Part) -> Option<String> {
    match part {
        Part::Value(value) => value.string(),
        Part::Prose(text) => Some(text.clone()),
    }
}

/// Whether `text` is the notice that Claude Code returns for a slow MCP call. The notice contains
/// the tool's name, which may match the text of a rule's `succeeded`.
fn is_background_notice(text: &str) -> bool {
    text.starts_with("MCP tool \"") && text.contains("is still running")
}

fn is_shell_tool(tool_name: &str) -> bool {
    let mut shells = SHELL_TOOLS.iter();
    shells.any(|shell| shell.eq_ignore_ascii_case(tool_name))
}

fn parse_status_lines(texts: &[String]) -> Ending {
    let has_status_line = |prefix: &str| {
        let mut lines = texts.iter().flat_map(|text| text.lines());
        lines.any(|line| line.starts_with(prefix) && line != "Exit Code: 0")
    };
    STATUS_PREFIXES
        .into_iter()
        .find(|(prefix, _)| has_status_line(prefix))
        .map_or(Ending::Returned, |(_, ending)| ending)
}
