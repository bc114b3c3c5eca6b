//! Invalid and oversized input causes exit 2, empty standard output, and an error on standard
//! error.

use std::fs::File;
use std::io::Write;

use crate::support::{FILE_JOURNALS, Scratch, build_envelope, build_record, get_payload_hash};

#[test]
fn common_argument_mistakes_have_specific_errors() {
    let scratch = Scratch::new();
    for journal in FILE_JOURNALS {
        scratch.run(&["init", journal]).assert_exit_code(0);
        scratch.run(&["claim", "e", journal]).assert_exit_code(0);
        let code = if journal == "j/" {
            "io"
        } else {
            "journal-as-envelope"
        };
        scratch
            .run(&[journal, "e"])
            .assert_error_code(code)
            .assert_stderr_contains("ENVELOPE");
    }
    #[rustfmt::skip]
    let coded_errors = [
        ("nope.json j.json", "io", "nope.json: "),
        ("check e nope", "journal-missing", "nope: "),
        ("claim e nope", "journal-missing", "nope: "),
        ("check e e", "envelope-as-record", "e:1:1: "),
        ("check e .", "shard-missing", "24d.jsonl: "),
        ("check e j/000.jsonl", "shard-as-journal", "j/000.jsonl: "),
        ("claim e j/000.jsonl", "shard-as-journal", "j/000.jsonl: "),
        ("record e j.json unknown --attempt 0", "invalid-attempt", "--attempt"),
        ("record e j.json succeeded --receipt msg_81", "json-syntax", "--receipt-text"),
        ("check - -", "stdin-used-twice", "standard input"),
        ("record - j.json succeeded --receipt-file -", "stdin-used-twice", "standard input"),
        ("claim e -", "journal-not-writable", "standard input: "),
        ("claim e /dev/null", "journal-not-writable", "/dev/null: "),
        ("check e /dev/null", "journal-blank", "/dev/null: "),
        ("init -", "invalid-journal-name", "-: "),
        ("init nowhere/j.json", "io", "nowhere: "),
    ];
    for (line, code, detail) in coded_errors {
        scratch
            .assert_unchanged(|| scratch.run_line(line))
            .assert_error_code(code)
            .assert_stderr_contains(detail);
    }
    for (line, message) in [
        ("clam e j.json", "claim?"),
        ("lst j.json", "list?"),
        ("record e j.json failed", "`unknown`"),
        ("check e j.json --lock-timeout=-1", "seconds"),
    ] {
        scratch.assert_unchanged(|| scratch.run_line(line).assert_usage_error(message));
    }
}

