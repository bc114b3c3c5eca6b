//! Size limits on input.

use std::fmt;

const MIB: usize = 1 << 20;

pub const ENVELOPE: Limit = Limit::new("an envelope or payload", 64 * MIB);
pub const RECEIPT: Limit = Limit::new("a receipt", 16 * MIB);
pub const RECORD: Limit = Limit::new("a record", 32 * MIB);
/// The maximum record size including escapes. A string receipt of the maximum size can take six
/// bytes per character.
pub const MAX_ESCAPED_RECORD_BYTES: usize = 112 * MIB;
pub const ANY_JSON: Limit = Limit::new("a JSON text", 256 * MIB);
pub const DOCUMENT: Limit = Limit::new("a journal that is one JSON document", 1024 * MIB);
pub const MAX_ID_BYTES: usize = 1024;
pub const MAX_DEPTH: usize = 100;

/// A maximum size, and the description of the limited input for error messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    subject: &'static str,
    pub bytes: usize,
}

impl Limit {
    const fn new(subject: &'static str, bytes: usize) -> Self {
        Self { subject, bytes }
    }

    /// Returns the hint for an input that exceeds this limit.
    pub fn get_hint(self) -> &'static str {
        match self {
            DOCUMENT => "migrate the journal to JSON Lines or to a directory",
            _ => "store the data elsewhere, and refer to it by its hash",
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} may be at most {} MiB",
            self.subject,
            self.bytes / MIB
        )
    }
}
