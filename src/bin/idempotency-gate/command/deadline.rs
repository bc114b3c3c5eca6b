//! The deadline of an attempt, measured on two clocks.

use std::time::{Duration, Instant, SystemTime};

/// Passes as soon as either clock reaches it. The monotonic clock stops while the host is suspended,
/// and the wall clock can be set back.
#[derive(Clone, Copy)]
pub struct Deadline {
    wall_time: SystemTime,
    /// `None` if the deadline is beyond the range of the monotonic clock.
    monotonic_time: Option<Instant>,
}

impl Deadline {
    pub fn new(wall_time: SystemTime) -> Self {
        let remaining = wall_time.duration_since(SystemTime::now());
        Self {
            wall_time,
            monotonic_time: Instant::now().checked_add(remaining.unwrap_or_default()),
        }
    }

    /// Returns the time since the deadline, or `None` if the deadline has not passed.
    pub fn get_time_overdue(self) -> Option<Duration> {
        let measure = |time| Instant::now().checked_duration_since(time);
        let by_monotonic_clock = self.monotonic_time.and_then(measure);
        by_monotonic_clock.max(self.wall_time.elapsed().ok())
    }
}
