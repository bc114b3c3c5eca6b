//! Formats a journal's health in the text exposition format of Prometheus.

use std::time::SystemTime;

use idempotency_check::{Health, Location};

const METRIC_PREFIX: &str = "idempotency_check";

/// `health` is `None` if the journal could not be read. A gauge without a value is omitted, because
/// a count of zero would report a healthy journal.
pub fn format_metrics(journal: &Location, health: Option<&Health>) -> String {
    let can_execute = health.is_some_and(|health| health.problem.is_none());
    let gauges = [
        (
            "up",
            "Whether the journal could be read.",
            Some(health.is_some().into()),
        ),
        (
            "can_execute",
            "Whether the journal lets actions run.",
            Some(can_execute.into()),
        ),
        (
            "unfinished_operations",
            "Operations that are in doubt, or were released by a lookup and not retried.",
            health.map(|health| health.unfinished),
        ),
        (
            "in_doubt_operations",
            "Operations that are in doubt, including the running ones.",
            health.map(|health| health.in_doubt),
        ),
        (
            "running_operations",
            "In-doubt operations whose worker is known to be alive.",
            health.map(|health| health.running),
        ),
        (
            "oldest_unfinished_timestamp_seconds",
            "Unix time at which the oldest unfinished operation became unfinished.",
            health.and_then(|health| health.oldest_unfinished.map(to_unix_seconds)),
        ),
        (
            "oldest_in_doubt_timestamp_seconds",
            "Earliest Unix time of an in-doubt operation's last record.",
            health.and_then(|health| health.oldest_doubt.map(to_unix_seconds)),
        ),
    ];
    // The label lets one collector serve several journals. `Location` displays no password.
    let label = escape_label_value(&journal.to_string());
    let format_gauge = |(name, help, value): (&str, &str, Option<u64>)| {
        let (name, value) = (format!("{METRIC_PREFIX}_{name}"), value?);
        Some(format!(
            "# HELP {name} {help}\n# TYPE {name} gauge\n{name}{{journal=\"{label}\"}} {value}\n"
        ))
    };
    gauges.into_iter().filter_map(format_gauge).collect()
}

fn to_unix_seconds(time: SystemTime) -> u64 {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_secs()
}

fn escape_label_value(text: &str) -> String {
    text.replace('\\', r"\\")
        .replace('"', r#"\""#)
        .replace('\n', r"\n")
}
