"""Describes an exception from a guarded function. The library decides whether it proves that there was no effect."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ._advice import has_passed_through_guard
from ._answer import NotApplied
from ._capture import CaptureException, is_from_signal_handler
from ._encode import dumps, is_instance_of
from ._native import Outcome

_STATUS_ATTRIBUTES = ["status_code", "status", "http_status"]

ErrorClasses = tuple[type[Exception], ...]


def validate_error_classes(option: str, listed_classes: Iterable[type[Exception]]) -> ErrorClasses:
    """`option` is "not_applied" or "declined"."""
    if not isinstance(listed_classes, Iterable):
        raise TypeError(f"`{option}` must be a list of exception classes, not {listed_classes!r}")
    error_classes = tuple(listed_classes)
    for error_class in error_classes:
        if not (isinstance(error_class, type) and issubclass(error_class, Exception)):
            raise TypeError(f"`{option}` must contain only subclasses of Exception, not {error_class!r}")
        # The name is compared too, because `asyncio.TimeoutError` is a separate class in Python 3.10.
        if issubclass(TimeoutError, error_class) or error_class.__name__ == "TimeoutError":
            raise TypeError(
                f"`{option}` cannot contain {error_class.__name__}, since an action that timed out may have "
                "taken effect; list only exceptions that prove that there was no effect"
            )
    return error_classes


def classify_exception(
    error: BaseException, not_applied: ErrorClasses, declined: ErrorClasses, outer_error: BaseException | None
) -> Outcome:
    """`outer_error` is the exception that the caller was already handling. It does not count as a cause of `error`."""
    name = type(error).__qualname__
    listed_classes: ErrorClasses = (NotApplied, *not_applied, *declined)
    if not isinstance(error, listed_classes):
        return Outcome.unknown(name)
    # If both lists match, the more specific class decides.
    nearest_class = next((base for base in type(error).__mro__ if base in listed_classes), None)
    is_declined = nearest_class in declined
    if isinstance(error, NotApplied) and not is_declined:
        if _is_from_handler_or_guard(error):
            return Outcome.unknown(f"{name}, which came from a signal handler or has already left a guard")
        return Outcome.not_applied(name)
    with CaptureException():
        wrapped_ids = {id(link) for link in _walk_chain(error, outer_error, follows_context=False)}
        description = {
            "name": name,
            "is_own_class_listed": nearest_class is type(error),
            "is_listed_as_declined": is_declined,
            "chain": [_describe_error(link, id(link) in wrapped_ids) for link in _walk_chain(error, outer_error)],
        }
        return Outcome.from_exception(dumps(description))
    option = "declined" if is_declined else "not_applied"
    return Outcome.unknown(f"{name} matches `{option}`, but its attributes could not be read")


def _is_from_handler_or_guard(error: BaseException) -> bool:
    """An exception from a signal handler or a nested guard does not show whether this function had an effect."""
    return has_passed_through_guard(error) or is_from_signal_handler(error)


def _walk_chain(
    error: BaseException, outer_error: BaseException | None, follows_context: bool = True
) -> Iterator[BaseException]:
    """Yields `error` and its causes, including those that `raise ... from None` suppresses."""
    visited_ids, pending = {id(error), id(outer_error)}, [error]
    while pending:
        yield (link := pending.pop())
        group_members = getattr(link, "exceptions", ())
        wrapped_errors = [
            *link.args,
            *vars(link).values(),
            *(group_members if isinstance(group_members, list | tuple) else ()),
        ]
        for cause in [link.__cause__, link.__context__ if follows_context else None, *wrapped_errors]:
            if isinstance(cause, BaseException) and id(cause) not in visited_ids:
                visited_ids.add(id(cause))
                pending.append(cause)


def _describe_error(error: BaseException, is_wrapped: bool) -> dict[str, object]:
    """Returns one item of the `chain` in the library's `ErrorDescription`."""
    response = getattr(error, "response", None)
    botocore_metadata = response.get("ResponseMetadata", {}) if isinstance(response, Mapping) else {}
    sources = [error, response]
    statuses = [getattr(source, name, None) for source in sources for name in _STATUS_ATTRIBUTES]
    statuses.append(botocore_metadata.get("HTTPStatusCode"))
    other_codes: list[object] = []
    for code in map(_get_code, sources):
        (statuses if is_instance_of(code, "http", "HTTPStatus") else other_codes).append(code)
    return {
        "classes": [error_class.__name__ for error_class in type(error).__mro__],
        "message": str(error).encode(errors="replace").decode(),
        "http_statuses": [int(status) for status in statuses if isinstance(status, int)],
        "other_codes": [int(code) for code in other_codes if isinstance(code, int)],
        "request_method": _get_request_method(error),
        "is_interruption": not isinstance(error, Exception) or _is_from_handler_or_guard(error),
        "was_redirected": any(getattr(source, "history", None) for source in sources),
        "was_retried": bool(botocore_metadata.get("RetryAttempts")),
        "is_wrapped": is_wrapped,
    }


def _get_code(source: object) -> object:
    # In aiohttp, `code` is an alias of `status` that raises a DeprecationWarning.
    return None if is_instance_of(source, "aiohttp", "ClientResponseError") else getattr(source, "code", None)


def _get_request_method(error: Any) -> str | None:
    with CaptureException():  # In httpx, `request` raises RuntimeError if the error has none.
        if isinstance(method := error.request.method, str):
            return method
    return None
