"""One signal, at any point of a call that fails, never leaves the attempt `running`."""

import asyncio
import contextlib
import itertools
import random
import signal
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import wait_until

STRESS_CALL_COUNT = 3000


class SignalError(Exception):
    pass


def is_in_guard(frame):
    """Excludes the event loop's callbacks, whose exceptions do not reach the call."""
    callers = (caller.f_code.co_name for caller, _ in traceback.walk_stack(frame))
    return frame.f_globals.get("__package__") == "idempotency_check" and "run_callbacks" not in callers


@pytest.fixture(params=["def", "async def"])
def make_failing_call(request, journal):
    """Returns a factory of guarded functions that run a callback, and then time out."""

    def make_guarded_function(callback):
        def pay(invoice):
            callback()
            raise TimeoutError

        async def pay_async(invoice):
            pay(invoice)

        guard = journal.guard("pay-{invoice}", succeeded=True, not_applied=[SignalError])
        if request.param == "def":
            return guard(pay)
        guarded_pay = guard(pay_async)
        return lambda invoice: loop.run_until_complete(guarded_pay(invoice))

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        yield make_guarded_function


def assert_all_unknown(journal, call_count):
    # The write of an interrupted async call continues on the thread pool.
    wait_until(lambda: journal.status()["running"] == 0)
    assert [row["status"] for row in journal.operations()] == ["unknown"] * call_count


def test_an_interruption_at_each_line_after_the_exception_stores_unknown(journal, make_failing_call):
    def interrupt_at_countdown(frame, event, _):
        if has_run and event in ("call", "line") and is_in_guard(frame) and next(countdown) == 0:
            raise SignalError
        return interrupt_at_countdown

    def is_interrupted(invoice):
        sys.settrace(interrupt_at_countdown)
        try:
            with pytest.raises((SignalError, TimeoutError)) as error:
                pay(invoice)
        finally:
            sys.settrace(None)
        return error.type is SignalError

    has_run = []
    pay = make_failing_call(lambda: has_run.append(True))
    for line_index in itertools.count():
        has_run.clear()
        countdown = itertools.count(line_index, -1)
        # A trace function that raises in an `except` block leaves that exception set on its thread.
        with ThreadPoolExecutor(1) as thread:
            if not thread.submit(is_interrupted, line_index).result():
                break
    assert next(countdown) >= 0, "an interruption was swallowed"
    assert_all_unknown(journal, line_index + 1)


def test_a_real_signal_at_a_random_time_stores_unknown(journal, make_failing_call):
    def raise_in_guard(signal_number, frame):
        if frame and is_in_guard(frame):
            raise SignalError

    generator, interrupted_count = random.Random(1), 0
    pay = make_failing_call(lambda: signal.setitimer(signal.ITIMER_REAL, generator.uniform(1e-6, 1e-4)))
    previous_handler = signal.signal(signal.SIGALRM, raise_in_guard)
    try:
        for invoice in range(STRESS_CALL_COUNT):
            with pytest.raises((SignalError, TimeoutError)) as error:
                pay(invoice)
            signal.setitimer(signal.ITIMER_REAL, 0)
            interrupted_count += error.type is SignalError
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
    assert interrupted_count > 0
    assert_all_unknown(journal, STRESS_CALL_COUNT)
