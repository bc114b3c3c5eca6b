"""Benchmarks a PostgreSQL journal on a server that this script starts. See docs/performance.md.

Usage: python benches/postgres.py [calls] [many] [size] [start-up]

The script needs this package and tests/postgres/requirements.txt. `size` takes about five minutes and 12 GB of disk.
"""

import asyncio
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import asyncpg  # type: ignore[import-untyped]
from exactly_once import Store, once
from workloads import (
    ID_TEMPLATE,
    TABLE_HEADER,
    AsyncPayFunction,
    PayFunction,
    Workload,
    compare_timings,
    guard_payment,
    is_paid,
    make_first_call_workload,
    make_task_workload,
    make_thread_workload,
    next_invoice,
    pay,
    pay_async,
    write_records,
)

from idempotency_check import Journal

PROJECT = Path(__file__).resolve().parents[1]
sys.path.append(str(PROJECT / "tests/postgres"))
from relay import Relay
from servers import Server, replace_port, run_sql

RUNS_PER_ROUND = 20
IN_DOUBT_COUNT = 50


def build_peer_payment(url: str) -> PayFunction:
    """Opens one store for each thread, because a store has a single connection."""
    thread_state = threading.local()
    # Opening a store creates its table, which threads must not do concurrently.
    Store.postgres(url)

    def guarded(invoice: int) -> object:
        if not hasattr(thread_state, "pay"):
            thread_state.pay = once(Store.postgres(url), key=lambda invoice: f"invoice-{invoice}:pay")(pay)
        return thread_state.pay(invoice)

    return guarded


async def build_handwritten_payment(url: str) -> AsyncPayFunction:
    """The baseline without a library: an insert and an update for each call, on 8 connections."""

    async def skip_session_reset(_: object) -> None:
        """Replaces the pool's reset, which would add a round trip to each statement."""

    pool = await asyncpg.create_pool(url, min_size=8, max_size=8, reset=skip_session_reset)
    await pool.execute("create table payments (id text primary key, status text not null, receipt text)")

    async def guarded(invoice: int) -> object:
        id = f"invoice-{invoice}:pay"
        claim_sql = "insert into payments values ($1, 'started') on conflict do nothing returning true"
        assert await pool.fetchval(claim_sql, id)
        receipt = await pay_async(invoice)
        finish_sql = "update payments set status = 'succeeded', receipt = $2 where id = $1"
        await pool.execute(finish_sql, id, json.dumps(receipt))
        return receipt

    return guarded


def make_repeat_workload(guarded: PayFunction) -> Workload:
    return lambda: guarded(0)


