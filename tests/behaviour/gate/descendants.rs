//! Processes that outlive the command or the gate.

use std::fs;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{GATE_BINARY, GateFixture, WAIT_FOR_RESUME, wait_until};
use crate::support::CommandResult;

#[test]
#[ignore = "needs perl"]
fn a_command_that_sets_its_title_blocks_a_release_after_its_gate_is_killed() {
    let gate = GateFixture::new();
    let script = "exec perl -e '$0 = q(payer); open F, q(>pid); print F $$; close F;
        rename q(pid), q(running); select undef, undef, undef, 0.02 while -e q(running)'";
    let mut command = gate.build_gate_command("", script);
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    gate.wait_for_file("running");
    let command_pid = gate.read("running");
    let environment = fs::read(format!("/proc/{command_pid}/environ")).unwrap();
    assert!(!String::from_utf8_lossy(&environment).contains("IDEMPOTENCY_GATE_"));

    child.kill().unwrap();
    child.wait().unwrap();
    gate.release_attempt()
        .assert_exit_code(2)
        .assert_stderr_contains(&format!("process {command_pid}"));
    fs::remove_file(gate.path("running")).unwrap();
    wait_until(|| gate.release_attempt().code == Some(0));
}

#[test]
fn the_process_that_drains_a_daemons_output_can_be_stopped() {
    let gate = GateFixture::new();
    let script = format!("readlink /proc/$$/fd/1; ({WAIT_FOR_RESUME}) 2>/dev/null &");
    let pipe = gate.run_script("", &script).assert_exit_code(0).stdout;
    let is_pipe_reader = |pid: &i32| {
        let stdin_target = fs::read_link(format!("/proc/{pid}/fd/0"));
        stdin_target.is_ok_and(|target| target.as_os_str() == pipe.trim())
    };
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let mut pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let drain_pid = pids.find(is_pipe_reader).unwrap();

    kill(Pid::from_raw(drain_pid), Signal::SIGTERM).unwrap();
    wait_until(|| !is_pipe_reader(&drain_pid));
}

#[test]
#[ignore = "needs a pid namespace"]
fn as_pid_1_the_gate_reaps_orphans_and_keeps_the_commands_exit_code() {
    let gate = GateFixture::new();
    let run_in_pid_namespace = |command: &[&str]| {
        let unshare_options = ["--user", "--map-root-user", "--pid", "--fork"];
        CommandResult::from(
            gate.build_command("unshare", &unshare_options)
                .args(command)
                .output()
                .unwrap(),
        )
    };
    // `kill -0` still finds a zombie. The second orphan is killed by a real-time signal.
    let script = "for end in 'exit 3' 'kill -34 $$'; do
            orphan=$(sh -c \"sleep 0.1; $end\" >/dev/null & echo $!)
            for try in $(seq 600); do kill -0 $orphan 2>/dev/null || continue 2; sleep 0.05; done
            exit 1
        done; echo $PPID";
    let result = run_in_pid_namespace(&[
        GATE_BINARY,
        "--succeeded-any",
        "--id",
        "pay",
        "j.jsonl",
        "sh",
        "-c",
        script,
    ]);
    assert_eq!(result.assert_exit_code(0).stdout, "1\n");
}

#[test]
fn control_characters_in_the_output_do_not_multiply_memory_use() {
    let gate = GateFixture::new();
    // The address space also holds the allocator's arenas, so only the data segment is limited.
    let command_line = "ulimit -d 131072; idempotency-gate --succeeded-any --id pay j.jsonl head -c 16000000 /dev/zero >/dev/null";
    gate.run_shell(command_line)
        .assert_exit_code(0)
        .assert_stderr_contains("without its output");
}
