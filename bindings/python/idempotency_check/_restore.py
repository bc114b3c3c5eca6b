"""Converts JSON values back into the type that a return annotation declares."""

import dataclasses
import json
import sys
import types
import typing
from collections import abc
from collections.abc import Callable, Mapping
from enum import Enum
from functools import partial
from typing import Any

from ._capture import CaptureException
from ._duration import parse_duration
from ._encode import CLASS_FIELD, dumps, is_dataclass, is_model

_PLAIN_TYPES = (dict, str, int, bool, float, list, types.NoneType)
_CONTAINER_CLASSES: dict[object, type] = {
    **dict.fromkeys([list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable], list),
    **dict.fromkeys([set, abc.Set, abc.MutableSet], set),
    **dict.fromkeys([dict, abc.Mapping, abc.MutableMapping], dict),
    frozenset: frozenset,
    tuple: tuple,
}


class RestoreError(TypeError):
    """A receipt cannot be converted to the result. The message names types, and never a value."""


def redact_error(error: Exception) -> RestoreError:
    """Keeps the traceback of `error`, but no message or cause that could quote the receipt."""
    is_safe = type(error) is RestoreError
    message = str(error) if is_safe else f"{type(error).__qualname__} (message omitted: it may quote the receipt)"
    return RestoreError(message).with_traceback(error.__traceback__)


@dataclasses.dataclass(slots=True)
class Restorer:
    """The methods raise an exception, of any class, if the value does not match the type hint."""

    # The class that `Self` refers to.
    self_class: type
    # Rejects a value that matches two classes of a union. Otherwise the first match is used.
    is_strict: bool = False
    # The conversion function for each type variable in scope.
    type_variables: Mapping[object, Callable[[Any], Any]] | None = None

    def restore_value(self, value: Any, hint: Any) -> Any:
        if hint is Any or hint is object:
            return value
        if hint in _PLAIN_TYPES:
            return _expect_type(value, (int, float) if hint is float else (hint,))
        if isinstance(hint, typing.TypeVar):
            return self.type_variables[hint](value) if self.type_variables and hint in self.type_variables else value
        origin, type_arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if origin is typing.Literal:
            literals = {dumps(item.value if isinstance(item, Enum) else item): item for item in type_arguments}
            return literals[dumps(value)]
        if origin in (typing.Union, types.UnionType):
            return self._restore_union(value, type_arguments)
        if origin is typing.Annotated:
            return self.restore_value(value, type_arguments[0])
        if origin in _CONTAINER_CLASSES:
            return self._restore_container(value, _CONTAINER_CLASSES[origin], type_arguments)
        if isinstance(origin, type):
            return self._enter_generic(origin, type_arguments)._restore_instance(value, origin)
        # `Self` is matched by name, because in Python 3.10 it comes from `typing_extensions`.
        if getattr(hint, "_name", None) == "Self":
            return self.restore_value(value, self.self_class)
        if isinstance(hint, typing.NewType):
            return self.restore_value(value, hint.__supertype__)
        # The hint is an alias from a `type` statement.
        return self._enter_generic(origin, type_arguments).restore_value(value, origin.__value__)

    def _enter_generic(self, generic: Any, type_arguments: tuple[Any, ...]) -> "Restorer":
        """Returns a restorer for the body of a class or an alias, with its parameters bound to `type_arguments`."""
        parameters = getattr(generic, "__parameters__", ())
        type_variables = {
            parameter: partial(self.restore_value, hint=hint)
            for parameter, hint in zip(parameters, type_arguments, strict=False)
        }
        self_class = generic if isinstance(generic, type) else self.self_class
        inner_restorer = Restorer(self_class, self.is_strict, type_variables)
        inherited: dict[object, Callable[[Any], Any]] = {}
        for base in getattr(generic, "__orig_bases__", ()):
            if origin := typing.get_origin(base):
                inherited.update(inner_restorer._enter_generic(origin, typing.get_args(base)).type_variables or {})
        return dataclasses.replace(inner_restorer, type_variables={**inherited, **type_variables})

    def _restore_union(self, value: Any, members: tuple[Any, ...]) -> Any:
        matches = []
        for member in members:
            with CaptureException():
                matches.append(self.restore_value(value, member))
            if matches and not self.is_strict:
                break
        if not matches:
            raise RestoreError("the value matches no member of the union")
        if sum(is_model(match) or is_dataclass(match) for match in matches) > 1:
            raise RestoreError("the value matches several classes of the union")
        return matches[0]

    def _restore_container(self, value: Any, target_class: type, type_arguments: tuple[Any, ...]) -> Any:
        if target_class is dict:
            return self._restore_dict(value, *(type_arguments or (Any, Any)))
        items = _expect_type(value, (list,))
        has_fixed_length = target_class is tuple and type_arguments and type_arguments[-1] is not ...
        hints = type_arguments if has_fixed_length else (type_arguments[:1] or (Any,)) * len(items)
        return target_class(self.restore_value(item, hint) for item, hint in zip(items, hints, strict=True))

    def _restore_dict(self, value: Any, key_hint: Any, item_hint: Any) -> dict[Any, Any]:
        has_int_keys = isinstance(key_hint, type) and issubclass(key_hint, int)
        return {
            self.restore_value(json.loads(key) if has_int_keys else key, key_hint): self.restore_value(item, item_hint)
            for key, item in _expect_type(value, (dict,)).items()
        }

    def _restore_instance(self, value: Any, target_class: Any) -> Any:
        if issubclass(target_class, Enum):
            return target_class(tuple(value) if isinstance(value, list) else value)
        if hasattr(target_class, "model_validate_json"):
            return _build_model(_strip_class_tag(value, target_class), target_class)
        if issubclass(target_class, getattr(sys.modules.get("decimal"), "Decimal", ())):
            return target_class(str(_expect_type(value, (int, float, str))))
        if issubclass(target_class, getattr(sys.modules.get("uuid"), "UUID", ())):
            return target_class(_expect_type(value, (str,)))
        if issubclass(target_class, getattr(sys.modules.get("datetime"), "timedelta", ())):
            return parse_duration(value, target_class)
        if hasattr(target_class, "fromisoformat"):
            return target_class.fromisoformat(value)

        hints = typing.get_type_hints(target_class)
        if issubclass(target_class, tuple) and hasattr(target_class, "_fields"):
            field_hints = tuple(hints.get(name, Any) for name in target_class._fields)
            return target_class(*self._restore_container(value, tuple, field_hints))
        fields = {
            name: self.restore_value(item, hints.get(name, Any)) for name, item in _expect_type(value, (dict,)).items()
        }
        is_typed_dict = hasattr(target_class, "__required_keys__")
        return fields if is_typed_dict else _build_dataclass(_strip_class_tag(fields, target_class), target_class)


