"""Pays invoices from several processes, through timeouts and kills, and checks that each is paid exactly once.

    python tests/python/simulation.py NEW_JOURNAL INVOICES [--hostile] [--seed N]

One call in 100 times out, half of those before the effect. Workers kill themselves during calls, and are also killed at
random times. With --hostile, the provider also answers 429, and the lookup often reports a payment as absent.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import signal
import sqlite3
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from multiprocessing.connection import wait

from idempotency_check import Absent, Found, InDoubt, Journal, current

WORKER_COUNT = 4
CONCURRENT_CALLS = 8
SEARCH_LAG = timedelta(seconds=0.5)
MAX_ROUNDS = 60


class RateLimited(Exception):
    status_code = 429


class Provider:
    """Pays once for each key. Its state is in SQLite, so that record outlives a worker that is killed."""

    def __init__(self, path):
        self.lock = threading.Lock()
        self.database = sqlite3.connect(path, timeout=120, isolation_level=None, check_same_thread=False)
        self.execute_sql("pragma synchronous = off")

    def execute_sql(self, statement, *values):
        with self.lock:
            return self.database.execute(statement, values).fetchall()

    def create_schema(self):
        self.execute_sql("pragma journal_mode = wal")
        self.execute_sql("create table payments (key primary key, invoice, visible_at, duplicates default 0)")
        self.database.close()

    def pay(self, key, invoice, lag):
        upsert = "insert into payments values (?, ?, ?, 0) on conflict (key) do update set duplicates = duplicates + 1"
        self.execute_sql(upsert, key, invoice, time.time() + lag)

    def search(self, key):
        return self.execute_sql("select 1 from payments where key = ? and visible_at <= ?", key, time.time())


def run_worker(options, invoices, attempted_flags, worker_index):
    """Attempts each assigned invoice once. Every eleventh invoice is also assigned to the next worker."""
    provider, lookup_generator = Provider(options.provider), random.Random(f"{options.seed} {os.getpid()}")
    kill_rate = options.kills / options.invoices

    def charge(invoice):
        _, attempt, key = current()
        generator = random.Random(f"{options.seed} {invoice} {attempt}")
        # Retries get more 429s, to test that a 429 after a wrong release does not change the key.
        if options.hostile and generator.random() < (0.02 if attempt == 1 else 0.3):
            raise RateLimited
        times_out, is_killed, reaches_provider = (
            generator.random() < 0.01,
            generator.random() < kill_rate,
            generator.random() < 0.5,
        )
        if reaches_provider or not (times_out or is_killed):
            provider.pay(key, invoice, generator.random() * SEARCH_LAG.total_seconds())
        if is_killed:
            os.kill(os.getpid(), signal.SIGKILL)
        if times_out:
            raise TimeoutError
        return {"id": key}

    async def charge_async(invoice):
        await asyncio.sleep(0)
        return charge(invoice)

    def find_payment(invoice):
        is_false_negative = options.hostile and lookup_generator.random() < 0.9
        if not is_false_negative and provider.search(current().key):
            return Found({"id": current().key})
        return Absent(after=timedelta(0) if is_false_negative else SEARCH_LAG)

    guard = Journal(options.journal).guard(
        "invoice-{invoice}:pay", succeeded=True, action="pay", not_applied=[RateLimited], find=find_payment
    )
    pay, pay_async = guard(charge), guard(charge_async)

    def is_assigned(invoice):
        return invoice % WORKER_COUNT == worker_index or (
            invoice % 11 == 0 and (invoice + 1) % WORKER_COUNT == worker_index
        )

    assigned_invoices = iter([invoice for invoice in invoices if is_assigned(invoice) and not attempted_flags[invoice]])

    def pay_invoices():
        for invoice in assigned_invoices:
            with suppress(TimeoutError, RateLimited, InDoubt):
                pay(invoice)
            attempted_flags[invoice] = True

    async def pay_invoices_async():
        for invoice in assigned_invoices:
            with suppress(TimeoutError, RateLimited, InDoubt):
                await pay_async(invoice)
            attempted_flags[invoice] = True

    async def run_tasks():
        await asyncio.gather(*(pay_invoices_async() for _ in range(CONCURRENT_CALLS)))

    if worker_index % 2:
        asyncio.run(run_tasks())
    else:
        with ThreadPoolExecutor(CONCURRENT_CALLS) as threads:
            for future in [threads.submit(pay_invoices) for _ in range(CONCURRENT_CALLS)]:
                future.result()


def run_round(options, invoices, generator):
    """Runs the workers until they finish, and restarts each killed one. Returns the worker_index of kills."""
    context, kill_count = multiprocessing.get_context("fork"), 0
    attempted_flags = context.RawArray("b", options.invoices)

    def start_worker(worker_index):
        process = context.Process(
            target=run_worker, args=[options, invoices, attempted_flags, worker_index], daemon=True
        )
        process.start()
        return process

    workers = {worker_index: start_worker(worker_index) for worker_index in range(WORKER_COUNT)}
    while workers:
        if not wait([worker.sentinel for worker in workers.values()], generator.uniform(0.2, 1)):
            generator.choice(list(workers.values())).kill()
        for worker_index, worker in list(workers.items()):
            if (exit_code := worker.exitcode) == -signal.SIGKILL:
                workers[worker_index], kill_count = start_worker(worker_index), kill_count + 1
            elif exit_code is not None:
                assert workers.pop(worker_index).exitcode == 0
    return kill_count


def run_simulation(options):
    journal, generator, counts = Journal.init(options.journal), random.Random(options.seed), Counter()
    Provider(options.provider).create_schema()
    unpaid_invoices = range(options.invoices)
    while unpaid_invoices:
        assert counts["rounds"] < MAX_ROUNDS, f"still unresolved: {journal.operations(unresolved=True)}"
        counts.update(rounds=1, kills=run_round(options, unpaid_invoices, generator))
        paid_ids = {row["operation_id"] for row in journal.operations(status="succeeded")}
        unpaid_invoices = [invoice for invoice in unpaid_invoices if f"invoice-{invoice}:pay" not in paid_ids]
        time.sleep(SEARCH_LAG.total_seconds() if unpaid_invoices else 0)

    payments = Provider(options.provider).execute_sql("select invoice, key, duplicates from payments order by invoice")
    assert [invoice for invoice, _, _ in payments] == list(range(options.invoices)), (
        "expected exactly one payment for each invoice"
    )
    for invoice, key, duplicates in payments:
        history = journal.history(f"invoice-{invoice}:pay")
        assert [record["receipt"] for record in history if record["status"] == "succeeded"] == [{"id": key}], history
        counts.update(f"{record['status']} by {record.get('by', 'worker')}" for record in history)
        counts["deduplicated by key"] += duplicates
    # The provider's deduplication would hide a wrong release, so record must never be needed with a correct lookup.
    assert options.hostile or not counts["deduplicated by key"], counts
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("journal")
    parser.add_argument("invoices", type=int)
    parser.add_argument("--hostile", action="store_true")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--kills", type=int, default=8, help="approximate worker_index of calls that kill their own worker"
    )
    with tempfile.TemporaryDirectory() as directory:
        print(
            json.dumps(
                run_simulation(parser.parse_args(namespace=argparse.Namespace(provider=f"{directory}/provider.db")))
            )
        )
