//! Moving a journal's records to a new journal with `migrate`.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::thread::sleep;
use std::time::Duration;

use crate::support::{
    CommandResult, FILE_JOURNALS, Scratch, build_migration_recovery_script, build_record,
};

#[test]
fn migration_between_all_formats_preserves_every_field_and_the_record_order() {
    let scratch = Scratch::new();
    let build_fields = |index: usize| {
        format!(
            r#""state":"Tried","n":{index}.10,"mine":{{"a":"\u00e9 {}"}}"#,
            "x".repeat(index * 9)
        )
    };
    let records = Vec::from_iter(
        (0..3000).map(|index| build_record(&format!("op-{}", index % 100), &build_fields(index))),
    );
    scratch.write(
        "0.json",
        format!(
            "[\n{}\n]",
            records.join(",\n").replace(",\"n\"", ",\n  \"n\"")
        ),
    );

    let journals = [
        "0.json", "1.json", "2.jsonl", "3.jsonl", "4/", "5/", "6.json", "7/", "8.jsonl", "9.json",
    ];
    for (source, target) in journals.iter().zip(&journals[1..]) {
        let result = scratch.run_shell(&format!(
            "ulimit -n 64; idempotency-check migrate {source} {target}"
        ));
        assert_eq!(
            result.assert_exit_code(0).stdout,
            format!("{target}: created with 3000 records\n")
        );
        let history = scratch
            .run(&["history", "op-7", target, "--json"])
            .assert_exit_code(0)
            .stdout;
        assert!(
            history.lines().eq(records.iter().skip(7).step_by(100)),
            "{target}"
        );
    }
    let final_document = scratch.read("9.json");
    let mut actual = Vec::from_iter(
        final_document
            .lines()
            .skip(1)
            .take(3000)
            .map(|line| line.trim_end_matches(',')),
    );
    let mut expected = Vec::from_iter(records.iter().map(String::as_str));
    actual.sort_unstable();
    expected.sort_unstable();
    assert!(actual == expected);
}

#[test]
fn the_source_journal_stays_readable_but_never_answers_execute() {
    for journal in FILE_JOURNALS {
        let scratch = Scratch::with_journal(journal);
        scratch
            .run(&["migrate", journal, "new.jsonl"])
            .assert_exit_code(0);
        let retired_name = format!("{}.migrated", journal.trim_end_matches('/'));
        symlink(&retired_name, scratch.path("link")).unwrap();
        scratch.assert_unchanged(|| {
            for command in ["init", "check e", "claim e"] {
                scratch
                    .run_line(&format!("{command} {journal}"))
                    .assert_error_code("journal-migrated")
                    .assert_stderr_contains(&retired_name);
                scratch
                    .run_line(&format!("{command} {retired_name}"))
                    .assert_error_code("journal-migrated");
            }
            scratch
                .run_line("claim e link")
                .assert_error_code("journal-migrated");
            scratch.run(&["list", &retired_name]).assert_exit_code(0);
        });
    }
}

