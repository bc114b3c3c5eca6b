"""Lets a type checker match `succeeded`, `dump`, `load` and `find` to the function. Not imported at run time."""

# ruff: noqa: PYI001 - `_journal` imports these type variables

from collections.abc import Awaitable, Callable, Coroutine, Iterable
from datetime import timedelta
from typing import Any, Generic, Protocol, TypeAlias, TypedDict, overload

from typing_extensions import ParamSpec, TypeVar

from ._lookup import Absent, Declined, Found

class Unspecified(Any):  # type: ignore[misc]
    """The result type if no option specifies it. `Any` itself would erase the function's return annotation."""

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
Result = TypeVar("Result", default=Unspecified)

SyncLookupResult: TypeAlias = Found[R] | Absent | Declined | None
LookupResult: TypeAlias = SyncLookupResult[R] | Awaitable[SyncLookupResult[R]]
Coro: TypeAlias = Coroutine[Any, Any, R]

class OtherOptions(TypedDict, total=False):
    ignore: Iterable[str]
    payload: Callable[..., object] | None
    action: str | None
    not_applied: Iterable[type[Exception]]
    declined: Iterable[type[Exception]]
    timeout: float | timedelta | None
    repeat_after: timedelta | None
    wait: float
    keep_payload: bool

class FindWithAnyArguments(Protocol[R_co]):
    def __call__(self, *args: object) -> LookupResult[R_co]: ...

class Decorator(Generic[Result]):
    """Decorates a function that returns `Result`."""

    @overload
    def __call__(self: Decorator[Unspecified] | Decorator[object], function: Callable[P, R]) -> Callable[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, Coro[Result]]) -> Callable[P, Coro[Result]]: ...
    @overload
    def __call__(self, function: Callable[P, Result]) -> Callable[P, Result]: ...

class DecoratorWithFind(Generic[P, Result]):
    """Decorates a function that returns `Result`, and has the same parameters as its `find`."""

    @overload
    def __call__(self: DecoratorWithFind[P, Unspecified], function: Callable[P, R]) -> Callable[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, function: Callable[P, Coro[Result]]) -> Callable[P, Coro[Result]]: ...
    @overload
    def __call__(self, function: Callable[P, Result]) -> Callable[P, Result]: ...
