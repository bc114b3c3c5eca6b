"""Each decision of the guard, for `def` and `async def`. The tests count how often the function really runs."""

import asyncio
import functools
import inspect
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections import UserDict
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import OPERATION_ID, get_statuses

from idempotency_check import Blocked, InDoubt, Journal, JournalError, NoResult, NotApplied, advice, current


class Declined(Exception):
    pass


def test_a_repeat_with_equivalent_arguments_returns_the_stored_result(make_pay, effects):
    pay = make_pay({"id": "pay_81"}, keep_payload=True)
    assert pay(1042) == pay(1042.0, 100) == pay(cents=100, invoice=1042) == {"id": "pay_81"}
    with pytest.raises(Blocked) as blocked:
        pay(1042, 200)
    assert (blocked.value.answer.reason, blocked.value.answer.record["status"]) == ("payload-conflict", "succeeded")
    assert (blocked.value.answer.differs, effects) == (["cents"], [100])
    command = [
        "idempotency-check",
        "check",
        "--id",
        OPERATION_ID,
        "--payload",
        '{"invoice":1042,"cents":100}',
        "j.jsonl",
    ]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 10


@pytest.mark.parametrize("error", [NotApplied, Declined])
def test_an_exception_that_proves_no_effect_lets_a_retry_run(make_pay, journal, error):
    pay = make_pay(error(), "pay_81", not_applied=[Declined])
    with pytest.raises(error):
        pay(1042)
    assert pay(1042, 200) == "pay_81"
    assert get_statuses(journal) == ["started", "not-applied", "started", "succeeded"]


@pytest.mark.parametrize("error", [TimeoutError, KeyboardInterrupt, SystemExit, asyncio.CancelledError])
def test_any_other_exception_stores_unknown_with_only_its_class_name(make_pay, journal, effects, error):
    pay = make_pay(error("a secret"), not_applied=[Declined])
    with pytest.raises(error):
        pay(1042)
    with pytest.raises(InDoubt) as in_doubt:
        pay(1042)
    assert (in_doubt.value.answer.record["note"], effects) == (error.__name__, [100])
    assert "secret" not in str(journal.history(OPERATION_ID))


def test_an_exception_from_a_nested_guard_does_not_release_the_outer_attempt(make_pay, journal):
    pay = make_pay(NotApplied())

    @journal.guard("order-{number}:place", succeeded=True, not_applied=[ValueError])
    def place_order(number, invoice):
        return pay(invoice)

    for number, (invoice, error) in enumerate([(1042, NotApplied), (None, ValueError)]):
        with pytest.raises(error) as raised:
            place_order(number, invoice)
        assert "may have taken effect" in advice(raised.value)
        assert get_statuses(journal, f"order-{number}:place") == ["started", "unknown"]
    assert get_statuses(journal) == ["started", "not-applied"]


class UnreadableDict(UserDict):
    def __getitem__(self, key):
        raise ValueError


def test_a_result_that_cannot_be_read_is_returned_and_never_releases(make_pay, effects):
    result = UnreadableDict(error=None)
    pay = make_pay(result, not_applied=[ValueError])
    assert pay(1042) is result
    with pytest.raises(InDoubt):
        pay(1042)
    assert effects == [100]


class InterruptedResponse:
    @property
    def status_code(self):
        signal.raise_signal(signal.SIGUSR1)
        return 500


@pytest.mark.parametrize("error", [TimeoutError, Declined])
@pytest.mark.parametrize(
    "pay",
    [lambda: InterruptedResponse(), lambda: InterruptedResponse().status_code],
    ids=["in the result", "in the function"],
)
def test_an_exception_from_a_signal_handler_propagates_and_stores_unknown(journal, error, pay):
    def raise_error(*_):
        raise error

    previous_handler = signal.signal(signal.SIGUSR1, raise_error)
    try:
        with pytest.raises(error):
            journal.guard(OPERATION_ID, succeeded=True, not_applied=[Declined])(pay)()
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
    assert get_statuses(journal) == ["started", "unknown"]


