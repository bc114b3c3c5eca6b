"""Ownership of a claim, worker liveness, and resource leaks after a fork, a timeout or descriptor exhaustion."""

import fcntl
import json
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import build_python_command, get_statuses, hold_file_lock

from idempotency_check import InDoubt, JournalError, NotApplied

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def test_a_forked_child_cannot_release_its_parents_claim(journal):
    parent = os.getpid()

    @journal.guard("pay", succeeded=True)
    def pay():
        if (child := os.fork()) == 0:
            raise NotApplied
        os.waitpid(child, 0)
        return get_statuses(journal, "pay")

    try:
        assert pay() == ["started"]
    finally:
        if os.getpid() != parent:
            os._exit(0)


def test_another_thread_cannot_release_a_claim_whose_function_runs(journal):
    @journal.guard("pay", succeeded=True)
    def pay():
        with ThreadPoolExecutor() as threads:
            release = threads.submit(journal.resolve, "pay", "not-applied", attempt=1, note="saw nothing")
        return isinstance(release.exception(), JournalError) and "refused"

    assert (pay(), get_statuses(journal, "pay")) == ("refused", ["started", "succeeded"])


def test_concurrent_calls_wait_for_a_worker_with_pid_1(journal):
    program = """
from concurrent.futures import ThreadPoolExecutor
pay = journal.guard("pay", succeeded=True)(lambda: time.sleep(0.3) or print("effect") or os.getpid())
print(*ThreadPoolExecutor(4).map(lambda _: pay(), range(4)))
"""
    unshare = ["unshare", *["--map-root-user"] * (os.getuid() != 0), "--pid", "--fork", "--mount-proc"]
    assert subprocess.check_output(build_python_command(program, *unshare), text=True) == "effect\n1 1 1 1\n"


def test_a_claim_from_another_host_is_waited_for(journal, effects):
    claim = {"operation_id": "pay", "payload_hash": journal.check("pay", {}).payload_hash, "status": "started"}
    with open("j.jsonl", "a") as file:
        print(json.dumps(claim | {"attempt": 1, "worker": {"host": "elsewhere", "pid": 7}}), file=file)
    threading.Timer(0.2, lambda: journal.record("pay", "succeeded", attempt=1, receipt="pay_81")).start()
    assert (journal.guard("pay", succeeded=True)(lambda: effects.append(1))(), effects) == ("pay_81", [])


def test_a_worker_that_has_exited_is_not_waited_for(journal):
    subprocess.run(build_python_command('journal.claim("pay", {})'), check=True)
    assert journal.claim("pay", {}, wait=3600).decision == "reconcile"
    with pytest.raises(InDoubt):
        journal.guard("pay", succeeded=True, wait=float("inf"))(lambda: None)()


def test_a_process_killed_just_after_a_fork_leaves_no_lock(journal):
    program = """
def claim_forever():
    for number in range(10**9):
        journal.claim(f"{os.getpid()}-{number}")
threading.Thread(target=claim_forever).start()
time.sleep(0.02)
if os.fork():
    os.kill(os.getpid(), 9)
sys.stdin.read()
"""
    for _ in range(20):
        # The child lives until its stdin is closed.
        with subprocess.Popen(build_python_command(program), stdin=subprocess.PIPE) as parent, open("j.jsonl") as file:
            assert parent.wait() == -signal.SIGKILL
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_lock_timeout_leaks_no_thread_or_file_descriptor(journal):
    program = """
import contextlib
from idempotency_check import JournalError
journal = Journal("j.jsonl", lock_timeout=0.01)
print("open", flush=True), input()
def count_resources():
    return [len(os.listdir(f"/proc/self/{directory}")) for directory in ["task", "fd"]]
initial_counts = count_resources()
for _ in range(5):
    with contextlib.suppress(JournalError):
        journal.claim("pay")
print(count_resources() == initial_counts)
"""
    with subprocess.Popen(
        build_python_command(program), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        process.stdout.readline()
        with hold_file_lock():
            assert process.communicate("\n")[0] == "True\n"
    assert journal.operations() == []


def test_liveness_detection_recovers_from_file_descriptor_exhaustion(journal):
    program = """
import contextlib, resource
from idempotency_check import JournalError
limits = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (4, limits[1]))
with contextlib.suppress(JournalError):
    journal.claim("short")
resource.setrlimit(resource.RLIMIT_NOFILE, limits)
journal.claim("pay")
print(journal.check("pay").running)
"""
    assert subprocess.check_output(build_python_command(program), text=True) == "True\n"


def test_a_worker_whose_main_thread_has_exited_is_alive(journal):
    program = """
import ctypes
journal.claim("pay")
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0))).start()
ctypes.CDLL(None).pthread_exit(None)
"""
    with subprocess.Popen(build_python_command(program), stdin=subprocess.PIPE) as worker:
        while ") Z " not in Path(f"/proc/{worker.pid}/stat").read_text():
            time.sleep(0.01)
        assert journal.check("pay").running
