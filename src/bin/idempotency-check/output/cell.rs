//! Formats a record's values as escaped and truncated table cells.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use idempotency_check::cli::quote::quote_if_ambiguous;
use idempotency_check::{Json, PayloadHash, Worker};

const MAX_TEXT_CHARS: usize = 200;
const MAX_NOTE_CHARS: usize = 50;
const MAX_USER_CHARS: usize = 12;
const MAX_HOST_CHARS: usize = 24;
const HASH_DIGITS: usize = 12;

pub fn format_text(text: &str) -> String {
    quote_if_ambiguous(&truncate_text(text, MAX_TEXT_CHARS)).into_owned()
}

/// Formats a string without its quotes, and any other value as JSON.
pub fn format_note(note: Option<&Json>) -> String {
    note.map_or("-".into(), |note| {
        format_text(&truncate_text(&note.plain(), MAX_NOTE_CHARS))
    })
}

fn truncate_text(text: &str, max_chars: usize) -> Cow<'_, str> {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

pub fn format_hash(hash: &PayloadHash) -> String {
    quote_if_ambiguous(truncate_text(&hash.normalized(), HASH_DIGITS).trim_end_matches('…'))
        .into_owned()
}

pub fn format_age(time: Option<SystemTime>) -> String {
    let age = time.and_then(idempotency_check::age);
    age.map_or("-".into(), format_duration)
}

/// Returns, for example, "5m ago" or "in 30s".
pub fn format_relative_time(time: SystemTime) -> String {
    match time.elapsed() {
        Ok(elapsed) => format!("{} ago", format_duration(elapsed)),
        Err(error) => format!("in {}", format_duration(error.duration())),
    }
}

fn format_duration(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// Truncates the user and the host separately, so that the PID, which an operator needs, is kept.
pub fn format_worker(worker: Option<Worker>) -> String {
    worker.map_or("-".into(), |mut worker| {
        worker.user = truncate_text(&worker.user, MAX_USER_CHARS).into();
        worker.host = truncate_text(&worker.host, MAX_HOST_CHARS).into();
        format_text(&worker.to_string())
    })
}
