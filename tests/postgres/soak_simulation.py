"""Delivers payments to workers, injects faults, and compares the monitor with the provider's ledger.

Time advances in steps of one simulated minute. The calls of one step run concurrently, and the step ends when each
call has returned or is suspended. So only a freeze or a stall makes a call span simulated time.
"""

import asyncio
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from soak_containers import Clock, Container
from soak_provider import Account, Client, Delivery, Provider, Stage
from soak_workers import MAX_SEARCH_LAG_MINUTES, Result, RunningCall, Workers

from idempotency_check import Journal

MAX_CONCURRENT_CALLS = 8
SWEEP_INTERVAL_MINUTES = 5
# The real time after which a call counts as hung.
CALL_TIMEOUT_SECONDS = 300


class FaultKind(Enum):
    TERM = auto()
    KILL = auto()
    FREEZE = auto()
    # The provider does not respond, but the process is not frozen. A Python worker overruns its deadline.
    STALL = auto()
    STALL_THEN_TERM = auto()
    STALL_THEN_KILL = auto()
    TIMEOUT = auto()
    RATE_LIMIT = auto()


STALLS = [FaultKind.STALL, FaultKind.STALL_THEN_TERM, FaultKind.STALL_THEN_KILL]


@dataclass(frozen=True)
class Fault:
    """A fault occurs only if its call reaches `stage`. Without a stage, it occurs `delay_seconds` into the call."""

    kind: FaultKind
    stage: Stage | None
    delay_seconds: float = 0
    # The duration of a freeze or a stall.
    minutes: int = 0
    delivery: Delivery = Delivery.NORMAL


@dataclass
class Payment:
    invoice: int
    uses_gate: bool
    random: Random
    account: Account
    # Each call takes the next item. Later calls have no fault.
    faults: list[Fault | None]
    arrives_at: int = 0
    # Each retry waits for one of these numbers of minutes. After a long wait, a sweep has reconciled the payment.
    retry_delays: tuple[int, ...] = (1, 2, 3, 4, 6, 9, 16)
    results: list[Result] = field(default_factory=list)
    has_queued_retry: bool = False

    @property
    def operation_id(self) -> str:
        return f"{'gate' if self.uses_gate else 'python'}/invoice-{self.invoice}"

    def get_reported_charges(self) -> set[str]:
        return {result.detail for result in self.results if result.outcome == "paid"}


