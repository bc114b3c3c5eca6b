//! Classifies a tool's response with a rule's `succeeded` and `not_applied`.
//!
//! A response that meets neither criterion is `unknown`, because tools also report errors as text.

use super::raw_rule::{add_key_context, get_optional_key};
use super::response::{Ending, Response};
use crate::json::JsonRef;
use crate::judge::{Criterion, Pattern};
use crate::{Error, Json, Outcome, Result, Status};

const EXEMPTION_SUGGESTION: &str = concat!(
    r#"a "succeeded" that exempts this failure indicator: text that contains it, or a pattern "#,
    r#"that names its field, as in "succeeded": {"id": "*", "status": "pending"}"#,
);
const CRITERION_SUGGESTION: &str = concat!(
    r#"a "succeeded" that only a success meets: text, as in "succeeded": "Email sent", "#,
    r#"or a pattern, as in "succeeded": {"rows": "*"}"#,
);
const MATCHES_BOTH_NOTE: &str = r#"the response matches both "succeeded" and "not_applied""#;
const NO_CRITERION_NOTE: &str = r#"the rule has no "succeeded""#;
const NO_EXIT_CODE_NOTE: &str = "the harness did not report the command's exit code";
const QUOTED_TEXT_NOTE: &str = r#"the text of "succeeded" also occurs in the call's arguments"#;

/// A rule's `succeeded` and `not_applied`.
#[derive(Debug)]
pub struct OutcomeCriteria {
    /// `None` if the rule lacks `succeeded`. No call of the tool may start then.
    succeeded: Option<Criterion>,
    not_applied: Vec<NotAppliedCriterion>,
}

/// One entry of `not_applied`. A response that meets it proves that the call had no effect.
#[derive(Debug)]
struct NotAppliedCriterion {
    /// The entry's JSON in the rules file.
    source: Json,
    criterion: Criterion,
}

impl OutcomeCriteria {
    /// Reads both keys from the JSON text of `rule`, in which no number is rounded.
    pub fn new(rule: &Json) -> Result<Self> {
        let succeeded = get_optional_key(rule, "succeeded");
        let succeeded = succeeded.as_ref().map(Criterion::from_json).transpose();
        let not_applied = rule.field("not_applied");
        let entries = not_applied.iter().flat_map(Json::items);
        Ok(Self {
            succeeded: succeeded.map_err(add_key_context("succeeded"))?,
            not_applied: Result::from_iter(entries.map(NotAppliedCriterion::new))
                .map_err(add_key_context("not_applied"))?,
        })
    }

    pub fn has_success_criterion(&self) -> bool {
        self.succeeded.is_some()
    }

    /// Returns the outcome, without a receipt.
    pub fn classify_response(&self, arguments: &Json, response: &Response) -> Outcome {
        let Some(succeeded) = &self.succeeded else {
            return Outcome::unknown(NO_CRITERION_NOTE);
        };
        let mut entries = self.not_applied.iter();
        let matched_entry = entries
            .find(|entry| response.meets(&entry.criterion) && !entry.is_quoted_in(arguments));
        match matched_entry {
            Some(_) if matches_succeeded(succeeded, response) => {
                Outcome::unknown(MATCHES_BOTH_NOTE)
            }
            Some(NotAppliedCriterion { source, .. }) if !response.is_inconclusive() => {
                Outcome::not_applied(format!("the response matches {source} of \"not_applied\""))
            }
            _ => check_success(succeeded, arguments, response),
        }
    }

    /// Describes the `succeeded` that would classify `response` as a success. Returns `None` if
    /// `outcome` is not `unknown`, or if no change to `succeeded` would help.
    pub fn suggest_criterion(
        &self,
        response: &Response,
        outcome: &Outcome,
    ) -> Option<&'static str> {
        let may_be_success = outcome.status() == Status::Unknown
            && response.ending == Ending::Returned
            && !self.matches_both(response);
        let succeeded = self.succeeded.clone().unwrap_or_default();
        may_be_success.then(|| match find_indicator(&succeeded, response) {
            Some(_) => EXEMPTION_SUGGESTION,
            None => CRITERION_SUGGESTION,
        })
    }

    /// Whether `response` matches `succeeded` and also an entry of `not_applied`.
    fn matches_both(&self, response: &Response) -> bool {
        let Some(succeeded) = &self.succeeded else {
            return false;
        };
        let mut entries = self.not_applied.iter();
        entries.any(|entry| response.meets(&entry.criterion))
            && matches_succeeded(succeeded, response)
    }
}

