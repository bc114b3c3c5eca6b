"""Lets a task wait for a job on another thread, under asyncio or trio."""

from __future__ import annotations

import contextvars
import sys
import weakref
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from . import _exit
from ._native import CompletionQueue
from ._timeout import AsyncioTimeout, TrioTimeout

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class LoopAdapter:
    """Connects an event loop to a completion queue, which receives the id of each job that completes."""

    def __init__(self) -> None:
        self.completions = CompletionQueue()
        self.callbacks: dict[int, Callable[[], object]] = {}
        _exit.ensure_flush_at_exit()

    def wait_for_job(self, job_id: int) -> Awaitable[object]:
        """The job continues if the awaiting task is cancelled."""
        raise NotImplementedError

    def sleep(self, seconds: float) -> Awaitable[object]:
        raise NotImplementedError

    def cancel_after(self, seconds: float) -> AbstractContextManager[None]:
        """Cancels the body of the `with` block after `seconds`. The block raises TimeoutError once the body ends."""
        raise NotImplementedError

    def run_callbacks(self) -> None:
        for job_id in self.completions.take_completed():
            if callback := self.callbacks.pop(job_id, None):
                callback()


class _AsyncioAdapter(LoopAdapter):
    def __init__(self, asyncio: Any, loop: AbstractEventLoop) -> None:
        super().__init__()
        self.asyncio, self.loop = asyncio, loop
        # The context is empty, because the reader would otherwise keep the first caller's context variables alive.
        contextvars.Context().run(loop.add_reader, self.completions.fileno(), self.run_callbacks)

    def wait_for_job(self, job_id: int) -> Awaitable[object]:
        future = self.loop.create_future()
        self.callbacks[job_id] = lambda: None if future.cancelled() else future.set_result(None)
        return future

    def sleep(self, seconds: float) -> Awaitable[object]:
        awaitable: Awaitable[object] = self.asyncio.sleep(seconds)
        return awaitable

    def cancel_after(self, seconds: float) -> AbstractContextManager[None]:
        return AsyncioTimeout(self.asyncio.current_task(), self.asyncio.CancelledError, seconds)


class _TrioAdapter(LoopAdapter):
    def __init__(self, trio: Any, token: object) -> None:
        super().__init__()
        # The reference to `token` keeps a later `trio.run` from reusing `id(token)`, our key in `_adapters`.
        self.trio, self.token = trio, token
        trio.lowlevel.spawn_system_task(self._watch_completions)

    def wait_for_job(self, job_id: int) -> Awaitable[object]:
        event = self.trio.Event()
        self.callbacks[job_id] = event.set
        awaitable: Awaitable[object] = event.wait()
        return awaitable

    def sleep(self, seconds: float) -> Awaitable[object]:
        awaitable: Awaitable[object] = self.trio.sleep(seconds)
        return awaitable

    def cancel_after(self, seconds: float) -> AbstractContextManager[None]:
        return TrioTimeout(self.trio.move_on_after(seconds))

    async def _watch_completions(self) -> None:
        while True:
            await self.trio.lowlevel.wait_readable(self.completions.fileno())
            self.run_callbacks()


# Only the event loop holds a strong reference to its adapter, so closing the loop closes the completion queue.
_adapters: weakref.WeakValueDictionary[int, LoopAdapter] = weakref.WeakValueDictionary()


def get_loop_adapter() -> LoopAdapter:
    """Imports neither library: asyncio is slow to import, and the one that is running is already in `sys.modules`."""
    asyncio: Any = sys.modules.get("asyncio")
    try:
        loop = asyncio.get_running_loop()
    except (AttributeError, RuntimeError):
        if not (trio := sys.modules.get("trio")):
            raise RuntimeError("a guarded `async def` must run under asyncio or trio") from None
        token = trio.lowlevel.current_trio_token()
        return _adapters.get(id(token)) or _adapters.setdefault(id(token), _TrioAdapter(trio, token))
    return _adapters.get(id(loop)) or _adapters.setdefault(id(loop), _AsyncioAdapter(asyncio, loop))
