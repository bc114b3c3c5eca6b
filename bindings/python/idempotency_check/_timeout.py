"""The `timeout` option: its validation, and the cancellation of an `async def` at its deadline."""

from __future__ import annotations

import sys
import traceback
from datetime import timedelta
from types import TracebackType
from typing import TYPE_CHECKING, Any, final

if TYPE_CHECKING:
    from asyncio import Task

# A claim stores its deadline in whole milliseconds.
_MIN_TIMEOUT_SECONDS = 0.001
_TIMEOUT_MESSAGE = "the guarded function was cancelled at its deadline, and may have taken effect"


def convert_timeout(timeout: object) -> float | None:
    """Returns `timeout` in seconds."""
    if timeout is None:
        return None
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"`timeout` must be a number of seconds or a timedelta, not {timeout!r}")
    if not seconds >= _MIN_TIMEOUT_SECONDS:
        raise ValueError(f"`timeout` must be at least {_MIN_TIMEOUT_SECONDS} seconds, not {timeout!r}")
    return seconds


@final
class AsyncioTimeout:
    """Cancels `task` after `seconds`, and converts that cancellation into TimeoutError.

    Python 3.10 has no `asyncio.timeout`, and its `wait_for` would run the function in another task.
    """

    def __init__(self, task: Task[object], cancelled_error: type[BaseException], seconds: float) -> None:
        self.task, self.cancelled_error, self.seconds = task, cancelled_error, seconds
        self.has_expired = False

    def __enter__(self) -> None:
        if sys.version_info >= (3, 11):
            self.initial_cancel_count = self.task.cancelling()
        self.timer = self.task.get_loop().call_later(self.seconds, self._cancel_task)

    def __exit__(self, error_class: object, error: BaseException | None, error_traceback: object) -> None:
        self.timer.cancel()
        if not self.has_expired:
            return
        if sys.version_info >= (3, 11):
            has_other_cancellation = self.task.uncancel() > self.initial_cancel_count
        else:
            has_other_cancellation = self._has_interrupted_cleanup(error)
        if isinstance(error, self.cancelled_error) and not has_other_cancellation:
            raise TimeoutError(_TIMEOUT_MESSAGE) from error

    def _cancel_task(self) -> None:
        self.has_expired = True
        self.task.cancel()

    def _has_interrupted_cleanup(self, error: BaseException | None) -> bool:
        """Returns whether `error` arrived while the function was handling an earlier cancellation.

        Python 3.10 does not count cancellations. The frames are compared, because a child task's cancellation is a
        `__context__` too.
        """
        if not (error and isinstance(earlier := error.__context__, self.cancelled_error) and earlier.__traceback__):
            return False
        handler_frame = earlier.__traceback__.tb_frame
        return any(frame is handler_frame for frame, _ in traceback.walk_tb(error.__traceback__))


@final
class TrioTimeout:
    """Converts the expiry of a `trio.CancelScope` into TimeoutError."""

    def __init__(self, cancel_scope: Any) -> None:
        self.cancel_scope = cancel_scope

    def __enter__(self) -> None:
        self.cancel_scope.__enter__()

    def __exit__(self, error_class: object, error: BaseException | None, error_traceback: TracebackType | None) -> None:
        self.cancel_scope.__exit__(error_class, error, error_traceback)
        if self.cancel_scope.cancelled_caught:
            raise TimeoutError(_TIMEOUT_MESSAGE) from error
