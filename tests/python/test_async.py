"""Async calls never block the event loop, and lose no outcome to a cancellation or an exit."""

import asyncio
import gc
import logging
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import trio
from helpers import build_python_command, get_statuses, hold_file_lock, wait_until

from idempotency_check import Found, Journal, NotApplied, current


def test_concurrent_tasks_wait_for_the_running_call(any_journal, effects):
    @any_journal.guard("invoice-{number}:pay", succeeded=True)
    async def pay(number):
        effects.append(number)
        await asyncio.sleep(0.1)
        return "pay_81"

    async def main():
        return await asyncio.gather(*(pay(1) for _ in range(50)))

    assert (asyncio.run(main()), effects) == (["pay_81"] * 50, [1])


def test_more_calls_than_the_pool_has_threads_start_no_python_thread(any_journal, effects, monkeypatch):
    async def find(number):
        return Found(number)

    @any_journal.guard("invoice-{number}:pay", succeeded=True, find=find)
    async def pay(number):
        effects.append(number)
        if number % 2:
            raise TimeoutError
        return number

    async def main():
        await asyncio.gather(*map(pay, range(400)), return_exceptions=True)
        return await asyncio.gather(*map(pay, range(400)))

    monkeypatch.delattr(threading.Thread, "start")
    assert asyncio.run(main()) == sorted(effects) == list(range(400))


def test_calls_that_wait_for_a_lock_do_not_block_the_loop_its_executor_or_another_journal(journal):
    async def pay(number):
        return number

    # The first use of this journal opens it, which waits for the lock too.
    pay_blocked = Journal(lambda: "j.jsonl").guard("invoice-{number}:pay", succeeded=True)(pay)
    pay_unblocked = Journal.init("k.jsonl").guard("invoice-{number}:pay", succeeded=True)(pay)

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
        with hold_file_lock():
            calls = asyncio.gather(*map(pay_blocked, range(100)))
            await asyncio.sleep(0.05)
            assert (await pay_unblocked(1), await asyncio.to_thread(int), calls.done()) == (1, 0, False)
        return await calls

    assert asyncio.run(main()) == list(range(100))


def test_a_task_that_is_cancelled_while_it_claims_leaves_nothing_in_doubt(journal, effects):
    @journal.guard("pay", succeeded=True)
    async def pay():
        effects.append(1)

    async def main():
        task = asyncio.create_task(pay())
        await asyncio.sleep(0.05)
        task.cancel()
        await asyncio.wait([task])

    # The claim outlives its task and its loop.
    with hold_file_lock():
        asyncio.run(main())
    wait_until(lambda: get_statuses(journal, "pay") == ["started", "not-applied"])
    assert effects == []


@pytest.mark.parametrize("cancellation_count", [1, 2])
def test_a_task_that_is_cancelled_while_it_stores_its_result_stores_and_logs_it(journal, caplog, cancellation_count):
    lock = ExitStack()

    @journal.guard("pay", succeeded=True, ignore=["has_run"])
    async def pay(has_run):
        lock.enter_context(hold_file_lock())
        has_run.set()
        return "pay_81"

    async def main():
        task = asyncio.create_task(pay(has_run := asyncio.Event()))
        await has_run.wait()
        for _ in range(cancellation_count):
            task.cancel()
            await asyncio.sleep(0.01)
        assert task.done() == (cancellation_count == 2)
        lock.close()
        while "stored as succeeded" not in caplog.text:
            await asyncio.sleep(0.01)

    with caplog.at_level(logging.INFO, "idempotency_check"):
        asyncio.run(asyncio.wait_for(main(), 60))
    assert get_statuses(journal, "pay") == ["started", "succeeded"]


def test_a_cancellation_at_any_loop_iteration_stores_the_correct_outcome(journal, effects):
    @journal.guard("pay-{number}", succeeded=True)
    async def pay(number):
        effects.append(number)
        await asyncio.sleep(0)

    async def cancel_after(iteration_count):
        task = asyncio.create_task(pay(iteration_count))
        for _ in range(iteration_count):
            await asyncio.sleep(0.0002)
        task.cancel()
        await asyncio.wait([task])

    async def main():
        await asyncio.gather(*map(cancel_after, range(1, 200)))

    asyncio.run(main())
    wait_until(lambda: len(journal.operations()) == 199 and not journal.operations(status="started"))
    released_ids = {row["operation_id"] for row in journal.operations(status="not-applied")}
    assert released_ids == {f"pay-{number}" for number in range(1, 200) if number not in effects}


def test_a_cancelled_function_stores_unknown_and_an_async_find_resolves_it(journal):
    async def find():
        return Found("pay_81")

    @journal.guard("pay", succeeded=True, find=find)
    async def pay():
        asyncio.current_task().cancel()
        await asyncio.sleep(60)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(pay())
    assert journal.history("pay")[-1]["note"] == "CancelledError"
    assert asyncio.run(pay()) == "pay_81"


