//! A `Journal` handle that stays open while other processes change the journal.

use std::fs;

use idempotency_check::{Journal, Reason};

use crate::support::{
    FILE_JOURNALS, Scratch, build_record, list_journal_kinds, parse_envelope, parse_pay_envelope,
};

/// Returns the reason of the answer for operation `id`, or the error code.
fn get_reason(journal: &Journal, id: &str) -> Result<Reason, &'static str> {
    let answer = journal.check(&parse_envelope(id, 100));
    answer
        .map(|answer| answer.reason)
        .map_err(|error| error.code())
}

#[track_caller]
fn assert_error_at(journal: &Journal, id: &str, code: &str, position: &str) {
    let error = journal.check(&parse_envelope(id, 100)).unwrap_err();
    assert_eq!(error.code(), code);
    assert!(error.message().contains(position), "{error}");
}

/// Builds 101 claims, none of them for `pay`. The first is for `pax`, which one byte turns into
/// `pay`.
fn build_unrelated_claims() -> String {
    let build_claim = |id: &str| build_record(id, r#""status":"started""#) + "\n";
    build_claim("pax")
        + &String::from_iter((0..100).map(|index| build_claim(&format!("other-{index}"))))
}

/// Opens the journal and queries it several times, so that the handle has built its cache.
fn open_and_warm_up(scratch: &Scratch, location: &str) -> Journal {
    let journal = Journal::open(scratch.path(location)).unwrap();
    for id in ["first", "second", "pay"] {
        assert_eq!(get_reason(&journal, id), Ok(Reason::NewOperation));
    }
    journal
}

#[test]
fn a_handle_reads_the_writes_of_other_processes_in_every_store() {
    for location in list_journal_kinds() {
        let scratch = Scratch::with_journal(location);
        let journal = open_and_warm_up(&scratch, location);
        for (line, expected) in [
            ("claim e JOURNAL", Reason::NoOutcome),
            (
                "record e JOURNAL not-applied --attempt 1",
                Reason::NotApplied,
            ),
            ("claim e JOURNAL", Reason::NoOutcome),
            ("record e JOURNAL succeeded", Reason::AlreadySucceeded),
        ] {
            scratch.run_line(line).assert_exit_code(0);
            assert_eq!(
                [get_reason(&journal, "pay"), get_reason(&journal, "pay")],
                [Ok(expected), Ok(expected)]
            );
        }
        assert_eq!(get_reason(&journal, "PAY"), Ok(Reason::SimilarOperationId));
    }
}

#[test]
fn a_handle_detects_every_change_that_is_not_an_append() {
    let claim = build_record("pay", r#""status":"started""#) + "\n";
    let renamed_records = build_unrelated_claims().replacen("pax", "pay", 1);
    type Edit<'a> = &'a dyn Fn(&Scratch);
    let edits: [(&str, Edit); 5] = [
        ("replaced, and longer", &|scratch| {
            scratch.write("next", renamed_records.clone() + "\n");
            fs::rename(scratch.path("next"), scratch.path("j")).unwrap();
        }),
        ("shortened", &|scratch| scratch.write("j", &claim)),
        ("rewritten, and longer", &|scratch| {
            scratch.write("j", claim.clone() + &build_unrelated_claims())
        }),
        ("its last line changed", &|scratch| {
            scratch.write(
                "j",
                build_unrelated_claims().replace("\"other-99\"", "\"pay\"     ") + "\n",
            );
        }),
        ("edited in place", &|scratch| {
            // The modification time has the resolution of a kernel tick, so wait until it differs.
            std::thread::sleep(std::time::Duration::from_millis(20));
            scratch.write("j", &renamed_records);
        }),
    ];
    for (name, edit) in edits {
        let scratch = Scratch::new();
        scratch.write("j", build_unrelated_claims());
        let journal = open_and_warm_up(&scratch, "j");
        edit(&scratch);
        assert_eq!(get_reason(&journal, "pay"), Ok(Reason::NoOutcome), "{name}");
        fs::remove_file(scratch.path("j")).unwrap();
        assert_eq!(get_reason(&journal, "first"), Err("journal-missing"));
    }
}

#[test]
fn an_error_in_appended_records_has_its_line_number_and_persists() {
    let scratch = Scratch::new();
    scratch.write("j", build_unrelated_claims());
    let journal = open_and_warm_up(&scratch, "j");
    scratch.append(
        "j",
        &build_record("x", r#""status":"ok","record_crc32":"00000000""#),
    );
    for _ in 0..2 {
        assert_error_at(&journal, "pay", "checksum-mismatch", "j:102:1:");
        scratch.append("j", &format!("\n{}", build_record("y", r#""status":"ok""#)));
    }
    scratch.append("j", "\n{}");
    for _ in 0..2 {
        assert_error_at(&journal, "y", "record-field-missing", "j:105:1:");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_handle_reads_only_the_appended_bytes() {
    let count_bytes_read = || -> usize {
        let counters = fs::read_to_string("/proc/thread-self/io").unwrap_or("rchar: 0".into());
        counters.split_whitespace().nth(1).unwrap().parse().unwrap()
    };
    let scratch = Scratch::new();
    let content = build_unrelated_claims().repeat(100);
    scratch.write("j", &content);
    let journal = open_and_warm_up(&scratch, "j");
    let original_byte_count = count_bytes_read();
    for index in 0..50 {
        let _ = journal
            .claim(&parse_envelope(&format!("new-{index}"), 100))
            .unwrap();
    }
    assert!(count_bytes_read() - original_byte_count < content.len());
}

#[test]
fn a_handle_detects_a_restore_that_has_the_same_bytes_before_its_read_offset() {
    let build_success =
        |id: &str| build_record(id, &format!(r#""receipt":"{}""#, "x".repeat(3000))) + "\n";
    let scratch = Scratch::new();
    scratch.write("j", build_success("pax") + &build_success("last"));
    let journal = open_and_warm_up(&scratch, "j");
    scratch.write(
        "j",
        build_success("pay") + &build_success("last") + &build_success("more"),
    );
    assert_eq!(get_reason(&journal, "pay"), Ok(Reason::AlreadySucceeded));
}

#[test]
fn a_handle_never_answers_execute_after_a_rollback_of_records_that_it_read() {
    for location in FILE_JOURNALS {
        for rollback_script in [
            "rm -r JOURNAL && idempotency-check init JOURNAL",
            "cp -rT backup JOURNAL",
        ] {
            let scratch = Scratch::with_journal(location);
            scratch
                .run_shell(&format!("cp -r {location} backup"))
                .assert_exit_code(0);
            let (journal, envelope) = (open_and_warm_up(&scratch, location), parse_pay_envelope());
            assert_eq!(
                journal.claim(&envelope).unwrap().reason,
                Reason::NewOperation
            );
            scratch
                .run_shell(&rollback_script.replace("JOURNAL", location))
                .assert_exit_code(0);

            let error = scratch.assert_unchanged(|| journal.claim(&envelope).unwrap_err());
            assert_eq!(error.code(), "journal-rolled-back");
            assert_eq!(get_reason(&journal, "another"), Err("journal-rolled-back"));
            open_and_warm_up(&scratch, location);
        }
    }
}

#[test]
fn a_handle_stays_usable_after_a_redaction_in_every_store() {
    for location in list_journal_kinds() {
        let scratch = Scratch::with_journal(location);
        let journal = open_and_warm_up(&scratch, location);
        scratch
            .run(&[
                "record",
                "e",
                location,
                "succeeded",
                "--receipt-text",
                "secret",
            ])
            .assert_exit_code(0);
        assert_eq!(get_reason(&journal, "pay"), Ok(Reason::AlreadySucceeded));
        scratch
            .run(&["redact", location, "--id", "pay"])
            .assert_exit_code(0);
        assert!(journal.history(&"pay".parse().unwrap()).unwrap()[0].is_redacted());
        assert_eq!(get_reason(&journal, "another"), Ok(Reason::NewOperation));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_lock_timeout_leaks_no_file_descriptor() {
    let scratch = Scratch::with_journal("j.jsonl");
    let path = scratch.path("j.jsonl").canonicalize().unwrap();
    let lock_holder = fs::File::open(&path).unwrap();
    lock_holder.lock().unwrap();
    let mut options = idempotency_check::Options::default();
    options.lock_timeout = std::time::Duration::from_millis(1);
    let journal = Journal::open_with(&idempotency_check::Location::of(&path), &options).unwrap();
    for _ in 0..10 {
        assert_eq!(get_reason(&journal, "pay"), Err("lock-timeout"));
    }
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
    assert_eq!(
        descriptors
            .filter(|entry| entry.path().read_link().is_ok_and(|target| target == path))
            .count(),
        1
    );
}
