"""Benchmarks the Python package against PyPI's exactly-once and against raw synced appends. See docs/performance.md.

Usage: python benches/python.py [calls] [many] [size] [--earlier PACKAGE]

PACKAGE is the directory `idempotency_check` of an earlier version, as installed for this Python. With that option,
`many` also compares the two versions.
"""

import argparse
import asyncio
import functools
import importlib.util
import itertools
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from exactly_once import Store, once
from pydantic import BaseModel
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

RUNS_PER_ROUND = 100
SUFFIX_BY_JOURNAL_KIND = {"directory": "/", "JSON Lines": ".jsonl"}

GUARD_SCRIPT = """
from idempotency_check import Journal
Journal("j-100000/").guard("invoice-{invoice}:pay", succeeded=True)(lambda invoice: {"id": "pay_81"})(%d)
"""
PEER_SCRIPT = """
from exactly_once import Store, once
store = Store.sqlite("peer.db")
store._conn.execute("pragma synchronous=full")
once(store, key=lambda invoice: f"invoice-{invoice}:pay")(lambda invoice: {"id": "pay_81"})(%d)
"""


class Payment(BaseModel):
    id: str
    cents: int
    currency: str


def guard_model_payment(location: str) -> PayFunction:
    @Journal(location).guard(ID_TEMPLATE, succeeded=lambda payment: payment.id != "", action="pay")
    def pay_returning_model(invoice: int) -> Payment:
        return Payment(**pay(invoice))

    return pay_returning_model


def guard_async_payment(location: str, journal_class: type[Journal]) -> AsyncPayFunction:
    return journal_class(location).guard(ID_TEMPLATE, succeeded=is_paid, action="pay")(pay_async)


def guard_awaited_payment(location: str, journal_class: type[Journal] = Journal) -> PayFunction:
    """Returns a synchronous function that runs each call of the async guard on one event loop."""
    guarded_function = guard_async_payment(location, journal_class)
    loop = asyncio.new_event_loop()
    return lambda invoice: loop.run_until_complete(guarded_function(invoice))


