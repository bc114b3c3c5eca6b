//! The tools that the server has listed, and the proxy's policy for each tool.

use std::collections::BTreeMap;
use std::sync::Arc;

use idempotency_check::Json;
use idempotency_check::tools::{Rule, Rules};

use super::message::get_string;
use super::schema::Schema;

/// The latest definition of each tool, by name.
#[derive(Default)]
pub struct ToolList(BTreeMap<String, Arc<Tool>>);

pub struct Tool {
    is_read_only: bool,
    pub input_schema: Schema,
    /// A client rejects a result that violates this schema, unless the result has `isError`.
    pub output_schema: Option<Schema>,
}

/// How the proxy handles the calls of a tool.
pub enum ToolPolicy<'a> {
    Guarded(&'a Rule),
    /// Forwarded without a claim, because an entry of `unguarded` matches the tool.
    Unguarded,
    /// Forwarded without a claim, because the server sets `readOnlyHint`.
    ReadOnly,
    Refused,
}

impl ToolList {
    /// Adds the tools in `page`, which is one result of `tools/list`.
    pub fn add_page(&mut self, page: &Json) {
        for definition in page.field("tools").iter().flat_map(Json::items) {
            if let Some(name) = get_string(&definition, "name") {
                self.0.insert(name, Arc::new(Tool::from_json(&definition)));
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<Arc<Tool>> {
        self.0.get(name).cloned()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tool)> {
        self.0.iter().map(|(name, tool)| (name.as_str(), &**tool))
    }
}

impl Tool {
    fn from_json(definition: &Json) -> Self {
        let annotations = definition.field("annotations");
        let read_only_hint = annotations.and_then(|annotations| annotations.field("readOnlyHint"));
        let parse_schema = |key| {
            let schema = definition.field(key).filter(|schema| !schema.is_null());
            schema.as_ref().map(Schema::from_json)
        };
        Self {
            is_read_only: read_only_hint.is_some_and(|hint| hint.is_true()),
            input_schema: parse_schema("inputSchema").unwrap_or_default(),
            output_schema: parse_schema("outputSchema"),
        }
    }
}

impl<'a> ToolPolicy<'a> {
    /// `tool` is `None` if the server has not listed a tool named `tool_name`.
    pub fn new(rules: &'a Rules, server_name: &str, tool_name: &str, tool: Option<&Tool>) -> Self {
        match rules.for_mcp_tool(server_name, tool_name) {
            Some(rule) => Self::Guarded(rule),
            None if rules.is_unguarded(server_name, tool_name) => Self::Unguarded,
            None if tool.is_some_and(|tool| tool.is_read_only) => Self::ReadOnly,
            None => Self::Refused,
        }
    }
}
