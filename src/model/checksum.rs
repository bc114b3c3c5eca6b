//! The CRC-32 of a record's id, hash, status and attempt. The checksum covers values instead of
//! bytes, so it stays valid when the record is reformatted or redacted.

use std::sync::LazyLock;

use crc32fast::Hasher;

use super::attempt::Attempt;
use crate::json::JsonRef;

/// The name of the record field that stores the checksum.
pub const KEY: &str = "record_crc32";

#[inline]
pub fn compute_checksum(id: &str, hash: &str, status: &str, attempt: Attempt) -> u32 {
    static INITIAL_HASHER: LazyLock<Hasher> = LazyLock::new(Hasher::new);
    let mut digits = itoa::Buffer::new();
    let mut hasher = INITIAL_HASHER.clone();
    hasher.update(
        [id, hash, status, digits.format(attempt.get())]
            .join("\n")
            .as_bytes(),
    );
    hasher.finalize()
}

/// Returns `None` unless `value` is a string of eight hex digits.
#[inline]
pub fn parse_checksum(value: JsonRef) -> Option<u32> {
    let mut bytes = [0; 4];
    hex::decode_to_slice(&*value.string()?, &mut bytes).ok()?;
    Some(u32::from_be_bytes(bytes))
}
