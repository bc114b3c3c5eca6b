"""The results of a lookup, and the current attempt."""

from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any, Generic, NamedTuple, TypeVar

from ._native import validate_seconds

R_co = TypeVar("R_co", covariant=True)


@dataclass(frozen=True)
class Found(Generic[R_co]):
    """`find` found the effect. `result` is the value that the function would have returned."""

    result: R_co


@dataclass(frozen=True)
class Absent:
    """`find` found no effect, or only a request that has failed permanently.

    `after` is the maximum time for a request to take effect and appear in the search. An earlier absence is ignored.
    """

    after: timedelta

    def __post_init__(self) -> None:
        convert_to_seconds("after", self.after)


@dataclass(frozen=True)
class Declined:
    """`find` found that the provider has finally refused the request with this key. The next attempt gets a new key.

    `after` is as for `Absent`, because another request of the attempt may still be in flight.
    """

    after: timedelta

    def __post_init__(self) -> None:
        convert_to_seconds("after", self.after)


def convert_to_seconds(parameter: str, duration: timedelta) -> float:
    if not isinstance(duration, timedelta):
        raise TypeError(f"`{parameter}` must be a timedelta, as in timedelta(minutes=10)")
    validate_seconds(parameter, duration.total_seconds())
    return duration.total_seconds()


class _AttemptTuple(NamedTuple):
    operation_id: str
    attempt: int
    # `Any` allows None, which only `find` can get: for a claim by version 0.2, the proxy or the hook.
    key: str | Any


class Attempt(_AttemptTuple):
    """One attempt of an operation. `key` is the idempotency key to send to the provider.

    `deadline` is None unless the claim had a `timeout`. It is not an item, because callers unpack the three items.
    """

    deadline: datetime | None = None


def build_attempt(operation_id: str, number: int, key: str | None, deadline: float | None) -> Attempt:
    """`deadline` is a Unix time."""
    attempt = Attempt(operation_id, number, key)
    if deadline is not None:
        attempt.deadline = datetime.fromtimestamp(deadline, timezone.utc)
    return attempt


current_attempt: ContextVar[Attempt | None] = ContextVar("idempotency_check", default=None)


def current() -> Attempt:
    """Returns the running attempt inside a guarded function, and the in-doubt attempt inside `find`."""
    if attempt := current_attempt.get():
        return attempt
    raise RuntimeError("current() works only inside a guarded function or its `find`, and on their thread or task")
