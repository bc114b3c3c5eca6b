"""Starts the calls of the soak test: in a long-lived Python worker, or in a gate with a container of its own."""

import asyncio
import json
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from soak_containers import Clock, Container

MAX_SEARCH_LAG_MINUTES = 3
MAX_IDLE_WORKERS = 8

DEFINE_REQUEST = """request() {
    curl --disable --noproxy '*' --silent --request "$1" $3 "http://127.0.0.1:$PORT/$2?client=$CLIENT\
&id=$IDEMPOTENCY_OPERATION_ID&attempt=$IDEMPOTENCY_ATTEMPT&key=$IDEMPOTENCY_KEY"
}
"""
PAY_SCRIPT = f"""{DEFINE_REQUEST}
request GET token >/dev/null || exit 1
response=$(request POST charges '--write-out %{{http_code}}') || exit 1
case $response in *200) echo "${{response%200}}" ;; *402) exit 77 ;; *429) exit 75 ;; *) exit 1 ;; esac
"""
FIND_SCRIPT = f"""{DEFINE_REQUEST}
charge=$(request GET search) || exit 1
case $charge in *succeeded*) echo "$charge"; exit 10 ;; *declined*) exit 15 ;; *absent*) exit 14 ;; esac
"""


@dataclass(frozen=True)
class Result:
    outcome: str
    # The id of the charge if `outcome` is "paid", and otherwise a diagnostic.
    detail: str = ""


@dataclass(frozen=True)
class RunningCall:
    container: Container
    result: asyncio.Task[Result]
    # Lets another call use the container. The caller must send no signal afterwards.
    release_container: Callable[[], None]


class Workers:
    """For `invoice=None`, a call reconciles every in-doubt operation. With `times_out`, a call has a short timeout."""

    def __init__(self, clock: Clock, journal_url: str, provider_port: int) -> None:
        self.clock, self.journal_url, self.provider_port = clock, journal_url, provider_port
        self.containers: list[Container] = []
        self._idle_workers: list[Container] = []

    async def start_python_call(self, client: str, invoice: int | None, times_out: bool) -> RunningCall:
        command = [sys.executable, str(Path(__file__).with_name("soak_worker.py")), self.journal_url]
        worker = (
            self._idle_workers.pop() if self._idle_workers else await self._start(*command, str(self.provider_port))
        )
        stdin, stdout = worker.process.stdin, worker.process.stdout
        assert stdin and stdout
        call = {"client": client, "invoice": invoice, "request_timeout": 0.02 if times_out else None}
        stdin.write(f"{json.dumps(call)}\n".encode())

        async def read_result() -> Result:
            if (line := await stdout.readline()).endswith(b"\n"):
                return Result(**json.loads(line))
            _, stderr = await worker.process.communicate()
            assert worker.is_stopping, stderr.decode()
            return Result("stopped")

        def release_worker() -> None:
            if worker.is_stopping or len(self._idle_workers) >= MAX_IDLE_WORKERS:
                stdin.close()
            else:
                self._idle_workers.append(worker)

        return RunningCall(worker, asyncio.create_task(read_result()), release_worker)

    async def start_gate_call(self, client: str, invoice: int | None, times_out: bool) -> RunningCall:
        arguments = ["--reconcile", "gate/*", self.journal_url]
        if invoice is not None:
            arguments = ["--id", f"gate/invoice-{invoice}", "--timeout", "1s" if times_out else "1m"]
            arguments += ["--declined-on", "77", "--not-applied-on", "75", self.journal_url, "sh", "-c", PAY_SCRIPT]
        gate = await self._start(
            *[f"PORT={self.provider_port}", f"CLIENT={client}", "idempotency-gate"],
            *["--succeeded-json", '{"status": "succeeded"}'],
            *["--find", FIND_SCRIPT, "--absent-after", f"{MAX_SEARCH_LAG_MINUTES}m", *arguments],
        )

        async def read_result() -> Result:
            stdout, stderr = await gate.process.communicate(b"")
            exit_code = gate.process.returncode
            if exit_code == 0:
                return Result("swept") if invoice is None else Result("paid", json.loads(stdout)["id"])
            is_stopped = gate.is_stopping and exit_code in [-signal.SIGKILL, -signal.SIGTERM, 128 + signal.SIGTERM]
            return Result("stopped" if is_stopped else f"exit {exit_code}", stderr.decode())

        return RunningCall(gate, asyncio.create_task(read_result()), lambda: None)

    async def _start(self, *command: str) -> Container:
        self.containers.append(container := await Container.start(self.clock, *command))
        return container
