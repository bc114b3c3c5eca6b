//! Builds an envelope from the arguments of a call.

use std::ops::Range;

use super::envelope::Envelope;
use super::hash;
use super::id::OperationId;
use super::namespace::Namespace;
use crate::error::{Error, Result};
use crate::json::canonical::Canonical;
use crate::json::{Json, JsonRef, Object};
use crate::text::quote::Quoted;

const HASH_SUFFIX: &str = ":hash";
const HASH_DIGITS: usize = 16;

/// Derives the id and the payload from a call's arguments, so that the caller chooses neither.
///
/// In `"invoice-{invoice}:pay"`, a name in braces is a placeholder for that argument. `{order.id}`
/// selects a nested field, `{to:hash}` is a short hash of any value, and `{{` and `}}` are literal
/// braces. The payload is an object of all arguments except the ignored ones.
#[derive(Clone, Debug)]
pub struct Template {
    source: String,
    /// The namespace with its slash, or an empty string.
    id_prefix: String,
    segments: Vec<Segment>,
    ignored_arguments: Vec<String>,
}

#[derive(Clone, Debug)]
enum Segment {
    Literal(String),
    Argument { path: String, is_hashed: bool },
}

impl Template {
    /// Parses the id template `id`. `ignore` lists the arguments to omit from the payload.
    pub fn new(id: &str, ignore: Vec<String>) -> Result<Self> {
        let segments = parse_segments(id).map_err(|problem| build_template_error(id, problem))?;
        let is_nonblank_literal = |segment: &Segment| matches!(segment, Segment::Literal(text) if !text.trim().is_empty());
        if !segments.iter().any(is_nonblank_literal) {
            return Err(build_template_error(
                id,
                "the template names no action; add literal text, as in {charge}:refund",
            ));
        }
        let source = id.to_owned();
        Ok(Self {
            source,
            id_prefix: String::new(),
            segments,
            ignored_arguments: ignore,
        })
    }

    /// Puts `namespace` and a slash before every id.
    #[must_use]
    pub fn with_namespace(mut self, namespace: &Namespace) -> Self {
        self.id_prefix.insert_str(0, &namespace.to_id_prefix());
        self
    }

    /// The argument paths of the placeholders, such as `order.id`.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Argument { path, .. } => Some(path.as_str()),
            Segment::Literal(_) => None,
        })
    }

    /// Builds the envelope for `arguments`. A placeholder's value must not be missing, null or
    /// blank, and may be an array or an object only with `:hash`.
    pub fn seal(&self, arguments: &Json) -> Result<Envelope> {
        let (id, _) = self.render_id(arguments, |_| None)?;
        Envelope::seal(id, self.build_payload(arguments).as_str())
    }

    /// Returns the id for `arguments`, and the byte range of the last hash in that id.
    ///
    /// `normalize` may return a replacement value to hash. An ignored argument is never normalized,
    /// because the payload omits it and so could not distinguish two values with the same normal
    /// form.
    pub(crate) fn render_id(
        &self,
        arguments: &Json,
        normalize: fn(JsonRef) -> Option<Json>,
    ) -> Result<(OperationId, Option<Range<usize>>)> {
        let build_error = |problem: &str| build_template_error(&self.source, problem);
        if !arguments.is_object() {
            return Err(build_error("the call's arguments are not an object"));
        }
        let (mut id, mut last_hash_range) = (self.id_prefix.clone(), None);
        for segment in &self.segments {
            let (path, is_hashed) = match segment {
                Segment::Literal(text) => {
                    id.push_str(text);
                    continue;
                }
                Segment::Argument { path, is_hashed } => (path, *is_hashed),
            };
            let build_argument_error = |problem| self.build_argument_error(path, problem);
            let value =
                find_argument(path, arguments.as_json_ref()).map_err(build_argument_error)?;
            if is_hashed {
                let is_ignored = path
                    .split('.')
                    .next()
                    .is_some_and(|name| self.is_ignored(name));
                let normalized_value = if is_ignored { None } else { normalize(value) };
                let hash =
                    hash_argument(normalized_value.as_ref().map_or(value, Json::as_json_ref))
                        .map_err(build_argument_error)?;
                last_hash_range = Some(id.len()..id.len() + hash.len());
                id.push_str(&hash);
            } else {
                id.push_str(&format_argument(value).map_err(build_argument_error)?);
            }
        }
        let id = OperationId::new(&id).map_err(|error| build_error(&error.to_string()))?;
        Ok((id, last_hash_range))
    }

    /// Returns the prefix of every id, and the pattern for the rest of an id. Each placeholder is a
    /// wildcard, unless `known_arguments` has its value.
    #[cfg(feature = "postgres")]
    pub(crate) fn to_prefix_and_pattern(
        &self,
        known_arguments: &Json,
    ) -> Result<(String, super::IdPattern)> {
        let (mut literals, mut literal) = (Vec::new(), String::new());
        for segment in &self.segments {
            let (path, is_hashed) = match segment {
                Segment::Literal(text) => {
                    literal.push_str(text);
                    continue;
                }
                Segment::Argument { path, is_hashed } => (path, *is_hashed),
            };
            let Ok(value) = find_argument(path, known_arguments.as_json_ref()) else {
                literals.push(std::mem::take(&mut literal));
                continue;
            };
            let text = match is_hashed {
                true => hash_argument(value),
                false => format_argument(value),
            };
            literal.push_str(&text.map_err(|problem| self.build_argument_error(path, problem))?);
        }
        literals.push(literal);
        let pattern = super::IdPattern::from_literals(literals);
        Ok((self.id_prefix.clone(), pattern))
    }

    fn build_argument_error(&self, path: &str, problem: &str) -> Error {
        let problem = format!("the argument {} {problem}", Quoted(path));
        build_template_error(&self.source, &problem)
    }

    fn build_payload(&self, arguments: &Json) -> Json {
        let fields = arguments.as_json_ref().fields().into_iter();
        let included_fields = fields.filter(|(name, _)| !self.is_ignored(name));
        let payload = included_fields.fold(Object::default(), |object, (name, value)| {
            object.with_json(&name, Some(value))
        });
        payload.finish()
    }

    fn is_ignored(&self, argument: &str) -> bool {
        self.ignored_arguments.iter().any(|name| name == argument)
    }
}

