//! `--check`: compares the rules with the tools that a server lists, and calls no tool.

mod listing;

use std::ffi::OsString;
use std::io::ErrorKind::NotFound;
use std::path::Path;
use std::process::ExitCode;

use idempotency_check::cli::exit::Exit;
use idempotency_check::cli::streams::{print_stderr, print_text};
use idempotency_check::tools::{self, Rule, Rules};
use idempotency_check::{Json, Result};

use super::tool_list::{Tool, ToolList, ToolPolicy};

const NEXT_STEPS: &str = r#"
For each refused tool that the agent needs:
- If the tool has an effect, add its rule to "tools". Replace {ARGUMENT} with the arguments that make
  two calls the same action, as in {payment} or {to:hash}.
  Fill in "succeeded" with a pattern, as in {"id": "*"}, or with text that only a success contains.
- If the tool may safely run twice, add its name to "unguarded".
"#;

/// Runs `--check`. The exit code is 2 if a rule names a tool or an argument that the server lacks.
pub fn check_rules(server_name: &str, rules_path: &Path, server_command: &[OsString]) -> ExitCode {
    let errors = try_check_rules(server_name, rules_path, server_command)
        .unwrap_or_else(|error| vec![error.to_string()]);
    for error in &errors {
        print_stderr(format_args!("error: {error}"));
    }
    if errors.is_empty() {
        Exit::Success.into()
    } else {
        Exit::Error.into()
    }
}

/// Prints the policy for each tool, and returns the errors in the rules.
fn try_check_rules(
    server_name: &str,
    rules_path: &Path,
    server_command: &[OsString],
) -> Result<Vec<String>> {
    let rules = match rules_path.metadata() {
        Err(error) if error.kind() == NotFound => Rules::default(),
        _ => Rules::read(rules_path)?,
    };
    let tools = listing::list_tools(server_command)?;
    print_text(&format_report(server_name, &rules, &tools))?;
    if rules.of_server(server_name).next().is_none() {
        print_stderr(format_args!(
            "warning: no rule names the server {server_name:?} yet, so the proxy would not start; \
             name a tool as mcp__{server_name}__TOOL"
        ));
    }
    Ok(find_rule_errors(server_name, &rules, &tools))
}

fn format_report(server_name: &str, rules: &Rules, tools: &ToolList) -> String {
    let (mut allowed, mut refused) = (String::new(), String::new());
    for (tool_name, tool) in tools.iter() {
        let full_name = Json::from(&*tools::full_name(server_name, tool_name));
        match ToolPolicy::new(rules, server_name, tool_name, Some(tool)) {
            ToolPolicy::Guarded(_) => allowed += &format!("guarded  {full_name}\n"),
            ToolPolicy::Unguarded => allowed += &format!("passes   {full_name} (unguarded)\n"),
            ToolPolicy::ReadOnly => allowed += &format!("passes   {full_name} (read-only)\n"),
            ToolPolicy::Refused => {
                let (arguments, rule) = (describe_arguments(tool), draft_rule(tool_name, tool));
                refused += &format!(
                    "refused  {full_name}\n    arguments: {arguments}\n    rule: {full_name}: {rule}\n"
                );
            }
        }
    }
    let next_steps = if refused.is_empty() { "" } else { NEXT_STEPS };
    [&allowed, &refused, next_steps].concat()
}

fn describe_arguments(tool: &Tool) -> String {
    match tool.input_schema.describe_properties() {
        description if description.is_empty() => "none".into(),
        description => description,
    }
}

/// Returns a rule with placeholders, since only an operator knows which arguments identify an action.
fn draft_rule(tool_name: &str, tool: &Tool) -> String {
    let id = Json::from(&*format!("{tool_name}:{{ARGUMENT}}"));
    let dry_run = ["dry_run", "dryRun"]
        .into_iter()
        .find(|argument| tool.input_schema.has_path(argument) == Some(true))
        .map(|argument| format!(r#", "dry_run": {{"{argument}": true}}"#))
        .unwrap_or_default();
    format!(r#"{{"id": {id}, "succeeded": {{}}{dry_run}, "keep_payload": true}}"#)
}

fn find_rule_errors(server_name: &str, rules: &Rules, tools: &ToolList) -> Vec<String> {
    let mut errors = Vec::from_iter(rules.ensure_criteria().err().map(|error| error.to_string()));
    let mut matched_rule_names = Vec::new();
    for (tool_name, tool) in tools.iter() {
        let Some(rule) = rules.for_mcp_tool(server_name, tool_name) else {
            continue;
        };
        matched_rule_names.push(rule.name());
        for argument in rule.arguments() {
            if tool.input_schema.has_path(argument) == Some(false) {
                errors.push(format!(
                    "the rule {:?} names the argument {argument:?}, which is not in the tool's \
                     input schema; the tool's arguments: {}",
                    rule.name(),
                    describe_arguments(tool)
                ));
            }
        }
    }
    for rule_name in rules.of_server(server_name).map(Rule::name) {
        if !matched_rule_names.contains(&rule_name) {
            errors.push(format!(
                "the rule {rule_name:?} names a tool that the server does not list; correct or \
                 remove the rule"
            ));
        }
    }
    errors
}
