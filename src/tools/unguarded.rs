//! An entry of `unguarded`: the tools of one server that the proxy forwards without a claim.

use super::name;
use crate::model::matches_wildcard;
use crate::{Error, Result};

/// `mcp__SERVER__TOOL`, where `*` in TOOL matches any text.
#[derive(Debug)]
pub struct UnguardedPattern(String);

impl UnguardedPattern {
    pub fn new(entry: &str) -> Result<Self> {
        match name::split_mcp_name(entry) {
            Some((server, tool)) if !server.contains('*') && !tool.is_empty() => {
                Ok(Self(entry.into()))
            }
            _ => Err(Error::invalid_input(
                "invalid-unguarded",
                "expected a server and its tools, as in mcp__billing__log_in or mcp__billing__list_*",
            )),
        }
    }

    pub fn matches_tool(&self, server: &str, tool: &str) -> bool {
        name::strip_server(&self.0, server)
            .is_some_and(|pattern| matches_wildcard(&fold_name(pattern), &fold_name(tool)))
    }

    /// Whether the pattern matches the tool that the rule `rule_name` guards.
    pub fn matches_rule(&self, rule_name: &str) -> bool {
        name::iter_mcp_splits(rule_name).any(|(server, tool)| self.matches_tool(server, tool))
    }
}

/// Folds case and punctuation. Unlike `name::normalize_name`, this function keeps a trailing
/// underscore, so that `list_*` does not match `listen`.
fn fold_name(name: &str) -> String {
    let is_separator = |character: char| character.is_ascii_punctuation() && character != '*';
    name.replace(is_separator, "_").to_ascii_lowercase()
}
