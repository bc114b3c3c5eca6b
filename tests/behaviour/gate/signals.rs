//! Signals to the gate, the command and their group: before, during and after the run.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ExitStatus, Stdio};

use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGKILL, SIGTERM};
use nix::sys::signal::{kill, killpg};
use nix::unistd::Pid;

use super::{
    APPEND_EFFECT, GATE_BINARY, GateFixture, WAIT_FOR_RESUME, read_process_status, wait_until,
};
use crate::support::CommandResult;

const SIGNALS: [Signal; 4] = [SIGTERM, SIGINT, SIGHUP, SIGKILL];

/// Starts the gate as the leader of a new process group.
fn spawn_gate(gate: &GateFixture, options: &str, script: &str) -> (Child, Pid) {
    let mut command = gate.build_gate_command(options, script);
    let child = command
        .process_group(0)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let pid = Pid::from_raw(child.id() as i32);
    (child, pid)
}

/// Asserts that the gate was killed by SIGINT or SIGKILL, or exited with `code` after another signal.
#[track_caller]
fn assert_exit_status(status: ExitStatus, signal: Signal, code: i32) {
    match signal {
        SIGINT | SIGKILL => assert_eq!(status.signal(), Some(signal as i32)),
        _ => assert_eq!(status.code(), Some(code), "{signal}"),
    }
}

/// Waits for 100 more voluntary context switches, which show that the gate is polling for a lock.
fn wait_until_polling(gate_pid: Pid) {
    let count_context_switches = || {
        read_process_status(gate_pid, "voluntary_ctxt_switches")
            .parse::<u64>()
            .unwrap()
    };
    let initial_count = count_context_switches();
    wait_until(|| count_context_switches() > initial_count + 100);
}

/// Waits until the gate has installed its SIGCHLD handler, which is the last step of `block_signals`.
fn wait_until_signals_blocked(gate_pid: Pid) {
    let read_caught_mask =
        || u64::from_str_radix(&read_process_status(gate_pid, "SigCgt"), 16).unwrap();
    wait_until(|| read_caught_mask() >> (Signal::SIGCHLD as i32 - 1) & 1 == 1);
}

fn lock_journal(gate: &GateFixture) -> File {
    let journal = File::open(gate.path("j.jsonl")).unwrap();
    journal.lock().unwrap();
    journal
}

#[test]
fn a_gate_that_is_stopped_while_it_waits_for_a_concurrent_attempt_runs_nothing() {
    let gate = GateFixture::new();
    let script = format!("[ -e running ] || {{ {WAIT_FOR_RESUME}; exit 77; }}; {APPEND_EFFECT}");
    let (mut first_gate, _) = spawn_gate(&gate, "--not-applied-on 77", &script);
    gate.wait_for_file("running");
    for signal in SIGNALS {
        let (mut waiter, pid) = spawn_gate(&gate, "--wait 600", &script);
        wait_until_signals_blocked(pid);
        kill(pid, signal).unwrap();
        assert_exit_status(waiter.wait().unwrap(), signal, 2);
    }
    gate.write("resume", "");
    assert_eq!(first_gate.wait().unwrap().code(), Some(14));
    assert_eq!(gate.count_effects(), 0);
}

#[test]
fn a_gate_that_is_stopped_while_it_waits_for_the_lock_runs_nothing() {
    for signal in SIGNALS {
        let gate = GateFixture::new();
        let _lock = lock_journal(&gate);
        let (mut child, pid) = spawn_gate(&gate, "--lock-timeout 600", APPEND_EFFECT);
        wait_until_signals_blocked(pid);
        killpg(pid, signal).unwrap();
        assert_exit_status(gate.assert_unchanged(|| child.wait().unwrap()), signal, 2);
        assert_eq!(gate.count_effects(), 0);
    }
}

#[test]
fn a_signal_just_before_the_claim_is_granted_leaves_the_command_free_to_run() {
    let gate = GateFixture::new();
    let lock = lock_journal(&gate);
    let (mut child, pid) = spawn_gate(&gate, "", APPEND_EFFECT);
    wait_until_signals_blocked(pid);
    kill(pid, SIGTERM).unwrap();
    lock.unlock().unwrap();
    assert_eq!(
        (child.wait().unwrap().code(), gate.count_effects()),
        (Some(2), 0)
    );
    gate.run_script("", APPEND_EFFECT).assert_exit_code(0);
    assert_eq!(gate.count_effects(), 1);
}

