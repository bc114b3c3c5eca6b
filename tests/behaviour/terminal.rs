//! The output on a terminal.

use std::fs::File;
use std::thread;
use std::time::Duration;

use crate::support::{Scratch, build_envelope, build_record, get_payload_hash, run_on_terminal};

#[test]
fn the_answer_is_indented() {
    let scratch = Scratch::with_journal("j.jsonl");
    let expected = format!(
        r#"{{
  "decision": "execute",
  "reason": "new-operation",
  "message": "Run the action once, then record the outcome of attempt 1.",
  "operation_id": "pay",
  "payload_hash": "{}",
  "attempt": 1,
  "key": "ccaf323a-8090-4052-ba21-186b26c971d5"
}}
"#,
        get_payload_hash(100)
    );
    assert_eq!(
        run_on_terminal(scratch.build_checker_command(&["claim", "e", "j.jsonl"])),
        (0, expected)
    );
}

#[test]
fn the_suggested_commands_run_once_their_note_is_filled_in() {
    for (id, journal) in [
        ("pay", "j.jsonl"),
        ("pay", "-my j.jsonl"),
        ("-it's $(x)", "j's.json"),
    ] {
        for (command_index, next_exit_code) in [(1, 10), (2, 0)] {
            let scratch = Scratch::new();
            scratch.write("e", build_envelope(id, 100));
            scratch.run(&["init", "--", journal]).assert_exit_code(0);
            let claim = ["claim", "--", "e", journal];
            scratch.run(&claim).assert_exit_code(0);
            scratch
                .run(&["record", "--", "e", journal, "unknown"])
                .assert_exit_code(0);

            let (code, output) = run_on_terminal(scratch.build_checker_command(&claim));
            let commands = output
                .lines()
                .filter(|line| line.starts_with("  idempotency-check"));
            let commands = Vec::from_iter(commands);
            assert_eq!((code, commands.len()), (11, 3), "{output}");
            assert!(
                scratch
                    .run_shell(commands[0])
                    .assert_exit_code(0)
                    .stdout
                    .contains("unknown")
            );
            scratch
                .run_shell(commands[command_index])
                .assert_usage_error("invalid value '' for '--note");
            scratch
                .run_shell(&commands[command_index].replacen("''", "looked", 1))
                .assert_exit_code(0);
            scratch.run(&claim).assert_exit_code(next_exit_code);
        }
    }
}

#[test]
fn a_slow_scan_draws_a_progress_bar_and_clears_it() {
    let scratch = Scratch::with_journal("j/");
    let run_list = || run_on_terminal(scratch.build_checker_command(&["list", "j", "--json"]));
    // More shards are locked than the scan has threads, so every thread blocks.
    let open_shard = |index| File::open(scratch.path(&format!("j/{index:03x}.jsonl"))).unwrap();
    let locked_shards = Vec::from_iter((512..528).map(open_shard));
    locked_shards.iter().for_each(|file| file.lock().unwrap());
    let (code, output) = thread::scope(|scope| {
        let listing = scope.spawn(run_list);
        thread::sleep(Duration::from_millis(2500));
        locked_shards.iter().for_each(|file| file.unlock().unwrap());
        listing.join().unwrap()
    });
    let progress_bar = format!("\r\x1b[K[{}{}] 75%", "#".repeat(30), "-".repeat(10));
    assert!(
        code == 0 && output.contains(&progress_bar) && output.ends_with("%\r\x1b[K"),
        "{output:?}"
    );
}

#[test]
fn control_characters_are_escaped_on_a_terminal() {
    const CONTROL_SEQUENCE: &str = "\u{9b}2J\u{7f}\u{202e}\u{2066}";
    let scratch = Scratch::new();
    let id = format!("pay{CONTROL_SEQUENCE}");
    scratch.write("e", build_envelope(&id, 100));
    scratch.write("p", format!(r#"{{"payload":"{CONTROL_SEQUENCE}"}}"#));
    let fields = format!(
        r#""status":"ok","receipt":"{CONTROL_SEQUENCE}\u001b","worker":{{"user":"{CONTROL_SEQUENCE}"}}"#
    );
    scratch.write(
        "j",
        [fields.replace("ok", "started"), fields]
            .map(|fields| build_record(&id, &fields))
            .concat(),
    );
    for line in [
        "check e j",
        "check e j --field receipt",
        "list j",
        "list j --json",
        "history ID j",
        "history ID j --json",
        "record e j succeeded",
        "seal ID p",
        "hash p --canonical",
        "check e j --field ID",
        "list j --ID",
        "ID j",
    ] {
        let line = line.replace("ID", &id);
        let mut command = scratch.build_checker_command(&Vec::from_iter(line.split(' ')));
        command.env("NO_COLOR", "1");
        let (_, output) = run_on_terminal(command);
        assert!(
            output.contains("202e")
                && output
                    .chars()
                    .all(|character| character == '\n' || (' '..='~').contains(&character)),
            "{output:?}"
        );
    }
    let (_, answer) = run_on_terminal(scratch.build_checker_command(&["check", "e", "j"]));
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&answer).unwrap(),
        scratch.run_line("check e j").parse_json()
    );
    assert!(
        scratch
            .run_line("check e j --field receipt")
            .stdout
            .starts_with(CONTROL_SEQUENCE)
    );
}
