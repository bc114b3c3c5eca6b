//! Classifies a command's exit status and output.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::criterion::Criterion;
use super::indicator::Sign;
use super::text::{self, TOKEN_CONTEXT_BYTES};
use crate::model::{Outcome, Receipt, ReceiptForm};
use crate::text::limits;

/// Output with more control characters than this is treated as binary data, even if it is UTF-8.
const MAX_CONTROL_CHARACTERS: usize = 2 << 20;

/// How a command terminated, as observed by the parent process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandEnd {
    /// The command exited with this code, and the parent received no signal.
    Exited(i32),
    /// The named signal killed the command.
    Killed(&'static str),
    /// The parent received the named signal. The exit code is then unreliable, because a script
    /// that traps a signal often exits with 0.
    Interrupted(&'static str),
}

/// Collects a command's output for classification and storage. Memory use is bounded, whatever the
/// length of the output.
#[derive(Debug)]
pub struct CommandOutput {
    criterion: Option<Criterion>,
    /// The complete output while it fits in a receipt. After that, only the part that has not been
    /// discarded.
    buffer: Vec<u8>,
    /// The findings in the discarded output. `None` until the output exceeds the receipt limit.
    discarded_findings: Option<Findings>,
}

/// The classification state for a prefix of an output that exceeds the receipt limit.
#[derive(Debug)]
struct Findings {
    indicator: Option<Sign>,
    has_expected_text: bool,
}

impl CommandOutput {
    /// Creates an empty collector. If `criterion` is `None`, only the exit code determines the
    /// outcome.
    pub fn new(criterion: Option<Criterion>) -> Self {
        Self {
            criterion,
            buffer: Vec::new(),
            discarded_findings: None,
        }
    }

    /// Appends `bytes` to the output.
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend(bytes);
        if self.buffer.len() > limits::RECEIPT.bytes {
            self.discarded_findings = Some(self.collect_findings(false));
            self.buffer.drain(..self.find_discard_offset());
        }
    }

    /// Returns the outcome of the command. `not_applied_on` lists the exit codes that prove that
    /// the command had no effect.
    pub fn judge(&self, end: CommandEnd, not_applied_on: &[u8]) -> Outcome {
        self.judge_with_declines(end, not_applied_on, &[])
    }

    /// Like [`Self::judge`]. `declined_on` lists the exit codes that prove a decline.
    #[doc(hidden)]
    pub fn judge_with_declines(
        &self,
        end: CommandEnd,
        not_applied_on: &[u8],
        declined_on: &[u8],
    ) -> Outcome {
        let outcome = match end {
            CommandEnd::Interrupted(signal) => Outcome::unknown(format!("the gate got {signal}")),
            CommandEnd::Killed(signal) => {
                Outcome::unknown(format!("the command was killed by {signal}"))
            }
            CommandEnd::Exited(0) => match self.find_failure_reason() {
                None => Outcome::succeeded(),
                Some(reason) => {
                    Outcome::unknown(format!("the command exited with 0, but {reason}"))
                }
            },
            CommandEnd::Exited(code) => {
                let note = format!("the command exited with {code}");
                let is_listed_in =
                    |codes: &[u8]| u8::try_from(code).is_ok_and(|code| codes.contains(&code));
                if is_listed_in(not_applied_on) {
                    return Outcome::not_applied(note);
                }
                if is_listed_in(declined_on) {
                    return Outcome::declined(format!("{note}, which is a decline"));
                }
                Outcome::unknown(note)
            }
        };
        outcome.with_receipt(self.to_receipt(), ReceiptForm::Output)
    }

    /// Returns the outcome of a command that was signalled at its deadline. The exit code is
    /// ignored, for the same reason as after [`CommandEnd::Interrupted`].
    #[doc(hidden)]
    pub fn judge_as_timed_out(&self) -> Outcome {
        Outcome::unknown("the command timed out")
            .with_receipt(self.to_receipt(), ReceiptForm::Output)
    }

    /// Classifies the output without an exit status, for a lookup that has found the action's
    /// result.
    pub fn judge_as_found(&self) -> Outcome {
        let outcome = self
            .find_failure_reason()
            .map_or_else(Outcome::succeeded, Outcome::unknown);
        outcome.with_receipt(self.to_receipt(), ReceiptForm::Output)
    }

    /// Returns the reason that the output is not a success, or `None` for a success.
    fn find_failure_reason(&self) -> Option<String> {
        let criterion = self.criterion.as_ref()?;
        if self.discarded_findings.is_none() {
            return criterion.find_failure_reason(&self.decode_buffer());
        }
        let findings = self.collect_findings(true);
        let is_met = findings.has_expected_text || criterion.is_met_by("");
        let indicator = findings.indicator.map(|indicator| indicator.to_string());
        indicator.or_else(|| (!is_met).then(|| criterion.unmet()))
    }

    /// Merges the findings in `buffer` with `discarded_findings`. `is_complete` is false if more
    /// output may follow.
    fn collect_findings(&self, is_complete: bool) -> Findings {
        let (Some(criterion), text) = (&self.criterion, self.decode_buffer()) else {
            return Findings {
                indicator: None,
                has_expected_text: false,
            };
        };
        let has_expected_text = criterion.expected_text().is_some_and(|expected| {
            // A number may continue across a chunk boundary, so a match at the boundary is left to
            // the overlapping chunk.
            let plain_text = text::strip_colors(&text);
            text::find_token(&plain_text, expected).any(|start| {
                let end = start + expected.len();
                (self.discarded_findings.is_none() || start >= TOKEN_CONTEXT_BYTES)
                    && (is_complete || end + TOKEN_CONTEXT_BYTES <= plain_text.len())
            })
        });
        let Some(earlier) = &self.discarded_findings else {
            let too_long_indicator = || Sign::new("the result is JSON that is too long to judge");
            let indicator = criterion.sign_in(&text);
            return Findings {
                indicator: indicator.or_else(|| is_truncated_json(&text).then(too_long_indicator)),
                has_expected_text,
            };
        };
        let find_later_indicator = || criterion.find_indicator_in_chunk(&text::strip_colors(&text));
        Findings {
            indicator: earlier.indicator.clone().or_else(find_later_indicator),
            has_expected_text: earlier.has_expected_text || has_expected_text,
        }
    }

    /// Returns how many bytes of `buffer` to discard. The last line and an overlap are kept,
    /// because an indicator or the expected text may continue in the next chunk.
    fn find_discard_offset(&self) -> usize {
        const MAX_LINE_BYTES: usize = 1 << 20;
        let expected_text = self.criterion.as_ref().and_then(Criterion::expected_text);
        let overlap_bytes =
            expected_text.map_or(0, |expected| expected.len() + 2 * TOKEN_CONTEXT_BYTES);
        let end = self.buffer.len().saturating_sub(overlap_bytes);
        let search_start = end.saturating_sub(MAX_LINE_BYTES);
        search_start + memchr::memrchr(b'\n', &self.buffer[search_start..end]).unwrap_or(0)
    }

    fn decode_buffer(&self) -> Cow<'_, str> {
        str::from_utf8(&self.buffer)
            .map_or_else(|_| String::from_utf8_lossy(&self.buffer), Cow::from)
    }

    fn to_receipt(&self) -> Option<Receipt> {
        // JSON escapes a control character as six bytes, in every copy that is made before the
        // write.
        let is_control = |byte: &&u8| **byte < b' ' && !byte.is_ascii_whitespace();
        let control_count = self.buffer.iter().filter(is_control).count();
        if self.discarded_findings.is_some() || control_count > MAX_CONTROL_CHARACTERS {
            return None;
        }
        Receipt::text(str::from_utf8(&self.buffer).ok()?).ok()
    }
}

/// Whether `text` starts with a JSON object or array, and ends before that value is closed.
fn is_truncated_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '['])
        && serde_json::from_str::<IgnoredAny>(text).is_err_and(|error| error.is_eof())
}
