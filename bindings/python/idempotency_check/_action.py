"""Derives the action name, which keeps one function from getting the receipt of another."""

import functools
import os

from ._introspection import Function, get_class_name, get_function_name, get_implementation

_HINT = 'pass a unique name to `guard`, as in action="refund"'

# Maps a function name, a namespace and an id template to the first source file that guarded them.
_source_file_by_action: dict[tuple[str, str | None, str], str] = {}


class Action:
    """`explicit_name` is the `action` option. The native runtime appends the hash."""

    def __init__(self, function: Function, parameter_names: list[str], explicit_name: str | None) -> None:
        self.is_explicit = explicit_name is not None
        self.name = explicit_name or get_function_name(function)
        self.method_name = self.name.rpartition(".")[2]
        is_method = not self.is_explicit and parameter_names[:1] in (["self"], ["cls"])
        self.receiver_parameter = parameter_names[0] if is_method else None

    def get_name(self, arguments: dict[str, object]) -> str:
        """Subclasses may inherit one guarded method, so a method's name uses the class of its `self` or `cls`."""
        if self.receiver_parameter is None:
            return self.name
        return f"{get_class_name(arguments[self.receiver_parameter])}.{self.method_name}"


def ensure_unique_name(function: Function, namespace: str | None, template: str) -> None:
    """Raises TypeError if the name of `function` could also be the name of another action."""
    name = get_function_name(function)
    inner_function = function
    while isinstance(inner_function, functools.partial):
        if inner_function.args or inner_function.keywords:
            raise TypeError(f"every partial of {name} has the same action name, whatever arguments it binds; {_HINT}")
        inner_function = inner_function.func

    # A notebook has no `__file__`, and may redefine its function in any cell.
    if source_file := getattr(get_implementation(function), "__globals__", {}).get("__file__"):
        first_file = _source_file_by_action.setdefault((name, namespace, template), source_file)
        if first_file != source_file and os.path.realpath(first_file) != os.path.realpath(source_file):
            raise TypeError(f"{first_file} already guards a function named {name} with the id {template!r}; {_HINT}")


def list_other_templates(name: str, namespace: str | None, template: str) -> list[str]:
    """Returns the id templates of this process's other functions that have the same name and namespace."""
    return [
        other_template
        for other_name, other_namespace, other_template in _source_file_by_action.copy()
        if (other_name, other_namespace) == (name, namespace) and other_template != template
    ]
