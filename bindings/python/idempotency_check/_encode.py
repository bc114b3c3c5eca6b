"""Encodes Python values as JSON values."""

import dataclasses
import json
import math
import sys
from collections.abc import Mapping
from collections.abc import Set as AbstractSet
from enum import Enum
from typing import Any

from ._duration import format_duration

dumps = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, check_circular=False).encode

# The field that tags an object in a receipt with its class, if several classes of a union would match.
CLASS_FIELD = "__class__"


def is_instance_of(value: object, module_name: str, class_name: str) -> bool:
    """Does not import the module. If the module was never imported, the class has no instances."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def is_model(value: object) -> bool:
    return is_instance_of(value, "pydantic.main", "BaseModel")


def is_dataclass(value: object) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def has_named_fields(value: object) -> bool:
    return is_model(value) or is_dataclass(value) or (isinstance(value, tuple) and hasattr(value, "_fields"))


def get_fields(value: Any) -> dict[str, Any]:
    """`value` is a dataclass or a pydantic model."""
    if is_model(value):
        return dict(value)
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def is_flat(value: object) -> bool:
    """Returns whether `value` is a simple scalar, or a dict of those. Such a value needs no encoding or traversal."""
    if type(value) is not dict:
        return _is_simple_scalar(value)
    for key, item in value.items():
        if type(key) is not str or not (key.isascii() and _is_simple_scalar(item)):
            return False
    return True


def _is_simple_scalar(value: Any) -> bool:
    value_type = type(value)
    return value is None or value_type is int or value_type is bool or (value_type is str and value.isascii())


@dataclasses.dataclass
class Encoder:
    """Encodes a result. A value that is not serializable raises TypeError."""

    by_alias: bool = True
    tags_classes: bool = False

    def encode(self, value: Any) -> Any:
        if is_flat(value):
            return value
        if isinstance(value, (dict, Mapping)):
            fields = {self.encode_key(key): self.encode(item) for key, item in value.items()}
            if len(fields) != len(value):
                raise TypeError("two keys of a mapping encode to the same string")
            return fields
        if isinstance(value, Enum):
            return self.encode(value.value)
        if isinstance(value, list | tuple):
            return [self.encode(item) for item in value]
        if isinstance(value, AbstractSet):
            # Stored payload hashes depend on this order, so the sort key must remain the ASCII-escaped JSON text.
            return sorted(map(self.encode, value), key=lambda item: json.dumps(item, separators=(",", ":")))
        if isinstance(value, str):
            return _validate_text(value)
        if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        return self.encode_instance(value)

    def encode_key(self, key: object) -> str:
        encoded_key = self.encode(key)
        if not isinstance(encoded_key, str | int):
            raise TypeError(f"a key of type {type(key).__qualname__} is not supported")
        return encoded_key if isinstance(encoded_key, str) else dumps(encoded_key)

    def encode_instance(self, value: Any) -> Any:
        if is_instance_of(value, "datetime", "date") or is_instance_of(value, "datetime", "time"):
            return value.isoformat()
        if is_instance_of(value, "datetime", "timedelta"):
            return format_duration(value)
        if _is_finite_decimal(value) or is_instance_of(value, "uuid", "UUID"):
            return str(value)
        if is_instance_of(value, "pydantic.networks", "AnyUrl"):
            return str(value)
        if is_model(value):
            fields = value.model_dump(mode="json", by_alias=self.by_alias, round_trip=True)
        elif is_dataclass(value):
            fields = self.encode(get_fields(value))
        elif isinstance(value, float):
            raise TypeError(f"{value!r} is not finite")
        else:
            raise TypeError(f"the type {type(value).__qualname__} is not supported")
        if self.tags_classes and isinstance(fields, dict):
            return {CLASS_FIELD: type(value).__qualname__, **fields}
        return fields


class _ArgumentEncoder(Encoder):
    """Encodes an argument. Equal values must have the same encoding, so that they give the same id and hash."""

    def encode_instance(self, value: Any) -> Any:
        if _is_finite_decimal(value):
            return _normalize_decimal(value)
        if is_instance_of(value, "datetime", "datetime") and value.utcoffset() is not None:
            return value.astimezone(sys.modules["datetime"].timezone.utc).isoformat()
        if is_model(value):
            # `model_dump` may exclude or mask a field, and its order of a set's items differs between processes.
            return self.encode(get_fields(value))
        return super().encode_instance(value)


_ARGUMENT_ENCODER = _ArgumentEncoder()


def encode_argument(name: str, value: object) -> Any:
    try:
        return _ARGUMENT_ENCODER.encode(value)
    except (TypeError, RecursionError) as error:
        problem = error if isinstance(error, TypeError) else "the value is cyclic or too deeply nested"
        raise TypeError(
            f"the argument {name!r} cannot be serialized: {problem}; pass plain data, or list it in `ignore`"
        ) from None


def _validate_text(value: str) -> str:
    try:
        value.encode()
    except UnicodeEncodeError:
        raise TypeError("a string contains a lone surrogate") from None
    return value


def _is_finite_decimal(value: Any) -> bool:
    return is_instance_of(value, "decimal", "Decimal") and value.is_finite()


def _normalize_decimal(value: Any) -> str:
    """Removes trailing zeros, without rounding."""
    decimal = sys.modules["decimal"]
    context = decimal.Context(prec=decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)
    normalized_value = value.normalize(context)
    return format(normalized_value, "f" if abs(normalized_value.adjusted()) < 100 else "e") if normalized_value else "0"
