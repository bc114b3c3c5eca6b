"""Concurrent use of a journal by threads, forked children and the command line, and interruption by Ctrl-C."""

import fcntl
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import get_statuses, hold_file_lock

from idempotency_check import InDoubt, JournalError


def test_concurrent_threads_wait_for_the_running_call(any_journal, effects):
    @any_journal.guard("invoice-{number}:pay", succeeded=True)
    def pay(number):
        effects.append(number)
        time.sleep(0.05)
        return f"pay_{number}"

    with ThreadPoolExecutor(32) as threads:
        assert list(threads.map(pay, [1, 2] * 32)) == ["pay_1", "pay_2"] * 32
    assert sorted(effects) == [1, 2]


def test_a_wait_timeout_with_a_running_worker_calls_neither_find_nor_the_function(journal, effects):
    journal.claim("pay", {})
    guard = journal.guard("pay", succeeded=True, wait=0.05, find=lambda: effects.append("find"))
    with pytest.raises(InDoubt) as in_doubt:
        guard(lambda: effects.append("pay"))()
    assert (in_doubt.value.answer.running, effects) == (True, [])


@pytest.mark.parametrize("wait_target", ["the lock", "a worker"])
def test_ctrl_c_interrupts_a_wait_and_leaves_no_lock(journal, wait_target):
    journal.claim("pay")
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with (
        pytest.raises(KeyboardInterrupt) as interrupt,
        hold_file_lock("j.jsonl" if wait_target == "the lock" else os.devnull),
    ):
        journal.claim("pay", wait=3600)
    assert interrupt.value.__context__ is None
    assert journal.claim("other").decision == "execute"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_during_concurrent_calls_neither_deadlocks_nor_keeps_a_lock(journal):
    pay = journal.guard("invoice-{number}:pay", succeeded=True)(lambda number: os.getpid())
    stop, (pipe_reader, pipe_writer) = threading.Event(), os.pipe()

    def pay_until_stopped(name):
        for number in iter(lambda: None if stop.is_set() else time.monotonic_ns(), None):
            pay(f"{name}-{number}")

    with ThreadPoolExecutor(3) as threads:
        workers, children = [threads.submit(pay_until_stopped, name) for name in "abc"], []
        for _ in range(20):
            time.sleep(0.003)
            if (child := os.fork()) == 0:
                # The child stays alive, and keeps the file descriptors that the threads had open.
                try:
                    signal.alarm(60)
                    pay("shared")
                    os._exit(len(os.read(pipe_reader, 1)) - 1)
                finally:
                    os._exit(1)
            children.append(child)
        stop.set()
        assert [worker.result() for worker in workers] == [None] * 3
    os.write(pipe_writer, b"." * 20)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 20
    assert pay("shared") in children and len(journal.history("invoice-shared:pay")) == 2


def test_python_and_the_command_line_share_a_journal(any_journal, journal_path):
    script = """
for number in $(seq 200); do
    idempotency-check claim --id "op-$number" "$0" >/dev/null && echo "$number"
done
true
"""
    shell = subprocess.Popen(["sh", "-c", script, journal_path], stdout=subprocess.PIPE)
    shell_claims = [int(shell.stdout.readline())]
    python_claims = [number for number in range(200, 0, -1) if any_journal.claim(f"op-{number}").decision == "execute"]
    shell_claims += map(int, shell.stdout)
    assert shell.wait() == 0 and python_claims and sorted(python_claims + shell_claims) == list(range(1, 201))

    subprocess.run(["idempotency-check", "migrate", journal_path, "new/"], check=True, capture_output=True)
    with pytest.raises(JournalError, match=r"\[journal-migrated\]"):
        any_journal.claim("another")


def test_a_signal_during_a_claim_does_not_leave_it_running(journal):
    # The signal is sent as the lock is released, so the handler runs just as the claim returns.
    def raise_interrupt(*_):
        if journal.operations():
            raise KeyboardInterrupt

    main_thread, previous_handler = threading.get_ident(), signal.signal(signal.SIGUSR1, raise_interrupt)
    try:
        with open("j.jsonl") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            unlock_timer = threading.Timer(
                0.12, lambda: (signal.pthread_kill(main_thread, signal.SIGUSR1), file.close())
            )
            unlock_timer.start()
            with pytest.raises(KeyboardInterrupt):
                journal.guard("pay", succeeded=True)(lambda: signal.raise_signal(signal.SIGUSR1))()
            unlock_timer.join()
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
    assert get_statuses(journal, "pay") in (["started", "not-applied"], ["started", "unknown"])
