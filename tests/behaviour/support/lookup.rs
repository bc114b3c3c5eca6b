//! Releases an operation as a lookup does.

use std::time::{Duration, SystemTime};

use idempotency_check::{Journal, Lookup, Settlement};

use super::polling::wait_until;

/// Repeats a lookup of `id` until it releases the operation. `build_lookup` gets `after`, which is
/// zero, so the wait ends with the second of the last record.
pub fn release_by_lookup(journal: &Journal, id: &str, build_lookup: impl Fn(Duration) -> Lookup) {
    let id = id.parse().unwrap();
    wait_until(|| {
        let doubt = journal.doubt(&id, SystemTime::now()).unwrap().unwrap();
        let settlement = doubt.settle(build_lookup(Duration::ZERO)).unwrap();
        matches!(settlement, Settlement::Released(_))
    });
}
