"""Processes that have their own host name and PID namespace, and that share a simulated clock."""

import asyncio
import contextlib
import itertools
import os
import signal
from asyncio.subprocess import PIPE, Process
from datetime import datetime, timedelta, timezone
from pathlib import Path

_host_numbers = itertools.count(1)


class Clock:
    """The containers' wall clock, through libfaketime. It moves only in `advance`, so a slow machine changes no result.

    Monotonic clocks stay real, and no stored record is rewritten.
    """

    START = datetime(2040, 1, 1, tzinfo=timezone.utc)

    def __init__(self, path: Path) -> None:
        libraries = list(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
        assert libraries, "libfaketime is not installed; `.ci/run postgres` installs it"
        self.environment = {
            "LD_PRELOAD": str(libraries[0]),
            "FAKETIME_TIMESTAMP_FILE": str(path),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
            "TZ": "UTC",
        }
        self._path, self.minute = path, -1
        self.advance()

    def advance(self) -> None:
        self.minute += 1
        staged_path = self._path.with_suffix(".new")
        staged_path.write_text(f"{self.START + timedelta(minutes=self.minute):%F %T}\n")
        staged_path.replace(self._path)


class Container:
    """A command that runs as pid 1 of a new namespace."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.is_stopping = False

    @classmethod
    async def start(cls, clock: Clock, *command: str) -> "Container":
        user_options = ["--map-root-user"] * (os.geteuid() != 0)
        # libfaketime names its shared memory after the pid, which is the same in every container. The library needs
        # no shared memory here, and continues without it if /dev/shm is read-only.
        script = f'hostname worker-{next(_host_numbers)} && mount -t tmpfs -o ro none /dev/shm && exec env "$@"'
        process = await asyncio.create_subprocess_exec(
            # Otherwise a frozen container would outlive a test process that is killed.
            *["setpriv", "--pdeathsig", "KILL"],
            *["unshare", *user_options, "--uts", "--pid", "--mount-proc", "--kill-child", "sh", "-c", script, "-"],
            *[f"{name}={value}" for name, value in clock.environment.items()],
            *command,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            start_new_session=True,
            limit=1 << 24,
        )
        return cls(process)

    def freeze(self) -> None:
        self._signal_all(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_all(signal.SIGCONT)

    async def kill(self) -> None:
        self.is_stopping = True
        self._signal_all(signal.SIGKILL)
        await self.process.wait()

    async def evict(self, grace_seconds: float) -> None:
        """Sends TERM to pid 1, and KILL after `grace_seconds`, as Kubernetes does."""
        self.is_stopping = True
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, asyncio.TimeoutError):
            if self.process.returncode is None:
                for init_pid in Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split():
                    os.kill(int(init_pid), signal.SIGTERM)
            await asyncio.wait_for(self.process.wait(), grace_seconds)
        await self.kill()

    def _signal_all(self, signal_number: int) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal_number)
