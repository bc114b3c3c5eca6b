//! The idempotency key that an attempt sends to the provider.

use std::{array, fmt};

use sha2::{Digest, Sha256};

use super::hash::PayloadHash;
use super::id::OperationId;

/// A UUID for the provider's own deduplication. Attempts share a key until one is known to have had
/// no effect, so the provider rejects a duplicate that an incorrect release allows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdempotencyKey(Box<str>);

impl IdempotencyKey {
    pub(crate) const FIELD: &str = "key";

    /// Computes the key by the formula in `docs/formats.md`. Providers store keys, so the formula
    /// must never change.
    pub(crate) fn derive(id: &OperationId, hash: &PayloadHash, generation: u64) -> Self {
        let hasher = Sha256::new()
            .chain_update(&*hash.normalized())
            .chain_update("\n")
            .chain_update(itoa::Buffer::new().format(generation))
            .chain_update("\n")
            .chain_update(id.as_str());
        let digest = hasher.finalize();
        // The builder sets the version 4 bits. Some providers accept no other UUID version.
        let uuid =
            uuid::Builder::from_random_bytes(array::from_fn(|index| digest[index])).into_uuid();
        Self(uuid.to_string().into())
    }

    pub(super) fn from_stored(text: &str) -> Self {
        Self(text.into())
    }

    /// Returns the UUID in lowercase, with hyphens.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}
