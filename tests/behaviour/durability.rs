//! What a successful write preserves, and the state of the journal after a failed write.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

use crate::support::{FILE_JOURNALS, Scratch, build_record};

#[test]
fn init_creates_each_format_with_private_permissions_and_is_idempotent() {
    let (empty_document, empty_json_lines) = (
        "{\"journal_format\":1,\"receipts\":[]}\n",
        "{\"journal_format\":1}\n",
    );
    for (journal, content) in [
        ("j.json", empty_document),
        ("j.jsonl", empty_json_lines),
        ("j.ndjson", empty_json_lines),
        ("j/", empty_json_lines),
        ("j", empty_json_lines),
    ] {
        let scratch = Scratch::with_journal(journal);
        let get_mode = |name: &str| fs::metadata(scratch.path(name)).unwrap().mode() & 0o777;
        let file = Scratch::get_pay_shard_path(if journal == "j" { "j/" } else { journal });
        assert_eq!(
            (
                scratch.read(&file).as_str(),
                get_mode(&file),
                scratch.count_hidden_files()
            ),
            (content, 0o600, 0)
        );
        if journal == "j/" {
            assert_eq!(
                (
                    get_mode(journal),
                    fs::read_dir(scratch.path(journal)).unwrap().count()
                ),
                (0o700, 1024)
            );
        }
        scratch.run(&["claim", "e", journal]).assert_exit_code(0);
        scratch.assert_unchanged(|| scratch.run(&["init", journal]).assert_exit_code(0));
    }
}

#[test]
fn init_refuses_a_path_that_exists_or_is_reserved() {
    let scratch = Scratch::new();
    scratch.write("zero.json", "");
    scratch.write("old.json.migrated", "[]");
    fs::create_dir(scratch.path("empty")).unwrap();
    symlink("nowhere", scratch.path("dangling")).unwrap();
    for (name, code) in [
        ("zero.json", "journal-blank"),
        ("e", "envelope-as-record"),
        ("e/", "envelope-as-record"),
        ("empty/", "empty-directory"),
        ("dangling", "target-exists"),
        ("old.json", "journal-migrated"),
        ("new.migrated", "journal-migrated"),
        ("/dev/null", "target-exists"),
    ] {
        scratch.assert_unchanged(|| scratch.run(&["init", name]).assert_error_code(code));
    }
}

#[test]
fn a_write_adds_a_record_and_changes_nothing_else() {
    let scratch = Scratch::new();
    let old_record = build_record("old", "\"status\" : \"ok\",\n\"n\":1.10");
    for (before, after) in [
        ("[]", "[\nNEW\n]"),
        ("[OLD]", "[OLD,NEW]"),
        (
            "\u{feff}[\r\n  OLD\r\n]\r\n",
            "\u{feff}[\r\n  OLD,\r\n  NEW\r\n]\r\n",
        ),
        (
            r#"{"z":"]","receipts":[ OLD ],"a":[1e999]}"#,
            r#"{"z":"]","receipts":[ OLD, NEW ],"a":[1e999]}"#,
        ),
        ("OLD", "OLD\nNEW\n"),
        ("OLD\r\n", "OLD\r\nNEW\r\n"),
    ] {
        scratch.write("j", before.replace("OLD", &old_record));
        let new_record = scratch
            .run_line("record e j succeeded")
            .assert_exit_code(0)
            .stdout;
        assert_eq!(
            scratch.read("j"),
            after
                .replace("OLD", &old_record)
                .replace("NEW", new_record.trim_end())
        );
    }
}

#[test]
fn a_replaced_document_keeps_its_mode_owner_and_symlink() {
    let scratch = Scratch::with_journal("j.json");
    let path = scratch.path("j.json");
    symlink("j.json", scratch.path("link")).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o664)).unwrap();
    // `chown` fails unless the test runs as root. The owner to preserve is then the current user.
    let _ = chown(&path, Some(4242), Some(4243));
    let get_mode_and_owner = || {
        fs::metadata(&path)
            .map(|metadata| (metadata.mode(), metadata.uid(), metadata.gid()))
            .unwrap()
    };
    let original_access = get_mode_and_owner();

    scratch.run_line("claim e link").assert_exit_code(0);
    scratch.run_line("check e j.json").assert_exit_code(11);
    assert!(scratch.path("link").is_symlink());
    assert_eq!(get_mode_and_owner(), original_access);

    fs::hard_link(&path, scratch.path("hard-link")).unwrap();
    scratch.assert_unchanged(|| {
        scratch
            .run_line("record e j.json succeeded")
            .assert_error_code("journal-hard-linked")
    });
}

