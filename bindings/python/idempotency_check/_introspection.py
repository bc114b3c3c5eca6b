"""Inspects a guarded function: its signature, its name and its kind."""

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format

Function = Callable[..., Any]


def get_signature(function: Function) -> inspect.Signature:
    """Evaluates no annotation, since one may name a class that is not defined yet."""
    if sys.version_info >= (3, 14):
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def get_return_type(function: Function) -> Any:
    """Evaluates only the return annotation, since the others may use names that only a type checker imports."""
    annotation = get_signature(function).return_annotation
    if annotation is inspect.Signature.empty:
        return Any
    stub = types.SimpleNamespace(__annotations__={"return": annotation}, __wrapped__=get_implementation(function))
    return typing.get_type_hints(stub)["return"]


def get_implementation(function: Function) -> Function:
    """Returns the function whose code runs when a partial or a callable object is called."""
    function = _unwrap_partial(function)
    return function if inspect.isroutine(function) else type(function).__call__


def get_function_name(function: Function) -> str:
    """Returns a name such as `pay`, or `Refund.run` for a function in a class."""
    function = _unwrap_partial(function)
    name: str = getattr(function, "__name__", type(function).__name__)
    if inspect.ismethod(function):
        return f"{get_class_name(function.__self__)}.{name}"
    class_name = _strip_local_scopes(getattr(function, "__qualname__", "")).rpartition(".")[0]
    return f"{class_name}.{name}" if class_name else name


def get_class_name(receiver: object) -> str:
    """`receiver` is a method's `self` or `cls`."""
    return _strip_local_scopes((receiver if isinstance(receiver, type) else type(receiver)).__qualname__)


def is_async(function: Function) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(get_implementation(function))


def is_wrapper(function: Function) -> bool:
    layers = [function, _unwrap_partial(function), get_implementation(function)]
    return any(hasattr(layer, "__wrapped__") for layer in layers)


def is_generator(function: Function) -> bool:
    implementation = get_implementation(function)
    return inspect.isgeneratorfunction(implementation) or inspect.isasyncgenfunction(implementation)


def _strip_local_scopes(qualified_name: str) -> str:
    """Removes the enclosing functions and comprehensions, such as `main.<locals>.`."""
    return qualified_name.rpartition(">.")[2]


def _unwrap_partial(function: Function) -> Function:
    while isinstance(function, functools.partial):
        function = function.func
    return function
