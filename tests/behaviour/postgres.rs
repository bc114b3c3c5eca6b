//! Behaviour that is specific to a database journal. Failovers, faults and TLS need dedicated
//! servers, and are tested in `tests/postgres`.

use std::path::Path;

use idempotency_check::{Input, Location};

use crate::support::Scratch;

#[test]
fn no_message_contains_a_password() {
    let scratch = Scratch::with_journal("j.jsonl");
    // The host is the scratch directory, which has no server socket, so no connection is made.
    let host = format!("host={}&sslmode=none", scratch.path("").display());
    for url in [
        format!("postgres://app:hunter2@/shop?{host}"),
        format!("postgresql://app:hun/t@er2@/shop?{host}"),
        format!("postgres:///shop?{host}&password=hunter2"),
        format!("postgresql+psycopg://app:hunter2@/shop?{host}"),
        format!("{host}/none password=hunter2"),
        format!("{host}/none password = hunter2"),
        format!("{host}/none;Password=hunter2"),
        format!("postgres:///shop?{host}&PASSWORD=hunter2"),
        format!("postgres:///shop&password=hunter2?{host}"),
        "app:hunter2@db/none/shop".into(),
    ] {
        for line in [
            "URL",
            "e URL",
            "URL j.jsonl",
            "claim e j.jsonl URL",
            "claim e j.jsonl --wait=URL",
            "record e j.jsonl URL",
            "history URL j.jsonl",
            "init URL",
            "migrate j.jsonl URL",
            "migrate URL new.jsonl",
            "repair URL --nothing-was-lost",
            "hook URL j.jsonl",
        ] {
            let arguments = Vec::from_iter(
                line.split(' ')
                    .map(|argument| argument.replace("URL", &url)),
            );
            let result = scratch
                .run(&Vec::from_iter(arguments.iter().map(String::as_str)))
                .assert_exit_code(2);
            assert!(!format!("{result:?}").contains("er2"), "{line}: {result:?}");
        }
        let metrics = scratch
            .run(&["status", &url, "--prometheus"])
            .assert_exit_code(0);
        assert!(!format!("{metrics:?}").contains("er2"), "{metrics:?}");
        let (input, location) = (
            Input::File(url.clone().into()),
            Location::of(Path::new(&url)),
        );
        let error = idempotency_check::Journal::open(&url).unwrap_err();
        let formatted_text = format!("{input} {input:?} {location} {location:?} {error} {error:?}");
        assert!(!formatted_text.contains("er2"), "{formatted_text}");
    }
}

#[test]
fn database_options_are_refused_for_a_file() {
    let scratch = Scratch::with_journal("j.jsonl");
    for (line, code) in [
        ("init new.jsonl --trust-server", "database-option"),
        (
            "migrate j.jsonl new.jsonl --trust-server",
            "database-option",
        ),
        ("repair j.jsonl --trust-server", "database-option"),
        ("repair j.jsonl --nothing-was-lost", "wrong-repair-option"),
    ] {
        scratch.assert_unchanged(|| scratch.run_line(line).assert_error_code(code));
    }
}

#[test]
#[cfg(not(feature = "postgres"))]
fn a_build_without_the_postgres_feature_names_the_feature() {
    let scratch = Scratch::with_journal("j.jsonl");
    for command in ["init", "claim e", "migrate j.jsonl"] {
        let line = format!("{command} postgres:///shop");
        scratch
            .assert_unchanged(|| scratch.run_line(&line))
            .assert_error_code("postgres-unsupported")
            .assert_stderr_contains("--features postgres");
    }
}

#[cfg(feature = "postgres")]
mod with_server {
    use std::fs;
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::thread;
    use std::time::{Duration, SystemTime};

    use idempotency_check::{
        AttemptRef, Decision, Envelope, Filter, Journal, Lookup, Options, Outcome, Receipt,
        Settlement,
    };

    use crate::support::{
        Scratch, build_envelope, build_old_record, create_database, get_project_path,
        report_skipped_test, run_on_terminal, run_sql,
    };