@pytest.mark.parametrize("status_code", [200, 500])
def test_an_interruption_at_any_line_propagates_and_neither_releases_nor_stores_a_false_success(journal, status_code):
    @journal.guard("pay-{number}", succeeded=True, not_applied=[ValueError])
    def pay(number):
        executed_numbers.add(number)
        return SimpleNamespace(status_code=status_code)

    # Like a signal handler, a trace function receives the frame that it interrupts.
    def interrupt_at_countdown(frame, event, _):
        if event == "line" and frame.f_globals.get("__package__") == "idempotency_check" and next(countdown) == 0:
            raise ValueError
        return interrupt_at_countdown

    def is_interrupted(number):
        sys.settrace(interrupt_at_countdown)
        try:
            pay(number)
            return False
        except ValueError:
            sys.settrace(None)
            with pytest.raises(RuntimeError):
                current()
            return True

    executed_numbers = set()
    for number in itertools.count():
        countdown = itertools.count(number, -1)
        # A trace function that raises in an `except` block leaves that exception set, so each call gets a new thread.
        with ThreadPoolExecutor(1) as thread:
            if not thread.submit(is_interrupted, number).result():
                break
    assert next(countdown) >= 0, "an interruption was swallowed"
    final_statuses = {get_statuses(journal, f"pay-{number}")[-1] for number in executed_numbers}
    assert final_statuses == ({"unknown", "succeeded"} if status_code == 200 else {"unknown"})


@pytest.mark.parametrize(("returns", "receipt"), [(dict, None), (dict, "pay_81"), (inspect.Signature.empty, None)])
def test_a_success_without_a_matching_receipt_raises_no_result(make_pay, journal, returns, receipt):
    pay = make_pay(TimeoutError(), returns=returns)
    with pytest.raises(TimeoutError):
        pay(1042)
    journal.resolve(OPERATION_ID, "succeeded", note="in the ledger", receipt=receipt)
    with pytest.raises(NoResult):
        pay(1042)
    assert make_pay(None, returns=None)(1042) is None


def test_a_wrong_none_annotation_raises_no_result_on_a_repeat(make_pay):
    pay = make_pay("pay_81", returns=None)
    assert pay(1042) == "pay_81"
    with pytest.raises(NoResult):
        pay(1042)


def test_the_id_can_read_from_an_ignored_argument(journal):
    class Mailer:
        def __init__(self, tenant):
            self.tenant, self.socket = tenant, object()

        @journal.guard("{self.tenant}/invoice-{number}:send", succeeded=True, ignore=["self"])
        def send(self, number):
            return self.tenant

    assert [Mailer(tenant).send(1) for tenant in ["acme", "globex", "acme"]] == ["acme", "globex", "acme"]
    assert [row["operation_id"] for row in journal.operations()] == ["acme/invoice-1:send", "globex/invoice-1:send"]


def test_none_is_a_result(make_pay, effects):
    pay = make_pay(None)
    assert (pay(1042), pay(1042), effects) == (None, None, [100])


@pytest.mark.parametrize(
    "unfinished",
    [
        lambda: asyncio.sleep(0),
        lambda: (letter for letter in "later"),
        Future(),
        itertools.starmap(print, []),
        threading.Thread(),
        multiprocessing.Process(),
    ],
)
def test_an_unfinished_computation_is_never_a_success(make_pay, journal, unfinished):
    with pytest.raises(TypeError, match="unfinished computation"):
        make_pay(unfinished)(1042)
    assert get_statuses(journal) == ["started", "unknown"]


def test_a_process_is_a_result_only_after_it_exits(make_pay, journal):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        pay = make_pay(process)
        with pytest.raises(TypeError, match="unfinished computation"):
            pay(1)
    pay(2)
    assert [row["status"] for row in journal.operations()] == ["unknown", "succeeded"]


@pytest.mark.parametrize(
    ("arguments", "error", "expected_message"),
    [
        ((1042, object()), TypeError, "'cents' cannot be serialized"),
        ((1042, float("inf")), TypeError, "'cents' cannot be serialized"),
        ((1042, "\ud800"), TypeError, "'cents' cannot be serialized"),
        ((), TypeError, "invoice"),
        ((None,), ValueError, '"invoice" is null'),
        ((" ",), ValueError, '"invoice" is blank'),
        (("1\r",), Blocked, "U\\+000D"),
    ],
)
def test_a_bad_argument_is_refused_before_any_claim(make_pay, journal, arguments, error, expected_message):
    with pytest.raises(error, match=expected_message):
        make_pay("pay_81")(*arguments)
    assert journal.operations() == []


