//! `--timeout`: the deadline of an attempt, the signals at that deadline, and overruns.

#![cfg(target_os = "linux")]

use std::io::{self, Read, Write};
use std::process::{Child, Stdio};
use std::time::{Duration, SystemTime};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{
    APPEND_EFFECT, FIND_OPTIONS, GateFixture, REMOVE_MARKER, WAIT_FOR_RESUME, is_process_running,
    sleep_until_next_second, wait_until,
};
use crate::support::{CommandResult, list_journal_kinds};

const TIMED_OUT_NOTE: &str = "the command timed out";
const OVERRUN_DELAY: Duration = Duration::from_secs(10);
/// On a busy machine, a deadline can pass before the test's setup is complete. The test then starts
/// again with the next of these timeouts.
const TIMEOUTS: [&str; 4] = ["1s", "4s", "16s", "64s"];
/// Shell code that freezes the gate, before the gate can act on the deadline.
const FREEZE_GATE: &str = "kill -STOP $PPID";

/// A gate with `--timeout`, whose script has created the file `running`. Nothing reads its output.
struct TimedRun {
    gate: GateFixture,
    child: Child,
}

impl TimedRun {
    fn start(journal: &'static str, options: &str, script: &str) -> Self {
        let try_start = |timeout| {
            let gate = GateFixture::with_journal(journal);
            let mut command =
                gate.build_gate_command(&format!("--timeout {timeout} {options}"), script);
            let mut child = command.stderr(Stdio::null()).spawn().unwrap();
            wait_until(|| gate.path("running").exists() || child.try_wait().unwrap().is_some());
            gate.path("running")
                .exists()
                .then_some(Self { gate, child })
        };
        TIMEOUTS.into_iter().find_map(try_start).unwrap()
    }

    #[track_caller]
    fn expect_exit(mut self, code: i32) -> GateFixture {
        wait_until(|| self.child.try_wait().unwrap().is_some());
        assert_eq!(self.child.wait().unwrap().code(), Some(code));
        self.gate
    }

    fn resume_gate(&self) {
        kill(Pid::from_raw(self.child.id() as i32), Signal::SIGCONT).unwrap();
    }
}

impl GateFixture {
    fn read_deadline(&self) -> SystemTime {
        humantime::parse_rfc3339(self.read_records()[0]["deadline"].as_str().unwrap()).unwrap()
    }

    fn wait_past_deadline(&self, delay: Duration) {
        let time = self.read_deadline() + delay;
        wait_until(|| SystemTime::now() > time);
    }
}

#[test]
fn a_command_that_ends_in_time_costs_no_extra_record_and_no_extra_thread_in_every_store() {
    let count_threads = "ls /proc/$PPID/task | wc -l";
    let expected_count = GateFixture::new().run_script("", count_threads).stdout;
    for journal in list_journal_kinds() {
        let gate = GateFixture::with_journal(journal);
        let result = gate
            .run_script("--timeout 1h", count_threads)
            .assert_exit_code(0);
        assert_eq!(result.stdout, expected_count);
        assert_eq!(gate.read_statuses(), ["started", "succeeded"]);
        assert!(gate.read_deadline() > SystemTime::now() + Duration::from_secs(3000));
    }
}

#[test]
fn a_timeout_is_in_doubt_for_any_exit_code_and_a_lookup_can_release_it_in_every_store() {
    for (journal, code) in list_journal_kinds().zip([0, 77, 78]) {
        let options = "--not-applied-on 77 --declined-on 78";
        let script = format!(
            "[ $IDEMPOTENCY_ATTEMPT = 2 ] || {{ trap 'exit {code}' TERM; {WAIT_FOR_RESUME}; }}; {APPEND_EFFECT}"
        );
        let gate = TimedRun::start(journal, options, &script).expect_exit(11);
        assert!(SystemTime::now() >= gate.read_deadline());
        gate.assert_ordinary_unknown(TIMED_OUT_NOTE);

        gate.set_lookup("exit 14");
        sleep_until_next_second();
        gate.run_script(FIND_OPTIONS, &script).assert_exit_code(0);
        let keys = Vec::from_iter(
            gate.read_records()
                .iter()
                .filter_map(|record| record.get("key").cloned()),
        );
        assert_eq!((&keys[0], gate.count_effects()), (&keys[1], 1));
    }
}

