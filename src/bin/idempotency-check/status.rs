//! `status`: a quick check of a journal's health.

use clap::ValueHint;
use idempotency_check::cli::exit::Exit;
use idempotency_check::cli::hint::add_command_hint;
use idempotency_check::cli::streams::{print_error, print_json, print_text};
use idempotency_check::{Health, Journal, Location, Options, Result};

use super::output::cell::format_relative_time;
use super::output::metrics::format_metrics;

#[derive(clap::Args)]
pub struct Status {
    /// The journal's path or PostgreSQL URL; - for standard input
    #[arg(value_hint = ValueHint::AnyPath)]
    journal: Location,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print Prometheus metrics, and exit 0 even if they report a problem
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

impl Status {
    pub fn run(self, options: &Options) -> Result<Exit> {
        let result =
            Journal::open_with(&self.journal, options).and_then(|journal| journal.status());
        if self.prometheus {
            return print_metrics(&self.journal, result);
        }
        let mut health = result?;
        health.problem = health.problem.map(add_command_hint);
        if self.json {
            print_json(&health.to_json())?;
        } else {
            print_text(&format_health(&health))?;
        }
        Ok(health.problem.map_or(Exit::Success, |_| Exit::Reconcile))
    }
}

/// Succeeds for any journal. A job replaces its metrics file only after exit 0, so another exit code
/// would leave the last healthy values in place.
fn print_metrics(journal: &Location, result: Result<Health>) -> Result<Exit> {
    print_text(&format_metrics(journal, result.as_ref().ok()))?;
    if let Some(problem) = result.map_or_else(Some, |health| health.problem) {
        print_error("warning", problem);
    }
    Ok(Exit::Success)
}

fn format_health(health: &Health) -> String {
    let can_execute = if health.problem.is_none() {
        "yes"
    } else {
        "no"
    };
    let fields = [
        ("in doubt", Some(health.in_doubt.to_string())),
        ("running", Some(health.running.to_string())),
        (
            "oldest doubt",
            health.oldest_doubt.map(format_relative_time),
        ),
        ("unfinished", Some(health.unfinished.to_string())),
        (
            "oldest unfinished",
            health.oldest_unfinished.map(format_relative_time),
        ),
        ("can execute", Some(can_execute.into())),
        ("problem", health.problem.as_ref().map(ToString::to_string)),
        ("advice", health.advice.clone()),
    ];
    let format_line =
        |(label, value): (&str, Option<String>)| Some(format!("{label}: {}\n", value?));
    fields.into_iter().filter_map(format_line).collect()
}