#[test]
fn an_invalid_envelope_is_reported_with_its_position_and_code() {
    let scratch = Scratch::with_journal("j.json");
    let valid_envelope = build_envelope("pay", 100);
    let hash = get_payload_hash(100);
    #[rustfmt::skip]
    let cases = [
        (" \n".into(), "json-blank", "e:1:1:"),
        (valid_envelope[..30].into(), "json-truncated", "e:1:31:"),
        (format!("{valid_envelope}\n{valid_envelope}"), "json-trailing-text", "e:2:1:"),
        ("{\r\n \"é\": tru }".into(), "json-syntax", "e:2:10:"),
        ("\"text\"".into(), "envelope-not-object", "e:1:1:"),
        (r#"{"operation_id":"pay","payload":{"amount":100}}"#.into(), "envelope-hash-missing", hash.as_str()),
        (valid_envelope.replace("\"payload\"", "\"body\""), "envelope-field-missing", "no payload ["),
        (valid_envelope.replace("operation_id", "id"), "envelope-field-missing", "no operation_id"),
        (valid_envelope.replace("\"pay\"", "7"), "not-a-string", "e:1:17: operation_id"),
        (valid_envelope.replacen('{', r#"{"payload":1,"#, 1), "duplicate-key", r#""payload""#),
        (build_envelope(" \t", 100), "blank-id", "e:1:17:"),
        (build_envelope(&"é".repeat(513), 100), "id-too-long", "1024 bytes"),
    ];
    for (text, code, detail) in cases {
        scratch.write("e", &text);
        scratch
            .run_line("check e j.json")
            .assert_error_code(code)
            .assert_stderr_contains(detail);
    }
    scratch.write("e", b"\xff\xfe{\0}\0");
    scratch
        .run_line("check e j.json")
        .assert_error_code("not-utf8")
        .assert_stderr_contains("e:1:1:");
}

#[test]
fn help_exits_with_0_only_without_operands_because_0_means_execute() {
    let scratch = Scratch::with_journal("j.json");
    for line in [
        "--help",
        "-V",
        "help",
        "help claim",
        "check -h",
        "claim --help",
    ] {
        assert!(
            scratch
                .run_line(line)
                .assert_exit_code(0)
                .stdout
                .contains("idempotency-check")
        );
    }
    assert!(scratch.run_line("-h").stdout.contains("11  reconcile"));
    for line in [
        "e -h",
        "-h j.json",
        "-V j.json",
        "check e --help",
        "claim -h j.json",
        "claim -h -h",
        "-h -h",
    ] {
        scratch.assert_unchanged(|| scratch.run_line(line).assert_usage_error("error:"));
    }
    scratch.run(&[]).assert_usage_error("Usage");
}

#[test]
fn oversized_files_are_refused() {
    let scratch = Scratch::with_journal("j.jsonl");
    let write_sparse_file = |prefix: &str, size| {
        scratch.write("big", prefix);
        File::options()
            .write(true)
            .open(scratch.path("big"))
            .unwrap()
            .set_len(size)
            .unwrap();
    };
    write_sparse_file("{", (64 << 20) + 1);
    scratch
        .run_line("check big j.jsonl")
        .assert_error_code("too-large")
        .assert_stderr_contains("64 MiB");
    scratch
        .run_line("record e j.jsonl succeeded --receipt-file big")
        .assert_error_code("too-large")
        .assert_stderr_contains("16 MiB");
    write_sparse_file("[", (1 << 30) + 1);
    scratch
        .run_line("check e big")
        .assert_error_code("too-large")
        .assert_stderr_contains("1024 MiB");

    let build_large_record = |field, length| {
        build_record(
            "x",
            &format!(r#""status":"ok","{field}":"{}""#, "x".repeat(length)),
        )
    };
    scratch.write("big", build_large_record("receipt", 16 << 20));
    scratch.run_line("check e big").assert_exit_code(0);
    scratch.write("big", build_large_record("receipt", (16 << 20) + 1));
    scratch
        .run_line("check e big")
        .assert_error_code("too-large")
        .assert_stderr_contains("16 MiB");
    scratch.write("big", build_large_record("note", 32 << 20));
    scratch
        .run_line("check e big")
        .assert_error_code("too-large")
        .assert_stderr_contains("32 MiB");
}

#[test]
#[cfg(target_os = "linux")]
fn unbounded_input_is_refused_under_a_memory_limit() {
    let scratch = Scratch::with_journal("j.json");
    #[rustfmt::skip]
    let cases = [
        (r#"{"payload":""#, "check - j.json", "too-large", "64 MiB"),
        (r#"{"operation_id":""#, "check e -", "too-large", "32 MiB"),
        (r#"[{"note":""#, "check e -", "too-large", "32 MiB"),
        (r#"{"receipts":[],"note":""#, "check e -", "io", "out of memory"),
    ];
    for (prefix, command, code, detail) in cases {
        let unbounded_writer = format!("{{ printf %s '{prefix}'; tr '\\0' x < /dev/zero; }}");
        scratch
            .run_shell(&format!(
                "{unbounded_writer} | (ulimit -v 300000; idempotency-check {command})"
            ))
            .assert_error_code(code)
            .assert_stderr_contains(detail);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_execute_that_cannot_be_printed_is_an_error() {
    let scratch = Scratch::with_journal("j.jsonl");
    scratch
        .run_shell("idempotency-check check e j.jsonl > /dev/full")
        .assert_error_code("io")
        .assert_stderr_contains("standard output");
    scratch
        .run_shell("idempotency-check check e j.jsonl > /dev/full 2>&1")
        .assert_exit_code(2);
    scratch
        .run_shell("idempotency-check claim e j.jsonl > /dev/full")
        .assert_error_code("may-be-stored");
    scratch
        .run_shell("idempotency-check hash e 1< e")
        .assert_error_code("io")
        .assert_stderr_contains("standard output");
    scratch
        .run_line("check e j.jsonl")
        .assert_answer(11, "no-outcome");
    scratch
        .run_shell("idempotency-check record e j.jsonl succeeded > /dev/full")
        .assert_error_code("may-be-stored");
    scratch
        .run_shell("idempotency-check completions bash > /dev/full")
        .assert_error_code("io")
        .assert_stderr_contains("standard output");
}

#[test]
fn a_closed_pipe_is_an_error_for_an_answer_and_not_for_a_listing() {
    let scratch = Scratch::with_journal("j.jsonl");
    let run_with_closed_stdout = |arguments: &[&str]| {
        let (_, mut writer) = std::io::pipe().unwrap();
        // A child that another test has just forked may still hold the read end, so wait for
        // `EPIPE`.
        while writer.write(b" ").is_ok() {}
        let output = scratch
            .build_checker_command(arguments)
            .stdout(writer)
            .output()
            .unwrap();
        (output.status.code().unwrap(), output.stderr.is_empty())
    };
    assert_eq!(
        run_with_closed_stdout(&["check", "e", "j.jsonl"]),
        (2, false)
    );
    scratch.run_line("claim e j.jsonl").assert_exit_code(0);
    assert_eq!(
        run_with_closed_stdout(&["history", "pay", "j.jsonl"]),
        (0, true)
    );
    assert_eq!(
        run_with_closed_stdout(&["list", "j.jsonl", "--unresolved"]),
        (11, true)
    );
}

#[test]
fn a_payload_without_a_unique_canonical_form_is_refused_with_its_position() {
    let scratch = Scratch::new();
    let too_deep = "[".repeat(101) + &"]".repeat(101);
    #[rustfmt::skip]
    let cases = [
        (r#"{"b":1,"a":1,"\u0062":2}"#, "duplicate-key", r#"p:1:14: the key "b""#),
        (r#"{"a":1,"a":1}"#, "duplicate-key", r#"p:1:8: the key "a""#),
        ("[\n\"\\ud800\"]", "lone-surrogate", "p:2:1:"),
        (r#"{"\udc00":1}"#, "lone-surrogate", "p:1:2:"),
        ("[1e400]", "number-out-of-range", "p:1:2:"),
        ("1.8e308", "number-out-of-range", "p:1:1:"),
        ("1e-400", "number-out-of-range", "p:1:1:"),
        ("2.470328229206232720e-324", "number-out-of-range", "p:1:1:"),
        ("1e99999999999999999999", "number-out-of-range", "p:1:1:"),
        (&too_deep, "json-too-deep", "p:1:101:"),
    ];
    for (payload, code, detail) in cases {
        scratch.write("p", payload);
        scratch
            .run_line("seal id p")
            .assert_error_code(code)
            .assert_stderr_contains(detail);
    }
}

#[test]
fn a_sealed_payload_at_the_depth_limit_can_be_checked() {
    let scratch = Scratch::with_journal("j.json");
    scratch.write("p", "[".repeat(100) + "1.10" + &"]".repeat(100));
    let sealed_envelope = scratch.run_line("seal id p").assert_exit_code(0).stdout;
    assert!(sealed_envelope.contains("[1.10]"));
    scratch.write("e", sealed_envelope);
    scratch
        .run_line("check e j.json")
        .assert_answer(0, "new-operation");
}
