//! SIGKILL at random times, for every kind of journal. Set `KILLS=10000` for a long run.

use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;

use crate::support::{
    BINARY, CommandResult, FILE_JOURNALS, Scratch, build_migration_recovery_script,
    list_journal_kinds,
};

/// The exit code of `timeout` if its command died of SIGKILL.
const SIGKILL_EXIT_CODE: i32 = 128 + 9;

struct KillingRunner {
    rng: Rng,
    /// The upper bound of the delay before a kill. It adapts to a command's duration on this
    /// machine, so that kills occur in every phase of the command.
    max_delay: Duration,
    kill_count: usize,
}

impl KillingRunner {
    fn new(max_delay: Duration) -> Self {
        Self {
            rng: Rng::with_seed(9),
            max_delay,
            kill_count: 0,
        }
    }

    fn run(&mut self, scratch: &Scratch, arguments: &[&str]) -> CommandResult {
        // The parent of `claim` is its worker, and must have exited before `resolve` can release.
        let delay = self
            .max_delay
            .mul_f64(self.rng.f64())
            .as_secs_f64()
            .to_string();
        let options = [
            "--foreground",
            "--preserve-status",
            "--signal=KILL",
            &delay,
            BINARY,
        ];
        let output = scratch
            .build_command("timeout", &options)
            .args(arguments)
            .output();
        let mut result = CommandResult::from(output.unwrap());
        result.code.take_if(|code| *code == SIGKILL_EXIT_CODE);
        self.kill_count += usize::from(result.code.is_none());
        self.max_delay = self
            .max_delay
            .mul_f64(if result.code.is_none() { 1.05 } else { 0.95 });
        result
    }
}

/// Retries operation `id` until it succeeds, as a worker and an operator would. Returns the number
/// of truncated records that needed a repair.
fn retry_until_success(
    id: &str,
    journal: &str,
    scratch: &Scratch,
    runner: &mut KillingRunner,
) -> usize {
    let (mut acknowledged, mut repair_count) = (Vec::<(Value, Value)>::new(), 0);
    let count_effects = || {
        scratch
            .read("effects")
            .lines()
            .filter(|line| *line == id)
            .count()
    };
    loop {
        let claim = runner.run(scratch, &["claim", id, journal, "--lock-timeout", "5"]);
        let report = match claim.code {
            Some(10) => break,
            Some(0) => {
                acknowledged.push(("started".into(), claim.parse_json()["attempt"].clone()));
                scratch.append("effects", &format!("{id}\n"));
                runner.run(scratch, &["record", id, journal, "succeeded"])
            }
            Some(11) => {
                let outcome = if count_effects() > 0 {
                    "succeeded"
                } else {
                    "not-applied"
                };
                let attempt = claim.parse_json()["attempt"].to_string();
                runner.run(
                    scratch,
                    &[
                        "resolve",
                        id,
                        journal,
                        outcome,
                        "--attempt",
                        &attempt,
                        "--note",
                        "looked",
                    ],
                )
            }
            // SIGKILL can interrupt a write at a page boundary, which truncates the record.
            Some(_) => {
                claim.assert_error_code("record-truncated");
                scratch
                    .run(&["repair", journal, "--id", id])
                    .assert_exit_code(0);
                repair_count += 1;
                continue;
            }
            None => continue,
        };
        if report.code.is_some() {
            let record = report.assert_exit_code(0).parse_json();
            acknowledged.push((record["status"].clone(), record["attempt"].clone()));
        }
    }
    assert_eq!(count_effects(), 1, "{id} in {journal}");
    let history = scratch
        .run(&["history", id, journal, "--json"])
        .assert_exit_code(0)
        .parse_json_lines();
    for (status, attempt) in acknowledged {
        assert!(
            history
                .iter()
                .any(|record| record["status"] == status && record["attempt"] == attempt)
        );
    }
    repair_count
}

#[test]
fn killed_writers_lose_no_acknowledged_record_and_repeat_no_effect_in_every_store() {
    let target_kill_count = std::env::var("KILLS").map_or(150, |kills| kills.parse().unwrap());
    for journal in list_journal_kinds() {
        let scratch = Scratch::with_journal(journal);
        scratch.write("effects", "");
        let mut runner = KillingRunner::new(Duration::from_millis(4));
        let (mut operation_count, mut repair_count) = (0, 0);
        while runner.kill_count < target_kill_count {
            repair_count += retry_until_success(
                &scratch.write_envelope(operation_count),
                journal,
                &scratch,
                &mut runner,
            );
            operation_count += 1;
        }
        let rows = scratch
            .run(&["list", journal, "--json"])
            .assert_exit_code(0)
            .parse_json_lines();
        assert_eq!(rows.len(), operation_count);
        assert!(
            rows.iter()
                .all(|row| row["status"] == "succeeded" && row["duplicate"] == false)
        );
        assert!(scratch.count_hidden_files() <= 1);
        println!(
            "{journal}: {} kills, {operation_count} operations, {repair_count} truncated records",
            runner.kill_count
        );
    }
}

#[test]
fn a_killed_init_leaves_a_complete_journal_or_none() {
    for journal in FILE_JOURNALS {
        let start = Instant::now();
        let scratch = Scratch::with_journal(journal);
        let mut runner = KillingRunner::new(start.elapsed());
        for _ in 0..6 {
            scratch
                .run_shell(&format!("rm -rf {journal}"))
                .assert_exit_code(0);
            runner.run(&scratch, &["init", journal]);
            let expected = if scratch.path(journal).exists() { 0 } else { 2 };
            scratch.run(&["list", journal]).assert_exit_code(expected);
            assert!(scratch.count_hidden_files() <= 1);
        }
    }
}

#[test]
fn a_killed_migration_leaves_at_most_one_usable_journal_and_the_documented_script_recovers() {
    for (source, target) in [
        ("j.json", "new.jsonl"),
        ("j.jsonl", "new/"),
        ("j/", "new.json"),
    ] {
        let scratch = Scratch::with_journal(source);
        for index in 0..5 {
            scratch
                .run(&["claim", &scratch.write_envelope(index), source])
                .assert_exit_code(0);
        }
        let rows = scratch.run(&["list", source, "--json"]).stdout;
        let (source_path, target_path) =
            (source.trim_end_matches('/'), target.trim_end_matches('/'));
        let start = Instant::now();
        scratch
            .run(&["migrate", source, target])
            .assert_exit_code(0);
        let mut runner = KillingRunner::new(start.elapsed());

        for _ in 0..6 {
            scratch
                .run_shell(&format!(
                    "rm -r {target_path} && mv {source_path}.migrated {source_path}"
                ))
                .assert_exit_code(0);
            runner.run(&scratch, &["migrate", source, target]);
            let usable_journals = [source, target]
                .map(|journal| scratch.run(&["check", "e", journal]).code == Some(0));
            assert_ne!(usable_journals, [true, true]);
            if !usable_journals[1] {
                scratch
                    .run_shell(&build_migration_recovery_script(source, target))
                    .assert_exit_code(0);
                scratch
                    .run(&["migrate", source, target])
                    .assert_exit_code(0);
            }
            assert_eq!(
                scratch
                    .run(&["list", target, "--json"])
                    .assert_exit_code(0)
                    .stdout,
                rows
            );
            assert_eq!(scratch.count_hidden_files(), 0);
        }
    }
}