def make_command_workload(*arguments: object, exit_code: int = 0) -> Callable[[], int]:
    """The workload returns the command's peak RSS in MB, which is at least this process's RSS at the fork."""

    def run_command() -> int:
        process = subprocess.Popen(list(map(str, arguments)), stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode == exit_code
        return usage.ru_maxrss >> 10

    return run_command


def run_delaying_relay(port: int, parent: Connection) -> None:
    """Runs in a separate process, so that the relay does not compete for the benchmark's GIL."""
    parent.send(Relay(port, delay_seconds=0.001).port)
    threading.Event().wait()


def benchmark_calls() -> None:
    with Server(on_disk=True) as server:
        Journal.init(server.url)
        parent_pipe, child_pipe = multiprocessing.Pipe()
        multiprocessing.Process(target=run_delaying_relay, args=[server.port, child_pipe], daemon=True).start()
        for route, url in [("1 ms of delay", replace_port(server.url, parent_pipe.recv())), ("loopback", server.url)]:
            functions = [guard_payment(url), build_peer_payment(url)]
            for label, make_workload in ("a first call", make_first_call_workload), ("a repeat", make_repeat_workload):
                workloads = [make_workload(function) for function in functions]
                compare_timings(f"{label}, {route}", "peer", workloads, runs_per_round=RUNS_PER_ROUND)
            workloads = [make_thread_workload(function, thread_count=8, call_count=200) for function in functions]
            compare_timings(f"200 from 8 threads, {route}", "peer", workloads, round_count=11)
        with Relay(server.port) as relay:
            guarded, invoice = guard_payment(replace_port(server.url, relay.port)), next_invoice()
            for label in "a first call", "a repeat":
                previous_count = relay.round_trip_count
                guarded(invoice)
                print(f"| round trips of {label} | {relay.round_trip_count - previous_count} | | | |")


def benchmark_concurrency() -> None:
    loop = asyncio.new_event_loop()
    with Server(on_disk=True) as server:
        Journal.init(server.url)
        guarded_function = Journal(server.url).guard(ID_TEMPLATE, succeeded=is_paid)(pay_async)
        handwritten_function = loop.run_until_complete(build_handwritten_payment(server.url))
        workloads = [
            make_task_workload(loop, function, task_count=200, call_count=2000)
            for function in (guarded_function, handwritten_function)
        ]
        compare_timings("2,000 from asyncio, 200 at once", "a table on asyncpg", workloads, round_count=11)
        functions = [guard_payment(server.url), build_peer_payment(server.url)]
        workloads = [make_thread_workload(function, thread_count=64, call_count=1920) for function in functions]
        compare_timings("1,920 from 64 threads", "peer", workloads, round_count=11)


def measure_time_and_memory(label: str, *arguments: str) -> None:
    start = time.perf_counter()
    megabytes = make_command_workload("idempotency-check", *arguments)()
    print(f"| {label} | {time.perf_counter() - start:.3g} s, at most {megabytes} MB | | | |", flush=True)


def benchmark_size() -> None:
    with Server(on_disk=True, max_wal_size="4GB") as server:
        large_url, small_url = server.create_database(), server.create_database()
        for url, record_count in (small_url, 10_000), (large_url, 10_000_000):
            # A succeeded operation has two records, and an in-doubt operation has one.
            write_records(f"{record_count}.jsonl", (record_count + IN_DOUBT_COUNT) // 2, IN_DOUBT_COUNT)
            measure_time_and_memory(f"migrate {record_count:,} records in", "migrate", f"{record_count}.jsonl", url)
            os.remove(f"{record_count}.jsonl.migrated")
            run_sql(url, "vacuum analyze; checkpoint")
        urls = [large_url, small_url]
        listings = [
            make_command_workload("idempotency-check", "list", url, "--unresolved", exit_code=11) for url in urls
        ]
        compare_timings("list --unresolved at 10,000,000", "at 10,000", listings, runs_per_round=2)
        first_calls = [make_first_call_workload(guard_payment(url)) for url in urls]
        compare_timings("a first call at 10,000,000", "at 10,000", first_calls, runs_per_round=RUNS_PER_ROUND)
        measure_time_and_memory("list --duplicates, which reads all records", "list", large_url, "--duplicates")
        measure_time_and_memory("migrate all records out", "migrate", large_url, "out.jsonl")


def benchmark_start_up() -> None:
    for name, features in ("with", "postgres"), ("without", ""):
        build_command = ["cargo", "build", "--quiet", "--release", "--bin", "idempotency-check", "--features", features]
        subprocess.run([*build_command, "--target-dir", "target"], cwd=PROJECT, check=True)
        shutil.copy(PROJECT / "target/release/idempotency-check", name)
    fixtures = [PROJECT / "fixtures" / name for name in ["action-envelope.json", "receipts-empty.json"]]
    checks = [make_command_workload(f"./{name}", "check", *fixtures) for name in ["with", "without"]]
    compare_timings(
        "a check of a file, with the feature", "without it", checks, round_count=100, runs_per_round=RUNS_PER_ROUND
    )


if __name__ == "__main__":
    sections = {
        "calls": benchmark_calls,
        "many": benchmark_concurrency,
        "size": benchmark_size,
        "start-up": benchmark_start_up,
    }
    print(TABLE_HEADER)
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(working_directory)
        for section in sys.argv[1:] or sections:
            sections[section]()