#[test]
fn a_symlink_at_the_temporary_path_is_not_followed() {
    let scratch = Scratch::with_journal("j.json");
    let envelope = scratch.read("e");
    symlink("e", scratch.path(".j.json.replacement")).unwrap();
    scratch.run_line("claim e j.json").assert_exit_code(0);
    assert_eq!(
        (scratch.read("e"), scratch.count_hidden_files()),
        (envelope, 0)
    );
}

#[test]
fn a_write_that_exceeds_the_file_size_limit_leaves_the_journal_unchanged() {
    for journal in FILE_JOURNALS {
        let scratch = Scratch::new();
        scratch.assert_unchanged(|| {
            scratch
                .run_shell(&format!("ulimit -f 0; idempotency-check init {journal}"))
                .assert_error_code("io")
                .assert_stderr_contains("File too large")
        });
        scratch.run(&["init", journal]).assert_exit_code(0);
        // The size limit falls inside the record, so the write is partial.
        let claim = format!(
            "idempotency-check claim e {journal} --note {}",
            "x".repeat(3000)
        );
        scratch.assert_unchanged(|| {
            scratch
                .run_shell(&format!("ulimit -f 1; {claim}"))
                .assert_error_code("io")
                .assert_stderr_contains("File too large")
        });
        scratch.run_shell(&claim).assert_answer(0, "new-operation");
        scratch.assert_unchanged(|| {
            scratch
                .run_shell(&format!(
                    "ulimit -f 1; idempotency-check migrate {journal} new/"
                ))
                .assert_error_code("io")
                .assert_stderr_contains("File too large")
        });
    }
}

#[test]
fn a_lock_timeout_names_the_locked_file_and_the_timeout() {
    for journal in FILE_JOURNALS {
        let scratch = Scratch::with_journal(journal);
        let file_name = Scratch::get_pay_shard_path(journal);
        let file = File::open(scratch.path(&file_name)).unwrap();
        let assert_times_out = |command| {
            let result = scratch.run_line(&format!("{command} {journal} --lock-timeout 0.05"));
            result
                .assert_error_code("lock-timeout")
                .assert_stderr_contains(&format!("{file_name}: "))
                .assert_stderr_contains("0.05 s")
                .assert_stderr_contains("hint: ");
        };
        file.lock_shared().unwrap();
        scratch.run(&["check", "e", journal]).assert_exit_code(0);
        assert_times_out("claim e");
        file.lock().unwrap();
        assert_times_out("check e");
        assert_times_out("list");
    }
}

#[test]
fn a_missing_or_blank_shard_or_a_record_in_the_wrong_shard_is_an_error() {
    let scratch = Scratch::with_journal("j/");
    scratch.append("j/000.jsonl", &build_record("pay", r#""status":"ok""#));
    for line in ["list j", "migrate j new.jsonl"] {
        scratch.assert_unchanged(|| {
            scratch
                .run_line(line)
                .assert_error_code("wrong-shard")
                .assert_stderr_contains("j/000.jsonl:2:1:")
                .assert_stderr_contains("24d.jsonl")
        });
    }
    scratch.write("j/24d.jsonl", "");
    scratch
        .run_line("claim e j")
        .assert_error_code("shard-missing")
        .assert_stderr_contains("j/24d.jsonl:");
    fs::remove_file(scratch.path("j/24d.jsonl")).unwrap();
    scratch.assert_unchanged(|| {
        scratch
            .run_line("claim e j")
            .assert_error_code("shard-missing")
            .assert_stderr_contains("j/24d.jsonl:")
    });
    fs::remove_file(scratch.path("j/3ff.jsonl")).unwrap();
    for line in [
        "init j/24d.jsonl",
        "init j/3ff.jsonl",
        "claim e j/001.jsonl",
    ] {
        scratch.assert_unchanged(|| scratch.run_line(line).assert_error_code("shard-as-journal"));
    }
}