#[test]
fn every_process_that_ignores_sigterm_is_killed_five_seconds_later_in_every_store() {
    let script = format!(
        "touch pids; echo 'trap \"\" TERM; echo $$ >> pids; exec sleep 600' > worker; exec >/dev/null
         sh worker & (sh worker &); (setsid sh worker &); ({REMOVE_MARKER} sh worker &)
         until [ $(wc -l < pids) = 4 ]; do sleep 0.02; done; {WAIT_FOR_RESUME}"
    );
    let start_run = |journal| TimedRun::start(journal, "", &script);
    for run in Vec::from_iter(list_journal_kinds().map(start_run)) {
        let gate = run.expect_exit(11);
        assert!(SystemTime::now() >= gate.read_deadline() + Duration::from_secs(5));
        assert!(!gate.read("pids").lines().any(is_process_running));
        gate.assert_ordinary_unknown(TIMED_OUT_NOTE);
    }
}

#[test]
fn a_frozen_gate_kills_the_command_and_stores_the_overrun_when_it_wakes_in_every_store() {
    let script = format!("trap '' TERM; {FREEZE_GATE}; {WAIT_FOR_RESUME}");
    let start_run = |journal| TimedRun::start(journal, "", &script);
    for run in Vec::from_iter(list_journal_kinds().map(start_run)) {
        run.gate.wait_past_deadline(OVERRUN_DELAY);
        run.resume_gate();
        let gate = run.expect_exit(11);
        assert_eq!(gate.read_statuses(), ["started", "unknown", "unknown"]);
        assert_eq!(gate.read_records()[1]["by"], "overrun");
        gate.assert_ordinary_unknown(TIMED_OUT_NOTE);
    }
}

#[test]
fn a_command_that_exited_while_the_gate_was_frozen_keeps_its_outcome() {
    let script = format!("{FREEZE_GATE}; echo $$ > pid; mv pid running");
    let run = TimedRun::start("j.jsonl", "", &script);
    wait_until(|| run.gate.read("running").trim().parse().is_ok_and(is_zombie));
    run.gate.wait_past_deadline(Duration::ZERO);
    run.resume_gate();
    assert_eq!(run.expect_exit(0).read_statuses(), ["started", "succeeded"]);
}

fn is_zombie(pid: u32) -> bool {
    super::read_process_status(pid, "State").starts_with('Z')
}

#[test]
fn a_survivor_of_a_failed_command_is_stopped_at_the_deadline_and_prevents_a_release() {
    // The survivor creates `running` once the gate has reaped the main process.
    let survivor = format!("while kill -0 $$ 2>/dev/null; do sleep 0.02; done; {WAIT_FOR_RESUME}");
    for redirection in ["", ">/dev/null"] {
        let script = format!("({survivor}) {redirection} & exit 77");
        TimedRun::start("j.jsonl", "--not-applied-on 77", &script)
            .expect_exit(11)
            .assert_ordinary_unknown(
                "the command exited with 77, but another of its processes was still running",
            );
    }
}

#[test]
fn a_success_may_leave_a_daemon() {
    let gate = GateFixture::new();
    let script = format!("({WAIT_FOR_RESUME}; {APPEND_EFFECT}) >/dev/null 2>&1 &");
    gate.run_script("--timeout 1h", &script).assert_exit_code(0);
    gate.write("resume", "");
    wait_until(|| gate.count_effects() == 1);
}

#[test]
fn a_blocked_reader_does_not_disable_the_deadline() {
    TimedRun::start("j.jsonl", "", "touch running; exec yes")
        .expect_exit(11)
        .assert_ordinary_unknown(TIMED_OUT_NOTE);
}

/// Shell code that creates `running` once the gate has reaped the main process.
const NOTIFY_AFTER_EXIT: &str =
    "(while kill -0 $$ 2>/dev/null; do sleep 0.02; done; touch running) >/dev/null &";

#[test]
fn a_success_is_stored_in_full_although_its_reader_is_blocked() {
    // The output exceeds the reader's pipe, and fits in that pipe and the command's own.
    let script = format!("yes | head -c 100000; {NOTIFY_AFTER_EXIT}");
    let gate = TimedRun::start("j.jsonl", "", &script).expect_exit(13);
    assert_eq!(
        gate.run_script("", &script).assert_exit_code(0).stdout,
        "y\n".repeat(50_000)
    );
}

