//! Compares stored times with the clock.

use std::time::{Duration, SystemTime};

use crate::model::MAX_CLOCK_SKEW;

/// Returns the duration since `time`. A `time` up to five minutes in the future gives zero, to allow
/// for clock skew. A later one gives `None`, because its clock was wrong.
pub fn age(time: SystemTime) -> Option<Duration> {
    match time.elapsed() {
        Ok(age) => Some(age),
        Err(error) => (error.duration() <= MAX_CLOCK_SKEW).then_some(Duration::ZERO),
    }
}

pub fn has_passed(time: SystemTime) -> bool {
    time <= SystemTime::now()
}
