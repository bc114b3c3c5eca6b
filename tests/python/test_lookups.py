"""What `find` may store, the key for the provider, `reconcile` and `repeat_after`."""

import asyncio
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from uuid import UUID

import pytest
from helpers import OPERATION_ID, backdate_records, get_statuses

from idempotency_check import Absent, Blocked, Found, InDoubt, NotApplied, advice, current, reconcile

HOUR = timedelta(hours=1)


def find_absent(client, invoice, cents=100):
    return Absent(after=HOUR)


def assert_times_out(pay, *arguments):
    with pytest.raises(TimeoutError):
        pay(*arguments)


def test_an_absence_releases_only_after_its_delay_and_keeps_the_key(make_pay, journal, effects):
    keys = []

    def find(client, invoice):
        keys.append(current().key)
        return Absent(after=HOUR)

    pay = make_pay(TimeoutError(), lambda: current().key, find=find)
    assert_times_out(pay, 1042)
    backdate_records(timedelta(minutes=59))
    with pytest.raises(InDoubt, match="no effect") as in_doubt:
        pay(1042)
    assert (get_statuses(journal), effects) == (["started", "unknown"], [100])

    backdate_records(timedelta(minutes=2))
    assert [pay(1042), pay(1042)] == keys == [in_doubt.value.answer.key] * 2
    assert [(record["status"], record.get("by")) for record in journal.history(OPERATION_ID)[2:]] == [
        ("not-applied", "lookup"),
        ("started", None),
        ("succeeded", None),
    ]
    assert str(UUID(keys[0])) == keys[0] and effects == [100, 100]


def test_a_call_does_one_lookup_and_runs_at_most_once(make_pay, journal, effects):
    pay = make_pay(TimeoutError(), find=find_absent)
    assert_times_out(pay, 1042)
    backdate_records(2 * HOUR)
    assert_times_out(pay, 1042)
    assert get_statuses(journal) == ["started", "unknown", "not-applied", "started", "unknown"]


def test_a_not_applied_outcome_changes_the_key(make_pay, journal):
    pay = make_pay(NotApplied(), lambda: current().key)
    with pytest.raises(NotApplied):
        pay(1042)
    assert pay(1042) == journal.history(OPERATION_ID)[2]["key"] != journal.history(OPERATION_ID)[0]["key"]


def test_a_claim_without_a_key_is_never_released_by_an_absence(make_pay, journal, effects):
    record = {
        "operation_id": OPERATION_ID,
        "payload_hash": journal.check(OPERATION_ID, {"invoice": 1042, "cents": 100}).payload_hash,
    }
    with open("j.jsonl", "a") as file:
        for status in ["started", "unknown"]:
            print(json.dumps(record | {"status": status, "attempt": 1, "at": "2020-01-01T00:00:00Z"}), file=file)
    keys = []
    with pytest.raises(InDoubt):
        make_pay("pay_81", find=lambda client, invoice: keys.append(current().key) or Absent(after=HOUR))(1042)
    assert (keys, effects) == ([None], [])


@pytest.mark.parametrize(("after", "error"), [(600, TypeError), (None, TypeError), (-HOUR, ValueError)])
def test_a_duration_must_be_a_non_negative_timedelta(journal, after, error):
    with pytest.raises(error, match="`after`"):
        Absent(after=after)
    with pytest.raises(error, match="`repeat_after`"):
        journal.guard("pay", succeeded=True, repeat_after=after or "1h")


def test_find_resolves_an_attempt_only_with_a_successful_found_result(make_pay, journal, effects):
    invalid_results = [False, [], {"data": []}, {"id": "pay_81"}, Absent, Found(None), Found([])]
    lookup_results = [*invalid_results, None, Found({"ok": False}), Found({"id": "pay_81"})]
    pay = make_pay(TimeoutError(), returns=dict, find=lambda client, invoice: lookup_results.pop(0))
    for error in [TimeoutError, *[TypeError] * len(invalid_results), InDoubt, InDoubt]:
        with pytest.raises(error):
            pay(1042)
    assert pay(1042) == pay(1042) == {"id": "pay_81"}
    assert (get_statuses(journal), effects) == (["started", "unknown", "succeeded"], [100])


