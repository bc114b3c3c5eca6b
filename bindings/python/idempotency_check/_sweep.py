"""`sweep`, which looks up every in-doubt operation of one guarded function."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from . import _log
from ._asynchronous import run_in_thread, run_lookup
from ._call import GuardConfig
from ._capture import CaptureException
from ._event_loop import get_loop_adapter
from ._guard import get_config, validate_find
from ._introspection import Function, is_async
from ._lookup import Attempt, build_attempt, current_attempt
from ._native import Doubt, Lookup, list_unfinished

if TYPE_CHECKING:
    from ._types import LookupResult


class SweepResult(NamedTuple):
    """Operation ids, in order. `released` has every operation that a lookup has released, and that awaits a retry."""

    succeeded: list[str]
    released: list[str]
    in_doubt: list[str]


@overload
def sweep(  # type: ignore[overload-overlap]
    function: Callable[..., Coroutine[Any, Any, object]], find: Callable[[Attempt], LookupResult[object]]
) -> Coroutine[Any, Any, SweepResult]: ...
@overload
def sweep(function: Callable[..., object], find: Callable[[Attempt], LookupResult[object]]) -> SweepResult: ...
def sweep(function: Function, find: Function) -> Any:
    """Runs `find(attempt)` for every in-doubt operation of a guarded function. Never runs the function itself.

    If `find` raises, that operation stays in doubt, and the sweep continues. For an `async def`, await the return value.
    """
    config = get_config(function)
    if config is None or not callable(find):
        raise TypeError("`sweep` requires a guarded function and a lookup, as in sweep(pay, find)")
    validate_find(config.function, find)
    steps = _Sweep(config, (function.__self__,) if inspect.ismethod(function) else ())
    return _run_async_sweep(steps, find) if is_async(config.function) else _run_sweep(steps, find)


def _run_sweep(steps: _Sweep, find: Function) -> SweepResult:
    for operation_id in steps.list_in_doubt():
        if search := steps.start_search(operation_id):
            with search.capture_failure():
                search.set_result(find(search.attempt))
            steps.store_search(search)
    return steps.build_result()


async def _run_async_sweep(steps: _Sweep, find: Function) -> SweepResult:
    loop = get_loop_adapter()
    for operation_id in await run_in_thread(loop, steps.list_in_doubt):
        if search := await run_in_thread(loop, partial(steps.start_search, operation_id)):
            with search.capture_failure():
                search.set_result(await run_lookup(loop, partial(find, search.attempt)))
            await run_in_thread(loop, partial(steps.store_search, search))
    return await run_in_thread(loop, steps.build_result)


class _Search:
    """One call of `find`."""

    def __init__(self, doubt: Doubt, attempt: Attempt, build_lookup: Callable[[object], Lookup]) -> None:
        self.doubt, self.attempt, self.build_lookup = doubt, attempt, build_lookup
        self.lookup, self.started_at = Lookup.unknown(), time.monotonic()

    def set_result(self, lookup_result: object) -> None:
        self.lookup = self.build_lookup(lookup_result)

    @contextmanager
    def capture_failure(self) -> Iterator[None]:
        """Sets `current()`, and logs an exception of the block instead of raising it."""
        outer_attempt = current_attempt.get()
        try:
            current_attempt.set(self.attempt)
            with CaptureException() as capture:
                yield
        finally:
            # An abandoned coroutine is closed in another context, whose `current_attempt` must not change.
            if current_attempt.get() is self.attempt:
                current_attempt.set(outer_attempt)
        if capture.error:
            error_name = type(capture.error).__qualname__
            _log.log_warning("%r stays in doubt: its lookup raised %s", self.attempt.operation_id, error_name)


class _Sweep:
    """The steps of one sweep. Every method blocks on the journal. `bound_args` has the receiver of a bound method."""

    def __init__(self, config: GuardConfig, bound_args: tuple[object, ...]) -> None:
        self.handle = config.get_handle()
        selection = config.envelope_builder.describe_calls(bound_args)
        self.list_unfinished = partial(list_unfinished, self.handle, *selection)
        self.converter, self.self_class = config.result_converter, config.get_self_class(bound_args)
        self.deadline_by_id: dict[str, float | None] = {}
        self.succeeded_ids: list[str] = []

    def list_in_doubt(self) -> list[str]:
        rows = self.list_unfinished()
        self.deadline_by_id = {id: deadline for id, is_in_doubt, deadline in rows if is_in_doubt}
        return list(self.deadline_by_id)

    def start_search(self, operation_id: str) -> _Search | None:
        """Returns None if the operation is no longer in doubt, or if its worker is alive."""
        if not (doubt := Doubt.read(self.handle, operation_id)):
            return None
        attempt = build_attempt(operation_id, doubt.attempt, doubt.key, self.deadline_by_id[operation_id])
        build_lookup = partial(self.converter.build_lookup, self_class=self.self_class, operation_id=operation_id)
        return _Search(doubt, attempt, build_lookup)

    def store_search(self, search: _Search) -> None:
        if stored := search.doubt.settle(search.lookup):
            _log.log_outcome(stored, started_at=search.started_at)
            if stored.is_success:
                self.succeeded_ids.append(search.attempt.operation_id)

    def build_result(self) -> SweepResult:
        """Lists the operations again, because workers have stored outcomes and claims during the lookups."""
        rows = self.list_unfinished()
        released_ids = [id for id, is_in_doubt, _ in rows if not is_in_doubt]
        return SweepResult(self.succeeded_ids, released_ids, [id for id, is_in_doubt, _ in rows if is_in_doubt])