fn parse_segments(mut rest: &str) -> Result<Vec<Segment>, &'static str> {
    let mut segments = Vec::new();
    while let Some(index) = rest.find(['{', '}']) {
        let (text, braced) = rest.split_at(index);
        segments.push(Segment::Literal(text.to_owned()));
        if braced.starts_with("{{") || braced.starts_with("}}") {
            segments.push(Segment::Literal(braced[..1].to_owned()));
            rest = &braced[2..];
            continue;
        }
        let placeholder = braced
            .strip_prefix('{')
            .and_then(|body| body.split_once('}'));
        let (path, remaining) =
            placeholder.ok_or("a brace is unmatched; write {{ or }} for the character")?;
        let is_hashed = path.ends_with(HASH_SUFFIX);
        let path = path.strip_suffix(HASH_SUFFIX).unwrap_or(path);
        if path.contains('{')
            || path
                .split('.')
                .any(|name| name.is_empty() || name.trim() != name)
        {
            return Err(
                "braces must contain an argument name, as in {invoice}, {order.id} or {to:hash}",
            );
        }
        let path = path.to_owned();
        segments.push(Segment::Argument { path, is_hashed });
        rest = remaining;
    }
    segments.push(Segment::Literal(rest.to_owned()));
    Ok(segments)
}

fn find_argument<'a>(path: &str, arguments: JsonRef<'a>) -> Result<JsonRef<'a>, &'static str> {
    let value = path.split('.').try_fold(arguments, JsonRef::field);
    match value {
        None => Err("is missing; expected a string or a number"),
        Some(JsonRef::NULL) => Err("is null; expected a string or a number"),
        Some(value) if value.string().is_some_and(|text| text.trim().is_empty()) => {
            Err("is blank; expected a string or a number")
        }
        Some(value) => Ok(value),
    }
}

fn hash_argument(value: JsonRef) -> Result<String, &'static str> {
    let digest = hash::compute_digest(&canonicalize(value)?);
    Ok(hex::encode(&digest[..HASH_DIGITS / 2]))
}

fn format_argument(value: JsonRef) -> Result<String, &'static str> {
    // Reject surrounding spaces: they would end up inside the id, where spaces are valid, so "ch_1
    // " would create a second operation. A tab or a newline needs no check here, because an id that
    // contains one is blocked.
    let is_printable_space = |character: char| character.is_whitespace() && !character.is_control();
    match value.string() {
        Some(text) if text.trim_matches(is_printable_space) != text => {
            Err("starts or ends with white space; trim the value")
        }
        Some(text) => Ok(text.into()),
        None if value.is_array() || value.is_object() => Err(
            "is an array or an object; expected a string or a number, or add :hash to the placeholder",
        ),
        // The canonical form gives `1` and `1.0` one id.
        None => Ok(String::from_utf8_lossy(&canonicalize(value)?.to_vec()).into()),
    }
}

fn canonicalize(value: JsonRef) -> Result<Canonical, &'static str> {
    Canonical::from_json(value).map_err(|_| "has no canonical form")
}

fn build_template_error(template: &str, problem: &str) -> Error {
    let message = format!("the id template {}: {problem}", Quoted(template));
    Error::invalid_input("invalid-template", message)
}
