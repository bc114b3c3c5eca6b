//! Concurrent processes on every kind of journal. An effect is a line in the file `effects`.

use std::os::unix::fs::symlink;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use idempotency_check::{Journal, Location, Options};

use crate::support::{FILE_JOURNALS, Scratch, build_envelope, build_record, list_journal_kinds};

#[test]
fn fifty_claims_of_one_id_cause_one_effect_in_every_store() {
    for journal in list_journal_kinds() {
        let scratch = Scratch::with_journal(journal);
        scratch.write("similar", build_envelope("PAY", 100));
        // Large records slow the read, which widens the race window between the read and the write.
        let record_large_note =
            format!("record e {journal} unknown --note {}", "x".repeat(100_000));
        (0..10).for_each(|_| drop(scratch.run_line(&record_large_note).assert_exit_code(0)));
        scratch
            .run_line(&format!("record e {journal} not-applied --attempt 1"))
            .assert_exit_code(0);

        let build_worker_script = |envelope| {
            format!(
                "(idempotency-check claim {envelope} {journal} && echo sent >> effects; echo $? >> exits) &"
            )
        };
        let script =
            build_worker_script("e").repeat(50) + &build_worker_script("similar").repeat(10);
        scratch
            .run_shell(&format!("{script} wait"))
            .assert_exit_code(0);
        assert_eq!(scratch.read("effects"), "sent\n", "{journal}");
        assert_eq!(
            scratch
                .read("exits")
                .lines()
                .filter(|code| ["11", "12"].contains(code))
                .count(),
            59
        );
    }
}

#[test]
fn fifty_claims_of_fifty_ids_are_all_stored_and_readers_see_no_partial_write() {
    for journal in FILE_JOURNALS {
        let scratch = Scratch::with_journal(journal);
        symlink(journal, scratch.path("link")).unwrap();
        let note = "x".repeat(20_000);
        let claims = (0..50).map(|index| {
            format!(
                "claim {} {} --note {note}",
                scratch.write_envelope(index),
                [journal, "link"][index % 2]
            )
        });
        let is_done = AtomicBool::new(false);

        let claims = thread::scope(|scope| {
            scope.spawn(|| {
                let mut previous_count = 0;
                while !is_done.load(Ordering::Relaxed) {
                    let row_count = scratch
                        .run(&["list", journal, "--json"])
                        .assert_exit_code(0)
                        .stdout
                        .lines()
                        .count();
                    assert!(row_count >= previous_count);
                    previous_count = row_count;
                }
            });
            let claims = scratch.run_concurrently(claims);
            is_done.store(true, Ordering::Relaxed);
            claims
        });
        claims
            .into_iter()
            .for_each(|result| drop(result.assert_answer(0, "new-operation")));
        assert_eq!(
            scratch
                .run(&["list", journal, "--json"])
                .parse_json_lines()
                .len(),
            50,
            "{journal}"
        );
        assert!(scratch.path("link").is_symlink());
    }
}

#[test]
fn concurrent_inits_lose_no_claim_in_every_store() {
    for journal in list_journal_kinds() {
        let scratch = Scratch::new();
        let build_worker_script = |index| {
            format!(
                "(idempotency-check init {journal} && idempotency-check claim {} {journal}) &",
                scratch.write_envelope(index)
            )
        };
        let result = scratch.run_shell(&format!(
            "{} wait",
            String::from_iter((0..20).map(build_worker_script))
        ));
        assert_eq!(
            (
                result.stderr.as_str(),
                result.stdout.matches("created").count()
            ),
            ("", 1)
        );
        assert_eq!(
            scratch
                .run(&["list", journal, "--json"])
                .parse_json_lines()
                .len(),
            20,
            "{journal}"
        );
    }
}

#[test]
fn a_claim_during_a_migration_is_migrated_or_fails_in_every_store() {
    for journal in list_journal_kinds() {
        for round in 0..4 {
            let scratch = Scratch::with_journal(journal);
            let mut lines = Vec::from_iter(
                (0..40).map(|index| format!("claim {} {journal}", scratch.write_envelope(index))),
            );
            lines.insert(5 + 8 * round, format!("migrate {journal} new.jsonl"));

            let mut granted_ids = Vec::new();
            for (line, result) in lines.iter().zip(scratch.run_concurrently(lines.clone())) {
                match result.code {
                    _ if line.starts_with("migrate") => drop(result.assert_exit_code(0)),
                    Some(0) => granted_ids.push(result.parse_json()["operation_id"].to_string()),
                    _ => {
                        // The error code depends on how far the migration has progressed.
                        let failure = result.assert_exit_code(2).assert_stderr_contains("error:");
                        assert_eq!(failure.stdout, "");
                    }
                }
            }
            granted_ids.sort();
            let rows = scratch
                .run_line("list new.jsonl --json")
                .assert_exit_code(0)
                .parse_json_lines();
            assert_eq!(
                Vec::from_iter(rows.iter().map(|row| row["operation_id"].to_string())),
                granted_ids,
                "{journal}"
            );
            assert!(!scratch.path(journal).exists(), "{journal} was recreated");
        }
    }
}

#[test]
fn a_scan_in_progress_does_not_block_a_writer() {
    static SCRATCH: OnceLock<Scratch> = OnceLock::new();
    let scratch = SCRATCH.get_or_init(Scratch::new);
    scratch.write(
        "j",
        (build_record("other", r#""status":"ok""#) + "\n").repeat(300),
    );
    let mut options = Options::default();
    // The scan calls `progress` before it ends, so this claim runs while the reader is active.
    options.progress = |scanned_bytes, total_bytes| {
        if scanned_bytes < total_bytes {
            SCRATCH
                .wait()
                .run_line("claim e j --lock-timeout 0")
                .assert_exit_code(0);
        }
    };
    let journal = Journal::open_with(&Location::Path(scratch.path("j")), &options).unwrap();
    assert_eq!(
        journal.history(&"other".parse().unwrap()).unwrap().len(),
        300
    );
    scratch
        .run_line("check e j")
        .assert_answer(11, "no-outcome");
    std::fs::remove_dir_all(scratch.path("")).unwrap();
}
