//! Payload hashes, both computed and declared.

use std::borrow::Cow;
use std::fmt;

use sha2::{Digest, Sha256};

use super::stored_text::LOST_HASH;
use crate::json::canonical::Canonical;

/// The SHA-256 of a canonical payload, or the `payload_hash` that an envelope or record declares.
///
/// Equality ignores case, a `sha256:` prefix and surrounding whitespace. A string that is not a
/// valid hash matches no payload. `Display` prints the original text.
#[derive(Clone, Debug)]
pub struct PayloadHash(Box<str>);

impl PayloadHash {
    /// Computes the SHA-256 of `payload`.
    pub fn of(payload: &Canonical) -> Self {
        Self::from_declared(hex::encode(compute_digest(payload)))
    }

    /// The placeholder for a hash that was lost from a truncated record. The placeholder matches no
    /// payload.
    pub(crate) fn lost_placeholder() -> Self {
        Self::from_declared(LOST_HASH)
    }

    pub(crate) fn is_lost(&self) -> bool {
        &*self.0 == LOST_HASH
    }

    pub(crate) fn from_declared(text: impl Into<Box<str>>) -> Self {
        Self(text.into())
    }

    /// Returns 64 lowercase hex digits if the hash is valid, and otherwise the original text.
    pub fn normalized(&self) -> Cow<'_, str> {
        const PREFIX: &str = "sha256:";
        let trimmed_text = self.0.trim_ascii();
        let hex_digits = match trimmed_text.split_at_checked(PREFIX.len()) {
            Some((prefix, digits)) if prefix.eq_ignore_ascii_case(PREFIX) => digits,
            _ => trimmed_text,
        };
        // `count` is faster than `all` here: short-circuiting mispredicts branches on random
        // digits.
        if hex_digits.len() == 64 && hex_digits.bytes().filter(u8::is_ascii_hexdigit).count() == 64
        {
            Cow::Owned(hex_digits.to_ascii_lowercase())
        } else {
            Cow::Borrowed(&self.0)
        }
    }
}

pub fn compute_digest(canonical: &Canonical) -> [u8; 32] {
    let mut hasher = Sha256::new();
    canonical.emit(|chunk| hasher.update(chunk));
    hasher.finalize().into()
}

impl PartialEq for PayloadHash {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || self.normalized() == other.normalized()
    }
}

impl fmt::Display for PayloadHash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}
