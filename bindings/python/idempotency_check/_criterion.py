"""Validates the `succeeded` option, which declares what a success is."""

from typing import Literal

from ._introspection import Function, get_function_name, get_signature, is_async

# `True` accepts any result without a failure indicator. `None` accepts only None, which `-> None` declares.
Criterion = Function | Literal[True] | None

_HINT = """Pass one of these to `guard`:
    succeeded=lambda result: result["status"] == "paid",  # a test that only a success passes
    succeeded=True,  # any result without a failure indicator; only if every failure raises
If the function returns nothing, annotate it with `-> None` instead."""

# The second form is a quoted annotation under `from __future__ import annotations`.
_NONE_ANNOTATIONS = ("None", "'None'")


def resolve_criterion(function: Function, succeeded: object) -> Criterion:
    if succeeded is True:
        return True
    if callable(succeeded) and not is_async(succeeded):
        return succeeded
    if succeeded is not None:
        raise TypeError(f"`succeeded` must be True or a function that is not async, not {succeeded!r}. {_HINT}")
    if not _is_annotated_with_none(function):
        raise TypeError(f"the guard of {get_function_name(function)} has no success criterion. {_HINT}")
    return None


def _is_annotated_with_none(function: Function) -> bool:
    """Evaluates no annotation, since one may name a class that is not defined yet."""
    annotation = get_signature(function).return_annotation
    if isinstance(annotation, str):
        return annotation in _NONE_ANNOTATIONS
    return annotation is None or annotation is type(None)
