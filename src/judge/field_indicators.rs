//! Finds failure indicators in the fields of a result, with one pass for each syntax.

use super::exemption::Exemption;
use super::field_kind::{FieldKind, is_setting};
use super::indicator::{Sign, quote_excerpt};
use super::scanner::{Item, Scanner};
use super::text::MAX_QUOTING_DEPTH;
use super::{non_json_fields, text_indicators, words};
use crate::model::failure_fields;

pub fn find_in_fields(text: &str, exemption: Exemption) -> Option<Sign> {
    let new_search = || IndicatorSearch::new(text, exemption, 0);
    new_search()
        .find_indicator(Scanner::new(text))
        .or_else(|| new_search().find_indicator(non_json_fields::scan_lines(text)))
        .or_else(|| new_search().find_indicator(non_json_fields::scan_markup(text)))
        .or_else(|| find_error_page(text, exemption))
}

/// Detects a proxy's HTML error page by its title, such as `502 Bad Gateway`.
fn find_error_page(text: &str, exemption: Exemption) -> Option<Sign> {
    let mut elements = non_json_fields::scan_markup(text);
    let title = elements.find(|element| element.name().eq_ignore_ascii_case("title"))?;
    let prefix = text_indicators::find_failure_prefix(title.scalar.as_deref()?, exemption)?;
    let prefix = quote_excerpt(prefix);
    Some(Sign::new(format!(
        "the result is a page with the title {prefix}"
    )))
}

struct IndicatorSearch<'a> {
    text: &'a str,
    exemption: Exemption<'a>,
    /// The number of JSON strings that enclose `text`. No field inside a string is top-level.
    quoting_depth: usize,
    /// The `FieldKind::Failure` field that is or contains the current item.
    failure_field: Option<Item<'a>>,
    top_level_fields: TopLevelFields<'a>,
    /// The nesting depth of the fields in `top_level_fields`.
    top_level_depth: usize,
}

/// A summary of the fields visited so far in a top-level object.
enum TopLevelFields<'a> {
    /// No fields, or only metadata that usually accompanies an error message.
    MetadataOnly,
    /// A message field, and otherwise only metadata.
    Message(Item<'a>),
    /// At least one field that an error response would not have.
    Content,
}

impl<'a> IndicatorSearch<'a> {
    fn new(text: &'a str, exemption: Exemption<'a>, quoting_depth: usize) -> Self {
        Self {
            text,
            exemption,
            quoting_depth,
            failure_field: None,
            top_level_fields: TopLevelFields::MetadataOnly,
            top_level_depth: 0,
        }
    }

    fn find_indicator(mut self, mut items: impl Iterator<Item = Item<'a>>) -> Option<Sign> {
        let indicator = items.find_map(|mut item| {
            item.is_top_level &= self.quoting_depth == 0;
            self.visit_item(&item)
        });
        indicator.or_else(|| self.finish_object())
    }

    fn visit_item(&mut self, item: &Item<'a>) -> Option<Sign> {
        let kind = item
            .key
            .as_ref()
            .and_then(|key| FieldKind::from_name(&key.name));
        self.check_message_only_object(item)
            .or_else(|| self.check_failure_field(item, kind))
            .or_else(|| self.check_value(item, kind?))
            .or_else(|| self.check_embedded_json(item))
    }

    /// Reports a `FieldKind::Failure` field as soon as `item` shows that the field is not empty.
    fn check_failure_field(&mut self, item: &Item<'a>, kind: Option<FieldKind>) -> Option<Sign> {
        self.failure_field
            .take_if(|field| item.depth <= field.depth);
        if self.failure_field.is_none()
            && kind == Some(FieldKind::Failure)
            && !is_setting(item)
            && !self.exemption.covers_field(item.offset)
        {
            self.failure_field = Some(item.clone());
        }
        let key = self.failure_field.as_ref()?.key.as_ref()?;
        let is_array_item = item.key.is_none();
        let is_indicator = (is_array_item || item.has_content())
            && !self
                .exemption
                .covers_span(self.text, key.offset..item.span.end);
        is_indicator.then(|| Sign::from_field(&key.name, "names a failure, and is not empty"))
    }