def test_invalid_functions_and_options_raise_at_decoration(journal):
    def generate(number):
        yield number

    async def run_async(number):
        pass

    async def generate_async(number):
        yield number

    for function in [generate, generate_async, functools.partial(generate)]:
        with pytest.raises(TypeError, match="generator"):
            journal.guard("a-{number}", succeeded=True)(function)
    for options in [
        {"id": "a-{missing}"},
        {"ignore": ["missing"]},
        {"ignore": "number"},
        {"find": run_async},
        {"succeeded": run_async},
        {"succeeded": "paid"},
        {"action": ""},
        {"payload": lambda missing: missing},
        {"payload": lambda *arguments: arguments},
        {"payload": lambda number: number, "ignore": ["number"]},
    ]:
        with pytest.raises(TypeError):
            journal.guard(**{"id": "a", "succeeded": True} | options)(lambda number: number)
    for error in [KeyboardInterrupt, TimeoutError, OSError, Exception, asyncio.TimeoutError]:
        with pytest.raises(TypeError, match="`not_applied`"):
            journal.guard("a", succeeded=True, not_applied=[error])
    with pytest.raises(ValueError, match=r"\[invalid-template\]"):
        journal.guard("{number}", succeeded=True)(lambda number: number)


def test_a_method_keeps_its_signature_and_takes_keywords_by_name(journal):
    class Shop:
        def refund(self, order: dict, *items: int, **options: str) -> str:
            """Refunds."""
            return "re_1"

    original = Shop.refund
    Shop.refund = journal.guard("{shop}/{order.id}:refund", succeeded=True, ignore=["self", "trace"])(original)
    assert (inspect.signature(Shop.refund), Shop.refund.__doc__) == (inspect.signature(original), "Refunds.")
    assert [Shop().refund({"id": 7}, 1, shop="eu", trace=object()) for _ in range(2)] == ["re_1", "re_1"]
    assert journal.check("eu/7:refund", {"order": {"id": 7}, "items": [1], "shop": "eu"}).receipt == "re_1"


def test_claim_record_and_resolve_work_without_a_guard(any_journal):
    claim = any_journal.claim(OPERATION_ID, {"cents": 100})
    assert (claim.decision, claim.attempt) == ("execute", 1)
    assert any_journal.check(OPERATION_ID, {"cents": 100}).running is True
    with pytest.raises(TypeError, match="no truth value"):
        bool(claim)
    any_journal.record(OPERATION_ID, "unknown", attempt=claim.attempt, note="timed out")
    assert [row["operation_id"] for row in any_journal.operations(unresolved=True)] == [OPERATION_ID]
    for invalid_call in [
        lambda: any_journal.resolve(OPERATION_ID, "not-applied", note="looked"),
        lambda: any_journal.record(OPERATION_ID, "failed", attempt=1),
        lambda: any_journal.record(OPERATION_ID, "succeeded", attempt=-1),
        lambda: Journal("missing"),
    ]:
        with pytest.raises(JournalError):
            invalid_call()
    record = any_journal.resolve(OPERATION_ID, "succeeded", note="looked", receipt={"id": 10**30})
    assert record["status"] == "succeeded"
    assert any_journal.history("other") == []
    os.chdir("..")
    assert any_journal.claim(OPERATION_ID, {"cents": 100}).receipt == {"id": 10**30}
    assert any_journal.operations(unresolved=True) == []


def test_a_pathlib_path_without_its_trailing_slash_creates_a_directory(tmp_path):
    Journal.init(tmp_path / "receipts/")
    assert (tmp_path / "receipts").is_dir()


@pytest.mark.parametrize("ignore", [[], ["to"]])
def test_a_hash_in_the_id_keeps_a_value_out_of_the_journal(journal, effects, ignore):
    send = journal.guard("mail-{to:hash}", succeeded=True, ignore=ignore)(lambda to: effects.append(len(to)))
    for to in [["ana@a", "bo"], ("ana@a", "bo"), ["ana@a"]]:
        send(to)
    assert effects == [2, 1] and "ana@a" not in Path("j.jsonl").read_text()
