"""Correcting a success, and redacting its data."""

import json
from datetime import timedelta
from pathlib import Path

import pytest
from helpers import OPERATION_ID, get_statuses

from idempotency_check import Blocked, Journal, JournalError, NoResult, advice


def test_an_overrule_corrects_a_receipt_or_lets_the_function_run_again(make_pay, journal, effects):
    pay = make_pay("pay_81", "pay_82")
    pay(1042)
    journal.resolve(OPERATION_ID, "succeeded", receipt="pay_18", note="a typo", attempt=1, overrule=True)
    assert (pay(1042), effects) == ("pay_18", [100])

    for options in [{"attempt": 1}, {"overrule": True}, {"overrule": True, "attempt": 2}]:
        with pytest.raises(JournalError) as refused:
            journal.resolve(OPERATION_ID, "not-applied", note="it bounced", **options)
        assert " --" not in str(refused.value)
    journal.resolve(OPERATION_ID, "not-applied", note="it bounced", attempt=1, overrule=True)
    assert (pay(1042), pay(1042), effects) == ("pay_82", "pay_82", [100, 100])


def test_resolving_a_success_again_stores_nothing_and_warns_of_a_different_receipt(make_pay, journal, caplog):
    make_pay("pay_81")(1042)
    assert journal.resolve(OPERATION_ID, "succeeded", receipt="pay_18", note="an export")["receipt"] == "pay_81"
    assert get_statuses(journal) == ["started", "succeeded"] and "nothing was stored" in caplog.text


@pytest.mark.parametrize(("ids", "older_than"), [([OPERATION_ID], None), ([], timedelta(0))])
def test_a_repeat_of_a_redacted_operation_does_not_run(make_pay, journal, effects, ids, older_than):
    pay = make_pay("Ana's card", keep_payload=True, load=str)
    pay(1042, "Ana's cents")
    assert journal.redact(older_than=timedelta(days=1))["records"] == 0
    assert journal.redact(*ids, older_than=older_than) == {"operations": 1, "records": 2, "copies": []}
    assert "Ana" not in Path("j.jsonl").read_text()
    with pytest.raises(NoResult, match="redacted") as no_result:
        pay(1042, "Ana's cents")
    with pytest.raises(Blocked):
        pay(1042, 200)
    assert "erased" in advice(no_result.value) and len(effects) == 1


def test_redact_requires_ids_or_an_age_and_reports_unredacted_copies(make_pay, journal, caplog):
    make_pay("pay_81")(1042)
    for ids, older_than in [([], None), ([OPERATION_ID], timedelta(0)), ([OPERATION_ID, "missing"], None)]:
        with pytest.raises(JournalError):
            journal.redact(*ids, older_than=older_than)
    assert journal.history(OPERATION_ID)[-1]["receipt"] == "pay_81"
    Path("j.jsonl.migrated").touch()
    assert journal.redact(OPERATION_ID)["copies"] == [Path("j.jsonl.migrated").resolve()]
    assert "was not redacted" in caplog.text


def test_a_recreated_journal_is_detected_by_an_open_handle(make_pay, effects):
    pay = make_pay("pay_81")
    pay(1042)
    Path("j.jsonl").unlink()
    Journal.init("j.jsonl")
    with pytest.raises(JournalError, match=r"\[journal-rolled-back\]"):
        pay(1042)
    assert effects == [100]


def test_keep_result_uses_the_in_doubt_result_as_the_receipt(make_pay, journal, effects):
    pay = make_pay({"id": "pay_81", "status": "pending"})
    result = pay(1042)
    journal.resolve(OPERATION_ID, "succeeded", note="it has settled", keep_result=True)
    assert (pay(1042), effects) == (result, [100])


def test_worker_ended_releases_the_claim_of_a_worker_of_unknown_liveness(journal):
    claim = {
        "operation_id": OPERATION_ID,
        "payload_hash": journal.check(OPERATION_ID).payload_hash,
        "status": "started",
        "attempt": 1,
    }
    with open("j.jsonl", "a") as file:
        print(json.dumps(claim | {"worker": {"host": "elsewhere", "pid": 7}}), file=file)
    with pytest.raises(JournalError):
        journal.resolve(OPERATION_ID, "not-applied", attempt=1, note="saw nothing")
    journal.resolve(OPERATION_ID, "not-applied", attempt=1, note="saw nothing", worker_ended=True)
    assert get_statuses(journal) == ["started", "not-applied"]
