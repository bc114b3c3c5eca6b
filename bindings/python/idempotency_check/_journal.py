"""The public `Journal` class."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _log
from ._action import ensure_unique_name
from ._answer import Answer, parse_answer
from ._arguments import EnvelopeBuilder
from ._call import GuardConfig
from ._criterion import Criterion, resolve_criterion
from ._encode import Encoder, dumps, encode_argument
from ._failure import validate_error_classes
from ._guard import validate_functions, wrap_function
from ._introspection import Function
from ._lookup import convert_to_seconds
from ._native import (
    ClaimOptions,
    Envelope,
    Handle,
    Stored,
    acquire_fork_pause,
    release_fork_pause,
    validate_namespace,
    validate_seconds,
)
from ._result import ResultConverter
from ._timeout import convert_timeout

if TYPE_CHECKING:
    from datetime import timedelta

    from typing_extensions import Unpack

    from ._types import Decorator, DecoratorWithFind, FindWithAnyArguments, LookupResult, OtherOptions, P, Result

Location = str | os.PathLike[str]

# A child that was forked during a write would keep the journal locked if its parent were killed.
os.register_at_fork(before=acquire_fork_pause, after_in_parent=release_fork_pause, after_in_child=release_fork_pause)


class Journal:
    """An existing journal. Threads, forked processes and the command line may use it concurrently.

    `path` is a path or a PostgreSQL URL, which is opened immediately, or a function that returns one for each call.
    `namespace` and a slash precede every id that a guard builds. The other methods take and return whole ids.
    """

    # The default is for a journal that an older version pickled.
    _namespace: str | None = None

    def __init__(
        self, path: Location | Callable[[], Location], *, lock_timeout: float = 30, namespace: str | None = None
    ) -> None:
        validate_seconds("lock_timeout", lock_timeout)
        self._namespace = _validate_namespace(namespace)
        self._source = path if callable(path) else Handle(path, lock_timeout)
        self._lock_timeout = lock_timeout
        self._handles: dict[str, Handle] = {}
        if isinstance(self._source, Handle):
            self._source.open()

    @classmethod
    def init(cls, path: Location, *, lock_timeout: float = 30, namespace: str | None = None) -> Journal:
        """Creates a journal: JSON Lines for a name that ends in `.jsonl`, or a directory for a name like `receipts`.

        Call this once, during setup. If it ran at every start, it would replace a lost journal with an empty one.
        """
        _validate_namespace(namespace)
        Handle(path, lock_timeout).init()
        return cls(path, lock_timeout=lock_timeout, namespace=namespace)

    def __repr__(self) -> str:
        source = repr(str(self._source)) if isinstance(self._source, Handle) else "<function>"
        return f"Journal({source}, namespace={self._namespace!r})" if self._namespace else f"Journal({source})"

    @overload
    def guard(
        self,
        id: str,
        *,
        succeeded: Callable[[Result], object] | Literal[True] | None = None,
        dump: Callable[[Result], object] | None = None,
        load: Callable[[Any], Result] | None = None,
        find: FindWithAnyArguments[Result] | None = None,
        **options: Unpack[OtherOptions],
    ) -> Decorator[Result]: ...
    @overload
    def guard(
        self,
        id: str,
        *,
        succeeded: Callable[[Result], object] | Literal[True] | None = None,
        dump: Callable[[Result], object] | None = None,
        load: Callable[[Any], Result] | None = None,
        find: Callable[P, LookupResult[Result]],
        **options: Unpack[OtherOptions],
    ) -> DecoratorWithFind[P, Result]: ...
    def guard(
        self,
        id: str,
        *,
        ignore: Iterable[str] = (),
        payload: Function | None = None,
        action: str | None = None,
        succeeded: Criterion = None,
        not_applied: Iterable[type[Exception]] = (),
        declined: Iterable[type[Exception]] = (),
        dump: Function | None = None,
        load: Function | None = None,
        find: Function | None = None,
        timeout: float | timedelta | None = None,
        repeat_after: timedelta | None = None,
        wait: float = 30,
        keep_payload: bool = False,
    ) -> Any:
        """Makes a function run at most once for each id. A repeat returns the first result.

        id: a template over the arguments, as in "invoice-{invoice}:pay".
        ignore: arguments that do not define the action, such as a client.
        payload: replaces `ignore`. Takes keyword arguments, and returns the data that defines the action.
        action: replaces the function's name, which keeps two functions from sharing a receipt.
        succeeded: a function that returns whether a result is a success, or True for any result without a failure
            indicator. It is required, unless the function is annotated with `-> None`.
        not_applied: exceptions that prove that there was no effect, so that a retry may run.
        declined: exceptions that are the provider's final refusal, so that a retry may run with a new key.
        dump, load: convert a result to plain data, and plain data back to a result.
        find: takes the same arguments, and searches for the effect of an in-doubt attempt. Returns Found(result),
            Absent(after=timedelta(...)), Declined(after=timedelta(...)), or None if the search is inconclusive.
        timeout: bounds one attempt, in seconds or as a timedelta. An `async def` is cancelled at the deadline. A plain
            function must itself send nothing after `current().deadline`.
        repeat_after: lets the function run again, with any arguments, once its success is this old.
        wait: how many seconds to wait for a concurrent call with the same id.
        keep_payload: stores the payload, so that a conflict can report which arguments differ.
        """
        if not isinstance(id, str) or isinstance(ignore, str):
            raise TypeError(
                "`id` must be a string and `ignore` a list, as in "
                '@journal.guard("invoice-{invoice}:pay", succeeded=is_paid, ignore=["client"])'
            )
        ignored_names = list(ignore)
        not_applied_classes = validate_error_classes("not_applied", not_applied)
        declined_classes = validate_error_classes("declined", declined)
        if ignored_names and payload:
            raise TypeError("`payload` and `ignore` are mutually exclusive")
        if action is not None and not (isinstance(action, str) and action.strip()):
            raise TypeError("`action` must be a non-blank string")
        repeat_after_seconds = None if repeat_after is None else convert_to_seconds("repeat_after", repeat_after)
        claim_options = ClaimOptions(
            wait, keep_payload, None, repeat_after_seconds, find is not None, convert_timeout(timeout)
        )

        def decorate_function(function: Function) -> Function:
            validate_functions(function, find, [payload, dump, load])
            envelope_builder = EnvelopeBuilder(function, id, self._namespace, ignored_names, payload, action)
            result_converter = ResultConverter(function, resolve_criterion(function, succeeded), dump, load)
            if action is None:
                ensure_unique_name(function, self._namespace, id)
            config = GuardConfig(
                function,
                self._get_handle,
                envelope_builder,
                result_converter,
                not_applied_classes,
                declined_classes,
                find,
                claim_options,
            )
            return wrap_function(config)

        return decorate_function

    def check(self, id: str, payload: object = None) -> Answer:
        """Returns the decision without storing a claim. Before you run an action, use `claim` instead."""
        return _log.log_decision(parse_answer(self._get_handle().check(_build_envelope(id, payload))))

    def claim(
        self, id: str, payload: object = None, *, note: str | None = None, wait: float = 0, keep_payload: bool = False
    ) -> Answer:
        """Returns the decision. On "execute", it also stores the start of an attempt, atomically."""
        options = ClaimOptions(wait, keep_payload, note, None, False, None)
        return _log.log_decision(parse_answer(self._get_handle().claim(_build_envelope(id, payload), options)))

    def record(
        self,
        id: str,
        outcome: Literal["succeeded", "not-applied", "unknown"],
        *,
        attempt: int | None,
        receipt: object = None,
        note: str | None = None,
    ) -> dict[str, Any]:
        """Stores the outcome of the attempt that you claimed, and returns the record."""
        return _log_and_parse_record(self._get_handle().record(id, attempt, (outcome, _encode_receipt(receipt), note)))

    def resolve(
        self,
        id: str,
        outcome: Literal["succeeded", "not-applied"],
        *,
        note: str,
        attempt: int | None = None,
        receipt: object = None,
        by: str | None = None,
        overrule: bool = False,
        worker_ended: bool = False,
        keep_result: bool = False,
        new_key: bool = False,
    ) -> dict[str, Any]:
        """Resolves an in-doubt operation, after you have checked the provider. "not-applied" requires `attempt`.

        `overrule`, with the current `attempt`, corrects an operation that has succeeded.
        `worker_ended` asserts that a worker of unknown liveness has exited.
        `keep_result` uses the result that was stored with the unknown outcome as the receipt.
        `new_key` states that the provider has declined the key, so that the next attempt gets a new one.
        """
        flags = overrule, worker_ended, keep_result, new_key
        stored = self._get_handle().resolve(id, attempt, (outcome, _encode_receipt(receipt), note), by, flags)
        if stored.receipt_differs:
            _log.log_warning("%r already has a success without that receipt, so nothing was stored", id)
        return _log_and_parse_record(stored)

    def redact(self, *ids: str, older_than: timedelta | None = None) -> dict[str, Any]:
        """Erases the receipts, payloads and notes of `ids`, or of operations older than `older_than`.

        No decision changes. Returns the counts of redacted "operations" and "records", and the paths of the
        unredacted "copies" next to the journal.
        """
        min_age_seconds = None if older_than is None else convert_to_seconds("older_than", older_than)
        operations, records, copies = self._get_handle().redact(ids, min_age_seconds)
        for copy in copies:
            _log.log_warning("%s was not redacted, and may contain the same data", copy)
        return {"operations": operations, "records": records, "copies": copies}

    def history(self, id: str) -> list[dict[str, Any]]:
        """Returns every record of one operation, oldest first. An unknown id has no records."""
        return [_parse_object(record) for record in self._get_handle().get_history(id)]

    def operations(
        self,
        unresolved: bool = False,
        *,
        unfinished: bool = False,
        older_than: timedelta | None = None,
        id: str | None = None,
        status: str | None = None,
    ) -> list[dict[str, Any]]:
        """Returns the rows of `idempotency-check list --json`, with the same filters. In `id`, `*` is a wildcard."""
        min_age_seconds = None if older_than is None else convert_to_seconds("older_than", older_than)
        rows = self._get_handle().list_operations(unresolved, unfinished, min_age_seconds, id, status)
        return [_parse_object(row) for row in rows]

    def status(self) -> dict[str, Any]:
        """Runs a quick health check, and returns the fields of `idempotency-check status --json`."""
        return _parse_object(self._get_handle().get_status())

    def _get_handle(self) -> Handle:
        if isinstance(self._source, Handle):
            return self._source
        path = os.fspath(self._source())
        return self._handles.get(path) or self._handles.setdefault(path, Handle(path, self._lock_timeout))


def _validate_namespace(namespace: str | None) -> str | None:
    if namespace is not None:
        if not isinstance(namespace, str):
            raise TypeError(f"`namespace` must be a string, not {namespace!r}")
        validate_namespace(namespace)
    return namespace


def _build_envelope(id: str, payload: object) -> Envelope:
    return Envelope(id, dumps(encode_argument("payload", payload)))


def _encode_receipt(receipt: object) -> str | None:
    return None if receipt is None else dumps(Encoder().encode(receipt))


def _log_and_parse_record(stored: Stored) -> dict[str, Any]:
    _log.log_outcome(stored)
    return _parse_object(stored.record)


def _parse_object(text: str) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(text)
    return fields
