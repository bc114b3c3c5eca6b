"""Use in a service: a lazily configured journal, pickling, monitoring, `current` and logging."""

import asyncio
import copy
import json
import logging
import os
import pickle
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from multiprocessing import get_context
from pathlib import Path

import pytest
from helpers import OPERATION_ID, hold_file_lock

from idempotency_check import Answer, Blocked, InDoubt, Journal, JournalError, NoResult, NotApplied, advice, current
from idempotency_check._native import Handle

environment_journal = Journal(lambda: os.environ["TEST_JOURNAL"])


@environment_journal.guard("invoice-{number}:pay", succeeded=True)
def pay(number: int) -> int:
    return os.getpid()


def test_a_path_function_is_evaluated_at_each_call(tmp_path, monkeypatch):
    with pytest.raises(KeyError) as missing_variable:
        pay(1)
    assert advice(missing_variable.value).startswith("Not run")
    for name in ["first", "second"]:
        monkeypatch.setenv("TEST_JOURNAL", str(tmp_path / f"{name}.jsonl"))
        with pytest.raises(JournalError, match=r"\[journal-missing\]"):
            pay(1)
        journal = Journal.init(os.environ["TEST_JOURNAL"])
        assert pay(1) == journal.check("invoice-1:pay", {"number": 1}).receipt
        assert environment_journal.operations() == journal.operations()


def test_a_guarded_function_and_a_journal_can_be_sent_to_another_process(journal, monkeypatch):
    monkeypatch.setenv("TEST_JOURNAL", os.path.abspath("j.jsonl"))
    os.chdir("..")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert pool.submit(pay, 1).result() == pay(1) != os.getpid()
        assert pool.submit(journal.check, "invoice-1:pay", {"number": 1}).result().receipt == pay(1)


def test_the_exceptions_survive_pickle_and_json(journal):
    journal.claim(OPERATION_ID)
    journal.record("erased", "succeeded", attempt=journal.claim("erased").attempt, receipt="pay_81")
    journal.redact("erased")
    for error in [
        InDoubt(journal.check(OPERATION_ID)),
        NoResult(journal.check("erased")),
        JournalError("locked", "lock-timeout"),
    ]:
        for error_copy in [pickle.loads(pickle.dumps(error)), copy.copy(error)]:
            assert (type(error_copy), str(error_copy), vars(error_copy)) == (type(error), str(error), vars(error))
        rebuilt_error = type(error)(*json.loads(json.dumps(error.args)))
        assert (str(rebuilt_error), rebuilt_error.args) == (str(error), error.args)


@pytest.mark.parametrize("seconds", [float("nan"), -1, float("-inf")])
def test_an_invalid_number_of_seconds_is_a_value_error(journal, seconds):
    for parameter, call in [
        ("wait", lambda: journal.guard(OPERATION_ID, succeeded=True, wait=seconds)),
        ("wait", lambda: journal.claim(OPERATION_ID, wait=seconds)),
        ("lock_timeout", lambda: Journal("j.jsonl", lock_timeout=seconds)),
        ("lock_timeout", lambda: Journal(lambda: "j.jsonl", lock_timeout=seconds)),
        ("lock_timeout", lambda: Journal.init("other.jsonl", lock_timeout=seconds)),
        ("older_than", lambda: journal.redact(older_than=timedelta(seconds=-1))),
    ]:
        with pytest.raises(ValueError, match=f"`{parameter}`"):
            call()
    assert journal.operations() == []


def test_a_test_can_build_a_refusal_from_a_message():
    for error_class, decision in [(InDoubt, "reconcile"), (Blocked, "block"), (NoResult, "reuse-receipt")]:
        error = pickle.loads(pickle.dumps(error_class("timed out")))
        assert (str(error), error.answer.decision) == ("timed out", decision)


def test_a_blank_id_raises_value_error_and_not_journal_error(journal):
    for call in [journal.check, journal.claim, journal.history, journal.redact]:
        with pytest.raises(ValueError, match=r"\[blank-id\]"):
            call(" ")


def test_status_and_the_filters_show_what_is_in_doubt(any_journal):
    for operation_id, outcome in [("invoice-1", "unknown"), ("invoice-2", "succeeded"), ("mail-1", "unknown")]:
        any_journal.record(operation_id, outcome, attempt=any_journal.claim(operation_id).attempt, note="checked")
    any_journal.claim("mail-2")
    oldest_time = any_journal.history("invoice-1")[-1]["at"]
    assert any_journal.status() == {
        "in_doubt": 3,
        "running": 1,
        "oldest_doubt": oldest_time,
        "unfinished": 3,
        "oldest_unfinished": any_journal.history("invoice-1")[0]["at"],
        "can_execute": True,
    }
    for filters, expected_ids in [
        ({"id": "invoice-*"}, ["invoice-1", "invoice-2"]),
        ({"id": "invoice-*", "unresolved": True}, ["invoice-1"]),
        ({"status": "unknown"}, ["invoice-1", "mail-1"]),
        ({"status": "running"}, ["mail-2"]),
    ]:
        assert [row["operation_id"] for row in any_journal.operations(**filters)] == expected_ids
    with pytest.raises(ValueError, match=r"\[invalid-status\]"):
        any_journal.operations(status="failed")


