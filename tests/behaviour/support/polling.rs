//! Waits for a condition that another thread or process establishes.

use std::thread;
use std::time::{Duration, Instant};

/// Only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(120);

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < TIMEOUT,
            "the condition was still false after {TIMEOUT:?}"
        );
        thread::sleep(Duration::from_millis(5));
    }
}
