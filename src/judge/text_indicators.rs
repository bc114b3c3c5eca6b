//! Finds failure indicators in free text.

use super::exemption::Exemption;
use super::indicator::{Sign, quote_excerpt};
use super::{text, words};

/// A line that starts with one of these labels is a failure indicator, at any position in the text.
#[rustfmt::skip]
const ERROR_LINE_LABELS: [&str; 4] = ["error:", "fatal:", "fatal error:", "traceback (most recent call last):"];

/// These prefixes are indicators only in single-line text, because later lines may report a
/// success.
#[rustfmt::skip]
const ERROR_PREFIXES: [&str; 4] = ["an error occurred", "an error has occurred", "unable to ", "could not "];

/// The reason phrases that servers and proxies send as the entire body of an error response, in the
/// form that [`words::normalize`] returns.
#[rustfmt::skip]
const HTTP_REASONS: [&str; 16] = [
    "badrequest", "unauthorized", "paymentrequired", "forbidden", "notfound", "pagenotfound",
    "methodnotallowed", "requesttimeout", "conflict", "unprocessableentity", "toomanyrequests",
    "internalservererror", "badgateway", "serviceunavailable", "servicetemporarilyunavailable",
    "gatewaytimeout",
];

/// Finds an indicator at the start of `text`.
pub fn find_at_start(text: &str, exemption: Exemption) -> Option<Sign> {
    if let Some(prefix) = find_failure_prefix(text, exemption) {
        let note = format!("the result starts with {}", quote_excerpt(prefix));
        return Some(Sign::new(note));
    }
    let word = text.trim();
    let is_false = word.eq_ignore_ascii_case("false");
    (is_false && !exemption.covers_span(text, text::get_span(text, word)))
        .then(|| Sign::new("the result is false"))
}

/// Returns the prefix of `text` that indicates a failure, unless `exemption` covers that prefix.
pub fn find_failure_prefix<'a>(text: &'a str, exemption: Exemption) -> Option<&'a str> {
    // Skip decoration, as in `[ERROR]`, `(error)` and `<Error>`. The excluded characters start a
    // key, an array item or a path.
    let is_decoration =
        |character: char| !character.is_alphanumeric() && !"{\"'/._".contains(character);
    let rest = text.trim_start_matches(is_decoration).trim_end();
    let word = get_first_word(rest).filter(|word| words::is_one_of(word, &["error", "failed"]));
    let find_error_prefix = || find_prefix(rest, &ERROR_PREFIXES).filter(|_| !rest.contains('\n'));
    let prefix = word
        .or_else(find_error_prefix)
        .or_else(|| match_http_reason(rest))?;
    (!exemption.covers_span(text, text::get_span(text, prefix))).then_some(prefix)
}

/// Finds an indicator at the start of any line of `text`.
pub fn find_in_lines(text: &str, exemption: Exemption) -> Option<Sign> {
    text::split_lines(text).find_map(|line| {
        let indicator =
            find_prefix(line, &ERROR_LINE_LABELS).or_else(|| find_http_error_code(line))?;
        let note = || {
            format!(
                "a line of the result has the mark {}",
                quote_excerpt(indicator)
            )
        };
        (!exemption.covers_span(text, text::get_span(text, indicator))).then(|| Sign::new(note()))
    })
}

/// Returns `None` if `text` starts with an identifier, such as `error-tracker` or `failed.csv`.
fn get_first_word(text: &str) -> Option<&str> {
    let rest = text.trim_start_matches(char::is_alphanumeric);
    let after_separator = rest.strip_prefix(['_', '-', '.', '/']);
    let is_identifier =
        after_separator.is_some_and(|suffix| suffix.starts_with(char::is_alphanumeric));
    (!is_identifier).then(|| &text[..text.len() - rest.len()])
}

/// Returns the start of `text` that equals one of `prefixes`, ignoring ASCII case.
fn find_prefix<'a>(text: &'a str, prefixes: &[&str]) -> Option<&'a str> {
    let match_prefix = |prefix: &&str| {
        let start = text.get(..prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then_some(start)
    };
    prefixes.iter().find_map(match_prefix)
}

/// Returns `text` if it consists only of an HTTP error reason, such as `Bad Gateway` or
/// `404 page not found`.
fn match_http_reason(text: &str) -> Option<&str> {
    const MAX_REASON_BYTES: usize = 40;
    let reason = match text.split_once(' ') {
        Some((code, reason)) if words::is_http_error(code) => reason,
        _ => text,
    };
    let may_be_reason = reason.len() <= MAX_REASON_BYTES && reason.starts_with(char::is_alphabetic);
    (may_be_reason && words::is_one_of(&words::normalize(reason), &HTTP_REASONS)).then_some(text)
}

/// Returns the status code of a line such as `HTTP/2 502` or `HTTP 502`, if the code is an error.
fn find_http_error_code(line: &str) -> Option<&str> {
    let after_protocol = line.strip_prefix("HTTP")?.strip_prefix(['/', ' ']);
    let code = after_protocol.and(line.split(' ').nth(1))?;
    words::is_http_error(code).then_some(code)
}