def _expect_type(value: Any, expected_types: tuple[type, ...]) -> Any:
    if type(value) not in expected_types:
        raise RestoreError(f"expected {expected_types[-1].__name__}, got {type(value).__name__}")
    return value


def _strip_class_tag(value: Any, target_class: type) -> Any:
    if not isinstance(value, dict):
        return value
    if value.get(CLASS_FIELD, target_class.__qualname__) != target_class.__qualname__:
        raise RestoreError(f"the value's class tag is not {target_class.__qualname__}")
    return {name: item for name, item in value.items() if name != CLASS_FIELD}


def _build_dataclass(fields: dict[str, Any], target_class: Any) -> Any:
    init_flags = {field.name: field.init for field in dataclasses.fields(target_class)}
    if not fields.keys() <= init_flags.keys():
        raise _make_dropped_field_error(target_class)
    instance = target_class(**{name: item for name, item in fields.items() if init_flags[name]})
    for name, is_init_field in init_flags.items():
        if not is_init_field:
            object.__setattr__(instance, name, fields[name])
    return instance


def _build_model(value: Any, target_class: Any) -> Any:
    """pydantic ignores unknown fields, so this also verifies that the model has every field of `value`."""
    first_error: Exception | None = None
    for options in [{}, {"by_alias": False, "by_name": True}]:
        with CaptureException() as capture:
            model = target_class.model_validate_json(dumps(value), **options)
            for by_alias in [True, False]:
                restored_fields = model.model_dump(mode="json", by_alias=by_alias, round_trip=True, exclude_unset=True)
                if _has_all_fields(value, restored_fields):
                    return model
        first_error = first_error or capture.error or _make_dropped_field_error(target_class)
    raise RestoreError(f"the value is not a valid {target_class.__qualname__}") from first_error


def _has_all_fields(stored: Any, restored: Any) -> bool:
    if isinstance(stored, dict):
        return isinstance(restored, dict) and all(
            name in restored and _has_all_fields(item, restored[name]) for name, item in stored.items()
        )
    if isinstance(stored, list):
        has_same_length = isinstance(restored, list) and len(stored) == len(restored)
        return has_same_length and all(map(_has_all_fields, stored, restored))
    return True


def _make_dropped_field_error(target_class: type) -> RestoreError:
    return RestoreError(f"{target_class.__qualname__} would drop a field of the receipt")
