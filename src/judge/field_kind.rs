//! Classifies a result's fields by name.

use super::scanner::Item;
use super::words;

/// The kinds of field that can be a failure indicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldKind {
    /// A field that describes a failure, such as `userErrors` or `FailedEntryCount`.
    Failure,
    /// A boolean such as `ok` or `success`.
    SuccessFlag,
    /// Exactly `status`.
    Status,
    /// A field such as `state` or `payment_status`.
    State,
    /// A field such as `statusCode` or `http_status`.
    StatusCode,
    /// Exactly `code`, which often is an HTTP status.
    Code,
    ExitCode,
}

impl FieldKind {
    pub fn from_name(name: &str) -> Option<Self> {
        const STATE_WORDS: [&str; 6] =
            ["status", "state", "stat", "outcome", "conclusion", "result"];
        let normalized_name = words::normalize(name);
        Some(match normalized_name.as_str() {
            "ok" | "success" | "successful" | "succeeded" | "issuccess" => Self::SuccessFlag,
            "status" => Self::Status,
            "code" => Self::Code,
            "returncode" | "exitcode" | "exitstatus" => Self::ExitCode,
            "httpstatus" | "httpcode" => Self::StatusCode,
            "resultcode" | "responsecode" => Self::State,
            _ if is_failure_name(&normalized_name) => Self::Failure,
            _ if normalized_name.ends_with("statuscode") => Self::StatusCode,
            _ if words::ends_with_word(name, &STATE_WORDS) => Self::State,
            _ => return None,
        })
    }
}

fn is_failure_name(normalized: &str) -> bool {
    const PREFIXES: [&str; 4] = ["failed", "unprocessed", "unsuccessful", "rejected"];
    const SUFFIXES: [&str; 3] = ["error", "failure", "refusal"];
    const EXACT_NAMES: [&str; 5] = ["err", "errno", "errcode", "fault", "timedout"];
    // Without one of `DETAIL_SUFFIXES`, these names often denote a setting or a list of dates.
    const STEMS_REQUIRING_DETAIL: [&str; 5] =
        ["exception", "fault", "decline", "reject", "rejection"];
    #[rustfmt::skip]
    const DETAIL_SUFFIXES: [&str; 10] =
        ["code", "count", "message", "msg", "text", "number", "reason", "type", "description", "detail"];

    let singular_name = normalized.strip_suffix('s').unwrap_or(normalized);
    let stem = DETAIL_SUFFIXES
        .iter()
        .find_map(|suffix| singular_name.strip_suffix(suffix));
    let stem = stem.map(|stem| stem.strip_suffix('s').unwrap_or(stem));
    SUFFIXES
        .iter()
        .any(|suffix| stem.unwrap_or(singular_name).ends_with(suffix))
        || stem.is_some_and(|stem| STEMS_REQUIRING_DETAIL.contains(&stem))
        || normalized.ends_with("exception")
        || PREFIXES.iter().any(|prefix| normalized.starts_with(prefix))
        || EXACT_NAMES.contains(&normalized)
}

/// Whether `field` configures failure handling, as `on_failure` does, instead of reporting a
/// failure.
pub fn is_setting(field: &Item) -> bool {
    // A Stripe account has the boolean settings `avs_failure` and `cvc_failure`.
    const BOOLEAN_SETTING_PREFIXES: [&str; 4] = ["avs", "cvc", "allow", "ignore"];
    let words = Vec::from_iter(words::split_words(field.name()));
    match words[..] {
        [.., second_last, _] if words::is_one_of(second_last, &["on", "max"]) => true,
        [first, _, ..] => {
            words::is_one_of(first, &BOOLEAN_SETTING_PREFIXES) && field.has_value("true")
        }
        _ => false,
    }
}
