//! The format of an error on standard error: the location, the problem, the code and a hint.

use crate::support::{Scratch, build_record};

/// Each row has a command line, the location that its error starts with, and the error code.
#[rustfmt::skip]
const COMMON_ERRORS: [(&str, &str, &str); 10] = [
    ("check e lost", "lost: ", "journal-missing"),
    ("check lost j", "lost: ", "io"),
    ("check j e", "j:1:1: ", "journal-as-envelope"),
    ("check e blank", "blank: ", "journal-blank"),
    ("check e bad", "bad:2:1: ", "record-field-missing"),
    ("seal id quoted", "quoted:1:2: ", "json-syntax"),
    ("history other j", r#"j: operation "other""#, "operation-not-found"),
    ("record e j not-applied", r#"j: operation "pay": "#, "attempt-required"),
    ("record e j unknown --attempt 2", r#"j: operation "pay": "#, "attempt-not-claimed"),
    ("migrate j e", "e: ", "target-exists"),
];

fn create_invalid_files() -> Scratch {
    let scratch = Scratch::new();
    let claim = build_record("pay", r#""status":"started""#);
    scratch.write("j", &claim);
    scratch.write("bad", claim + "\n{}");
    scratch.write("blank", "");
    scratch.write("quoted", "{'a':1}");
    scratch
}

#[test]
fn each_common_error_has_a_location_a_code_and_a_hint() {
    let scratch = create_invalid_files();
    for (line, location, code) in COMMON_ERRORS {
        let stderr = scratch.run_line(line).assert_error_code(code).stderr;
        let (message, hint) = stderr.split_once('\n').unwrap();
        assert!(
            message.starts_with(&format!("error: {location}")),
            "{stderr}"
        );
        assert!(message.ends_with(&format!(" [{code}]")), "{stderr}");
        assert!(hint.starts_with("hint: "), "{stderr}");
    }
}

#[test]
fn a_hint_names_the_command_to_run_next() {
    let scratch = create_invalid_files();
    for (line, command) in [
        ("check e lost", "idempotency-check init"),
        ("check e blank", "idempotency-check init"),
        (
            "record e j not-applied",
            "\n  idempotency-check history pay j\n",
        ),
    ] {
        scratch
            .run_line(line)
            .assert_exit_code(2)
            .assert_stderr_contains(command);
    }
}

#[test]
fn an_unsupported_connection_string_is_not_treated_as_a_directory() {
    let scratch = Scratch::with_journal("j.jsonl");
    for connection_string in [
        "host=db user=app password=S3cret",
        "postgresql+psycopg://app:S3cret@db/shop",
    ] {
        for command in [&["init"][..], &["list"], &["migrate", "j.jsonl"]] {
            let arguments = [command, &[connection_string]].concat();
            let result = scratch
                .assert_unchanged(|| scratch.run(&arguments))
                .assert_error_code("invalid-journal-location");
            assert!(!result.stderr.contains("S3cret"));
        }
    }
}
