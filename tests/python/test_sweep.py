"""`sweep`, the listing of unfinished work, and namespaces."""

import asyncio
import inspect
import pickle
import signal
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import pytest
import trio
from helpers import backdate_records, get_statuses, parse_time

from idempotency_check import Absent, Attempt, Declined, Found, Journal, current, sweep
from idempotency_check._guard import get_config, wrap_function

HOUR = timedelta(hours=1)


def await_if_needed(value: Any) -> Any:
    return asyncio.run(value) if inspect.iscoroutine(value) else value


def leave_in_doubt(function: Callable[..., Any], *arguments: object) -> None:
    """Calls `function` once with each of `arguments`, and then ages the journal by more than any `after`."""
    for argument in arguments:
        with pytest.raises(TimeoutError):
            await_if_needed(function(argument))
    backdate_records(2 * HOUR)


def find_absent(attempt: Attempt) -> Absent:
    return Absent(after=HOUR)


def time_out(invoice: object) -> None:
    raise TimeoutError


@pytest.fixture(params=["def", "async def"])
def pay(request, journal, effects):
    """A guarded function whose first attempt times out, and whose later attempts return their key."""

    def pay(invoice):
        effects.append(invoice)
        if current().attempt == 1:
            raise TimeoutError
        return {"status": "paid", "key": current().key}

    async def pay_async(invoice):
        return pay(invoice)

    return journal.guard(
        "invoice-{invoice}:pay",
        succeeded=lambda payment: payment["status"] == "paid",
        dump=lambda payment: {"key": payment["key"]},
        load=dict,
        timeout=HOUR,
    )(pay if request.param == "def" else pay_async)


def test_a_sweep_stores_what_each_lookup_proves_and_continues_after_a_failure(pay, journal, effects, caplog):
    lookup_results = {
        "invoice-1:pay": ConnectionError("s3cret"),
        "invoice-2:pay": Found({"status": "paid", "key": "found", "card": "s3cret"}),
        "invoice-3:pay": Found({"status": "pending", "key": "found"}),
        "invoice-4:pay": "not a lookup result",
        "invoice-5:pay": Absent(after=HOUR),
        "invoice-6:pay": Declined(after=HOUR),
        "invoice-7:pay": Absent(after=3 * HOUR),
        "invoice-8:pay": None,
    }
    attempts = []

    def find(attempt):
        attempts.append((attempt, attempt.deadline, current()))
        if isinstance(lookup_result := lookup_results[attempt.operation_id], Exception):
            raise lookup_result
        return lookup_result

    leave_in_doubt(pay, *range(1, 9))
    result = await_if_needed(sweep(pay, find))
    assert result.succeeded == ["invoice-2:pay"]
    assert result.released == ["invoice-5:pay", "invoice-6:pay"]
    assert result.in_doubt == [f"invoice-{invoice}:pay" for invoice in [1, 3, 4, 7, 8]]
    assert len(effects) == 8

    claims = [journal.history(operation_id)[0] for operation_id in lookup_results]
    expected_attempts = [(claim["operation_id"], 1, claim["key"]) for claim in claims]
    deadlines = [parse_time(claim["deadline"]) for claim in claims]
    assert attempts == list(zip(expected_attempts, deadlines, expected_attempts))
    assert "ConnectionError" in caplog.text and "TypeError" in caplog.text
    assert "s3cret" not in caplog.text + Path("j.jsonl").read_text()
    with pytest.raises(RuntimeError):
        current()

    assert await_if_needed(pay(2)) == {"key": "found"}
    assert await_if_needed(pay(5))["key"] == claims[4]["key"]
    assert await_if_needed(pay(6))["key"] != claims[5]["key"]
    assert effects[8:] == [5, 6]


def test_a_released_operation_is_returned_and_unfinished_until_it_is_retried_or_dismissed(pay, journal):
    leave_in_doubt(pay, 1, 2)
    operation_ids = ["invoice-1:pay", "invoice-2:pay"]
    assert await_if_needed(sweep(pay, find_absent)) == ([], operation_ids, [])
    assert await_if_needed(sweep(pay, lambda attempt: pytest.fail("nothing is in doubt"))) == ([], operation_ids, [])

    assert journal.operations(unresolved=True) == journal.operations(unfinished=True, older_than=3 * HOUR) == []
    rows = journal.operations(unfinished=True, older_than=HOUR)
    assert [row["operation_id"] for row in rows] == operation_ids
    status = journal.status()
    assert (status["in_doubt"], status["unfinished"]) == (0, 2)
    assert status["oldest_unfinished"] == rows[0]["unfinished_since"] == journal.history("invoice-1:pay")[0]["at"]

    await_if_needed(pay(1))
    journal.resolve("invoice-2:pay", "not-applied", attempt=1, note="the order was cancelled")
    assert await_if_needed(sweep(pay, find_absent)) == ([], [], [])
    assert journal.operations(unfinished=True) == []


def test_an_absence_is_ignored_if_the_operation_changes_during_the_lookup(pay, journal):
    def find(attempt):
        journal.resolve(attempt.operation_id, "succeeded", note="on the statement")
        return Absent(after=HOUR)

    leave_in_doubt(pay, 1)
    assert await_if_needed(sweep(pay, find)) == ([], [], [])
    assert get_statuses(journal, "invoice-1:pay") == ["started", "unknown", "succeeded"]


def test_a_running_operation_is_not_looked_up(journal):
    @journal.guard("pay", succeeded=True)
    def pay():
        return sweep(pay, lambda attempt: pytest.fail("the worker is alive")).in_doubt

    assert pay() == ["pay"]


