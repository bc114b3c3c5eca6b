"""The decorator's wrapper and validation, the driver for a synchronous call, and `reconcile`."""

import functools
import inspect
import time
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, overload

from ._answer import Answer
from ._asynchronous import run_async_call
from ._call import Call, GuardConfig
from ._introspection import Function, is_async, is_generator, is_wrapper
from ._lookup import Found
from ._native import LOOK_UP, RUN, STOP

P = ParamSpec("P")

_CONFIG_ATTRIBUTE = "_idempotency_check_config"


def wrap_function(config: GuardConfig) -> Function:
    # The wrappers capture only `config`, so that cloudpickle can send them to another process.
    def call_guarded(*args: object, **kwargs: object) -> Any:
        return run_call(config, args, kwargs)

    wrapper: Function = call_guarded
    if is_async(config.function):

        async def call_guarded_async(*args: object, **kwargs: object) -> Any:
            return await run_async_call(config, args, kwargs)

        wrapper = call_guarded_async

    setattr(functools.update_wrapper(wrapper, config.function), _CONFIG_ATTRIBUTE, config)
    return wrapper


def get_config(function: Function) -> GuardConfig | None:
    """Returns None if `function` is not guarded."""
    return getattr(function, _CONFIG_ATTRIBUTE, None)


def run_call(config: GuardConfig, args: tuple[object, ...], kwargs: dict[str, object], may_run: bool = True) -> Any:
    call = Call(config, args)
    try:
        try:
            return _run_steps(call, kwargs, may_run)
        except BaseException as error:
            call.store_failure(error)
            raise
    except BaseException as error:
        call.ensure_failure_stored(error)
        call.log_outcome()
        call.attach_advice(error)
        raise


def _run_steps(call: Call, kwargs: dict[str, object], may_run: bool) -> Any:
    config, args = call.config, call.args
    guard = call.create_guard(kwargs, may_run)
    while True:
        guard.start_decision()
        if (step := call.get_next_step()) == RUN:
            with call:
                result = config.function(*args, **kwargs)
            call.store_result(result)
            call.log_outcome()
            return result
        if step == STOP:
            return call.replay_result() if may_run else call.get_answer()
        if step == LOOK_UP and config.find:
            with call:
                lookup_result = config.find(*args, **kwargs)
            call.store_lookup_result(lookup_result)
            if call.confirm_lookup_stored() and may_run and isinstance(lookup_result, Found):
                return lookup_result.result
        else:
            time.sleep(guard.get_pause_seconds())


@overload
def reconcile(  # type: ignore[overload-overlap]
    function: Callable[P, Coroutine[Any, Any, object]], /, *args: P.args, **kwargs: P.kwargs
) -> Coroutine[Any, Any, Answer]: ...
@overload
def reconcile(function: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> Answer: ...
def reconcile(function: Function, /, *args: object, **kwargs: object) -> Any:
    """Runs `find` for one call of a guarded function if that call is in doubt. Never runs the function itself.

    Returns the answer that `check` gives afterwards. For an `async def`, await the return value.
    """
    config = get_config(function)
    if config is None or config.find is None:
        raise TypeError("`reconcile` requires a function that is guarded with `find`, followed by its arguments")
    if inspect.ismethod(function):
        args = (function.__self__, *args)
    if is_async(config.function):
        return run_async_call(config, args, kwargs, may_run=False)
    return run_call(config, args, kwargs, may_run=False)


def validate_functions(function: Function, find: Function | None, converters: list[Function | None]) -> None:
    if is_wrapper(function):
        raise TypeError(
            "the guard must be the innermost decorator, since a wrapper can retry the action or shift its arguments; "
            "move it down or, to keep a transaction inside the guard, call this from a plain function and guard that"
        )
    if is_generator(function):
        raise TypeError("a generator function has no single result; guard the function that has the effect")
    validate_find(function, find)
    if any(converter is not None and (not callable(converter) or is_async(converter)) for converter in converters):
        raise TypeError("`payload`, `dump` and `load` must be synchronous functions")


def validate_find(function: Function, find: Function | None) -> None:
    if find and is_async(find) and not is_async(function):
        raise TypeError("`find` is async, and the guarded function is not")
