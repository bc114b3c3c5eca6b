"""Formats a `timedelta` as ISO 8601 seconds, such as "PT90S" or "-PT0.5S". Payload hashes depend on this format."""

import re
import sys
from typing import Any

_MICROSECONDS_PER_SECOND = 1_000_000


def format_duration(duration: Any) -> str:
    microsecond = sys.modules["datetime"].timedelta(microseconds=1)
    microseconds, remainder = divmod(duration, microsecond)
    if remainder:  # A subclass, such as that of pandas, may count nanoseconds.
        raise TypeError(f"a {type(duration).__qualname__} with a fraction of a microsecond is not supported")
    seconds, fraction = divmod(abs(microseconds), _MICROSECONDS_PER_SECOND)
    number = f"{seconds}.{fraction:06}".rstrip("0").rstrip(".")
    return f"{'-' if microseconds < 0 else ''}PT{number}S"


def parse_duration(text: str, duration_class: Any) -> Any:
    if not (match := re.fullmatch(r"(-?)PT([0-9]+)(?:\.([0-9]{1,6}))?S", text)):
        raise ValueError("expected an ISO 8601 duration in seconds")
    sign, seconds, fraction = match.groups("")
    return duration_class(microseconds=int(f"{sign}{seconds}{fraction:0<6}"))
