//! Parsers and validation for arguments that several commands share.

use std::time::Duration;

pub use crate::model::parse_duration;
use crate::{Error, Input, Result};

/// Returns an error if both `inputs` are standard input, which can be read only once.
pub fn ensure_stdin_used_once(inputs: [Option<&Input>; 2]) -> Result<()> {
    match inputs {
        [Some(Input::Stdin), Some(Input::Stdin)] => Err(Error::invalid_input(
            "stdin-used-twice",
            "only one input can be standard input (-)",
        )
        .with_hint("pass the other input as a file")),
        _ => Ok(()),
    }
}

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok();
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("expected a number of seconds, such as 5 or 0.5")
}

pub fn parse_non_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() {
        return Err("the value must not be blank");
    }
    Ok(text.to_owned())
}
