"""Usage: racing_workers.py URL

Forks processes whose threads race for numbered operations. For each line of stdin, the oldest process is killed and
replaced. At the end of stdin, all processes are killed.

The file `effects` gets a line for each effect, and `stored` a line for each record that the journal acknowledged.
The size of the file `clock` is a counter that all processes share.
"""

import os
import random
import signal
import sys
import threading
import traceback

from idempotency_check import Journal

PROCESS_COUNT, THREAD_COUNT = 2, 10
effects_fd, stored_fd, clock_fd = (os.open(name, os.O_WRONLY | os.O_APPEND) for name in ["effects", "stored", "clock"])


def claim_operations(journal):
    while True:
        os.write(clock_fd, b".")
        id = f"pay-{os.fstat(clock_fd).st_size // 3 + random.randrange(3)}"
        answer = journal.claim(id)
        if answer.decision != "execute":
            continue
        os.write(stored_fd, f"{id} {answer.attempt} started\n".encode())
        if random.random() < 0.3:
            record = journal.record(id, "not-applied", attempt=answer.attempt)
        else:
            os.write(effects_fd, f"{id}\n".encode())
            record = journal.record(id, "succeeded", attempt=answer.attempt, receipt=id)
        os.write(stored_fd, f"{id} {answer.attempt} {record['status']}\n".encode())


def exit_on_thread_error(hook_arguments):
    traceback.print_exception(hook_arguments.exc_value)
    os._exit(1)


def fork_worker():
    if pid := os.fork():
        return pid
    journal = Journal(sys.argv[1], lock_timeout=120)
    for _ in range(THREAD_COUNT):
        threading.Thread(target=claim_operations, args=[journal]).start()
    return threading.Event().wait()


def kill_worker(pid):
    """Returns False if the process had already exited."""
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL


threading.excepthook = exit_on_thread_error
worker_pids, kill_results = [fork_worker() for _ in range(PROCESS_COUNT)], []
for _ in sys.stdin:
    kill_results.append(kill_worker(worker_pids.pop(0)))
    worker_pids.append(fork_worker())
    print(flush=True)
kill_results += map(kill_worker, worker_pids)
sys.exit(not all(kill_results))
