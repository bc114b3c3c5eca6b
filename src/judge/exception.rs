//! The allowlist of exceptions that prove that an action had no effect, for language bindings.

use std::ops::RangeInclusive;

use serde::Deserialize;

use super::inconclusive::is_inconclusive;
use crate::json::Json;
use crate::model::Outcome;

const HTTP_STATUSES: RangeInclusive<i64> = 100..=599;
const TOO_MANY_REQUESTS: i64 = 429;

/// Classes that are raised only before a connection is established. Their base classes also cover
/// broken connections.
const CONNECT_ERRORS: [&str; 3] = ["ConnectionRefusedError", "ConnectError", "gaierror"];

/// Classes that a library raises for every status, or after the effect. Listing such a class is no
/// stronger evidence than listing a base class. For example, smtplib raises `SMTPResponseException`
/// for an error reply to QUIT.
const GENERIC_ERRORS: [&str; 2] = ["AioRpcError", "SMTPResponseException"];

/// A language-neutral description of an exception that the user's `not_applied` or `declined` list
/// matches.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ErrorDescription {
    /// The class name for the record's note.
    name: String,
    /// False if the list has only a base class of the exception.
    is_own_class_listed: bool,
    /// The list is `declined`, and not `not_applied`.
    #[serde(default)]
    is_listed_as_declined: bool,
    /// The exception, and then each of its direct and indirect causes.
    chain: Vec<ChainedError>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ChainedError {
    /// The error's concrete class, followed by its base classes.
    classes: Vec<String>,
    message: String,
    http_statuses: Vec<i64>,
    /// Numeric codes that may be HTTP statuses. They can prevent a release, but never justify one.
    other_codes: Vec<i64>,
    request_method: Option<String>,
    /// A cancellation, an error from a signal handler, or an error from a nested guard.
    is_interruption: bool,
    was_redirected: bool,
    /// The SDK retried the request, and the error describes only the last request.
    was_retried: bool,
    /// False if this error was merely being handled when the exception was raised.
    is_wrapped: bool,
}

/// Returns a release if the exception proves that the action had no effect, and otherwise an `unknown`.
/// The release is a decline only if the provider can have finally refused the request.
pub fn classify_exception(error: &ErrorDescription) -> Outcome {
    let name = &error.name;
    let option = match error.is_listed_as_declined {
        true => "declined",
        false => "not_applied",
    };
    if error.chain.iter().any(ChainedError::may_follow_effect) {
        return Outcome::unknown(format!(
            "{name} matches `{option}`, but the request may have taken effect"
        ));
    }
    if !error.has_evidence_of_no_effect() {
        return Outcome::unknown(format!(
            "{name} matches only a base class in `{option}`, and has no HTTP status from 400 to 499"
        ));
    }
    let mut statuses = error.chain.iter().flat_map(ChainedError::possible_statuses);
    if statuses.any(|status| status == TOO_MANY_REQUESTS) {
        return Outcome::rate_limited(name);
    }
    // A provider that was not reached has refused nothing, and may have an earlier request with the key.
    let has_failed_to_connect = |link: &ChainedError| link.has_class_in(&CONNECT_ERRORS);
    if error.is_listed_as_declined && !error.chain.iter().any(has_failed_to_connect) {
        return Outcome::declined(name);
    }
    Outcome::not_applied(name)
}

impl ErrorDescription {
    /// Assumes that every status in the chain is a rejection.
    fn has_evidence_of_no_effect(&self) -> bool {
        let Some((exception, causes)) = self.chain.split_first() else {
            return false;
        };
        let mut statuses = exception.http_statuses.iter();
        let mut wrapped_causes = causes.iter().filter(|cause| cause.is_wrapped);
        statuses.any(|status| HTTP_STATUSES.contains(status))
            || (self.is_own_class_listed && !exception.has_class_in(&GENERIC_ERRORS))
            || exception.is_connect_error()
            || wrapped_causes.any(ChainedError::is_connect_error)
    }
}

impl ChainedError {
    fn may_follow_effect(&self) -> bool {
        let classes = match self.classes.split_first() {
            Some((concrete_class, _)) if self.is_connect_error() => {
                std::slice::from_ref(concrete_class)
            }
            _ => &self.classes,
        };
        // A server that redirects, or whose response cannot be decoded, has received the request.
        let has_response = |class: &String| class.contains("Decod") || class.contains("Redirect");
        let texts = Json::from_value([classes, std::slice::from_ref(&self.message)].concat());
        self.is_interruption
            || self.was_redirected
            || self.was_retried
            || !self.possible_statuses().all(is_rejection)
            || classes.iter().any(has_response)
            || is_inconclusive(texts.as_str())
            // Check `message` separately: inside `texts`, a bare status code would be treated as an
            // amount.
            || is_inconclusive(&self.message)
    }

    /// Excludes a GET request, which may be the second request after a redirect.
    fn is_connect_error(&self) -> bool {
        self.has_class_in(&CONNECT_ERRORS) && self.request_method.as_deref() != Some("GET")
    }

    fn has_class_in(&self, classes: &[&str]) -> bool {
        let concrete_class = self.classes.first();
        concrete_class.is_some_and(|class| classes.contains(&class.as_str()))
    }

    fn possible_statuses(&self) -> impl Iterator<Item = i64> {
        let codes = self.http_statuses.iter().chain(&self.other_codes);
        codes.copied().filter(|code| HTTP_STATUSES.contains(code))
    }
}

/// Whether `status` is a 4xx that proves a rejection. A timeout (408), a conflict (409) and "too
/// early" (425) do not, because each can be the response to a retry of a request that has taken
/// effect.
fn is_rejection(status: i64) -> bool {
    (400..500).contains(&status) && ![408, 409, 425].contains(&status)
}