    fn create_database_or_skip() -> Option<&'static str> {
        create_database().or_else(|| {
            report_skipped_test("IDEMPOTENCY_TEST_POSTGRES names no server; see CONTRIBUTING.md");
            None
        })
    }

    fn seal_envelope(id: &str) -> Envelope {
        Envelope::seal(id.parse().unwrap(), "{}").unwrap()
    }

    fn read_all_records(journal: &Journal) -> Vec<String> {
        let ids = journal
            .list(&Filter::default(), |id, _| id.clone())
            .unwrap();
        let records = ids.iter().flat_map(|id| journal.history(id).unwrap());
        records
            .map(|record| record.as_json().as_str().to_owned())
            .collect()
    }

    #[test]
    fn format_1_is_read_completely_and_accepts_new_records() {
        let Some(url) = create_database_or_skip() else {
            return;
        };
        let (scratch, data_directory) = (Scratch::new(), get_project_path("tests/data/format-1"));
        run_sql(
            url,
            &fs::read_to_string(data_directory.join("database.sql")).unwrap(),
        );
        let expected = fs::read_to_string(data_directory.join("list.jsonl")).unwrap();
        let expected = expected
            .lines()
            .map(|line| line.parse::<serde_json::Value>().unwrap());
        let rows = scratch.run(&["list", url, "--json"]).assert_exit_code(0);
        assert_eq!(
            rows.parse_json_lines_without(&["note", "unfinished_since"]),
            Vec::from_iter(expected)
        );
        let history = scratch.run(&["history", "done", url, "--json"]).stdout;
        assert!(history.contains(r#""receipt":{"id":12345678901234567890,"fee":1.10}"#));

        scratch
            .run(&["claim", "e", url])
            .assert_error_code("server-not-accepted");
        scratch
            .run(&["repair", url, "--nothing-was-lost"])
            .assert_exit_code(0);
        for (id, code, reason) in [
            ("done", 10, "already-succeeded"),
            ("running", 11, "no-outcome"),
            ("café 請求書", 12, "similar-operation-id"),
            ("released", 0, "not-applied"),
        ] {
            scratch.write("e", build_envelope(id, 100));
            scratch
                .run(&["claim", "e", url])
                .assert_answer(code, reason);
        }
        let in_doubt = scratch.run(&["list", url, "--unresolved", "--json"]);
        assert_eq!(in_doubt.assert_exit_code(11).parse_json_lines().len(), 3);
    }

    #[test]
    fn ids_and_receipts_are_stored_exactly_and_survive_a_round_trip() {
        let Some(url) = create_database_or_skip() else {
            return;
        };
        let scratch = Scratch::with_journal(url);
        let journal = Journal::open(url).unwrap();
        // NFC triples the length of each of these musical symbols, and the normalized id must still
        // fit in an index entry.
        let pick_symbol = || char::from_u32(fastrand::u32(0x1d160..0x1d165)).unwrap();
        let longest_id = String::from_iter(std::iter::repeat_with(pick_symbol).take(256));
        let large_receipt = format!(r#""{}""#, "é\\n".repeat(3 << 20));
        for (id, receipt) in [
            ("digits", r#"{"z":12345678901234567890,"a":[1.10,1e2,-0]}"#),
            ("'; drop table records; --\\", r#""\u0000\ud83d\ude00\/""#),
            (&longest_id, &large_receipt),
        ] {
            let outcome =
                Outcome::parse("succeeded", Some(Receipt::parse(receipt).unwrap())).unwrap();
            journal
                .record(AttemptRef::Envelope(&seal_envelope(id), None), &outcome)
                .unwrap();
            let record = journal.check(&seal_envelope(id)).unwrap().record.unwrap();
            assert!(record.as_json().as_str().contains(receipt), "{id}");
        }

        let (before, second_url) = (read_all_records(&journal), create_database().unwrap());
        scratch.run(&["migrate", url, "j/"]).assert_exit_code(0);
        scratch
            .run(&["migrate", "j/", url])
            .assert_error_code("journal-migrated");
        scratch
            .run(&["migrate", "j/", second_url])
            .assert_exit_code(0);
        scratch
            .run(&["migrate", second_url, second_url])
            .assert_error_code("target-exists");
        assert!(read_all_records(&Journal::open(second_url).unwrap()) == before);
        journal.claim(&seal_envelope("new")).unwrap_err();
    }

    #[test]
    fn a_round_trip_migration_preserves_the_claims_of_concurrent_writers() {
        let Some(url) = create_database_or_skip() else {
            return;
        };
        let scratch = Scratch::with_journal("j.jsonl");
        let locations =
            ["j.jsonl", url, create_database().unwrap(), "back/"].map(|name| scratch.path(name));
        let mut granted_ids = Vec::new();
        for (step, pair) in locations.windows(2).enumerate() {
            let (journal, has_started) = (Journal::open(&pair[0]).unwrap(), AtomicBool::new(false));
            let claim_until_refused = |writer| {
                let ids = (0..).map(|index| format!("{step}-{writer}-{index}"));
                let is_granted = |id: &String| {
                    journal
                        .claim(&seal_envelope(id))
                        .is_ok_and(|answer| answer.decision == Decision::Execute)
                };
                Vec::from_iter(
                    ids.take_while(is_granted)
                        .inspect(|_| has_started.store(true, Relaxed)),
                )
            };
            thread::scope(|scope| {
                let writers =
                    [0, 1, 2, 3].map(|writer| scope.spawn(move || claim_until_refused(writer)));
                while !has_started.load(Relaxed) {
                    thread::yield_now();
                }
                Journal::migrate(&pair[0], &pair[1], &Options::default()).unwrap();
                granted_ids.extend(
                    writers
                        .into_iter()
                        .flat_map(|writer| writer.join().unwrap()),
                );
            });
            granted_ids.sort();
            let target = Journal::open(&pair[1]).unwrap();
            let mut unresolved_filter = Filter::default();
            unresolved_filter.unresolved = true;
            let in_doubt = target.list(&unresolved_filter, |id, _| id.as_str().to_owned());
            assert_eq!(in_doubt.unwrap(), granted_ids);
        }
    }

    /// Returns the ids that `list --unfinished` shows.
    fn list_unfinished_ids(scratch: &Scratch) -> Vec<String> {
        let rows = scratch
            .run_line("list JOURNAL --unfinished --json")
            .parse_json_lines();
        Vec::from_iter(
            rows.iter()
                .map(|row| row["operation_id"].as_str().unwrap().into()),
        )
    }

    #[test]
    fn unfinished_reads_only_the_index_which_migrate_builds_and_repair_completes() {
        let Some(url) = create_database_or_skip() else {
            return;
        };
        let records = [
            ("blocked", r#""status":"ok""#),
            ("blocked", r#""status":"unknown","by":"repeat-after""#),
            ("done", r#""status":"ok""#),
            ("released", r#""status":"started""#),
            (
                "released",
                r#""status":"not-applied","attempt":1,"by":"lookup""#,
            ),
        ];
        let records = records.map(|(id, fields)| build_old_record(id, fields));
        let scratch = Scratch::with_records(url, &records.concat());
        let assert_index_is_used = || {
            let set_record = |expression: &str| {
                let update = format!("update idempotency_check.records set record = {expression}");
                run_sql(url, &format!("{update} where key = 'done'"));
            };
            // A scan of the whole table fails at the corrupt record.
            set_record("'x' || record");
            scratch.run_line("list JOURNAL").assert_exit_code(2);
            assert_eq!(list_unfinished_ids(&scratch), ["blocked", "released"]);
            scratch.run_line("status JOURNAL").assert_exit_code(0);
            set_record("substr(record, 2)");
        };
        assert_index_is_used();

        // Version 0.3.0 removes the key from the index when its lookup releases the operation.
        run_sql(
            url,
            "delete from idempotency_check.doubts where key = 'released'",
        );
        assert_eq!(list_unfinished_ids(&scratch), ["blocked"]);
        scratch.run_line("repair JOURNAL").assert_exit_code(0);
        assert_index_is_used();
    }

    #[test]
    fn a_group_commit_keeps_a_lookups_release_in_the_index() {
        let Some(url) = create_database_or_skip() else {
            return;
        };
        let source = Scratch::with_journal("j.jsonl");
        let file_journal = Journal::open(source.path("j.jsonl")).unwrap();
        let ids = Vec::from_iter((10..74).map(|number| number.to_string()));
        for envelope in ids.iter().map(|id| seal_envelope(id)) {
            let attempt =
                AttemptRef::Envelope(&envelope, file_journal.claim(&envelope).unwrap().attempt);
            file_journal
                .record(attempt, &Outcome::unknown("timeout"))
                .unwrap();
        }
        source.backdate("j.jsonl");
        let scratch = Scratch::with_records(url, &source.read("j.jsonl"));
        let journal = Journal::open(url).unwrap();

        let (released_ids, _found_ids) = ids.split_at(ids.len() / 2);
        let barrier = &Barrier::new(ids.len());
        thread::scope(|scope| {
            for id in &ids {
                let doubt = journal.doubt(&id.parse().unwrap(), SystemTime::now());
                let lookup = match released_ids.contains(id) {
                    true => Lookup::Absent {
                        after: Duration::ZERO,
                    },
                    false => Lookup::Found(Outcome::succeeded()),
                };
                scope.spawn(move || {
                    barrier.wait();
                    let settlement = doubt.unwrap().unwrap().settle(lookup).unwrap();
                    assert!(
                        !matches!(settlement, Settlement::InDoubt(_)),
                        "{settlement:?}"
                    );
                });
            }
        });
        let shares_transaction = "select count(distinct xmin::text) < count(*)
            from idempotency_check.records where position = 3";
        assert_eq!(run_sql(url, shares_transaction), "t\n");
        assert_eq!(list_unfinished_ids(&scratch), released_ids);
        let index = run_sql(
            url,
            r"select encode(key, 'escape') from idempotency_check.doubts where key < '\xfe' order by key",
        );
        assert_eq!(Vec::from_iter(index.lines()), released_ids);
    }

    #[test]
    fn an_operation_is_never_split_between_batches() {
        let Some(url) = create_database_or_skip() else {
            return;
        };
        let scratch = Scratch::with_journal("j.jsonl");
        let (file_journal, note) = (
            Journal::open(scratch.path("j.jsonl")).unwrap(),
            "x".repeat(300_000),
        );
        for outcome in ["unknown", "unknown", "succeeded"] {
            let outcome = Outcome::parse(outcome, None).unwrap().with_note(&note);
            for id in ["a", "b", "c", "d"] {
                file_journal
                    .record(AttemptRef::Envelope(&seal_envelope(id), None), &outcome)
                    .unwrap();
            }
        }
        let (records, listing) = (
            read_all_records(&file_journal),
            scratch.run_line("list j.jsonl --json").stdout,
        );
        scratch
            .run(&["migrate", "j.jsonl", url])
            .assert_exit_code(0);
        assert_eq!(scratch.run(&["list", url, "--json"]).stdout, listing);
        assert!(read_all_records(&Journal::open(url).unwrap()) == records);
    }

    #[test]
    fn a_journal_can_be_used_inside_a_tokio_runtime() {
        let Some(url) = create_database_or_skip() else {
            return;
        };
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        runtime.unwrap().block_on(async {
            Journal::init(url, &Options::default()).unwrap();
            let journal = Journal::open(url).unwrap();
            // 400 calls exceed tokio's cooperative budget, after which a task must yield.
            let task = tokio::spawn(async move {
                let claim = |index: u32| {
                    journal
                        .claim(&seal_envelope(&(index / 2).to_string()))
                        .unwrap()
                        .decision
                };
                (0..400)
                    .filter(|&index| claim(index) == Decision::Execute)
                    .count()
            });
            assert_eq!(task.await.unwrap(), 200);
        });
    }

    #[test]
    fn suggested_commands_contain_no_password() {
        let Some(url) = create_database_or_skip() else {
            return;
        };
        let scratch = Scratch::with_journal(url);
        scratch.run(&["claim", "e", url]).assert_exit_code(0);
        let (_, output) = run_on_terminal(scratch.build_checker_command(&["check", "e", url]));
        assert!(output.contains("history pay JOURNAL"), "{output}");
    }
}
