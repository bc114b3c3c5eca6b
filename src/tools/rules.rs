//! The rules file: which tools are guarded, and which the proxy forwards without a claim.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::name::{self, normalize_name};
use super::raw_rule::RawRule;
use super::rule::Rule;
use super::unguarded::UnguardedPattern;
use crate::{Error, Input, Json, Namespace, Result};

/// The content of one rules file.
#[derive(Debug, Default)]
pub struct Rules {
    /// The key is the normalized name of the rule.
    tools: BTreeMap<String, Rule>,
    unguarded: Vec<UnguardedPattern>,
}

// Unknown keys are rejected, because a misspelled key would silently disable a guard.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawRulesFile {
    tools: BTreeMap<String, RawRule>,
    #[serde(default)]
    unguarded: Vec<String>,
    #[serde(rename = "$schema")]
    _schema: Option<String>,
}

impl Rules {
    /// Reads the rules file at `path`. Fails if any rule or any entry of `unguarded` is invalid.
    pub fn read(path: &Path) -> Result<Self> {
        let input = Input::File(path.into());
        let source = Json::read(&input)?;
        let mut raw_file: RawRulesFile =
            serde_json::from_str(source.as_str()).map_err(|error| {
                Error::invalid_input("invalid-rules", &error)
                    .with_context(&input)
                    .with_hint("see docs/agents.md")
                    .with_source(error)
            })?;
        let add_context =
            |name: &str, error: Error| error.with_context(format_args!("{input}: {name:?}"));

        let Some(tools) = source.field("tools") else {
            let error = Error::invalid_input("invalid-rules", "expected an object of rules");
            return Err(add_context("tools", error));
        };
        let mut rules = Self::default();
        for (name, rule_source) in tools.fields() {
            if let Some(raw_rule) = raw_file.tools.remove(&*name) {
                rules
                    .add_rule(&name, raw_rule, &rule_source)
                    .map_err(|error| add_context(&name, error))?;
            }
        }
        for entry in raw_file.unguarded {
            rules
                .add_unguarded_pattern(&entry)
                .map_err(|error| add_context(&entry, error))?;
        }
        Ok(rules)
    }

    fn add_rule(&mut self, name: &str, raw_rule: RawRule, source: &Json) -> Result<()> {
        let rule = Rule::new(name, raw_rule, source)?;
        match self.tools.insert(normalize_name(name), rule) {
            Some(_) => Err(Error::invalid_input(
                "duplicate-rule",
                "another rule names the same tool",
            )
            .with_hint("remove one of the two rules")),
            None => Ok(()),
        }
    }

    fn add_unguarded_pattern(&mut self, entry: &str) -> Result<()> {
        let pattern = UnguardedPattern::new(entry)?;
        let mut rule_names = self.tools.values().map(Rule::name);
        if let Some(rule_name) = rule_names.find(|name| pattern.matches_rule(name)) {
            return Err(Error::invalid_input(
                "unguarded-matches-rule",
                format_args!(
                    "this entry of \"unguarded\" also matches the rule {rule_name:?}, and would \
                     hide a misspelling in that rule"
                ),
            )
            .with_hint("make the entry match fewer tools"));
        }
        self.unguarded.push(pattern);
        Ok(())
    }

    /// Puts `namespace` and a slash before every id that the rules build.
    #[must_use]
    pub fn with_namespace(mut self, namespace: Option<&Namespace>) -> Self {
        if let Some(namespace) = namespace {
            for rule in self.tools.values_mut() {
                rule.template = rule.template.clone().with_namespace(namespace);
            }
        }
        self
    }

    /// Returns an error if any rule has no `succeeded`.
    #[doc(hidden)]
    pub fn ensure_criteria(&self) -> Result<()> {
        self.tools.values().try_for_each(Rule::ensure_criterion)
    }

    /// Finds the rule for `tool`, which is the name in a harness's event. Fails if the harness has
    /// abbreviated the name so that two rules match.
    pub fn for_tool(&self, tool: &str) -> Result<Option<&Rule>> {
        let aliases = name::list_aliases(tool);
        if let Some(rule) = aliases.iter().find_map(|alias| self.get_rule(alias)) {
            return Ok(Some(rule));
        }
        let rules = self.tools.values();
        let mut candidates = rules.filter(|rule| name::may_abbreviate(tool, rule.name()));
        match (candidates.next(), candidates.next()) {
            (Some(first), Some(second)) => Err(Error::invalid_input(
                "ambiguous-tool-name",
                format_args!(
                    "{tool:?} may be {:?} or {:?}, which are both guarded",
                    first.name(),
                    second.name()
                ),
            )
            .with_hint("use the proxy for these tools")),
            (rule, _) => Ok(rule),
        }
    }

    /// Finds the rule for `tool`, which is the name in the tool list of `server`.
    pub fn for_mcp_tool(&self, server: &str, tool: &str) -> Option<&Rule> {
        self.get_rule(&name::format_mcp_name(server, tool))
    }

    /// Whether an entry of `unguarded` matches `tool` of `server`.
    pub fn is_unguarded(&self, server: &str, tool: &str) -> bool {
        let mut patterns = self.unguarded.iter();
        patterns.any(|pattern| pattern.matches_tool(server, tool))
    }

    /// Returns the rules that are named `mcp__SERVER__TOOL`, where SERVER is `server`.
    pub fn of_server(&self, server: &str) -> impl Iterator<Item = &Rule> {
        let rules = self.tools.values();
        rules.filter(move |rule| name::strip_server(rule.name(), server).is_some())
    }

    fn get_rule(&self, name: &str) -> Option<&Rule> {
        self.tools.get(&normalize_name(name))
    }
}