@pytest.mark.parametrize("lookup_result", [Found("pay_81"), Absent(after=HOUR)])
def test_a_lookup_result_is_never_applied_to_a_later_attempt(make_pay, journal, effects, lookup_result):
    def find(client, invoice):
        assert (current().operation_id, current().attempt) == (OPERATION_ID, 1)
        journal.resolve(OPERATION_ID, "not-applied", attempt=1, note="saw nothing")
        journal.record(
            OPERATION_ID, "unknown", attempt=journal.claim(OPERATION_ID, {"invoice": 1042, "cents": 100}).attempt
        )
        backdate_records(2 * HOUR)
        return lookup_result

    pay = make_pay(TimeoutError(), find=find)
    assert_times_out(pay, 1042)
    with pytest.raises(InDoubt):
        pay(1042)
    assert (get_statuses(journal), effects) == (["started", "unknown", "not-applied", "started", "unknown"], [100])


def test_two_calls_that_find_the_same_effect_both_get_it(make_pay, journal):
    def find(client, invoice):
        journal.resolve(
            OPERATION_ID, "succeeded", note="found by a concurrent call", receipt={"id": "pay_81", "seen": 1}
        )
        return Found({"id": "pay_81", "seen": 2})

    pay = make_pay(TimeoutError(), find=find)
    assert_times_out(pay, 1042)
    assert (pay(1042)["id"], journal.operations(unresolved=True)) == ("pay_81", [])
    assert get_statuses(journal) == ["started", "unknown", "succeeded"]


def test_an_exception_from_find_stores_nothing(make_pay, journal):
    pay = make_pay(TimeoutError(), find=lambda client, invoice: next(iter([])), not_applied=[StopIteration])
    for error in [TimeoutError, (StopIteration, RuntimeError)]:
        with pytest.raises(error) as raised:
            pay(1042)
    assert "Stop and tell the user" in advice(raised.value)
    assert get_statuses(journal) == ["started", "unknown"]


@pytest.mark.parametrize("method", ["pay", "pay_async"])
def test_reconcile_calls_find_and_never_the_function(journal, effects, method):
    lookup_results = {1: Found("pay_81"), 2: Absent(after=HOUR), 3: None}
    guard = journal.guard(
        "invoice-{number}:pay", succeeded=True, ignore=["self"], find=lambda self, number: lookup_results.pop(number)
    )

    class Bank:
        @guard
        def pay(self, number):
            effects.append(number)
            raise TimeoutError

        @guard
        async def pay_async(self, number):
            effects.append(number)
            raise TimeoutError

    pay, get_result = getattr(Bank(), method), asyncio.run if method == "pay_async" else lambda result: result
    for number in lookup_results:
        assert_times_out(lambda number: get_result(pay(number)), number)
    backdate_records(2 * HOUR)
    answers = [get_result(reconcile(pay, number=number)) for number in [1, 2, 3, 4]]
    reasons = [answer.reason for answer in answers]
    assert reasons == ["already-succeeded", "not-applied", "outcome-unknown", "new-operation"]
    assert (answers[0].receipt, effects, journal.history("invoice-4:pay")) == ("pay_81", [1, 2, 3], [])


def test_reconcile_needs_a_function_with_a_lookup(journal):
    for function in [print, journal.guard("pay", succeeded=True)(lambda: None)]:
        with pytest.raises(TypeError, match="guarded with `find`"):
            reconcile(function)


def test_a_success_expires_after_repeat_after_and_an_unknown_outcome_never_does(make_pay, effects):
    pay = make_pay("pay_81", "pay_82", TimeoutError(), repeat_after=HOUR)
    assert pay(1042) == pay(1042) == "pay_81"
    with pytest.raises(Blocked):
        pay(1042, 200)
    backdate_records(2 * HOUR)
    assert pay(1042, 200) == pay(1042, 200) == "pay_82"
    backdate_records(2 * HOUR)
    assert_times_out(pay, 1042)
    backdate_records(2 * HOUR)
    with pytest.raises(InDoubt):
        pay(1042)
    assert effects == [100, 200, 100]


def test_racing_repeats_have_one_effect(make_pay, effects):
    pay = make_pay("pay_81", lambda: time.sleep(0.05) or "pay_82", repeat_after=HOUR)
    pay(1042)
    backdate_records(2 * HOUR)
    with ThreadPoolExecutor(50) as threads:
        assert set(threads.map(pay, [1042] * 50)) == {"pay_82"}
    assert effects == [100, 100]


@pytest.mark.parametrize("flags", [[], ["--hostile"]], ids=["a correct lookup", "429s and a wrong lookup"])
def test_invoices_are_paid_once_despite_timeouts_and_kills_without_an_operator(tmp_path, flags):
    command = [sys.executable, Path(__file__).with_name("simulation.py"), tmp_path / "receipts", "1000", *flags]
    counts = json.loads(subprocess.check_output(command))
    assert counts["kills"] and counts["not-applied by lookup"]
    assert counts["deduplicated by key" if flags else "succeeded by lookup"]
