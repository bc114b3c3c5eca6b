"""`timeout`: the deadline, the cancellation of an `async def`, and the overrun of a plain function.

Most tests use a timeout of an hour and advance the event loop's clock, so a stalled machine cannot change a result.
"""

import asyncio
import contextlib
import json
import logging
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from typing import Any

import pytest
import trio
import trio.testing
from helpers import (
    OPERATION_ID,
    TIMEOUT_SECONDS,
    backdate_records,
    build_python_command,
    get_statuses,
    hold_file_lock,
    move_workers_to_another_host,
    parse_time,
    wait_until,
)

from idempotency_check import Absent, InDoubt, Journal, JournalError, advice, current

HOUR = timedelta(hours=1)


def pass_deadline() -> None:
    """Advances the clock of the running asyncio loop by more than the timeout."""
    loop = asyncio.get_running_loop()
    get_time = loop.time
    loop.time = lambda: get_time() + 2 * HOUR.total_seconds()


async def wait_for_cancellation() -> None:
    """Uses the real clock, because `pass_deadline` would end a single long sleep."""
    started_at = time.monotonic()
    while time.monotonic() - started_at < TIMEOUT_SECONDS:
        await asyncio.sleep(0.01)
    pytest.fail("the task was not cancelled")


async def wait_past_deadline() -> None:
    pass_deadline()
    await wait_for_cancellation()


