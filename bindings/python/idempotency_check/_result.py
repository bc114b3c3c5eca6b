"""Converts a function's result into an outcome with a receipt, and a receipt back into the result."""

import inspect
import json
from collections.abc import Iterator
from dataclasses import dataclass
from types import AsyncGeneratorType, NoneType
from typing import Any

from ._capture import CaptureException
from ._criterion import Criterion
from ._encode import Encoder, dumps, is_instance_of
from ._introspection import Function, get_return_type
from ._log import log_warning
from ._lookup import Absent, Declined, Found
from ._native import Lookup, Outcome, Receipt, encode_plain_json
from ._objects import build_partial_receipt, build_views, is_sdk_mapping, summarize_object, walk_values
from ._restore import RestoreError, Restorer

# A receipt comes from the first encoder whose output can be restored to an equal result.
_ENCODERS = [Encoder(by_alias, tags_classes) for tags_classes in [False, True] for by_alias in [True, False]]

_PLAIN_TYPES = (dict, list, str, int, bool, NoneType)

_BACKGROUND_TASK_CLASSES = [
    ("concurrent.futures", "Future"),
    ("threading", "Thread"),
    ("multiprocessing.process", "BaseProcess"),
    ("multiprocessing.pool", "ApplyResult"),
]


@dataclass
class ResultConverter:
    """In the methods, `self_class` is the class that `Self` refers to in the return annotation."""

    function: Function
    succeeded: Criterion
    dump: Function | None
    load: Function | None
    _return_type: Any = None

    def build_outcome(self, result: Any, self_class: type, operation_id: str) -> Outcome:
        """Raises only a signal handler's exception, so that the caller always gets `result`."""
        receipt_json, receipt, is_complete = self._build_receipt(result, self_class, operation_id)
        with CaptureException() as capture:
            outcome = self._classify_result(result, receipt_json, is_complete)
        if capture.error:
            outcome = Outcome.unknown(f"judging its result raised {type(capture.error).__qualname__}")
        if not outcome.is_success:
            hint = "" if callable(self.succeeded) else "; to accept such a result, pass a function as `succeeded`"
            log_warning("%r stays in doubt: %s%s", operation_id, outcome.note, hint)
        elif not is_complete and not self.load:
            log_warning(
                "a repeat of %r will raise NoResult, because the result cannot be restored from its receipt; "
                "give the function a precise return annotation, or pass `dump` and `load`",
                operation_id,
            )
        return outcome.with_receipt(receipt, is_complete)

    def build_lookup(self, lookup_result: object, self_class: type, operation_id: str) -> Lookup:
        """Converts the return value of `find`. A `Found` is judged like a result of the function."""
        if isinstance(lookup_result, Found):
            self._validate_found_result(lookup_result.result)
            return Lookup.found(self.build_outcome(ensure_finished(lookup_result.result), self_class, operation_id))
        if isinstance(lookup_result, Absent):
            return Lookup.absent(lookup_result.after.total_seconds())
        if isinstance(lookup_result, Declined):
            return Lookup.declined(lookup_result.after.total_seconds())
        if ensure_finished(lookup_result) is None:
            return Lookup.unknown()
        raise TypeError(
            "`find` must return Found(result), Absent(after=...), Declined(after=...) or None, "
            f"not a {type(lookup_result).__qualname__}"
        )

    def restore_result(self, receipt_json: str | None, is_complete: bool, self_class: type) -> Any:
        """Raises an exception, of any class, if the result cannot be restored from the receipt."""
        if self.load and receipt_json is not None:
            return self.load(json.loads(receipt_json))
        if not is_complete:
            raise RestoreError("the receipt holds only a part of the result; pass `load` to restore the result from it")
        if (return_type := self._get_return_type()) is NoneType:
            return None
        if receipt_json is None:
            raise RestoreError("the record has no receipt")
        value = json.loads(receipt_json)
        return value if self._needs_no_conversion(value) else Restorer(self_class).restore_value(value, return_type)

    def _validate_found_result(self, result: object) -> None:
        """Without this check, `Found(search(...))` would store a success when the search has no hits."""
        is_empty = result is None or (isinstance(result, str | list | tuple | dict) and not result)
        if is_empty and not callable(self.succeeded) and not (result is None and self._get_return_type() is NoneType):
            raise TypeError(
                "`find` returned an empty Found(...); return Absent or None if it found nothing, "
                "or annotate the function with `-> None` if that is its result"
            )

    def _classify_result(self, result: Any, receipt_json: str, is_complete: bool) -> Outcome:
        if (self.dump or not is_complete) and any(map(_is_unfinished, walk_values(result))):
            return Outcome.unknown("the result holds work that is still to be done")
        if self.succeeded is None and result is not None:
            return Outcome.unknown("the function is annotated with `-> None`, but the result is not None")
        views = self._iterate_views(result, receipt_json, is_complete)
        if callable(self.succeeded):
            return Outcome.from_predicate(ensure_finished(self.succeeded(result)), views)
        return Outcome.from_views(views)

    def _iterate_views(self, result: Any, receipt_json: str, is_complete: bool) -> Iterator[str]:
        """Yields the JSON texts that the library searches for failure indicators. It consumes only those it needs."""
        # A field's alias appears only in the receipt, and a property only in `build_views`.
        yield receipt_json
        if type(result) not in _PLAIN_TYPES or not is_complete or self.dump:
            yield from map(dumps, build_views(result))

    def _build_receipt(self, result: Any, self_class: type, operation_id: str) -> tuple[str, Receipt | None, bool]:
        """Returns the receipt as JSON text, the parsed receipt, and whether it holds the complete result."""
        if self.dump:
            with CaptureException() as capture:
                text = dumps(Encoder().encode(self.dump(result)))
                return text, Receipt(text), bool(self.load) or self._is_restorable(text, result, Restorer(self_class))
            error_name = type(capture.error).__qualname__
            log_warning("%r: calling `dump` or encoding its return value raised %s", operation_id, error_name)
        else:
            with CaptureException():
                if self._needs_no_conversion(result) and (plain_json := encode_plain_json(result)):
                    return plain_json, Receipt(plain_json), True
                # `load` always gets the form of the first encoder, which has no class tags.
                encoders = _ENCODERS[:1] if self.load else _ENCODERS
                for encoder in [] if any(map(is_sdk_mapping, walk_values(result))) else encoders:
                    text = dumps(encoder.encode(result))
                    if self._is_restorable(text, result, Restorer(self_class, is_strict=not encoder.tags_classes)):
                        return text, Receipt(text), True
        # If `dump` failed, a partial receipt could store the fields that `dump` was meant to omit.
        for build_fallback in [summarize_object] if self.dump else [build_partial_receipt, summarize_object]:
            with CaptureException():
                text = dumps(build_fallback(result))
                return text, Receipt(text), False
        return "null", None, False

    def _needs_no_conversion(self, value: object) -> bool:
        """Returns whether the return annotation accepts the JSON value `value` unchanged."""
        return_type = self._get_return_type()
        return return_type is Any or return_type is type(value)

    def _is_restorable(self, receipt_json: str, result: Any, restorer: Restorer) -> bool:
        return_type = self._get_return_type()
        with CaptureException():
            restored_value = restorer.restore_value(json.loads(receipt_json), return_type)
            has_same_type = (
                type(result) is type(restored_value) if return_type is Any else isinstance(result, type(restored_value))
            )
            return has_same_type and bool(restored_value == result)
        return False

    def _get_return_type(self) -> Any:
        """Evaluates the annotation lazily, because it may name a class that is defined after the function."""
        if self._return_type is None:
            with CaptureException():
                return_type = get_return_type(self.function)
                self._return_type = dict if return_type == dict[str, Any] else return_type
        return Any if self._return_type is None else self._return_type


def ensure_finished(result: Any) -> Any:
    """Returns `result`. Raises TypeError if it is an unfinished computation, such as a coroutine or a future."""
    if type(result) in (dict, str) or not _is_unfinished(result):
        return result
    if inspect.iscoroutine(result):
        result.close()
    raise TypeError(
        f"a {type(result).__name__} is an unfinished computation, not a result; guard the function that has the effect"
    )


def _is_unfinished(value: Any) -> bool:
    # Iterators from other modules are excluded, because a response or a file is also an iterator.
    is_lazy = isinstance(value, Iterator | AsyncGeneratorType) and type(value).__module__ in ("builtins", "itertools")
    is_process = is_instance_of(value, "subprocess", "Popen") or is_instance_of(value, "asyncio.subprocess", "Process")
    is_running = (is_process and value.returncode is None) or any(
        is_instance_of(value, module_name, class_name) for module_name, class_name in _BACKGROUND_TASK_CLASSES
    )
    return is_lazy or is_running or inspect.isawaitable(value)
