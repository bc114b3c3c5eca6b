"""The driver for a guarded `async def`. The steps that use the journal run on the native thread pool."""

import contextvars
import inspect
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

from ._call import Call, GuardConfig
from ._event_loop import LoopAdapter, get_loop_adapter
from ._introspection import Function, is_async
from ._lookup import Found
from ._native import LOOK_UP, RUN, STOP

T = TypeVar("T")


async def run_async_call(
    config: GuardConfig, args: tuple[object, ...], kwargs: dict[str, object], may_run: bool = True
) -> Any:
    call = Call(config, args)
    try:
        try:
            loop = get_loop_adapter()
            return await _run_steps(loop, call, kwargs, may_run)
        except BaseException as error:
            # The exit hook that waits for the thread pool has already run if the interpreter is finalizing.
            call.store_failure(error, blocking=sys.is_finalizing())
            raise
    except BaseException as error:
        if job_id := call.ensure_failure_stored(error, blocking=sys.is_finalizing()):
            await _wait_for_failure_write(loop, job_id, call, error)
        else:
            call.log_outcome()
        call.attach_advice(error)
        raise


async def _run_steps(loop: LoopAdapter, call: Call, kwargs: dict[str, object], may_run: bool) -> Any:
    config, args = call.config, call.args
    guard = call.create_guard(kwargs, may_run, loop.completions)
    while True:
        if job_id := guard.start_decision():
            await loop.wait_for_job(job_id)
        if (step := call.get_next_step()) == RUN:
            with call, _cancel_at(loop, call.deadline):
                result = await config.function(*args, **kwargs)
            if job_id := call.store_result(result):
                await loop.wait_for_job(job_id)
            call.log_outcome()
            return result
        if step == STOP:
            return call.replay_result() if may_run else call.get_answer()
        if step == LOOK_UP and config.find:
            with call:
                lookup_result = await run_lookup(loop, partial(config.find, *args, **kwargs))
            if job_id := call.store_lookup_result(lookup_result):
                await loop.wait_for_job(job_id)
            if call.confirm_lookup_stored() and may_run and isinstance(lookup_result, Found):
                return lookup_result.result
        else:
            await loop.sleep(guard.get_pause_seconds())


def _cancel_at(loop: LoopAdapter, deadline: float | None) -> AbstractContextManager[None]:
    return nullcontext() if deadline is None else loop.cancel_after(max(deadline - time.time(), 0))


async def _wait_for_failure_write(loop: LoopAdapter, job_id: int, call: Call, error: BaseException) -> None:
    try:
        # A task that is cancelled during its claim does not wait for the journal's lock.
        # A coroutine that is being closed must not await.
        if (call.has_started or isinstance(error, Exception)) and not isinstance(error, GeneratorExit):
            await loop.wait_for_job(job_id)
    finally:
        if call.guard.is_idle():
            call.log_outcome()
        else:
            loop.callbacks[job_id] = partial(contextvars.copy_context().run, call.log_outcome)


async def run_lookup(loop: LoopAdapter, find: Function) -> object:
    lookup_result = find() if is_async(find) else await run_in_thread(loop, find)
    return await lookup_result if inspect.isawaitable(lookup_result) else lookup_result


async def run_in_thread(loop: LoopAdapter, function: Callable[[], T]) -> T:
    """Uses a new thread, because slow lookups would exhaust the loop's executor. A cancelled task does not join it."""
    job_id, results, errors = loop.completions.allocate_job_id(), [], []

    def call_function() -> None:
        try:
            results.append(function())
        except BaseException as error:  # noqa: BLE001 - the awaiting task re-raises `error`
            errors.append(error)
        loop.completions.mark_completed(job_id)

    threading.Thread(target=contextvars.copy_context().run, args=[call_function], name="idempotency-check").start()
    await loop.wait_for_job(job_id)
    if errors:
        raise errors[0]
    return results[0]