/// Whether `response` has the text or the pattern of `succeeded`, even with a failure indicator.
/// `"succeeded": true` has neither, so it matches a returned response without a failure indicator.
fn matches_succeeded(succeeded: &Criterion, response: &Response) -> bool {
    if succeeded.accepts_any() {
        response.ending == Ending::Returned && find_indicator(succeeded, response).is_none()
    } else {
        response.meets(succeeded)
    }
}

/// Returns a success, or else an `unknown` whose note gives the first check that failed.
fn check_success(succeeded: &Criterion, arguments: &Json, response: &Response) -> Outcome {
    if let Ending::Failed(note) | Ending::Unfinished(note) = response.ending {
        return Outcome::unknown(note);
    }
    if let Some(indicator) = find_indicator(succeeded, response) {
        return Outcome::unknown(indicator);
    }
    // `"succeeded": true` states that every failure is reported, which needs the exit code.
    if succeeded.accepts_any() && response.lacks_exit_code {
        return Outcome::unknown(NO_EXIT_CODE_NOTE);
    }
    if !succeeded.accepts_any() && !response.meets(succeeded) {
        return Outcome::unknown(succeeded.unmet());
    }
    // An error message often quotes the arguments, so text that occurs in them proves nothing.
    if let Some(text) = succeeded.expected_text()
        && contains_text(arguments, text)
    {
        return Outcome::unknown(QUOTED_TEXT_NOTE);
    }
    Outcome::succeeded()
}

/// Describes the first failure indicator in `response` that `succeeded` does not exempt.
fn find_indicator(succeeded: &Criterion, response: &Response) -> Option<String> {
    response.parts.iter().find_map(|part| {
        if part.exceeds_wrapper_limit() {
            return Some("the response is wrapped too often to be judged".into());
        }
        let search_layer = |layer: Json| Some(succeeded.sign_in(layer.as_str())?.to_string());
        // A pattern can exempt fields only in the layer that it matches, so the others are skipped.
        let matches_pattern =
            |layer: &Json| succeeded.is_pattern() && succeeded.is_met_by(layer.as_str());
        match part.iter_layers().find(matches_pattern) {
            Some(layer) => search_layer(layer),
            None => part.iter_layers().find_map(search_layer),
        }
    })
}

impl NotAppliedCriterion {
    fn new(source: Json) -> Result<Self> {
        let (criterion, has_wildcard) = match source.string() {
            Some(text) => (Criterion::text(&text), text.contains('*')),
            None => {
                let pattern = Pattern::new(&source)?;
                let has_wildcard = pattern.has_wildcard();
                (Criterion::shape(pattern), has_wildcard)
            }
        };
        match criterion {
            Ok(criterion) if !has_wildcard => Ok(Self { source, criterion }),
            _ => Err(Error::invalid_input(
                "invalid-not-applied",
                format_args!("{source} does not identify one error"),
            )
            .with_hint(r#"give the exact text or fields of the error, without "*""#)),
        }
    }

    /// Whether the entry is text that occurs in `arguments`. A match then proves nothing, because
    /// an error message often quotes the arguments.
    fn is_quoted_in(&self, arguments: &Json) -> bool {
        let text = self.source.string();
        text.is_some_and(|text| contains_text(arguments, &text))
    }
}

/// Whether `text` occurs in the source of `json`, or in one of its unescaped strings. The search
/// ignores case, since a server may change the case of an argument before quoting it.
fn contains_text(json: &Json, text: &str) -> bool {
    let needle = text.to_lowercase();
    let contains_needle = |haystack: &str| haystack.to_lowercase().contains(&needle);
    let tokens = json.as_json_ref().tokens();
    let mut strings = tokens.filter_map(|(_, token)| JsonRef::parse(token).ok()?.string());
    contains_needle(json.as_str()) || strings.any(|string| contains_needle(&string))
}
