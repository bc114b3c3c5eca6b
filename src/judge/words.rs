//! Splits and normalizes field names and statuses, so that `errorCode`, `error_code` and
//! `ERROR-CODE` compare equal.

use std::iter;

/// The values of a `status` field that indicate a success.
#[rustfmt::skip]
const SUCCESS_STATUSES: [&str; 48] = [
    "succeeded", "success", "successful", "ok", "true", "done", "complete", "completed",
    "created", "updated", "deleted", "added", "removed", "inserted", "saved", "stored", "uploaded",
    "applied", "committed", "executed", "processed", "fulfilled", "deployed",
    "sent", "delivered", "queued", "enqueued", "scheduled", "submitted", "accepted",
    "approved", "confirmed", "verified", "paid", "captured", "settled", "refunded",
    "posted", "published", "issued", "merged",
    "active", "enabled", "available", "ready", "connected", "open", "new",
];

/// The values that indicate a failure even in a field whose other values are not interpreted.
#[rustfmt::skip]
const FAILURE_STATUSES: [&str; 14] = [
    "failed", "failure", "fail", "error", "errored", "unsuccessful", "declined", "rejected",
    "refused", "denied", "aborted", "timeout", "timedout", "undelivered",
];

/// Splits `text` at punctuation, whitespace and camel-case boundaries.
pub fn split_words(text: &str) -> impl Iterator<Item = &str> {
    let tokens = text.split(|character: char| !character.is_alphanumeric());
    tokens.flat_map(|mut token| {
        iter::from_fn(move || {
            let word;
            (word, token) = token.split_at(get_first_word_length(token.as_bytes()));
            (!word.is_empty()).then_some(word)
        })
    })
}

fn get_first_word_length(token: &[u8]) -> usize {
    let is_word_start = |&index: &usize| {
        let follows_acronym = match token[index + 1..] {
            // The plural of an acronym, as in `userIDs`.
            [b's'] => false,
            [next, ..] => next.is_ascii_lowercase(),
            [] => false,
        };
        token[index].is_ascii_uppercase()
            && (!token[index - 1].is_ascii_uppercase() || follows_acronym)
    };
    (1..token.len()).find(is_word_start).unwrap_or(token.len())
}

/// Returns only the letters and digits of `text`, with ASCII letters in lowercase.
pub fn normalize(text: &str) -> String {
    let alphanumerics = text.chars().filter(|character| character.is_alphanumeric());
    alphanumerics
        .map(|character| character.to_ascii_lowercase())
        .collect()
}

pub fn is_one_of(word: &str, words: &[&str]) -> bool {
    words
        .iter()
        .any(|candidate| word.eq_ignore_ascii_case(candidate))
}

pub fn ends_with_word(name: &str, words: &[&str]) -> bool {
    split_words(name)
        .last()
        .is_some_and(|word| is_one_of(word, words))
}

pub fn is_success_status(status: &str) -> bool {
    is_one_of(status.trim(), &SUCCESS_STATUSES)
}

/// True for `Declined`, `timed_out`, `CREATE_FAILED` and `FAILED_TO_START`. False for `NO_ERROR` and
/// for a sentence.
pub fn is_failure_status(status: &str) -> bool {
    let status = status.trim();
    let is_negated = split_words(status).any(|word| is_one_of(word, &["no", "on"]));
    let has_failure_word = ends_with_word(status, &FAILURE_STATUSES)
        || is_one_of(&normalize(status), &FAILURE_STATUSES)
        || split_words(status)
            .next()
            .is_some_and(|word| word.eq_ignore_ascii_case("failed"));
    has_failure_word && !is_negated && !status.contains(char::is_whitespace)
}

/// Parses the number at the start of `status`, as in `404` or `"404 Not Found"`.
pub fn parse_code(status: &str) -> Option<f64> {
    let number = status.split_whitespace().next()?.parse().ok();
    number.filter(|number: &f64| number.is_finite())
}

pub fn is_http_success(status: &str) -> bool {
    parse_code(status).is_some_and(|code| (200.0..300.0).contains(&code))
}

pub fn is_http_error(status: &str) -> bool {
    parse_code(status).is_some_and(|code| (400.0..600.0).contains(&code))
}

/// Whether the field `name` describes the request instead of its effect, as `request_id` and
/// `doc_url` do.
pub fn is_request_metadata(name: &str) -> bool {
    #[rustfmt::skip]
    const METADATA_WORDS: [&str; 12] = [
        "request", "requestid", "req", "trace", "traceid", "span", "correlation", "debug",
        "idempotency", "documentation", "docs", "help",
    ];
    // A pull request or a merge request is the effect of an action, and not metadata.
    let mut words = split_words(name).take_while(|word| !is_one_of(word, &["pull", "merge"]));
    words.any(|word| is_one_of(word, &METADATA_WORDS))
        || is_one_of(&normalize(name), &["docurl", "moreinfo"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_splits_into_words_in_every_naming_style() {
        for (name, expected) in [
            ("error_code", "error code"),
            ("HTTPStatusCode", "HTTP Status Code"),
            ("userIDs", "user IDs"),
            ("x-amzn-RequestId", "x amzn Request Id"),
            ("étéÉtéId", "étéÉté Id"),
            ("__", ""),
        ] {
            assert_eq!(Vec::from_iter(split_words(name)).join(" "), expected);
        }
    }
}