#[test]
fn a_signal_to_the_gate_or_its_group_leaves_the_attempt_in_doubt_for_any_exit_code() {
    for (signal, code) in SIGNALS
        .into_iter()
        .flat_map(|signal| [(signal, 0), (signal, 77)])
    {
        for is_sent_to_group in [false, true] {
            let gate = GateFixture::new();
            let script = format!(
                "trap 'exit {code}' TERM INT HUP; {WAIT_FOR_RESUME}; {APPEND_EFFECT}; exit {code}"
            );
            let (mut child, pid) = spawn_gate(&gate, "--not-applied-on 77", &script);
            gate.wait_for_file("running");
            if is_sent_to_group {
                killpg(pid, signal)
            } else {
                kill(pid, signal)
            }
            .unwrap();

            let command_survives = !is_sent_to_group && matches!(signal, SIGINT | SIGKILL);
            if command_survives {
                gate.write("resume", "");
                wait_until(|| gate.count_effects() == 1);
            }
            assert_exit_status(child.wait().unwrap(), signal, 11);
            if signal != SIGKILL {
                assert_eq!(
                    gate.read_records()[1]["note"],
                    format!("the gate got {signal}")
                );
            }
            gate.run_script("--not-applied-on 77", &script)
                .assert_exit_code(11);
            assert_eq!(
                gate.count_effects(),
                usize::from(command_survives),
                "{signal} {is_sent_to_group}"
            );
        }
    }
}

#[test]
fn a_signal_to_the_command_leaves_the_attempt_in_doubt() {
    for signal in SIGNALS {
        let gate = GateFixture::new();
        let script = format!("{APPEND_EFFECT}; kill -{} $$", signal as i32);
        gate.run_script("", &script)
            .assert_exit_code(11)
            .assert_stderr_contains(&format!("killed by {signal}"));
        gate.run_script("", &script).assert_exit_code(11);
        assert_eq!(gate.count_effects(), 1);
    }
}

#[test]
fn a_timeout_is_not_a_success_although_the_script_cleans_up_and_exits_0() {
    let gate = GateFixture::new();
    gate.write(
        "pay",
        format!("trap 'rm -f lock; exit 0' TERM; touch lock; {WAIT_FOR_RESUME}; {APPEND_EFFECT}"),
    );
    let command_line = "idempotency-gate --succeeded-any --id pay j.jsonl sh pay";
    // SIGALRM makes `timeout` expire immediately.
    let trigger_timeout = "until [ -e running ]; do sleep 0.02; done; kill -ALRM $!; wait $!";
    gate.run_shell(&format!("timeout 600 {command_line} & {trigger_timeout}"))
        .assert_exit_code(124);
    assert!(!gate.path("lock").exists());
    gate.run_shell(command_line).assert_exit_code(11);
    gate.run_line("list j.jsonl --unresolved")
        .assert_exit_code(11);
    assert_eq!(gate.count_effects(), 0);
}

#[test]
fn a_signal_while_a_child_keeps_the_output_pipe_open_leaves_the_attempt_in_doubt() {
    let gate = GateFixture::new();
    // The background process sends SIGTERM once the gate has reaped the command.
    let script = "(while kill -0 $$ 2>/dev/null; do sleep 0.02; done; kill $PPID) &";
    gate.run_script("", script)
        .assert_exit_code(11)
        .assert_stderr_contains("the gate got SIGTERM");
}