def test_a_coroutine_that_is_closed_stores_unknown_and_waits_for_no_lock(journal, effects):
    @journal.guard("pay", succeeded=True)
    async def pay():
        effects.append(1)
        await asyncio.sleep(60)

    async def main():
        call = pay()
        while not effects:
            future = call.send(None)
            await asyncio.wait([future], timeout=0.01 if effects else None)
        with hold_file_lock():
            call.close()

    asyncio.run(main())
    wait_until(lambda: journal.history("pay")[-1].get("note") == "GeneratorExit")


def test_a_result_is_stored_after_the_default_executor_is_shut_down(journal):
    @journal.guard("pay", succeeded=True)
    async def pay():
        await asyncio.get_running_loop().shutdown_default_executor()
        return "pay_81"

    assert asyncio.run(pay()) == journal.check("pay", {}).receipt == "pay_81"


@pytest.mark.parametrize(
    "start_statement", ["main()", "multiprocessing.get_context('fork').Process(target=main).start()"]
)
def test_the_process_does_not_exit_before_a_step_completes(journal, start_statement):
    program = """
import asyncio, multiprocessing

@journal.guard("pay", succeeded=True)
async def pay():
    print("ran", flush=True), os.read(0, 1)
    asyncio.get_running_loop().stop()
    return "pay_81"

def main():
    global loop
    loop = asyncio.new_event_loop()
    loop.create_task(pay()), loop.run_forever()
    print("exits", flush=True)
"""
    with subprocess.Popen(
        build_python_command(program + start_statement), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        with hold_file_lock():
            process.stdin.close()
            assert process.stdout.readline() == b"exits\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.3)
    assert (process.returncode, get_statuses(journal, "pay")) == (0, ["started", "succeeded"])


def test_a_forked_child_gets_a_new_thread_pool(journal):
    program = """
import asyncio, signal

@journal.guard("pay-{number}", succeeded=True)
async def pay(number):
    return number

asyncio.run(pay(1))
if os.fork() == 0:
    signal.alarm(60)
    print(asyncio.run(pay(2)))
else:
    os.wait()
"""
    assert subprocess.check_output(build_python_command(program), text=True) == "2\n"


def test_each_step_runs_once_when_no_thread_can_start(journal):
    program = """
import asyncio

@journal.guard("pay-{number}", succeeded=True)
async def pay(number):
    print("effect", number)

for number in [1, 2, 1]:
    asyncio.run(pay(number))
print(len(os.listdir("/proc/self/task")))
"""
    # A stack of this size cannot be mapped, so every thread fails to start_statement.
    output = subprocess.check_output(build_python_command(program, "env", f"RUST_MIN_STACK={1 << 60}"), text=True)
    assert output == "effect 1\neffect 2\n1\n"
    assert [get_statuses(journal, f"pay-{number}") for number in [1, 2]] == [["started", "succeeded"]] * 2


def test_idle_pool_threads_exit(journal):
    program = """
import asyncio

@journal.guard("pay-{number}", succeeded=True)
async def pay(number):
    pass

async def main():
    await asyncio.gather(*map(pay, range(20)))

def count_threads():
    return len(os.listdir("/proc/self/task"))

asyncio.run(main())
assert count_threads() > 1
while count_threads() > 1:
    time.sleep(0.05)
"""
    subprocess.run(build_python_command(program), check=True, timeout=60)


def test_a_closed_loop_leaks_no_file_descriptor(journal):
    @journal.guard("pay", succeeded=True)
    async def pay():
        pass

    def count_descriptors():
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    asyncio.run(pay()), trio.run(pay)
    initial_count = count_descriptors()
    for _ in range(10):
        asyncio.run(pay()), trio.run(pay)
    wait_until(lambda: count_descriptors() <= initial_count)


def test_waiting_cancellation_and_lookups_work_under_trio(journal, effects):
    @journal.guard(
        "invoice-{number}:pay", succeeded=True, ignore=["scope"], find=lambda number: Found(current().operation_id)
    )
    async def pay(number, scope=None):
        effects.append(number)
        if scope:
            scope.cancel()
        await trio.sleep(0.05)
        if number == 3:
            raise NotApplied
        return "pay_81"

    async def main():
        async with trio.open_nursery() as nursery:
            for _ in range(5):
                nursery.start_soon(pay, 1)
        with trio.CancelScope() as scope:
            await pay(2, scope)
        with pytest.raises(NotApplied):
            await pay(3)
        return [await pay(1), await pay(2)]

    assert (trio.run(main), effects) == (["pay_81", "invoice-2:pay"], [1, 2, 3])
    assert get_statuses(journal, "invoice-3:pay") == ["started", "not-applied"]
