//! Journals that earlier versions wrote. Never edit the files under `tests/data`; add a directory
//! for each new format version.

use std::fs;

use serde_json::Value;

use crate::support::{Scratch, build_envelope, get_project_path};

#[test]
fn format_1_is_read_completely_and_accepts_new_records() {
    let data_directory = get_project_path("tests/data/format-1");
    let expected = fs::read_to_string(data_directory.join("list.jsonl")).unwrap();
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("folder")).unwrap();
    // To save space, the fixture has only the shards with records, and the empty shard `000.jsonl`.
    for name in (0..1024)
        .map(|shard_index| format!("folder/{shard_index:03x}.jsonl"))
        .chain(["j.json".into(), "j.jsonl".into()])
    {
        let content = fs::read(data_directory.join(&name))
            .or_else(|_| fs::read(data_directory.join("folder/000.jsonl")));
        scratch.write(&name, content.unwrap());
    }

    for journal in ["j.json", "j.jsonl", "folder"] {
        let rows = scratch
            .run(&["list", journal, "--json"])
            .assert_exit_code(0);
        let expected = expected.lines().map(|line| line.parse::<Value>().unwrap());
        assert_eq!(
            rows.parse_json_lines_without(&["note", "unfinished_since"]),
            Vec::from_iter(expected),
            "{journal}"
        );
        for (id, code, reason) in [
            ("done", 10, "already-succeeded"),
            ("running", 11, "no-outcome"),
            (" Cafe\u{301} 請求書 ", 11, "outcome-unknown"),
            ("café 請求書", 12, "similar-operation-id"),
            ("released", 0, "not-applied"),
        ] {
            scratch.write("e", build_envelope(id, 100));
            scratch
                .run(&["claim", "e", journal])
                .assert_answer(code, reason);
        }
        let history = scratch.run(&["history", "done", journal, "--json"]).stdout;
        assert_eq!(history.lines().count(), 4);
        assert!(history.contains(r#""receipt":{"id":12345678901234567890,"fee":1.10}"#));
    }
}

#[test]
fn format_1_with_checksums_and_workers_is_read_completely() {
    let scratch = Scratch::new();
    let journal = get_project_path("tests/data/format-1/checked.jsonl");
    let journal = journal.to_str().unwrap();
    assert_eq!(
        scratch
            .run(&["list", journal, "--json"])
            .assert_exit_code(0)
            .parse_json_lines()
            .len(),
        3
    );
    for (id, code, reason) in [
        ("done é", 10, "already-succeeded"),
        ("released", 0, "not-applied"),
        ("cut", 11, "outcome-unknown"),
    ] {
        scratch.write("e", build_envelope(id, 100));
        scratch
            .run(&["check", "e", journal])
            .assert_answer(code, reason);
    }
}

#[test]
fn format_1_with_overrules_and_redactions_is_read_completely() {
    let scratch = Scratch::new();
    let journal = get_project_path("tests/data/format-1/corrected.jsonl");
    for (id, code, receipt) in [
        ("overruled", 0, ""),
        ("corrected", 10, "ch_2\n"),
        ("erased", 10, "null\n"),
        ("gated", 10, "ch_3\n\n"),
    ] {
        scratch.write("e", build_envelope(id, 100));
        let answer = scratch.run(&[
            "check",
            "e",
            journal.to_str().unwrap(),
            "--field",
            "receipt",
        ]);
        assert_eq!(answer.assert_exit_code(code).stdout, receipt);
    }
}