class Simulation:
    def __init__(self, journal_url: str, payments: list[Payment], honors_keys: bool) -> None:
        self.journal_url, self.payments = journal_url, payments
        self.journal = Journal(journal_url)
        self.clock = Clock(Path("clock").resolve())
        self.provider = Provider(self.clock, honors_keys)
        self.provider.accounts = {payment.operation_id: payment.account for payment in payments}
        self.counts: Counter[str] = Counter()
        self.sweep_results: list[Result] = []
        self.monitor_errors: list[str] = []
        self.unfinished_ids: set[str] = set()
        self._client_numbers = itertools.count()
        self._last_fault_at = 0
        # For each minute, the steps that would have completed before that minute in real time, and the other steps.
        self._early_steps: defaultdict[int, list[Callable[[], Awaitable[None]]]] = defaultdict(list)
        self._steps: defaultdict[int, list[Callable[[], Awaitable[None]]]] = defaultdict(list)
        self._call_slots = asyncio.Semaphore(MAX_CONCURRENT_CALLS)

    async def run(self, max_recovery_minutes: int) -> None:
        """Runs until every payment is complete, or until `max_recovery_minutes` after the last arrival or fault."""
        async with await asyncio.start_server(self.provider.handle_connection, "127.0.0.1", 0) as server:
            self.workers = Workers(self.clock, self.journal_url, server.sockets[0].getsockname()[1])
            try:
                await self._run_steps(max_recovery_minutes)
            finally:
                await asyncio.gather(*(container.kill() for container in self.workers.containers))

    async def _run_steps(self, max_recovery_minutes: int) -> None:
        for payment in self.payments:
            # A queue can deliver a task twice.
            delivery_count = 2 if payment.random.random() < 0.1 else 1
            self._steps[payment.arrives_at] += [partial(self._call_worker, payment)] * delivery_count
        self._last_fault_at = max(self._steps)
        while self._steps and self.clock.minute <= self._last_fault_at + max_recovery_minutes:
            self.provider.process_delayed_requests()
            await asyncio.gather(*map(self._run_step, self._early_steps.pop(self.clock.minute, [])))
            steps = self._steps.pop(self.clock.minute, [])
            if self.clock.minute % SWEEP_INTERVAL_MINUTES == 0:
                steps = [partial(self._sweep_journal, uses_gate) for uses_gate in [False, True]] + steps
            await asyncio.gather(*map(self._run_step, steps))
            await self._check_monitor()
            self.clock.advance()

    async def _run_step(self, step: Callable[[], Awaitable[None]]) -> None:
        async with self._call_slots:
            await asyncio.wait_for(step(), CALL_TIMEOUT_SECONDS)

    async def _start_call(self, client: Client, uses_gate: bool, invoice: int | None, times_out: bool) -> RunningCall:
        self.provider.clients[name := str(next(self._client_numbers))] = client
        start_call = self.workers.start_gate_call if uses_gate else self.workers.start_python_call
        return await start_call(name, invoice, times_out)

    async def _sweep_journal(self, uses_gate: bool) -> None:
        call = await self._start_call(Client(lambda _: asyncio.sleep(0, True)), uses_gate, None, times_out=False)
        self.sweep_results.append(await call.result)
        call.release_container()

    async def _call_worker(self, payment: Payment) -> None:
        payment.has_queued_retry = False
        fault = payment.faults.pop(0) if payment.faults else None
        is_fault_due, may_respond = asyncio.Event(), asyncio.Event()

        async def enter_stage(stage: Stage) -> bool:
            if not fault or stage != fault.stage:
                return True
            is_fault_due.set()
            await may_respond.wait()
            return not call.result.done()

        async def finish_call() -> None:
            result = await call.result
            may_respond.set()
            call.release_container()
            payment.results.append(result)
            self.counts[f"result: {result.outcome}"] += 1
            self._queue_retry(payment)

        async def resume_call(kind: FaultKind) -> None:
            call.container.thaw()
            await inject_fault(kind)
            await finish_call()

        async def inject_fault(kind: FaultKind) -> None:
            if kind == FaultKind.TERM:
                # Pid 1 ignores TERM until it installs a handler, so this eviction can end in KILL.
                await call.container.evict(grace_seconds=2)
            elif kind == FaultKind.STALL_THEN_TERM:
                await call.container.evict(grace_seconds=CALL_TIMEOUT_SECONDS)
            elif kind in [FaultKind.KILL, FaultKind.STALL_THEN_KILL]:
                await call.container.kill()
            elif kind != FaultKind.TIMEOUT:
                may_respond.set()

        delivery = fault.delivery if fault else Delivery.NORMAL
        client = Client(enter_stage, delivery, search_lag=payment.random.randint(0, MAX_SEARCH_LAG_MINUTES))
        times_out = fault is not None and fault.kind == FaultKind.TIMEOUT
        call = await self._start_call(client, payment.uses_gate, payment.invoice, times_out)
        if fault and fault.stage is None:
            asyncio.get_running_loop().call_later(fault.delay_seconds, is_fault_due.set)
        fault_waiter = asyncio.create_task(is_fault_due.wait())
        await asyncio.wait([call.result, fault_waiter], return_when=asyncio.FIRST_COMPLETED)
        fault_waiter.cancel()
        if not fault or call.result.done():
            return await finish_call()

        now = self.clock.minute
        self._last_fault_at = max(self._last_fault_at, now + fault.minutes)
        self.counts[f"fault: {'gate' if payment.uses_gate else 'python'} {fault.kind.name}"] += 1
        if fault.kind == FaultKind.FREEZE:
            call.container.freeze()
        elif fault.kind in STALLS:
            self._early_steps[now + 2].append(partial(self._wait_for_overrun, payment, len(self._get_history(payment))))
        elif times_out and payment.uses_gate:
            self._early_steps[now + 1].append(finish_call)
            return self._queue_retry(payment)
        else:
            await inject_fault(fault.kind)
            return await finish_call()
        self._steps[now + fault.minutes].append(partial(resume_call, fault.kind))
        self._queue_retry(payment)

    def _queue_retry(self, payment: Payment) -> None:
        if not payment.has_queued_retry and not payment.get_reported_charges():
            payment.has_queued_retry = True
            retry_at = self.clock.minute + payment.random.choice(payment.retry_delays)
            self._steps[retry_at].append(partial(self._call_worker, payment))

    def _get_history(self, payment: Payment) -> list[dict[str, Any]]:
        return self.journal.history(payment.operation_id)

    async def _wait_for_overrun(self, payment: Payment, record_count: int) -> None:
        """The worker polls in real time, so without this wait, the clock could pass the margin before its next poll."""
        while len(self._get_history(payment)) == record_count:
            await asyncio.sleep(0.05)

    async def _check_monitor(self) -> None:
        unpaid = [payment for payment in self.payments if payment.account.is_unpaid_without_refusal()]
        monitor = await Container.start(
            self.clock, "idempotency-check", "list", self.journal_url, "--unfinished", "--json"
        )
        stdout, stderr = await monitor.process.communicate(b"")
        self.unfinished_ids = {row["operation_id"] for row in map(json.loads, stdout.splitlines())}
        assert monitor.process.returncode == (11 if self.unfinished_ids else 0), stderr
        for payment in unpaid:
            if payment.operation_id in self.unfinished_ids:
                self.counts["monitor: unpaid and listed"] += 1
            else:
                self.monitor_errors.append(f"minute {self.clock.minute}: {payment.operation_id} is not listed")
