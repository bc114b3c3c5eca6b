//! Tests the journal reader with a window boundary at every byte offset.

use fastrand::Rng;

use super::invariants;
use super::samples::list_record_shapes;
use crate::store::scan::WindowSizes;

#[test]
fn a_window_may_end_at_any_offset() {
    for journal in list_record_shapes() {
        for window_size in 1..=journal.len() {
            invariants::check_reader(
                journal.as_bytes(),
                WindowSizes {
                    small: window_size,
                    large: 0,
                    large_after: u64::MAX,
                },
            );
            invariants::check_reader(
                journal.as_bytes(),
                WindowSizes {
                    small: 1,
                    large: window_size,
                    large_after: 0,
                },
            );
        }
    }
}

#[test]
fn corrupted_journals_are_rejected_or_read_completely() {
    let (rng, journals) = (&mut Rng::with_seed(2), list_record_shapes());
    for _ in 0..20_000 {
        let journal = rng.choice(&journals).unwrap();
        let window_sizes = WindowSizes {
            small: rng.usize(1..50),
            large: rng.usize(1..2000),
            large_after: rng.u64(..200),
        };
        invariants::check_reader(
            &invariants::mutate_bytes(rng, journal.as_bytes()),
            window_sizes,
        );
    }
}
