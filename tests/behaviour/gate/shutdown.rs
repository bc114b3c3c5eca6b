//! SIGTERM and SIGHUP reach every process of the command, and the gate waits for those processes.

#![cfg(target_os = "linux")]

use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{
    GATE_BINARY, GateFixture, REMOVE_MARKER, WAIT_FOR_RESUME, is_process_running, wait_until,
};

/// A script that creates `$1.pid`, and runs until the test ends. After a signal, it creates
/// `$1.signalled` and exits once `resume` exists.
const WORKER_SCRIPT: &str = r#"
    trap 'touch $1.signalled' TERM HUP
    echo $$ > $1.tmp; mv $1.tmp $1.pid
    until [ -e $1.signalled ] && [ -e resume ]; do [ -e $1.pid ] || exit; sleep 0.02; done"#;
const NEW_NAMESPACES: &str = "unshare --user --map-root-user --pid --fork";

fn signal_gate(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id() as i32), signal).unwrap();
}

#[test]
fn every_descendant_gets_the_signal_and_exits_before_the_gate_reports() {
    let names = ["child", "orphan", "session", "unmarked"];
    let script = format!(
        "(sh worker orphan &); (setsid sh worker session &); ({REMOVE_MARKER} sh worker unmarked &)
         sh worker child; exit"
    );
    for signal in [Signal::SIGTERM, Signal::SIGHUP] {
        let gate = GateFixture::new();
        gate.write("worker", WORKER_SCRIPT);
        let mut child = gate
            .build_gate_command("", &format!("exec >/dev/null; {script}"))
            .spawn()
            .unwrap();
        names
            .iter()
            .for_each(|name| gate.wait_for_file(&format!("{name}.pid")));
        signal_gate(&child, signal);
        names
            .iter()
            .for_each(|name| gate.wait_for_file(&format!("{name}.signalled")));
        assert_eq!(gate.read_statuses(), ["started"]);

        gate.write("resume", "");
        assert_eq!(child.wait().unwrap().code(), Some(11));
        gate.assert_ordinary_unknown(&format!("the gate got {signal}"));
    }
}

#[test]
fn a_child_that_the_gate_inherited_gets_no_signal() {
    let gate = GateFixture::new();
    gate.write("worker", WORKER_SCRIPT);
    gate.write("resume", "");
    gate.write(
        "pay",
        "(sh worker orphan &); until [ -e orphan.pid ]; do sleep 0.02; done; kill $PPID; sleep 600",
    );
    gate.run_shell(
        "sh worker bystander >/dev/null 2>&1 & until [ -e bystander.pid ]; do sleep 0.02; done
         exec idempotency-gate --succeeded-any --id pay j.jsonl sh pay",
    )
    .assert_exit_code(11);
    gate.assert_ordinary_unknown("the gate got SIGTERM");
    assert!(gate.path("orphan.signalled").exists());
    assert!(!gate.path("bystander.signalled").exists());
    assert!(is_process_running(&gate.read("bystander.pid")));
}

#[test]
fn an_orphan_that_was_forked_after_the_signal_gets_the_signal_too() {
    let gate = GateFixture::new();
    let script =
        "trap 'trap - TERM; sleep 600 & exit' TERM; kill $PPID; while :; do sleep 0.02; done";
    gate.run_script("", script).assert_exit_code(11);
    gate.assert_ordinary_unknown("the gate got SIGTERM");
}

#[test]
fn a_descendant_that_ignores_the_signal_is_killed_only_with_a_timeout() {
    // The two gates wait for their grace periods concurrently.
    let runs = ["", "--timeout 1h"].map(|options| {
        let gate = GateFixture::new();
        gate.write("worker", WORKER_SCRIPT);
        let mut command = gate.build_gate_command(options, "sh worker child; exit");
        let child = command.stderr(Stdio::null()).spawn().unwrap();
        gate.wait_for_file("child.pid");
        signal_gate(&child, Signal::SIGTERM);
        (gate, child, options.is_empty())
    });
    for (gate, mut child, is_survivor_expected) in runs {
        wait_until(|| child.try_wait().unwrap().is_some());
        assert_eq!(child.wait().unwrap().code(), Some(11));
        assert_eq!(
            is_process_running(&gate.read("child.pid")),
            is_survivor_expected
        );
        assert_eq!(
            gate.read_records()[1]["lived_on"] == true,
            is_survivor_expected
        );
    }
}

#[test]
#[ignore = "needs a pid namespace"]
fn as_pid_1_the_gate_kills_a_descendant_that_ignores_the_signal() {
    let gate = GateFixture::new();
    gate.write(
        "pay",
        format!("(trap '' TERM; kill 1; {WAIT_FOR_RESUME}); exit"),
    );
    gate.run_shell(&format!(
        "{NEW_NAMESPACES} --mount-proc '{GATE_BINARY}' --succeeded-any --id pay j.jsonl sh pay"
    ))
    .assert_exit_code(11);
    gate.assert_ordinary_unknown("the gate got SIGTERM");
}

#[test]
#[ignore = "needs a pid namespace"]
fn the_pids_of_another_namespaces_process_table_are_not_signalled() {
    let gate = GateFixture::new();
    gate.write("worker", WORKER_SCRIPT);
    // The inner namespace keeps the outer `/proc`. The bystander gets the inner pid that equals the
    // outer pid of the command.
    gate.write(
        "pay",
        "read pid _ < /proc/self/stat; echo $pid > outer
         until [ -e bystander.pid ]; do :; done; kill $PPID; exec sleep 600",
    );
    // Both scripts wait without forking, so that no other process takes that pid.
    gate.write(
        "inner",
        "idempotency-gate --succeeded-any --id pay j.jsonl sh pay & gate=$!
         until [ -s outer ]; do :; done
         read pid < outer; echo $((pid - 1)) > /proc/sys/kernel/ns_last_pid
         sh worker bystander &
         wait $gate; echo $? > code; mv bystander.pid inner.pid; wait",
    );
    gate.run_shell(&format!(
        "{NEW_NAMESPACES} --mount-proc sh -c 'echo 20000 > /proc/sys/kernel/ns_last_pid; unshare --pid --fork sh inner'"
    ))
    .assert_exit_code(0);
    assert_eq!(gate.read("code"), "11\n");
    assert_eq!(gate.read("inner.pid"), gate.read("outer"));
    assert!(!gate.path("bystander.signalled").exists());
}