def guard_with_timeout(journal: Journal, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return journal.guard(OPERATION_ID, succeeded=True, timeout=HOUR, **options)(function)


@pytest.mark.parametrize("timeout", [0, -1, 0.0001, float("nan"), timedelta(0), -HOUR])
def test_a_timeout_that_is_not_positive_is_a_value_error(journal, timeout):
    with pytest.raises(ValueError, match="`timeout`") as raised:
        journal.guard(OPERATION_ID, succeeded=True, timeout=timeout)
    assert repr(timeout) in str(raised.value)


@pytest.mark.parametrize("timeout", ["5m", True])
def test_a_timeout_of_another_type_is_a_type_error(journal, timeout):
    with pytest.raises(TypeError, match="`timeout`"):
        journal.guard(OPERATION_ID, succeeded=True, timeout=timeout)


@pytest.mark.parametrize("timeout", [3600, HOUR])
def test_current_has_the_stored_deadline(make_pay, journal, timeout):
    pay = make_pay(lambda: current().deadline.isoformat(), timeout=timeout)
    earliest_deadline = datetime.now(timezone.utc) + HOUR - timedelta(milliseconds=1)
    deadline = parse_time(pay(1042))
    assert earliest_deadline <= deadline <= datetime.now(timezone.utc) + HOUR
    assert parse_time(journal.history(OPERATION_ID)[0]["deadline"]) == deadline
    assert get_statuses(journal) == ["started", "succeeded"]


def test_without_a_timeout_there_is_no_deadline(make_pay, journal):
    assert make_pay(lambda: repr(current().deadline))(1042) == "None"
    assert "deadline" not in journal.history(OPERATION_ID)[0]


def test_an_attempt_with_a_deadline_still_has_three_items_and_can_be_pickled(make_pay):
    attempts = []
    make_pay(lambda: attempts.append(current()), timeout=float("inf"))(1042)
    (attempt,) = attempts
    assert attempt == (OPERATION_ID, 1, attempt.key)
    assert pickle.loads(pickle.dumps(attempt)).deadline == attempt.deadline > datetime.now(timezone.utc)


def test_the_unknown_outcome_is_stored_only_after_the_cancelled_function_has_ended(journal):
    statuses_during_cleanup = []

    async def pay():
        try:
            await wait_past_deadline()
        finally:
            await asyncio.sleep(0.05)
            statuses_during_cleanup.extend(get_statuses(journal))

    async def call_and_continue():
        with pytest.raises(TimeoutError) as raised:
            await guard_with_timeout(journal, pay)()
        await asyncio.sleep(0)
        assert sys.version_info < (3, 11) or asyncio.current_task().cancelling() == 0
        return raised.value

    error = asyncio.run(call_and_continue())
    assert type(error) is TimeoutError and "may have taken effect" in advice(error)
    assert (statuses_during_cleanup, get_statuses(journal)) == (["started"], ["started", "unknown"])


@pytest.mark.parametrize(
    "await_child", [asyncio.create_task, asyncio.gather, lambda child: asyncio.wait_for(child, 10**6)]
)
def test_a_function_that_awaits_a_child_task_also_raises_timeout_error(journal, await_child):
    async def pay():
        await await_child(wait_past_deadline())

    with pytest.raises(TimeoutError):
        asyncio.run(guard_with_timeout(journal, pay)())
    assert get_statuses(journal) == ["started", "unknown"]


def test_a_function_that_swallows_the_cancellation_keeps_its_success(journal):
    async def pay():
        try:
            await wait_past_deadline()
        except asyncio.CancelledError:
            return "paid"

    guarded_function = guard_with_timeout(journal, pay)
    assert [asyncio.run(guarded_function()), asyncio.run(guarded_function())] == ["paid", "paid"]
    assert get_statuses(journal) == ["started", "succeeded"]


def test_a_listed_exception_that_replaces_the_cancellation_releases_nothing(journal):
    async def pay():
        try:
            await wait_past_deadline()
        except asyncio.CancelledError:
            raise LookupError from None

    with pytest.raises(LookupError):
        asyncio.run(guard_with_timeout(journal, pay, declined=[LookupError])())
    assert get_statuses(journal) == ["started", "unknown"]


@pytest.mark.parametrize("events", [["cancel"], ["cancel", "deadline"], ["deadline", "cancel"]], ids="-".join)
def test_the_cancellation_of_the_caller_stays_a_cancellation(journal, events):
    async def pay():
        task = asyncio.current_task()
        first_event, *later_events = [task.cancel if event == "cancel" else pass_deadline for event in events]
        try:
            task.get_loop().call_soon(first_event)
            await wait_for_cancellation()
        finally:
            for event in later_events:
                task.get_loop().call_soon(event)
                await wait_for_cancellation()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(guard_with_timeout(journal, pay)())
    assert get_statuses(journal) == ["started", "unknown"]


def test_a_call_that_ends_in_time_starts_no_task_and_cancels_nothing_later(journal):
    async def pay():
        return len(asyncio.all_tasks())

    async def call_and_pass_deadline():
        task_count = await guard_with_timeout(journal, pay)()
        pass_deadline()
        await asyncio.sleep(0.01)
        return task_count

    assert asyncio.run(call_and_pass_deadline()) == 1
    assert get_statuses(journal) == ["started", "succeeded"]


@pytest.mark.parametrize(
    ("behaviour", "expected_result", "expected_status"),
    [("propagate", "timed out", "unknown"), ("swallow", "paid", "succeeded"), ("cancel", None, "unknown")],
)
def test_the_timeout_works_under_trio(journal, behaviour, expected_result, expected_status):
    clock, caller_scope = trio.testing.MockClock(rate=1), trio.CancelScope()

    async def pay():
        clock.jump(2 * HOUR.total_seconds())
        if behaviour == "cancel":
            caller_scope.cancel()
        with contextlib.suppress(*[trio.Cancelled] if behaviour == "swallow" else []):
            await trio.sleep(TIMEOUT_SECONDS)
            return "not cancelled"
        return "paid"

    async def call():
        with caller_scope:
            try:
                return await guard_with_timeout(journal, pay)()
            except TimeoutError:
                return "timed out"

    assert trio.run(call, clock=clock) == expected_result
    # A cancelled trio task cannot wait for its write.
    wait_until(lambda: len(get_statuses(journal)) == 2)
    assert get_statuses(journal) == ["started", expected_status]


def test_a_function_does_not_start_if_the_process_stalls_after_the_claim(make_pay, journal, effects, caplog):
    def stall(record):
        time.sleep(0.2)
        return True

    logger = logging.getLogger("idempotency_check")
    with caplog.at_level(logging.INFO, logger.name), pytest.MonkeyPatch.context() as patch:
        patch.setattr(logger, "filters", [stall])
        with pytest.raises(JournalError, match=r"\[deadline-passed\]") as raised:
            make_pay("paid", timeout=0.2)(1042)
    assert raised.value.kind == "io" and "had no effect" in advice(raised.value)
    assert (get_statuses(journal), effects) == (["started", "not-applied"], [])
    assert (make_pay("paid", timeout=HOUR)(1042), effects) == ("paid", [100])


def test_a_function_does_not_start_if_the_event_loop_stalls_during_the_claim(journal, effects):
    @journal.guard(OPERATION_ID, timeout=0.2)
    async def pay() -> None:
        effects.append(100)

    async def call_and_stall():
        with hold_file_lock():
            task = asyncio.create_task(pay())
            await asyncio.sleep(0)
        wait_until(lambda: get_statuses(journal))
        time.sleep(0.2)  # noqa: ASYNC251 - the stall is the test
        await task

    with pytest.raises(JournalError, match=r"\[deadline-passed\]"):
        asyncio.run(call_and_stall())
    assert (get_statuses(journal), effects) == (["started", "not-applied"], [])


def test_concurrent_calls_with_a_timeout_share_one_thread_and_write_two_records_each(journal):
    program = """
def count_threads():
    return len(os.listdir("/proc/self/task"))

@journal.guard("pay-{depth}", succeeded=True, timeout=3600)
def pay(depth):
    return pay(depth - 1) if depth else count_threads()

initial_count = count_threads()
print(pay(49) - initial_count)
"""
    assert subprocess.check_output(build_python_command(program)) == b"1\n"
    assert [get_statuses(journal, f"pay-{depth}") for depth in range(50)] == [["started", "succeeded"]] * 50


def test_a_parent_and_its_forked_child_each_store_their_own_overrun_and_keep_their_success(journal):
    """This test takes over ten seconds, which is the delay of an overrun."""
    program = """
import signal
from idempotency_check import JournalError, current

@journal.guard("pay-{role}", timeout=0.5)
def pay(role) -> None:
    signal.alarm(90)
    if role == "parent" and os.fork() == 0:
        retry_until_started("child")
        os._exit(0)
    while journal.history(current().operation_id)[-1]["status"] == "started":
        time.sleep(0.1)

def retry_until_started(role):
    try:
        pay(role)
    except JournalError:
        retry_until_started(role)

retry_until_started("parent")
sys.exit(os.wait()[1] != 0)
"""
    subprocess.run(build_python_command(program), check=True)
    for operation_id in ["pay-parent", "pay-child"]:
        records = [(record["status"], record.get("by")) for record in journal.history(operation_id)]
        assert records[-3:] == [("started", None), ("unknown", "overrun"), ("succeeded", None)]


def test_a_lookup_releases_a_worker_on_another_host_only_after_the_deadline_and_the_margins(journal, effects):
    program = """
@journal.guard("invoice-1042:pay", timeout=3600)
def pay() -> None:
    os._exit(0)
pay()
"""
    subprocess.run(build_python_command(program), check=True)
    move_workers_to_another_host()

    def pay():
        effects.append(current().key)

    guarded_function = guard_with_timeout(journal, pay, find=lambda: Absent(after=HOUR), wait=0)
    backdate_records(2 * HOUR)
    with pytest.raises(InDoubt) as raised:
        guarded_function()
    error, (claim,) = raised.value, journal.history(OPERATION_ID)
    margin = error.retry_at - parse_time(claim["deadline"]) - HOUR - timedelta(minutes=5)
    assert timedelta(0) <= margin <= timedelta(seconds=1) and effects == []
    assert parse_time(error.answer.deadline) == parse_time(claim["deadline"])

    backdate_records(timedelta(minutes=6))
    guarded_function()
    assert effects == [claim["key"]]


def test_retry_at_survives_pickle_and_json_and_is_none_if_waiting_cannot_help(make_pay):
    lookup_results = [None, Absent(after=HOUR)]
    pay = make_pay(TimeoutError(), find=lambda client, invoice: lookup_results.pop())
    errors = []
    for error_class in [TimeoutError, InDoubt, InDoubt]:
        with pytest.raises(error_class) as raised:
            pay(1042)
        errors.append(raised.value)
    _, too_early, inconclusive = errors
    assert too_early.retry_at >= parse_time(too_early.answer.record["at"]) + HOUR
    for error_copy in [pickle.loads(pickle.dumps(too_early)), InDoubt(*json.loads(json.dumps(too_early.args)))]:
        assert error_copy.retry_at == too_early.retry_at
    assert inconclusive.retry_at is InDoubt("timed out").retry_at is None
