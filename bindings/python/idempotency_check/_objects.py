"""Reads a result that is not serializable, such as an SDK's response: views to classify, and a summary to store."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from typing import Any

from ._capture import CaptureException
from ._encode import Encoder, get_fields, has_named_fields, is_dataclass, is_flat, is_model
from ._native import is_judged_field

_SUMMARY_FIELDS = ["id", "status", "status_code"]
_MAX_SUMMARY_FIELD_CHARS = 1000
# `dir` does not list the attributes that a `__getattr__` provides, so these names are always tried.
_COMMON_INDICATOR_NAMES = ["ok", "success", "error", "errors", "status", "status_code", "state", "returncode"]


def build_views(result: object) -> list[Any]:
    """Returns the JSON values to search for failure indicators. They may contain secrets, and are never stored."""
    views = [_ViewEncoder().encode(result)]
    if not isinstance(result, str | bytes | Enum) and type(result) not in (dict, list):
        views.append(_ViewEncoder().encode_indicator_attributes(result))
    # requests and httpx cache the body in `_content`. Their public `content` could block on the network.
    if hasattr(result, "status_code") and isinstance(body := getattr(result, "_content", None), bytes):
        views.append(body.decode(errors="replace"))
    return views


def build_partial_receipt(result: object) -> Any:
    """Encodes the serializable parts of `result`, and replaces each other part with its `summarize_object`."""
    return _PartialReceiptEncoder().encode(result)


def summarize_object(value: object) -> Any:
    """Returns an object's id and status, or else its class, as in "<StreamingBody>". Other fields may be secrets."""
    summary = {}
    for name in _SUMMARY_FIELDS:
        with CaptureException():
            field = Encoder().encode(_get_field(value, name))
            if isinstance(field, str | int) and len(str(field)) <= _MAX_SUMMARY_FIELD_CHARS:
                summary[name] = field
    return summary or _format_placeholder(value)


def is_sdk_mapping(value: object) -> bool:
    """Some SDKs derive their response classes from `dict`."""
    return isinstance(value, Mapping) and type(value).__module__ not in ("builtins", "collections")


def walk_values(result: object) -> Iterator[object]:
    """Yields `result` and every value inside its containers and dataclasses, except the flat ones."""
    visited_ids, pending = set(), [result]
    while pending:
        value = pending.pop()
        if id(value) in visited_ids or is_flat(value):
            continue
        visited_ids.add(id(value))
        yield value
        if isinstance(value, dict):
            pending += dict.values(value)
        elif isinstance(value, list | tuple | set | frozenset):
            pending += value
        elif is_dataclass(value):
            pending += get_fields(value).values()


class _CycleSafeEncoder(Encoder):
    def __init__(self) -> None:
        super().__init__()
        self.ancestor_ids: set[int] = set()

    def encode(self, value: Any) -> Any:
        if is_flat(value):
            return value
        if id(value) in self.ancestor_ids:
            return _format_placeholder(value)
        self.ancestor_ids.add(id(value))
        try:
            return self.encode_node(value)
        finally:
            self.ancestor_ids.remove(id(value))

    def encode_node(self, value: Any) -> Any:
        return super().encode(value)


class _PartialReceiptEncoder(_CycleSafeEncoder):
    def encode_node(self, value: Any) -> Any:
        if not is_sdk_mapping(value):
            with CaptureException():
                return super().encode_node(value)
        return summarize_object(value)


class _ViewEncoder(_CycleSafeEncoder):
    """Raises if a part of the value cannot be read, since that part may be a failure indicator."""

    def encode_node(self, value: Any) -> Any:
        if isinstance(value, BaseException):
            return {"error": _format_placeholder(value)}
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, str) and not isinstance(value, Enum):
            return value.encode(errors="replace").decode()
        if isinstance(value, Mapping):
            return {self.encode_key(key): self.encode(item) for key, item in value.items()}
        if has_named_fields(value):
            return self.encode_node(get_fields(value) if is_model(value) or is_dataclass(value) else value._asdict())
        return super().encode_node(value)

    def encode_key(self, key: object) -> str:
        return str(self.encode(key))

    def encode_instance(self, value: Any) -> Any:
        with CaptureException():
            return super().encode_instance(value)
        if hasattr(type(value), "to_dict"):
            return self.encode(value.to_dict())
        return self.encode_indicator_attributes(value) or _format_placeholder(value)

    def encode_indicator_attributes(self, value: Any) -> dict[str, Any]:
        value_class: type = type(value)
        names = [*_get_class_indicator_names(value_class), *_filter_indicator_names(getattr(value, "__dict__", ()))]
        fields = {name: _get_field(value, name) for name in names}
        return {name: self.encode(field) for name, field in fields.items() if field is not None}


@functools.lru_cache(maxsize=256)
def _get_class_indicator_names(value_class: type) -> list[str]:
    return [*_COMMON_INDICATOR_NAMES, *_filter_indicator_names(dir(value_class))]


def _filter_indicator_names(names: Iterable[str]) -> list[str]:
    """Returns the public names that can hold a failure indicator, other than the common ones."""
    return [
        name
        for name in names
        if not name.startswith("_") and name not in _COMMON_INDICATOR_NAMES and is_judged_field(name)
    ]


def _get_field(value: Any, name: str) -> object:
    """Returns `value[name]`, or else the attribute `name`, or else None."""
    # Some objects, such as Slack's response, have keys without being a Mapping.
    if all(hasattr(type(value), method) for method in ["__contains__", "__getitem__", "get"]) and name in value:
        return value[name]
    try:
        attribute = getattr(value, name)
    except (AttributeError, KeyError):  # A `__getattr__` that indexes a dict raises KeyError.
        return None
    return None if callable(attribute) else attribute


def _format_placeholder(value: object) -> str:
    return f"<{type(value).__qualname__}>"