#[test]
fn a_signal_after_the_run_does_not_stop_the_outcome_from_being_stored() {
    for signal in SIGNALS {
        let gate = GateFixture::new();
        let script = format!("{WAIT_FOR_RESUME}; {APPEND_EFFECT}");
        let (mut child, pid) = spawn_gate(&gate, "--lock-timeout 600", &script);
        gate.wait_for_file("running");
        let lock = lock_journal(&gate);
        gate.write("resume", "");
        wait_until_polling(pid);
        killpg(pid, signal).unwrap();
        match signal {
            SIGKILL => drop(child.wait().unwrap()),
            _ => wait_until_polling(pid),
        }
        lock.unlock().unwrap();
        assert_exit_status(child.wait().unwrap(), signal, 0);
        gate.run_script("", &script)
            .assert_exit_code(if signal == SIGKILL { 11 } else { 0 });
        assert_eq!(gate.count_effects(), 1);
    }
}

#[test]
fn a_blocked_stdout_does_not_prevent_the_gate_from_stopping() {
    let gate = GateFixture::new();
    let (mut child, pid) = spawn_gate(
        &gate,
        "",
        "head -c 100000 /dev/zero; touch running; exec yes",
    );
    gate.wait_for_file("running");
    kill(pid, SIGTERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(11));
    assert_eq!(gate.read_statuses(), ["started", "unknown"]);
}

#[test]
fn a_signal_that_the_caller_ignores_changes_nothing() {
    let gate = GateFixture::new();
    let script = format!("kill -HUP $PPID $$; {APPEND_EFFECT}");
    gate.run_shell(&format!(
        "nohup idempotency-gate --succeeded-any --id pay j.jsonl sh -c '{script}'"
    ))
    .assert_exit_code(0);
    assert_eq!(gate.count_effects(), 1);
}

#[test]
fn a_release_is_refused_while_any_process_of_the_command_is_alive() {
    let gate = GateFixture::new();
    gate.write(
        "pay",
        format!("echo $$ > pid; {WAIT_FOR_RESUME}; {APPEND_EFFECT}"),
    );
    let script = "setsid sh pay; exit";
    let (mut child, pid) = spawn_gate(&gate, "", script);
    gate.wait_for_file("running");
    assert_eq!(gate.read_records()[0]["worker"]["pid"], pid.as_raw());
    gate.release_attempt().assert_exit_code(2);

    killpg(pid, SIGKILL).unwrap();
    child.wait().unwrap();
    let expected_process = format!("process {}", gate.read("pid").trim());
    // The first refusals may name a killed process that has not exited yet.
    wait_until(|| {
        gate.release_attempt()
            .assert_exit_code(2)
            .stderr
            .contains(&expected_process)
    });
    gate.run_line("record --id pay --attempt 1 j.jsonl unknown")
        .assert_exit_code(0);
    gate.release_attempt().assert_exit_code(2);

    fs::remove_file(gate.path("running")).unwrap();
    wait_until(|| gate.release_attempt().code == Some(0));
    assert_eq!(gate.count_effects(), 0);
}

#[test]
fn on_a_terminal_the_command_reads_the_keyboard_and_ctrl_c_ends_the_enclosing_loop() {
    let gate = GateFixture::new();
    gate.write(
        "pay",
        format!("trap 'exit 0' INT; read answer; echo $answer >> effects; {WAIT_FOR_RESUME}"),
    );
    let loop_body = format!(
        "'{}' --succeeded-any --id pay$n j.jsonl sh pay",
        GATE_BINARY
    );
    let script = format!("for n in '' 2 3; do {loop_body}; echo next >> effects; done");
    let terminal = nix::pty::openpty(None, None).unwrap();
    // The copy is closed on exec, so that the terminal hangs up when this test ends.
    let mut keyboard = File::from(terminal.master.try_clone().unwrap());
    drop(terminal.master);
    let arguments = [
        "--default-signal",
        "setsid",
        "--ctty",
        "bash",
        "-c",
        &script,
    ];
    let mut shell = gate
        .build_command("env", &arguments)
        .stdin(terminal.slave)
        .spawn()
        .unwrap();

    keyboard.write_all(b"yes\n").unwrap();
    gate.wait_for_file("running");
    keyboard.write_all(b"\x03").unwrap();
    wait_until(|| shell.try_wait().unwrap().is_some());
    let output = shell.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(SIGINT as i32));
    CommandResult::from(output).assert_stderr_contains("the gate got SIGINT");
    assert_eq!(gate.read("effects"), "yes\n");
    assert_eq!(gate.read_statuses(), ["started", "unknown"]);
}
