"""The guarded action, the workloads and the timing that python.py and postgres.py share."""

import asyncio
import hashlib
import itertools
import json
import statistics
import time
import zlib
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from idempotency_check import Journal

PayFunction = Callable[[int], object]
AsyncPayFunction = Callable[[int], Awaitable[object]]
Workload = Callable[[], object]

ID_TEMPLATE = "invoice-{invoice}:pay"
TABLE_HEADER = "| Work | Time | Baseline | Baseline time | Speed |\n|---|--:|---|--:|--:|"
# Starts above the invoices of `write_records`, so that each number is a first call.
next_invoice = itertools.count(10**9).__next__


def pay(invoice: int) -> dict[str, Any]:
    return {"id": f"pay_{invoice}", "cents": 12900, "currency": "EUR"}


async def pay_async(invoice: int) -> dict[str, Any]:
    return pay(invoice)


def is_paid(payment: dict[str, Any]) -> bool:
    return "id" in payment


def guard_payment(location: str, journal_class: type[Journal] = Journal) -> PayFunction:
    return journal_class(location).guard(ID_TEMPLATE, succeeded=is_paid)(pay)


def write_records(path: str, operation_count: int, in_doubt_count: int = 0) -> None:
    """Writes records like the guard's, without a sync for each. The last `in_doubt_count` operations are in doubt."""
    Journal.init("sample.jsonl").guard(ID_TEMPLATE, succeeded=is_paid)(pay)(0)
    records = Journal("sample.jsonl").history("invoice-0:pay")
    with open(path, "w") as file:
        for invoice in range(operation_count):
            operation_id = f"invoice-{invoice}:pay"
            payload_hash = hashlib.sha256(b'{"invoice":%d}' % invoice).hexdigest()
            for record in records if invoice < operation_count - in_doubt_count else records[:1]:
                checksum = zlib.crc32(f"{operation_id}\n{payload_hash}\n{record['status']}\n1".encode())
                fields = {"operation_id": operation_id, "payload_hash": payload_hash, "record_crc32": f"{checksum:08x}"}
                print(json.dumps(record | fields, separators=(",", ":")), file=file)


def make_first_call_workload(guarded: PayFunction) -> Workload:
    return lambda: guarded(next_invoice())


def make_thread_workload(guarded: PayFunction, thread_count: int, call_count: int) -> Workload:
    pool = ThreadPoolExecutor(thread_count)

    def run_batch(_: int) -> None:
        for _ in range(call_count // thread_count):
            guarded(next_invoice())

    return lambda: list(pool.map(run_batch, range(thread_count)))


def make_task_workload(
    loop: asyncio.AbstractEventLoop, guarded: AsyncPayFunction, task_count: int, call_count: int
) -> Workload:
    async def run_batch() -> None:
        for _ in range(call_count // task_count):
            await guarded(next_invoice())

    async def run_all_tasks() -> None:
        await asyncio.gather(*(run_batch() for _ in range(task_count)))

    return lambda: loop.run_until_complete(run_all_tasks())


def measure_seconds(workload: Workload) -> float:
    start = time.perf_counter()
    workload()
    return time.perf_counter() - start


def compare_timings(
    label: str, baseline_label: str, workloads: Iterable[Workload], round_count: int = 30, runs_per_round: int = 1
) -> None:
    """Prints a table row with the median times of two `workloads`, of which the second is the baseline.

    The workloads alternate in each round, so that a change in machine load affects both equally.
    """
    workload, baseline = workloads
    samples: list[float] = []
    baseline_samples: list[float] = []
    for _ in range(round_count):
        samples += [measure_seconds(workload) for _ in range(runs_per_round)]
        baseline_samples += [measure_seconds(baseline) for _ in range(runs_per_round)]
    median_ms = statistics.median(samples) * 1000
    baseline_ms = statistics.median(baseline_samples) * 1000
    speedup = baseline_ms / median_ms
    print(f"| {label} | {median_ms:.3g} ms | {baseline_label} | {baseline_ms:.3g} ms | {speedup:.2f}× |", flush=True)
