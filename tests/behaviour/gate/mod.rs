//! Tests that run the real `idempotency-gate`, and count the side effects of its commands.

mod classification;
mod criterion;
mod declines;
mod descendants;
mod environment;
mod lookups;
mod outcomes;
mod output;
mod payload;
mod process_table;
mod repeats;
mod resending;
mod restarts;
mod shutdown;
mod signals;
mod timeouts;
mod upgrade;

use std::fmt::Display;
use std::fs;
use std::ops::Deref;
use std::process::Command;
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::Value;

use crate::support::{CommandResult, Scratch, wait_until};

const GATE_BINARY: &str = env!("CARGO_BIN_EXE_idempotency-gate");

/// Shell code that appends a line to `effects`, which [`GateFixture::count_effects`] counts.
const APPEND_EFFECT: &str = "echo paid >> effects";
/// Shell code that creates `running`, and then waits until `resume` exists. It exits with 1 if
/// `running` is removed, as happens when the test ends.
const WAIT_FOR_RESUME: &str =
    "touch running; while [ ! -e resume ]; do [ -e running ] || exit 1; sleep 0.02; done";

/// Shell code that removes both forms of the marker from the command that follows it.
const REMOVE_MARKER: &str = "env -i prlimit --locks=unlimited --rttime=unlimited";
/// The fixture splits options at spaces, so the lookup is the script `find` and not inline code.
const FIND_OPTIONS: &str = "--find ./find --absent-after 0s";

/// A scratch directory with a journal, which is `j.jsonl` by default.
struct GateFixture {
    scratch: Scratch,
    journal: &'static str,
}

impl GateFixture {
    fn new() -> Self {
        Self::with_journal("j.jsonl")
    }

    fn with_journal(journal: &'static str) -> Self {
        let scratch = Scratch::with_journal(journal);
        Self { scratch, journal }
    }

    /// Builds a gate command that runs `script` as the operation `pay`. `options` is split at spaces,
    /// and the criterion defaults to `--succeeded-any`.
    fn build_gate_command(&self, options: &str, script: &str) -> Command {
        // `--default-signal` resets any signal that the test runner ignores.
        let mut command = self.build_command("env", &["--default-signal", GATE_BINARY]);
        command.args(options.split_whitespace());
        if !options.contains("--succeeded") && !options.contains("--trust-exit-code") {
            command.arg("--succeeded-any");
        }
        command.args(["--id", "pay", self.journal, "sh", "-c", script]);
        command
    }

    fn run_script(&self, options: &str, script: &str) -> CommandResult {
        self.build_gate_command(options, script)
            .output()
            .unwrap()
            .into()
    }

    fn set_lookup(&self, script: &str) {
        self.write("lookup", script);
        // A shell creates the executable. If this process did, another test's child could inherit the
        // writable descriptor, and executing the file would fail with ETXTBSY.
        self.run_shell("cp lookup find; chmod +x find")
            .assert_exit_code(0);
    }

    fn run_reconcile(&self, pattern: &str) -> CommandResult {
        self.run_shell(&format!(
            "idempotency-gate --succeeded-any --reconcile '{pattern}' {FIND_OPTIONS} '{}'",
            self.journal
        ))
    }

    /// Asserts that the gate's last record is an `unknown` that a lookup may release.
    #[track_caller]
    fn assert_ordinary_unknown(&self, note: &str) {
        let record = self.read_records().pop().unwrap();
        assert_eq!(
            (&record["status"], &record["note"]),
            (&"unknown".into(), &note.into())
        );
        assert!(
            record["lived_on"].is_null() && record["by"].is_null(),
            "{record}"
        );
    }

    fn count_effects(&self) -> usize {
        fs::read_to_string(self.path("effects")).map_or(0, |text| text.lines().count())
    }

    fn read_records(&self) -> Vec<Value> {
        self.run_line("history pay JOURNAL --json")
            .parse_json_lines()
    }

    fn read_statuses(&self) -> Vec<Value> {
        self.read_records()
            .iter()
            .map(|record| record["status"].clone())
            .collect()
    }

    fn release_attempt(&self) -> CommandResult {
        self.run_line("resolve pay JOURNAL not-applied --attempt 1 --note checked")
    }

    #[track_caller]
    fn wait_for_file(&self, file: &str) {
        wait_until(|| self.path(file).exists());
    }
}

impl Deref for GateFixture {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.scratch
    }
}

/// Returns the value of `field` in `/proc/PID/status`.
fn read_process_status(pid: impl Display, field: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let (_, rest) = status.split_once(&format!("\n{field}:")).unwrap();
    rest.lines().next().unwrap().trim().to_owned()
}

/// Whether the process exists and is not a zombie.
fn is_process_running(pid: &str) -> bool {
    fs::read(format!("/proc/{}/cmdline", pid.trim())).is_ok_and(|argv| !argv.is_empty())
}

/// A record's time has a resolution of one second, and its age counts from the end of that second.
fn sleep_until_next_second() {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    thread::sleep(Duration::from_millis(u64::from(1010 - now.subsec_millis())));
}