@pytest.mark.parametrize("run", [lambda function: asyncio.run(function()), trio.run], ids=["asyncio", "trio"])
def test_an_async_lookup_is_awaited(journal, run):
    @journal.guard("pay-{invoice}", succeeded=True)
    async def pay(invoice):
        raise TimeoutError

    async def find(attempt):
        return Found(current().operation_id)

    async def sweep_and_retry():
        return await sweep(pay, find), await pay(1)

    leave_in_doubt(pay, 1)
    assert run(sweep_and_retry) == ((["pay-1"], [], []), "pay-1")


def test_an_exception_from_a_signal_handler_ends_the_sweep(journal):
    def raise_time_limit(signal_number, frame):
        raise LookupError

    pay = journal.guard("pay-{invoice}")(time_out)
    leave_in_doubt(pay, 1, 2)
    previous_handler = signal.signal(signal.SIGUSR1, raise_time_limit)
    try:
        with pytest.raises(LookupError):
            sweep(pay, lambda attempt: signal.raise_signal(signal.SIGUSR1))
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)


def test_a_sweep_requires_a_guarded_function_and_a_matching_lookup(journal):
    async def find_async(attempt):
        return None

    pay = journal.guard("pay-{invoice}")(time_out)
    for function, find in [(time_out, find_absent), (pay, None), (pay, find_async)]:
        with pytest.raises(TypeError, match="`sweep`|`find`"):
            sweep(function, find)


def test_a_sweep_touches_no_other_function_or_namespace(journal):
    functions_by_id = {
        operation_id: Journal("j.jsonl", namespace=namespace).guard(template, action=action)(time_out)
        for operation_id, namespace, template, action in [
            ("1:pay", None, "{invoice}:pay", "pay"),
            ("2:pay", None, "{invoice}:pay", "payout"),
            ("3:refund", None, "{invoice}:refund", "pay"),
            ("eu/4:pay", "eu", "{invoice}:pay", "pay"),
            ("eu/test/5:pay", "eu/test", "{invoice}:pay", "pay"),
            ("eu-2/6:pay", "eu-2", "{invoice}:pay", "pay"),
        ]
    }
    for invoice, function in enumerate(functions_by_id.values(), 1):
        leave_in_doubt(function, invoice)
    journal.record("7:pay", "unknown", attempt=journal.claim("7:pay").attempt)
    for released_count, (operation_id, function) in enumerate(functions_by_id.items(), 1):
        assert sweep(function, find_absent) == ([], [operation_id], [])
        assert len(journal.operations(status="not-applied")) == released_count


def test_of_two_functions_with_one_name_only_the_more_specific_template_selects_a_shared_id(journal):
    send_mail, send_sms, send_fax, send_other_fax = (
        journal.guard(template)(time_out)
        for template in ["{invoice}:send", "sms-{invoice}:send", "fax-{invoice}:send", "fax-{invoice:hash}:send"]
    )
    for function in [send_mail, send_sms, send_fax]:
        leave_in_doubt(function, 1)
    assert sweep(send_mail, find_absent) == ([], ["1:send"], [])
    assert sweep(send_sms, find_absent) == ([], ["sms-1:send"], [])
    assert sweep(send_other_fax, find_absent) == ([], [], [])


def test_the_sweep_of_a_bound_method_selects_by_the_class_and_the_id_values_of_its_receiver(journal):
    @dataclass
    class Account:
        tenant: str

        @journal.guard("{self.tenant}:pay-{invoice}", ignore=["self"])
        def pay(self, invoice) -> None:
            raise TimeoutError

    class TestAccount(Account):
        pass

    for invoice, account in enumerate([Account("acme"), Account("globex"), TestAccount("acme")]):
        leave_in_doubt(account.pay, invoice)
    assert sweep(Account("acme").pay, lambda attempt: None).in_doubt == ["acme:pay-0"]
    assert sweep(TestAccount("acme").pay, lambda attempt: None).in_doubt == ["acme:pay-2"]
    assert sweep(Account.pay, lambda attempt: None).in_doubt == ["acme:pay-0", "globex:pay-1"]


def test_each_namespace_has_its_own_operations_and_keys(journal):
    def pay(invoice):
        return current().key

    journals = [journal, Journal("j.jsonl", namespace="prod"), Journal(lambda: "j.jsonl", namespace="staging")]
    keys = [each.guard("pay-{invoice}", succeeded=True)(pay)(1) for each in journals * 2]
    assert keys[:3] == keys[3:] and len(set(keys)) == 3
    assert [row["operation_id"] for row in journals[1].operations()] == ["pay-1", "prod/pay-1", "staging/pay-1"]


def test_a_namespace_and_a_timeout_survive_pickle(tmp_path):
    journal = pickle.loads(pickle.dumps(Journal.init(tmp_path / "j.jsonl", namespace="prod")))
    assert repr(journal).endswith("namespace='prod')")
    config = get_config(journal.guard("pay-{invoice}", timeout=HOUR)(time_out))
    # cloudpickle sends a guarded function in the same way.
    pay = wrap_function(pickle.loads(pickle.dumps(config)))
    with pytest.raises(TimeoutError):
        pay(1)
    assert "deadline" in journal.history("prod/pay-1")[0]


@pytest.mark.parametrize("namespace", ["", "prod/", "prod\n", "prod*", 7])
def test_an_invalid_namespace_is_refused_before_any_journal_is_created(tmp_path, namespace):
    error_class, pattern = (TypeError, "`namespace`") if namespace == 7 else (ValueError, r"\[invalid-namespace\]")
    for construct, path in [(Journal.init, tmp_path / "j.jsonl"), (Journal, lambda: "j.jsonl")]:
        with pytest.raises(error_class, match=pattern):
            construct(path, namespace=namespace)
    assert list(tmp_path.iterdir()) == []
