//! A rule's `dry_run`: the arguments with which a tool has no effect.

use crate::json::{Json, JsonRef, Object};
use crate::judge::Pattern;
use crate::{Error, Result};

#[derive(Debug)]
pub struct DryRun {
    pattern: Pattern,
    arguments: Vec<PatternArgument>,
}

/// An argument that the `dry_run` pattern names.
#[derive(Debug)]
struct PatternArgument {
    /// A dotted path, such as `options.preview`.
    path: String,
    /// Whether a call that omits the argument matches. If such a `path` is misspelled, every real
    /// call matches too.
    may_be_absent: bool,
}

impl DryRun {
    pub fn new(source: &Json) -> Result<Self> {
        let pattern = Pattern::new(source)?;
        let arguments = collect_arguments(source.as_json_ref(), "")?;
        if arguments.is_empty() || pattern.has_wildcard() {
            return Err(Error::invalid_input(
                "invalid-dry-run",
                r#"the pattern must name at least one argument, and must not contain "*""#,
            )
            .with_hint(r#"give the exact arguments of a dry run, as in {"preview": true}"#));
        }
        Ok(Self { pattern, arguments })
    }

    /// Returns the paths of the arguments that the pattern names.
    pub fn iter_paths(&self) -> impl Iterator<Item = &str> {
        self.arguments.iter().map(|argument| argument.path.as_str())
    }

    /// Whether `arguments` match the pattern, and the tool supports each argument of the pattern.
    /// A server ignores an unsupported argument and performs the action, so `schema_has_path` can
    /// veto a match.
    pub fn matches(
        &self,
        arguments: &Json,
        schema_has_path: impl Fn(&str) -> Option<bool>,
    ) -> bool {
        let is_supported = |argument: &PatternArgument| {
            schema_has_path(&argument.path).unwrap_or(!argument.may_be_absent)
        };
        arguments.is_object()
            && self.pattern.matches(arguments.as_str())
            && self.arguments.iter().all(is_supported)
    }
}

/// The recursion is bounded, because [`Pattern::new`] has limited the depth of `pattern`.
fn collect_arguments(pattern: JsonRef, path_prefix: &str) -> Result<Vec<PatternArgument>> {
    let mut arguments = Vec::new();
    for (name, value) in pattern.fields() {
        let path = format!("{path_prefix}{name}");
        if value.is_object() {
            arguments.extend(collect_arguments(value, &format!("{path}."))?);
        } else {
            let field_pattern = Object::default().with_json(&name, Some(value)).finish();
            let may_be_absent = Pattern::new(&field_pattern)?.matches_empty_object();
            arguments.push(PatternArgument {
                path,
                may_be_absent,
            });
        }
    }
    Ok(arguments)
}