def import_journal_class(package: Path) -> Any:
    """Imports another version of the package as `earlier`, so that both versions can alternate in one process."""
    spec = importlib.util.spec_from_file_location("earlier", package / "__init__.py")
    assert spec and spec.loader
    sys.modules["earlier"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Journal


def with_logging(guarded: PayFunction) -> PayFunction:
    """Enables INFO logging during each call, with a handler that discards the records."""
    logger = logging.getLogger("idempotency_check")
    logger.addHandler(logging.NullHandler())

    def call_with_logging(invoice: int) -> None:
        logger.setLevel(logging.INFO)
        guarded(invoice)
        logger.setLevel(logging.NOTSET)

    return call_with_logging


def populate_journal(location: str, operation_count: int) -> str:
    """Creates a journal of succeeded operations, and returns `location`."""
    source = "source.jsonl" if location.endswith("/") else location
    write_records(source, operation_count)
    if source != location:
        subprocess.run(["idempotency-check", "migrate", source, location], check=True, capture_output=True)
        os.remove(f"{source}.migrated")
    os.sync()
    return location


def build_peer_payment(operation_count: int) -> PayFunction:
    store: Any = Store.sqlite("peer.db")
    guarded: PayFunction = once(store, key=lambda invoice: f"invoice-{invoice}:pay")(pay)
    for invoice in range(operation_count):
        guarded(invoice)
    store._conn.execute("pragma synchronous=full")
    return guarded


def build_raw_appender(path: str) -> PayFunction:
    """Returns the baseline for a first call: two synced appends to a file that stays open."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def append_twice(_invoice: int) -> None:
        for _ in range(2):
            os.write(descriptor, b"x" * 300)
            os.fdatasync(descriptor)

    return append_twice


def make_repeat_workload(guarded: PayFunction, operation_count: int) -> Workload:
    invoices = itertools.count(step=7919)
    return lambda: guarded(next(invoices) % operation_count)


def make_new_handle_workload(location: str) -> Workload:
    return lambda: guard_payment(location)(next_invoice())


def warm_up(guarded: PayFunction) -> PayFunction:
    """Calls `guarded` until its handle has read every shard, since a handle reads each file on first use."""
    for invoice in range(10_000):
        guarded(invoice)
    return guarded


def make_interpreter_workload(script: str) -> Workload:
    return lambda: subprocess.run([sys.executable, "-c", script % next_invoice()], check=True)


def measure_bytes_per_operation(location: str) -> int:
    """`location` must be a journal of 1,000,000 operations."""
    script = f"""
import resource
from idempotency_check import Journal
get_resident_bytes = lambda: int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
journal, initial_bytes = Journal({location!r}), get_resident_bytes()
for index in range(10_000):
    journal.check(str(index))
print((get_resident_bytes() - initial_bytes) // 1_000_000)
"""
    return int(subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout)


def compare_first_calls(
    label: str, baseline_label: str, functions: list[PayFunction], runs_per_round: int = RUNS_PER_ROUND
) -> None:
    workloads = map(make_first_call_workload, functions)
    compare_timings(f"a first call, {label}", baseline_label, workloads, runs_per_round=runs_per_round)


def compare_repeats(
    label: str, baseline_label: str, functions: list[PayFunction], operation_count: int = 100_000
) -> None:
    workloads = [make_repeat_workload(function, operation_count) for function in functions]
    compare_timings(f"a repeat, {label}", baseline_label, workloads, runs_per_round=RUNS_PER_ROUND)


def benchmark_calls() -> None:
    peer, raw_appender = build_peer_payment(100_000), build_raw_appender("raw-appends")
    for kind, suffix in SUFFIX_BY_JOURNAL_KIND.items():
        guarded_function = warm_up(guard_payment(populate_journal(f"j-100000{suffix}", 100_000)))
        compare_first_calls(kind, "two synced appends", [guarded_function, raw_appender])
        compare_first_calls(kind, "peer", [guarded_function, peer])
        compare_repeats(kind, "peer", [guarded_function, peer])
        workloads = [
            make_thread_workload(function, thread_count=8, call_count=1000) for function in (guarded_function, peer)
        ]
        compare_timings(f"1,000 from 8 threads, {kind}", "peer", workloads, round_count=21)

    sync_function = warm_up(guard_payment("j-100000/"))
    for variant, guarded_function in [
        ("logged", with_logging(sync_function)),
        ("succeeded=True", warm_up(Journal("j-100000/").guard(ID_TEMPLATE, succeeded=True)(pay))),
        ("with a timeout", warm_up(Journal("j-100000/").guard(ID_TEMPLATE, succeeded=is_paid, timeout=60)(pay))),
        ("returning a model", warm_up(guard_model_payment("j-100000/"))),
        ("async", warm_up(guard_awaited_payment("j-100000/"))),
    ]:
        compare_first_calls(variant, "a plain call", [guarded_function, sync_function])
        compare_repeats(variant, "a plain call", [guarded_function, sync_function])
    workloads = [make_interpreter_workload(script) for script in (GUARD_SCRIPT, PEER_SCRIPT)]
    compare_timings("import, open and a call, directory", "peer", workloads, round_count=21)


def benchmark_concurrency(earlier_class: type[Journal] | None) -> None:
    """Each workload has a separate journal, because a handle must read what another handle has appended."""
    compare_bursts = functools.partial(compare_timings, round_count=7)
    journal_numbers = itertools.count()

    def create_journal(suffix: str) -> str:
        return populate_journal(f"many-{next(journal_numbers)}{suffix}", 10_000)

    def prepare_threads(journal_class: type[Journal], suffix: str) -> Workload:
        guarded_function = guard_payment(create_journal(suffix), journal_class)
        return make_thread_workload(guarded_function, thread_count=64, call_count=3200)

    for kind, suffix in SUFFIX_BY_JOURNAL_KIND.items():
        asyncio_label = f"3,200 from asyncio, 200 at once, {kind}"
        guarded_function = guard_async_payment(create_journal(suffix), Journal)
        tasks = make_task_workload(asyncio.new_event_loop(), guarded_function, task_count=200, call_count=3200)
        threads = prepare_threads(Journal, suffix)
        compare_bursts(asyncio_label, "our 64 threads", [tasks, threads])
        if earlier_class is None:
            continue
        earlier_threads = prepare_threads(earlier_class, suffix)
        compare_bursts(asyncio_label, "the earlier version's 64 threads", [tasks, earlier_threads])
        compare_bursts(f"3,200 from 64 threads, {kind}", "the earlier version", [threads, earlier_threads])
        for label, guard_function in [(kind, guard_payment), (f"{kind}, async", guard_awaited_payment)]:
            functions = [
                warm_up(guard_function(create_journal(suffix), journal_class))
                for journal_class in (Journal, earlier_class)
            ]
            compare_first_calls(label, "the earlier version", functions, runs_per_round=40)
            compare_repeats(label, "the earlier version", functions, operation_count=10_000)


def benchmark_size() -> None:
    for kind, suffix in SUFFIX_BY_JOURNAL_KIND.items():
        small_journal = populate_journal(f"j-10000{suffix}", 10_000)
        large_journal = populate_journal(f"j-1000000{suffix}", 1_000_000)
        locations = [large_journal, small_journal]
        functions = [warm_up(guard_payment(location)) for location in locations]
        compare_first_calls(f"at 1,000,000, {kind}", "at 10,000", functions)
        workloads = map(make_new_handle_workload, locations)
        compare_timings(f"the same on a new handle, {kind}", "at 10,000", workloads, round_count=5, runs_per_round=2)
        print(f"| memory per operation, {kind} | {measure_bytes_per_operation(large_journal)} bytes | | | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*")
    parser.add_argument("--earlier", type=Path)
    options = parser.parse_args()
    earlier_class = options.earlier and import_journal_class(options.earlier.resolve())
    sections: dict[str, Callable[[], None]] = {
        "calls": benchmark_calls,
        "many": lambda: benchmark_concurrency(earlier_class),
        "size": benchmark_size,
    }
    print(TABLE_HEADER)
    # The journals are in target/, because the system's temporary directory may be a tmpfs.
    with tempfile.TemporaryDirectory(dir=Path(__file__).resolve().parents[1] / "target") as working_directory:
        os.chdir(working_directory)
        for section in options.sections or sections:
            sections[section]()


if __name__ == "__main__":
    main()
