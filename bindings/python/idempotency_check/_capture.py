"""Catches any exception from user code, except an exception that a signal handler raised."""

from types import FrameType
from typing import final


@final
class CaptureException:
    """A context manager that suppresses an exception, and saves it in `error`."""

    error: Exception | None = None

    def __enter__(self) -> "CaptureException":
        return self

    def __exit__(self, error_class: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception) or is_from_signal_handler(error):
            return False
        self.error = error
        return True


def is_from_signal_handler(error: BaseException) -> bool:
    """A handler may raise any class, so it is recognized by its `frame` argument, which is the frame of its caller."""
    traceback = error.__traceback__
    while traceback and traceback.tb_next:
        if _has_reference_to_caller(traceback.tb_next.tb_frame, traceback.tb_frame):
            return True
        traceback = traceback.tb_next
    return False


def _has_reference_to_caller(frame: FrameType, caller: FrameType) -> bool:
    local_values = list(frame.f_locals.values())
    # A handler may receive the frame in `*args`.
    tuple_items = [item for value in local_values if type(value) is tuple for item in value]
    return any(value is caller for value in local_values + tuple_items)