def test_an_answer_has_every_field_of_the_schema():
    schema = json.loads((Path(__file__).resolve().parents[2] / "schemas/answer.schema.json").read_text())
    assert schema["properties"].keys() <= Answer.__annotations__.keys()


def test_a_journal_error_has_a_kind_and_mentions_no_command_line_flag(journal):
    def claim_while_locked():
        journal = Journal("j.jsonl", lock_timeout=0)
        with hold_file_lock():
            journal.claim("other")

    journal.claim(OPERATION_ID)
    for kind, call in [
        ("invalid", lambda: journal.record(OPERATION_ID, "failed", attempt=1)),
        ("unusable", lambda: Journal("missing")),
        ("refused", lambda: journal.resolve(OPERATION_ID, "not-applied", note="looked")),
        ("refused", lambda: journal.resolve(OPERATION_ID, "succeeded", note="")),
        ("lock-timeout", claim_while_locked),
        ("io", lambda: Journal.init("j.jsonl/inside/j.jsonl")),
    ]:
        with pytest.raises(JournalError) as error:
            call()
        assert error.value.kind == kind and " --" not in str(error.value)
    assert " --" not in journal.check(OPERATION_ID).message + journal.check(OPERATION_ID, "other").message


def test_a_url_is_not_treated_as_a_path_and_its_password_is_never_shown(tmp_path):
    # The host is a socket path in an empty directory, so no server is contacted.
    url = f"postgresql://app:s3cret@/billing?host={tmp_path}&password=s3cret"
    for call in [
        lambda: Journal(url, lock_timeout=0).check(OPERATION_ID),
        lambda: Journal(lambda: url, lock_timeout=0).check(OPERATION_ID),
    ]:
        with pytest.raises(JournalError, match="^postgresql://") as error:
            call()
        assert "s3cret" not in repr(error.value)
    # A Journal cannot be constructed without a server, so test the Handle that its repr and pickle use.
    handle = pickle.loads(pickle.dumps(Handle(url, 0)))
    assert handle.__getnewargs__() == (url, 0) and "s3cret" not in str(handle)


def test_current_returns_the_running_attempt(make_pay, journal):
    observed_attempts = []

    def record_current():
        inner = journal.guard("mail", succeeded=True)(lambda: current().operation_id)()
        observed_attempts.append((inner, current().operation_id, current().attempt))
        if len(observed_attempts) == 1:
            raise NotApplied

    with pytest.raises(NotApplied):
        make_pay(record_current)(1042)
    make_pay(record_current)(1042)
    assert observed_attempts == [("mail", OPERATION_ID, 1), ("mail", OPERATION_ID, 2)]
    with pytest.raises(RuntimeError, match="only inside"):
        current()


def test_each_task_has_its_own_current(journal):
    @journal.guard("invoice-{number}:pay", succeeded=True)
    async def pay(number):
        await asyncio.sleep(0.01)
        return current().operation_id

    async def main():
        return await asyncio.gather(*map(pay, range(5)))

    assert asyncio.run(main()) == [f"invoice-{number}:pay" for number in range(5)]


def test_each_decision_and_outcome_is_logged_without_arguments_or_results(make_pay, journal, caplog):
    pay = make_pay(NotApplied("s3cret"), {"id": "s3cret"})
    with caplog.at_level(logging.INFO, "idempotency_check"):
        with pytest.raises(NotApplied):
            pay(1042, "s3cret")
        pay(1042, "s3cret"), pay(1042, "s3cret")
        journal.record("mail", "unknown", attempt=journal.claim("mail", "s3cret").attempt, note="s3cret")
    action = journal.history(OPERATION_ID)[0]["action"]
    field_names = ["operation_id", "decision", "reason", "attempt", "outcome", "action"]
    assert [[getattr(record, name, None) for name in field_names] for record in caplog.records] == [
        [OPERATION_ID, "execute", "new-operation", 1, None, action],
        [OPERATION_ID, "execute", "new-operation", 1, "not-applied", action],
        [OPERATION_ID, "execute", "not-applied", 2, None, action],
        [OPERATION_ID, "execute", "not-applied", 2, "succeeded", action],
        [OPERATION_ID, "reuse-receipt", "already-succeeded", None, None, action],
        ["mail", "execute", "new-operation", 1, None, None],
        ["mail", None, None, 1, "unknown", None],
    ]
    durations = [record.duration for record in caplog.records]
    assert 0 < durations[0] < durations[1] and 0 < durations[2] < durations[3] and durations[5:] == [None, None]
    assert {record.levelname for record in caplog.records} == {"INFO"}
    assert "s3cret" not in str([vars(record) for record in caplog.records])


def test_the_advice_for_a_journal_error_has_its_code_and_no_path(tmp_path):
    with pytest.raises(JournalError) as raised:
        Journal(lambda: tmp_path / "missing.jsonl").guard(OPERATION_ID, succeeded=True)(lambda: "paid")()
    text = advice(raised.value)
    assert text.startswith("Not run") and "journal-missing" in text and "missing.jsonl" not in text
