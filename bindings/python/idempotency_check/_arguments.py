"""Builds a call's envelope from its arguments: the operation id, the payload and the action name."""

from collections.abc import Iterable, Iterator, Mapping
from collections.abc import Set as AbstractSet
from functools import partial
from inspect import Parameter, Signature
from typing import Any

from ._action import Action, list_other_templates
from ._encode import dumps, encode_argument, get_fields, has_named_fields, is_flat
from ._introspection import Function, get_function_name, get_signature
from ._native import Envelope, Template, compute_hash_suffix, encode_plain_json

Path = tuple[str, ...]


class EnvelopeBuilder:
    def __init__(
        self,
        function: Function,
        id_template: str,
        namespace: str | None,
        ignored_names: list[str],
        payload_function: Function | None,
        action_name: str | None,
    ) -> None:
        self.template, self.id_template, self.namespace = Template(id_template, namespace), id_template, namespace
        self.ignored_names, self.payload_function = ignored_names, payload_function
        parameters = get_signature(function).parameters.values()
        # The annotations are removed, because they may not be picklable.
        self.signature = Signature([parameter.replace(annotation=Parameter.empty) for parameter in parameters])
        self.parameter_names = [parameter.name for parameter in parameters]
        self.parameter_name_set = set(self.parameter_names)
        self.action = Action(function, self.parameter_names, action_name)
        names_by_kind = {parameter.kind: parameter.name for parameter in parameters}
        self.has_simple_signature = names_by_kind.keys() <= {Parameter.POSITIONAL_OR_KEYWORD}
        self.kwargs_name = names_by_kind.get(Parameter.VAR_KEYWORD)

        self.id_paths = [tuple(path.split(".")) for path in self.template.get_paths()]
        # The paths that the id reads and that the payload may lack.
        self.extra_id_paths = [path for path in self.id_paths if payload_function or path[0] in ignored_names]
        self.payload_names, self.payload_takes_kwargs = _inspect_payload_function(payload_function)
        for name in [*(path[0] for path in self.id_paths), *ignored_names, *self.payload_names]:
            if self.kwargs_name is None and name not in self.parameter_names:
                raise TypeError(f"{get_function_name(function)} has no parameter {name!r}")

    def build_envelope(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Envelope:
        arguments = self._bind_arguments(args, kwargs)
        action_name, is_explicit = self.action.get_name(arguments), self.action.is_explicit
        if self.payload_function:
            payload_arguments = {
                name: value
                for name, value in arguments.items()
                if self.payload_takes_kwargs or name in self.payload_names
            }
            raw_payload = self.payload_function(**payload_arguments)
            payload = encode_argument("payload", raw_payload)
        else:
            raw_payload = arguments
            if self.ignored_names:
                raw_payload = {name: value for name, value in arguments.items() if name not in self.ignored_names}
            if not self.extra_id_paths and (payload_json := encode_plain_json(raw_payload)):
                return self.template.seal_call(payload_json, None, action_name, is_explicit, None)
            payload = {name: encode_argument(name, value) for name, value in raw_payload.items()}

        # In an ignored argument, such as `self`, only the values that the id reads must be serializable.
        extra_values = {path: _encode_value_at(path, arguments) for path in self.extra_id_paths}
        id_arguments = _nest_values(extra_values) if self.payload_function else payload | _nest_values(extra_values)
        id_only_values = {
            path: dumps(value) for path, value in extra_values.items() if _get_value_at(path, payload) != value
        }
        collect = partial(self._collect_discriminators, arguments, raw_payload, id_only_values)
        return self.template.seal_call(dumps(id_arguments), dumps(payload), action_name, is_explicit, collect)

    def describe_calls(self, bound_args: tuple[object, ...]) -> tuple[Template, str, str, list[Template]]:
        """Returns the arguments with which `list_unfinished` selects the calls that begin with `bound_args`."""
        arguments = dict(zip(self.parameter_names, bound_args))
        known_values = {path: _encode_value_at(path, arguments) for path in self.id_paths if path[0] in arguments}
        action_name = self.action.get_name(arguments) if arguments else self.action.name
        other_sources = list_other_templates(action_name, self.namespace, self.id_template)
        other_templates = [Template(source, self.namespace) for source in other_sources]
        return self.template, dumps(_nest_values(known_values)), action_name, other_templates

    def _bind_arguments(self, args: tuple[object, ...], kwargs: dict[str, object]) -> dict[str, Any]:
        arguments: dict[str, Any] = dict(zip(self.parameter_names, args), **kwargs)
        # `Signature.bind` takes a fifth of the time of a repeated call, and most calls pass every argument.
        has_every_argument = len(args) + len(kwargs) == len(self.parameter_names) and (
            not kwargs or arguments.keys() == self.parameter_name_set
        )
        if self.has_simple_signature and has_every_argument:
            return arguments
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = bound.arguments
        kwargs_name = self.kwargs_name
        if (
            kwargs_name
            and kwargs_name not in self.ignored_names
            and arguments[kwargs_name].keys().isdisjoint(arguments)
        ):
            arguments.update(arguments.pop(kwargs_name))
        return arguments

    def _collect_discriminators(
        self, arguments: dict[str, Any], raw_payload: object, id_only_values: dict[Path, str]
    ) -> tuple[set[Path], dict[Path, str]]:
        """Returns what distinguishes two calls with equal payloads. The runtime hashes that into the action name."""
        used_names = [*self.payload_names, *(path[0] for path in self.extra_id_paths)]
        argument_classes = [
            (name, type(arguments[name]).__qualname__) for name in used_names if has_named_fields(arguments.get(name))
        ]
        return {*argument_classes, *_iterate_class_paths(raw_payload, ())}, id_only_values


def _inspect_payload_function(payload_function: Function | None) -> tuple[list[str], bool]:
    """Returns the names of the function's parameters, and whether it has `**kwargs`."""
    parameters = get_signature(payload_function).parameters if payload_function else {}
    kinds = {name: parameter.kind for name, parameter in parameters.items()}
    takes_kwargs = Parameter.VAR_KEYWORD in kinds.values()
    takes_args = Parameter.VAR_POSITIONAL in kinds.values()
    if Parameter.POSITIONAL_ONLY in kinds.values() or (takes_args and not takes_kwargs):
        raise TypeError("`payload` must accept keyword arguments, as in lambda invoice, cents: ...")
    keyword_kinds = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    return [name for name, kind in kinds.items() if kind in keyword_kinds], takes_kwargs


def _get_value_at(path: Path, value: Any) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
    return value


def _encode_value_at(path: Path, arguments: dict[str, Any]) -> Any:
    return encode_argument(".".join(path), _get_value_at(path, arguments))


def _nest_values(values: dict[Path, Any]) -> dict[str, Any]:
    """Returns nested dicts that have each value at its path."""
    root: dict[str, Any] = {}
    # Longer paths come first, so that a value replaces its descendants and is never mutated.
    for path in sorted(values, key=len, reverse=True):
        parent = root
        for name in path[:-1]:
            parent = parent.setdefault(name, {})
        parent[path[-1]] = values[path]
    return root


def _iterate_class_paths(value: Any, path: Path) -> Iterator[Path]:
    """Yields the path of each dataclass, model and named tuple in `value`, followed by its class name."""
    if is_flat(value):
        return
    if has_named_fields(value):
        yield (*path, type(value).__qualname__)
    for key, child in _get_children(value):
        segment = key if type(key) is str else compute_hash_suffix(dumps([encode_argument("key", key)]))
        yield from _iterate_class_paths(child, (*path, segment))


def _get_children(value: Any) -> Iterable[tuple[object, object]]:
    """Returns pairs of a key and a child. A set's item is its own key."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple):
        return ((str(index), item) for index, item in enumerate(value))
    if isinstance(value, AbstractSet):
        return ((item, item) for item in value)
    return get_fields(value).items() if has_named_fields(value) else ()
