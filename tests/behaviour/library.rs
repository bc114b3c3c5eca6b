//! The public API, as a dependent crate uses it.

use std::fs::File;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use idempotency_check::{
    Decision, Envelope, ErrorKind, Guard, Journal, Json, Location, Options, Outcome, Receipt,
    Record, Run, Template, decide,
};

use crate::support::{FILE_JOURNALS, Scratch, build_record, list_journal_kinds};

fn seal_pay_envelope() -> Envelope {
    Envelope::seal("pay".parse().unwrap(), r#"{"amount": 100}"#).unwrap()
}

#[test]
fn threads_that_share_a_handle_cause_one_effect_that_the_binary_reports_in_every_store() {
    for location in list_journal_kinds() {
        let scratch = Scratch::with_journal(location);
        let journal = Journal::open(scratch.path(location)).unwrap();
        let (envelope, effect_count) = (seal_pay_envelope(), AtomicU32::new(0));
        let run_guarded_action = || {
            let run = Guard::new(&journal, seal_pay_envelope(), Default::default()).run(|_| {
                effect_count.fetch_add(1, Ordering::Relaxed);
                Outcome::parse("succeeded", Receipt::text("msg_81").ok()).unwrap()
            });
            assert!(!matches!(run.unwrap(), Run::Ran { stored: Err(_), .. }));
        };
        thread::scope(|scope| (0..16).for_each(|_| _ = scope.spawn(run_guarded_action)));
        assert_eq!(effect_count.into_inner(), 1);
        let answer = journal.check(&envelope).unwrap();
        let stdout = scratch
            .run(&["check", "e", location])
            .assert_exit_code(10)
            .stdout;
        assert_eq!(serde_json::to_string(&answer).unwrap() + "\n", stdout);
    }
}

#[test]
fn no_handle_answers_execute_from_a_migrated_journal() {
    for location in FILE_JOURNALS {
        let scratch = Scratch::with_journal(location);
        let opened_before_migration = Journal::open(scratch.path(location)).unwrap();
        assert_eq!(
            opened_before_migration
                .check(&seal_pay_envelope())
                .unwrap()
                .decision,
            Decision::Execute
        );
        Journal::migrate(
            scratch.path(location),
            scratch.path("new"),
            &Options::default(),
        )
        .unwrap();
        let retired_name = format!("{}.migrated", location.trim_end_matches('/'));
        for journal in [
            opened_before_migration,
            Journal::open(scratch.path(&retired_name)).unwrap(),
        ] {
            assert_eq!(
                journal.check(&seal_pay_envelope()).unwrap_err().kind(),
                ErrorKind::Unusable
            );
            assert_eq!(
                journal.claim(&seal_pay_envelope()).unwrap_err().kind(),
                ErrorKind::Unusable
            );
        }
        assert_eq!(
            Journal::open(scratch.path(location)).unwrap_err().kind(),
            ErrorKind::Unusable
        );
    }
}

#[test]
fn a_lock_wait_that_timed_out_never_acquires_the_lock_later() {
    let scratch = Scratch::with_journal("j.jsonl");
    let mut options = Options::default();
    options.lock_timeout = Duration::from_millis(20);
    let journal = Journal::open_with(&Location::Path(scratch.path("j.jsonl")), &options).unwrap();
    let lock_holder = File::open(scratch.path("j.jsonl")).unwrap();
    lock_holder.lock().unwrap();
    assert_eq!(
        journal.claim(&seal_pay_envelope()).unwrap_err().kind(),
        ErrorKind::LockTimeout
    );
    lock_holder.unlock().unwrap();
    scratch
        .run_line("claim e j.jsonl")
        .assert_answer(0, "new-operation");
}

#[test]
fn resolve_requires_a_definite_outcome_and_a_note() {
    let scratch = Scratch::with_journal("j.jsonl");
    scratch.run_line("claim e j.jsonl").assert_exit_code(0);
    let journal = Journal::open(scratch.path("j.jsonl")).unwrap();
    for outcome in [
        Outcome::unknown("looked"),
        Outcome::succeeded(),
        Outcome::succeeded().with_note(" "),
    ] {
        let refusal_error = scratch.assert_unchanged(|| {
            journal.resolve(seal_pay_envelope().id(), &outcome, &Default::default())
        });
        assert_eq!(refusal_error.unwrap_err().kind(), ErrorKind::Refused);
    }
}

#[test]
fn a_serialized_answer_loses_no_digit() {
    let receipt = r#"{"z":[true,null,"é\n"],"a":-123456789012345678901234567890,"f":0.5,"long":0.12345678901234567891}"#;
    let success = build_record("pay", &format!(r#""status":"ok","receipt":{receipt}"#));
    let answer = decide(&seal_pay_envelope(), [Record::parse(&success).unwrap()]);
    assert_eq!(
        serde_json::to_string(&answer.receipt).unwrap(),
        receipt.replace("0.12345678901234567891", "\"0.12345678901234567891\"")
    );
}

#[test]
fn a_template_takes_its_values_in_canonical_form() {
    let arguments =
        br#"{"n": 1.0, "order": {"id": "a{b}"}, "live": true, "say \"hi\"": 1, "client": 2}"#;
    let arguments = Json::parse("arguments", arguments).unwrap();
    let template =
        Template::new("{{{order.id}}}-{n}-{live}-{client}", vec!["client".into()]).unwrap();
    assert_eq!(
        Vec::from_iter(template.paths()),
        ["order.id", "n", "live", "client"]
    );
    let sealed_envelope = template.seal(&arguments).unwrap().to_json();
    assert_eq!(
        sealed_envelope.field("operation_id").unwrap().plain(),
        "{a{b}}-1-true-2"
    );
    assert_eq!(
        sealed_envelope.field("payload").unwrap().as_str(),
        r#"{"n":1.0,"order":{"id":"a{b}"},"live":true,"say \"hi\"":1}"#
    );
    for malformed_template in ["", " {n} ", "a{", "a}", "a{}", "a{n.}", "a{ n }", "a{b{c}"] {
        assert!(
            Template::new(malformed_template, Vec::new()).is_err(),
            "{malformed_template}"
        );
    }
    for unresolvable_template in ["a{order}", "a{order.x}", "a{n.x}"] {
        assert!(
            Template::new(unresolvable_template, Vec::new())
                .unwrap()
                .seal(&arguments)
                .is_err(),
            "{unresolvable_template}"
        );
    }
}

#[test]
fn advice_for_a_model_has_the_error_code_and_no_recovery_command() {
    let scratch = Scratch::new();
    scratch.write("blank", "");
    scratch.write(
        "truncated",
        build_record("a", r#""status":"ok""#) + "\n{\"operation_id\":\"pay",
    );
    for (name, code) in [
        ("lost", "journal-missing"),
        ("blank", "journal-blank"),
        ("truncated", "record-truncated"),
    ] {
        let answer = Journal::open(scratch.path(name))
            .and_then(|journal| journal.claim(&seal_pay_envelope()));
        let advice = answer.unwrap_err().advice();
        assert!(advice.contains(code) && !advice.contains('`'), "{advice}");
    }
}