    fn check_value(&self, item: &Item, kind: FieldKind) -> Option<Sign> {
        let value = item.scalar.as_deref()?;
        let code = words::parse_code(value);
        let is_http_error = words::is_http_error(value);
        let is_indicator = match kind {
            FieldKind::Failure => false,
            // In a nested object, a 0 is more often a count than a boolean.
            FieldKind::SuccessFlag => {
                item.has_value("false") || (item.is_top_level && item.has_value("0"))
            }
            FieldKind::ExitCode => code.is_some_and(|code| code != 0.0),
            FieldKind::StatusCode => {
                code.is_some_and(|code| code >= 400.0) || words::is_failure_status(value)
            }
            FieldKind::Code => item.is_top_level && is_http_error,
            FieldKind::Status if code.is_some() => is_http_error,
            FieldKind::Status if item.is_top_level => {
                item.has_value("false") || (item.has_content() && !words::is_success_status(value))
            }
            FieldKind::Status | FieldKind::State => {
                let is_top_level_result =
                    item.is_top_level && item.name().eq_ignore_ascii_case("result");
                words::is_failure_status(value)
                    || text_indicators::find_failure_prefix(value, self.exemption).is_some()
                    || (is_top_level_result && item.has_value("false"))
                    || (item.is_top_level && failure_fields::is_failure_word(value))
            }
        };
        if !is_indicator || self.is_exempt(item) {
            return None;
        }
        Some(Sign::from_field(
            item.name(),
            format_args!("is {}", quote_excerpt(value)),
        ))
    }

    /// Searches JSON that is embedded in a string, such as the `body` of a Lambda response.
    fn check_embedded_json(&self, item: &Item) -> Option<Sign> {
        let embedded_text = item.scalar.as_deref()?;
        if !embedded_text.trim_start().starts_with(['{', '['])
            || self.exemption.covers_field(item.offset)
        {
            return None;
        }
        let exemption = match self.exemption {
            _ if self.quoting_depth == MAX_QUOTING_DEPTH => {
                return Some(Sign::from_excessive_quoting());
            }
            Exemption::Fields(_) => Exemption::None,
            exemption => exemption,
        };
        IndicatorSearch::new(embedded_text, exemption, self.quoting_depth + 1)
            .find_indicator(Scanner::new(embedded_text))
    }

    /// Detects an object that has only a message and metadata, which is how gateways and frameworks
    /// reject a request.
    fn check_message_only_object(&mut self, item: &Item<'a>) -> Option<Sign> {
        if !item.is_top_level {
            let has_object_ended = item.depth < self.top_level_depth;
            return has_object_ended.then(|| self.finish_object())?;
        }
        self.top_level_depth = item.depth;
        match self.top_level_fields {
            TopLevelFields::Content => {}
            _ if words::is_one_of(item.name(), &["message", "msg", "detail"]) => {
                self.top_level_fields = TopLevelFields::Message(item.clone());
            }
            _ if is_error_metadata(item) => {}
            _ => self.top_level_fields = TopLevelFields::Content,
        }
        None
    }

    fn finish_object(&mut self) -> Option<Sign> {
        let fields = std::mem::replace(&mut self.top_level_fields, TopLevelFields::MetadataOnly);
        let TopLevelFields::Message(message) = fields else {
            return None;
        };
        // A message often contains a variable id, so expected text that covers the key and the
        // first byte of the message also exempts the message.
        let field_prefix_span = message.key.as_ref()?.offset..message.span.start + 1;
        if self.is_exempt(&message) || self.exemption.covers_span(self.text, field_prefix_span) {
            return None;
        }
        let name = quote_excerpt(message.name());
        Some(Sign::new(format!(
            "the result has only a {name}, as a refusal does"
        )))
    }

    fn is_exempt(&self, item: &Item) -> bool {
        self.exemption.covers_field(item.offset)
            || self.exemption.covers_span(self.text, item.span.clone())
    }
}

fn is_error_metadata(field: &Item) -> bool {
    let value = field.scalar.as_deref().unwrap_or_default();
    let indicates_success = words::is_success_status(value)
        || words::is_http_success(value)
        || words::parse_code(value) == Some(0.0);
    match words::normalize(field.name()).as_str() {
        "code" | "type" => !indicates_success,
        "name" => !value.contains(char::is_lowercase),
        "title" | "instance" | "details" | "hint" | "links" => true,
        _ => words::is_request_metadata(field.name()),
    }
}
