//! Tool names. Each harness has its own representation of the same name.

/// Codex truncates a longer name, so only this many bytes of a normalized name are compared.
const MAX_NORMALIZED_BYTES: usize = 100;
/// The length to which older versions of Codex truncate a name.
const TRUNCATED_NAME_BYTES: usize = 64;
/// A hash of at least this many hex digits may replace the end of a truncated name.
const MIN_HASH_DIGITS: usize = 12;
/// Bounds the number of aliases of a name that has very many underscores.
const MAX_PLUGIN_NAME_WORDS: usize = 32;

/// Returns the normal form that all representations of `name` share. Representations differ in
/// letter case, in the number of underscores, and in which punctuation becomes an underscore.
pub fn normalize_name(name: &str) -> String {
    let words = name.split(|character: char| !character.is_ascii_alphanumeric());
    let mut normalized_name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_");
    normalized_name.truncate(MAX_NORMALIZED_BYTES);
    normalized_name.to_ascii_lowercase()
}

/// Returns `mcp__SERVER__TOOL`, which is how a rules file names a server's tool.
pub fn format_mcp_name(server: &str, tool: &str) -> String {
    format!("mcp__{server}__{tool}")
}

/// Whether `name` belongs to an MCP server's tool, and not to a built-in tool.
fn is_mcp_name(name: &str) -> bool {
    normalize_name(name).starts_with("mcp_")
}

fn strip_mcp_prefix(name: &str) -> Option<&str> {
    let (prefix, qualified_name) = name.split_once("__")?;
    prefix.eq_ignore_ascii_case("mcp").then_some(qualified_name)
}

/// Splits `mcp__SERVER__TOOL` into the shortest possible SERVER, and TOOL.
pub fn split_mcp_name(name: &str) -> Option<(&str, &str)> {
    iter_mcp_splits(name).next()
}

/// Returns every split of `mcp__SERVER__TOOL`, since SERVER may itself contain two underscores.
pub fn iter_mcp_splits(name: &str) -> impl Iterator<Item = (&str, &str)> {
    let qualified_name = strip_mcp_prefix(name).unwrap_or_default();
    qualified_name
        .match_indices("__")
        .map(|(index, separator)| {
            let tool_start = index + separator.len();
            (&qualified_name[..index], &qualified_name[tool_start..])
        })
}

/// Returns TOOL, if `name` is `mcp__SERVER__TOOL` and SERVER is a representation of `server`.
pub fn strip_server<'a>(name: &'a str, server: &str) -> Option<&'a str> {
    iter_mcp_splits(name)
        .find(|(candidate, _)| normalize_name(candidate) == normalize_name(server))
        .map(|(_, tool)| tool)
}

/// Returns the default action name: a normalized `server.tool` for an MCP tool, or else `name`.
pub fn derive_action(name: &str) -> String {
    match split_mcp_name(name) {
        Some((server, tool)) => format!("{}.{}", normalize_name(server), normalize_name(tool)),
        None => name.into(),
    }
}

/// Rejects a rule name that no tool can have, since that rule would guard nothing.
pub fn validate_name(name: &str) -> Result<(), &'static str> {
    // A server's name is free text, and MCP only recommends the characters of a tool's name.
    let punctuation = if is_mcp_name(name) { "_-./:@ " } else { "_-./" };
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || punctuation.contains(character);
    let tool = match strip_mcp_prefix(name) {
        Some(_) => split_mcp_name(name).unwrap_or_default().1,
        None => name,
    };
    if name.contains(['*', '|']) {
        Err(r#"a tool name is not a pattern, so it cannot contain "*" or "|""#)
    } else if !name.is_ascii() {
        Err("the tool name is not ASCII, so harnesses may confuse it with another name")
    } else if !name.chars().all(is_allowed) {
        Err("the tool name contains an invalid character; expected a name without a command line")
    } else if normalize_name(tool).is_empty() {
        Err("the tool name is empty; expected a name such as mcp__stripe__create_refund")
    } else {
        Ok(())
    }
}

/// Lists the rule names that may denote the tool that a harness calls `name`, most specific first.
pub fn list_aliases(name: &str) -> Vec<String> {
    let mut aliases = vec![name.to_owned()];
    match split_mcp_name(name) {
        // Codex's connectors: `mcp__codex_apps__SERVER_TOOL`.
        Some(("codex_apps", server_and_tool)) => aliases.push(format!("mcp__{server_and_tool}")),
        Some((server, tool)) => {
            // Claude's connectors: `mcp__claude_ai_SERVER__TOOL`.
            let connector = server.strip_prefix("claude_ai_");
            aliases.extend(connector.map(|server| format_mcp_name(server, tool)));
            // In Claude Code's `mcp__plugin_PLUGIN_SERVER__TOOL`, any underscore may end PLUGIN.
            let plugin_and_server = server.strip_prefix("plugin_").unwrap_or_default();
            let underscores = plugin_and_server.match_indices('_');
            for (index, _) in underscores.take(MAX_PLUGIN_NAME_WORDS) {
                aliases.push(format_mcp_name(&plugin_and_server[index + 1..], tool));
            }
        }
        // Copilot CLI's `SERVER-TOOL`.
        None => {
            if let Some((server, tool)) = name.split_once('-') {
                aliases.push(format_mcp_name(server, tool));
            }
        }
    }
    aliases
}

/// Whether a harness's `name` may be `rule_name` after truncation, or without its server.
pub fn may_abbreviate(name: &str, rule_name: &str) -> bool {
    // Cursor's `MCP:TOOL` omits the server.
    if let Some(tool) = name.strip_prefix("MCP:") {
        return split_mcp_name(rule_name)
            .is_some_and(|(_, rule_tool)| normalize_name(rule_tool) == normalize_name(tool));
    }
    let without_hash = name.trim_end_matches(|character: char| character.is_ascii_hexdigit());
    let prefix = match name.len() - without_hash.len() {
        MIN_HASH_DIGITS.. => without_hash,
        _ => name,
    };
    name.len() == TRUNCATED_NAME_BYTES
        && rule_name.len() > TRUNCATED_NAME_BYTES
        && normalize_name(rule_name).starts_with(&normalize_name(prefix))
}
