//! Timestamps and durations. The decision table does not depend on either.

use std::time::{Duration, SystemTime};

use crate::json::JsonRef;

/// The maximum assumed difference between the clocks of two hosts.
pub const MAX_CLOCK_SKEW: Duration = Duration::from_secs(5 * 60);

/// Formats `time` as RFC 3339, truncated to seconds.
pub fn format_time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(clamp_time(time)).to_string()
}

/// Formats `time` as RFC 3339, truncated to milliseconds.
pub fn format_time_millis(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(clamp_time(time)).to_string()
}

/// The formatter fails outside the years 1970 to 9999.
fn clamp_time(time: SystemTime) -> SystemTime {
    let max_time = SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    time.clamp(SystemTime::UNIX_EPOCH, max_time)
}

/// Returns `time + delay`, or a time after the year 9999 if the sum would overflow.
pub fn add_saturating(time: SystemTime, delay: Duration) -> SystemTime {
    clamp_time(time) + delay.min(Duration::from_secs(1 << 40))
}

/// Parses a duration such as `90s` or `2h`.
pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    // humantime panics on some sums near 2⁶⁴ seconds. All such inputs exceed 20 bytes.
    let parse_result = (text.len() <= 20).then(|| humantime::parse_duration(text).ok());
    parse_result
        .flatten()
        .ok_or("give a number and a unit, as in 90s, 10m, 2h or 7d")
}

/// Parses an RFC 3339 timestamp. humantime supports only UTC, so this function applies any other
/// offset itself.
pub fn parse_time(timestamp: JsonRef) -> Option<SystemTime> {
    let text = timestamp.string()?;
    if let Ok(time) = humantime::parse_rfc3339(&text) {
        return Some(time);
    }
    let text = text.to_ascii_uppercase();
    if text.ends_with('Z') {
        return humantime::parse_rfc3339(&text).ok();
    }
    let (local, offset) = text.split_at_checked(text.len().checked_sub("+01:00".len())?)?;
    let local_time = humantime::parse_rfc3339(&format!("{local}Z")).ok()?;
    let (sign, offset) = offset.split_at_checked(1)?;
    let offset = humantime::parse_rfc3339(&format!("1970-01-01T{offset}:00Z")).ok()?;
    let offset = offset.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    match sign {
        "+" => local_time.checked_sub(offset),
        "-" => local_time.checked_add(offset),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::Json;

    fn parse_timestamp(text: &str) -> Option<SystemTime> {
        parse_time(Json::from_value(text).as_json_ref())
    }

    #[test]
    fn a_timestamp_with_any_utc_offset_is_parsed() {
        let noon = SystemTime::UNIX_EPOCH + Duration::from_secs(1_767_268_800);
        for text in [
            "2026-01-01T12:00:00Z",
            "2026-01-01t12:00:00.000z",
            "2026-01-01T13:00:00+01:00",
            "2026-01-01T06:30:00.0-05:30",
            "2026-01-01T12:00:00-00:00",
        ] {
            assert_eq!(parse_timestamp(text), Some(noon), "{text}");
        }
        for text in [
            "",
            "2026-01-01T12:00:00",
            "2026-01-01T12:00:00+25:00",
            "é€é€",
        ] {
            assert_eq!(parse_timestamp(text), None, "{text}");
        }
    }
}