#[test]
fn output_that_the_deadline_truncates_is_no_success() {
    let script =
        format!("(yes | head -c 1000000; echo 'error: declined') & sleep 0.3; {NOTIFY_AFTER_EXIT}");
    let run = TimedRun::start("j.jsonl", "", &script);
    assert_eq!(run.expect_exit(11).read_statuses(), ["started", "unknown"]);
}

#[test]
fn the_command_does_not_start_if_the_claim_uses_up_the_timeout_in_every_store() {
    for journal in list_journal_kinds() {
        let gate = GateFixture::with_journal(journal);
        gate.run_script("--timeout 1ns", APPEND_EFFECT)
            .assert_error_code("deadline-passed");
        assert_eq!(gate.count_effects(), 0);
        gate.run_script("", APPEND_EFFECT).assert_exit_code(0);
        assert_eq!(gate.count_effects(), 1);
    }
}

#[test]
fn the_command_does_not_start_if_the_gate_is_delayed_after_its_claim() {
    const PIPE_CAPACITY_BYTES: usize = 64 << 10;
    let gate = GateFixture::new();
    // The gate blocks on its message "running attempt 1", because standard error is full.
    let (mut reader, mut writer) = io::pipe().unwrap();
    writer.write_all(&[b'\n'; PIPE_CAPACITY_BYTES]).unwrap();
    let child = gate
        .build_gate_command("--timeout 1s", APPEND_EFFECT)
        .stderr(writer)
        .spawn()
        .unwrap();
    wait_until(|| gate.read("j.jsonl").contains("deadline"));
    gate.wait_past_deadline(Duration::ZERO);

    let mut stderr = String::new();
    reader.read_to_string(&mut stderr).unwrap();
    let result = CommandResult::from(child.wait_with_output().unwrap());
    CommandResult {
        stderr: stderr.trim().into(),
        ..result
    }
    .assert_error_code("deadline-passed");
    assert_eq!(gate.read_statuses(), ["started", "not-applied"]);
    assert_eq!(gate.count_effects(), 0);
}

#[test]
#[ignore = "needs a mount namespace"]
fn a_process_that_the_gate_cannot_stop_is_an_overrun_until_it_exits() {
    // Without `/proc`, the gate can signal only the main process.
    let try_start = |timeout| {
        let gate = GateFixture::new();
        let script = format!(
            "mount -t tmpfs none /proc && exec '{}' --timeout {timeout} --succeeded-any --id pay \
             j.jsonl sh -c '({WAIT_FOR_RESUME}) >/dev/null; exit'",
            super::GATE_BINARY
        );
        let arguments = ["--user", "--map-root-user", "--mount", "sh", "-c", &script];
        let mut child = gate.build_command("unshare", &arguments).spawn().unwrap();
        wait_until(|| gate.path("running").exists() || child.try_wait().unwrap().is_some());
        gate.path("running")
            .exists()
            .then_some(TimedRun { gate, child })
    };
    let run = TIMEOUTS.into_iter().find_map(try_start).unwrap();
    wait_until(|| run.gate.read("j.jsonl").contains("overrun"));
    assert!(SystemTime::now() >= run.gate.read_deadline() + OVERRUN_DELAY);
    run.gate.write("resume", "");
    let gate = run.expect_exit(11);
    assert_eq!(gate.read_statuses(), ["started", "unknown", "unknown"]);
    gate.assert_ordinary_unknown(TIMED_OUT_NOTE);
}

#[test]
fn a_timeout_that_is_zero_malformed_or_meaningless_is_a_usage_error() {
    let gate = GateFixture::new();
    for (arguments, message) in [
        ("--timeout 0s --id pay j.jsonl true", "'0s' for '--timeout"),
        ("--timeout 30 --id pay j.jsonl true", "'30' for '--timeout"),
        (
            "--timeout 1m --reconcile pay --find true j.jsonl",
            "cannot be used with",
        ),
        (
            "--timeout 1m --mcp bank --rules e j.jsonl true",
            "cannot be used with",
        ),
    ] {
        gate.assert_unchanged(|| gate.run_shell(&format!("idempotency-gate {arguments}")))
            .assert_usage_error(message);
    }
    gate.run_script("--timeout 9999999999999999999s", "true")
        .assert_exit_code(0);
}