#[test]
fn a_refused_migration_changes_no_file() {
    let scratch = Scratch::with_journal("j/");
    scratch.write("good", "[]");
    scratch.write("again", "[]");
    scratch.write("again.migrated", "[]");
    scratch.write("hard", "[]");
    scratch.write(".new.staging", "[]");
    scratch.write("gone.migrated", "[]");
    symlink("gone", scratch.path("to-gone")).unwrap();
    scratch.write("bad", build_record("pay", r#""status":"ok""#) + "\n{}");
    fs::hard_link(scratch.path("hard"), scratch.path("hard-link")).unwrap();
    symlink("j", scratch.path("soft")).unwrap();
    #[rustfmt::skip]
    let cases = [
        ("migrate good e", "target-exists", "error: e:"),
        ("migrate .new.staging new", "temporary-file", ".new.staging:"),
        ("claim e .new.staging", "temporary-file", ".new.staging:"),
        ("migrate good gone", "journal-migrated", "gone.migrated"),
        ("claim e to-gone", "journal-migrated", "./gone.migrated"),
        ("migrate good good", "target-exists", "good:"),
        ("migrate good good.migrated", "journal-migrated", "good.migrated:"),
        ("migrate again other", "target-exists", "again.migrated:"),
        ("migrate missing new/", "journal-missing", "missing:"),
        ("migrate bad other/", "record-field-missing", "bad:2:1:"),
        ("migrate hard new", "source-is-link", "hard:"),
        ("migrate soft/ new", "source-is-link", "soft"),
        ("migrate j j/new", "invalid-journal-name", "j/new:"),
        ("migrate j/000.jsonl new", "shard-as-journal", "j/000.jsonl:"),
        ("migrate good nowhere/new", "io", "nowhere:"),
    ];
    for (line, code, detail) in cases {
        scratch.assert_unchanged(|| {
            scratch
                .run_line(line)
                .assert_error_code(code)
                .assert_stderr_contains(detail)
        });
    }
    fs::hard_link(scratch.path("j/3ff.jsonl"), scratch.path("shard")).unwrap();
    scratch.assert_unchanged(|| {
        scratch
            .run_line("migrate j new")
            .assert_error_code("source-is-link")
    });
}

#[test]
fn migration_waits_for_a_writer_lock_while_the_target_stays_reserved() {
    for target in ["new.json", "new/"] {
        let scratch = Scratch::with_journal("j/");
        let writer = File::open(scratch.path("j/24d.jsonl")).unwrap();
        writer.lock().unwrap();
        let mut migration = scratch
            .build_checker_command(&["migrate", "j", target])
            .spawn()
            .unwrap();
        while scratch.path("j").exists() {
            assert!(migration.try_wait().unwrap().is_none());
            sleep(Duration::from_millis(1));
        }
        for line in ["init TO", "check e TO", "claim e TO", "migrate TO other"] {
            scratch
                .run_line(&line.replace("TO", target))
                .assert_error_code("journal-reserved");
        }
        scratch
            .run_line("claim e j")
            .assert_error_code("journal-migrated")
            .assert_stderr_contains("j.migrated");

        scratch.append(
            "j.migrated/24d.jsonl",
            &build_record("pay", r#""status":"started""#),
        );
        writer.unlock().unwrap();
        CommandResult::from(migration.wait_with_output().unwrap()).assert_exit_code(0);
        scratch
            .run(&["check", "e", target])
            .assert_answer(11, "no-outcome");
    }
}

#[test]
fn migration_includes_a_document_that_a_writer_replaced_under_its_lock() {
    let scratch = Scratch::with_journal("j.json");
    let writer = File::open(scratch.path("j.json")).unwrap();
    writer.lock().unwrap();
    let migration = scratch
        .build_checker_command(&["migrate", "j.json", "new.jsonl"])
        .spawn()
        .unwrap();
    sleep(Duration::from_millis(100));

    scratch.write(
        "next",
        format!("[{}]", build_record("pay", r#""status":"started""#)),
    );
    fs::rename(scratch.path("next"), scratch.path("j.json")).unwrap();
    writer.unlock().unwrap();
    CommandResult::from(migration.wait_with_output().unwrap()).assert_exit_code(0);
    assert!(!scratch.path("j.json").exists());
    scratch
        .run_line("check e new.jsonl")
        .assert_answer(11, "no-outcome");
}

#[test]
fn the_documented_recovery_script_does_not_change_a_finished_migration() {
    let scratch = Scratch::with_journal("old.json");
    scratch
        .run_line("migrate old.json new.jsonl")
        .assert_exit_code(0);
    let recovery_script = build_migration_recovery_script("old.json", "new.jsonl");
    scratch.append("new.jsonl", "{\"cut");
    scratch.assert_unchanged(|| scratch.run_shell(&recovery_script));
    fs::rename(
        scratch.path("new.jsonl"),
        scratch.path("new.jsonl.migrated"),
    )
    .unwrap();
    scratch.assert_unchanged(|| scratch.run_shell(&recovery_script));
}

#[test]
fn a_writer_that_acquires_its_lock_after_the_rename_fails() {
    for journal in FILE_JOURNALS {
        let scratch = Scratch::with_journal(journal);
        let lock_holder = File::open(scratch.path(&Scratch::get_pay_shard_path(journal))).unwrap();
        lock_holder.lock().unwrap();
        let claim = scratch
            .build_checker_command(&["claim", "e", journal])
            .spawn()
            .unwrap();
        sleep(Duration::from_millis(100));
        fs::rename(scratch.path(journal), scratch.path("moved")).unwrap();
        lock_holder.unlock().unwrap();
        CommandResult::from(claim.wait_with_output().unwrap()).assert_error_code("journal-missing");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_error_after_the_migration_reports_that_it_finished() {
    let scratch = Scratch::with_journal("j.json");
    scratch
        .run_shell("idempotency-check migrate j.json new > /dev/full")
        .assert_error_code("migration-finished");
    scratch.run_line("claim e new").assert_exit_code(0);
}

#[test]
fn the_target_journal_inherits_the_owner_group_and_mode_of_the_source() {
    let scratch = Scratch::with_journal("0.jsonl");
    let get_owner_and_mode = |name| {
        fs::metadata(scratch.path(name))
            .map(|metadata| (metadata.uid(), metadata.gid(), metadata.mode() & 0o7777))
            .unwrap()
    };
    // `chown` fails unless the test runs as root. The owner to preserve is then the current user.
    scratch
        .run_shell("chown 4242:4243 0.jsonl; chmod 664 0.jsonl")
        .assert_exit_code(0);
    let (owner, group, _) = get_owner_and_mode("0.jsonl");
    scratch.run_line("migrate 0.jsonl 1/").assert_exit_code(0);
    scratch.run_shell("chmod 2770 1").assert_exit_code(0);
    scratch.run_line("migrate 1 2/").assert_exit_code(0);
    assert_eq!(
        [
            get_owner_and_mode("0.jsonl.migrated"),
            get_owner_and_mode("2/3ff.jsonl"),
            get_owner_and_mode("2")
        ],
        [0o664, 0o664, 0o2770].map(|mode| (owner, group, mode))
    );
    scratch.run_line("migrate 2 3.json").assert_exit_code(0);
    scratch.run_line("migrate 3.json 4/").assert_exit_code(0);
    assert_eq!(
        [
            get_owner_and_mode("3.json.migrated"),
            get_owner_and_mode("4")
        ],
        [0o660, 0o770].map(|mode| (owner, group, mode))
    );
}

#[test]
fn migration_ignores_the_size_limit_of_a_document() {
    let scratch = Scratch::new();
    scratch.write("big", "[");
    File::options()
        .write(true)
        .open(scratch.path("big"))
        .unwrap()
        .set_len((1 << 30) + 1)
        .unwrap();
    scratch
        .run_line("list big")
        .assert_error_code("too-large")
        .assert_stderr_contains("migrate");
    scratch
        .run_line("migrate big new/")
        .assert_error_code("json-syntax")
        .assert_stderr_contains("big:1:2:");
}
