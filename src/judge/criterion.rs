//! The user's definition of a successful result.

use super::exemption::Exemption;
use super::indicator::Sign;
use super::pattern::Pattern;
use super::{field_indicators, text, text_indicators};
use crate::error::{Error, Result};
use crate::json::Json;
use crate::model::Outcome;
use crate::text::quote::Quoted;

/// Defines which results are successes. [`Criterion::default`] accepts any result without a failure
/// indicator.
///
/// A result is passed as text. A JSON string is decoded first, and text that contains JSON is
/// classified as that JSON value.
///
/// ```
/// use idempotency_check::judge::Criterion;
///
/// let summary = "Failed: 0, Sent: 2000";
/// assert!(!Criterion::default().judge(summary).is_success());
/// assert!(Criterion::text("Failed: 0,")?.judge(summary).is_success());
/// # Ok::<(), idempotency_check::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Criterion(CriterionKind);

#[derive(Clone, Debug, Default)]
enum CriterionKind {
    #[default]
    Any,
    Text(String),
    Shape(Pattern),
}

impl Criterion {
    /// Requires the result to contain `expected`, other than as part of a longer number. A failure
    /// indicator inside the matched text is ignored.
    pub fn text(expected: &str) -> Result<Self> {
        let expected = text::strip_colors(expected);
        if expected.trim().is_empty() {
            return Err(
                Error::invalid_input("criterion-blank", "the success text is blank")
                    .with_hint("choose text that only a success contains"),
            );
        }
        Ok(Self(CriterionKind::Text(expected.into())))
    }

    /// Requires the result to match `pattern`. Failure indicators in the fields that `pattern`
    /// names are ignored.
    pub fn shape(pattern: Pattern) -> Result<Self> {
        if pattern.matches_empty_object() {
            return Err(Error::invalid_input(
                "pattern-matches-empty",
                "the pattern also matches {}",
            )
            .with_hint(r#"name a field that only a success has, as in {"id": "*"}"#));
        }
        Ok(Self(CriterionKind::Shape(pattern)))
    }

    /// Parses the `succeeded` field of a rule: a string, a pattern or `true`.
    pub fn from_json(json: &Json) -> Result<Self> {
        match json.string() {
            Some(expected) => Self::text(&expected),
            None if json.is_true() => Ok(Self::default()),
            None if json.is_object() => Self::shape(Pattern::new(json)?),
            None => Err(Error::invalid_input(
                "invalid-criterion",
                "expected a string, a pattern or true",
            )),
        }
    }

    /// Returns a success or an `unknown`, without a receipt. The outcome is never `not-applied`,
    /// because a result cannot prove that there was no effect.
    pub fn judge(&self, result: &str) -> Outcome {
        self.find_failure_reason(result)
            .map_or_else(Outcome::succeeded, Outcome::unknown)
    }

    /// Returns the reason that `result` is not a success, or `None` for a success.
    pub(super) fn find_failure_reason(&self, result: &str) -> Option<String> {
        let indicator = self.sign_in(result).map(|indicator| indicator.to_string());
        indicator.or_else(|| (!self.is_met_by(result)).then(|| self.unmet()))
    }

    /// Whether `result` contains the expected text or matches the pattern, regardless of failure
    /// indicators.
    pub fn is_met_by(&self, result: &str) -> bool {
        match &self.0 {
            CriterionKind::Any => true,
            CriterionKind::Text(expected) => {
                // `expected` may contain JSON string escapes, so search the undecoded result too.
                let has_match = |text: &str| text::find_token(text, expected).next().is_some();
                has_match(&text::decode_result(result)) || has_match(&text::strip_colors(result))
            }
            CriterionKind::Shape(pattern) => pattern.matches(result),
        }
    }

    /// Returns the note for a result that does not meet this criterion.
    pub fn unmet(&self) -> String {
        match &self.0 {
            CriterionKind::Any => "there is no result".into(),
            CriterionKind::Text(expected) => {
                format!("the result lacks the text {}", Quoted(expected))
            }
            CriterionKind::Shape(pattern) => format!("the result does not match {pattern}"),
        }
    }

    /// Returns the first failure indicator in `result` that this criterion does not exempt.
    pub fn sign_in(&self, result: &str) -> Option<Sign> {
        let text = text::decode_result(result);
        if text::decode_json_string(&text).is_some() {
            return Some(Sign::from_excessive_quoting());
        }
        text_indicators::find_at_start(&text, self.get_text_exemption())
            .or_else(|| self.find_indicator_in_chunk(&text))
    }

    /// Like [`Self::sign_in`], for decoded `text` that may start in the middle of the result.
    pub(super) fn find_indicator_in_chunk(&self, text: &str) -> Option<Sign> {
        let matched_fields = match &self.0 {
            CriterionKind::Shape(pattern) => pattern.find_matched_fields(text),
            _ => None,
        };
        let exemption = matched_fields
            .as_deref()
            .map_or(self.get_text_exemption(), Exemption::Fields);
        text_indicators::find_in_lines(text, exemption)
            .or_else(|| field_indicators::find_in_fields(text, exemption))
    }

    pub(crate) fn accepts_any(&self) -> bool {
        matches!(self.0, CriterionKind::Any)
    }

    pub(crate) fn is_pattern(&self) -> bool {
        matches!(self.0, CriterionKind::Shape(_))
    }

    pub(crate) fn expected_text(&self) -> Option<&str> {
        match &self.0 {
            CriterionKind::Text(expected) => Some(expected),
            _ => None,
        }
    }

    fn get_text_exemption(&self) -> Exemption<'_> {
        self.expected_text()
            .map_or(Exemption::None, Exemption::Text)
    }
}
