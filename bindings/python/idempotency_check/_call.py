"""One call of a guarded function. The native guard decides each step, and this module converts the values."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import _exit, _log
from ._advice import set_advice
from ._answer import Answer, Blocked, InDoubt, JournalError, NoResult, parse_answer
from ._arguments import EnvelopeBuilder
from ._capture import CaptureException
from ._failure import ErrorClasses, classify_exception
from ._introspection import Function
from ._lookup import Attempt, build_attempt, current_attempt
from ._native import GUARD_FAILED_ADVICE, PAUSE, ClaimOptions, CompletionQueue, Guard, Handle, Outcome
from ._restore import redact_error
from ._result import ResultConverter, ensure_finished


@dataclass(frozen=True)
class GuardConfig:
    """The configuration that all the calls of one guarded function share."""

    function: Function
    get_handle: Callable[[], Handle]
    envelope_builder: EnvelopeBuilder
    result_converter: ResultConverter
    not_applied: ErrorClasses
    declined: ErrorClasses
    find: Function | None
    claim_options: ClaimOptions

    def get_self_class(self, args: tuple[object, ...]) -> type:
        """Returns the class that `Self` refers to in the return annotation, for a call with `args`."""
        receiver = getattr(self.function, "__self__", args[0] if args else None)
        return receiver if isinstance(receiver, type) else type(receiver)


class Call:
    """A driver calls the guarded function and `find` inside `with call:`, which sets `current()`.

    `store_result`, `store_lookup_result` and `ensure_failure_stored` return the job id that the completion queue
    receives when the write completes, or None if there is nothing left to wait for.

    A signal handler can raise at any line of an `except` block. So a driver has two nested blocks: the inner one calls
    `store_failure`, and the outer one calls `ensure_failure_stored`. One signal cannot interrupt both.
    """

    guard: Guard
    has_guard = False
    # Whether the guarded function was entered.
    has_started = False
    has_handled_failure = False
    failure_job_id: int | None = None
    attempt: Attempt | None = None
    # The deadline of `attempt`, as a Unix time.
    deadline: float | None = None
    # The exception that the caller was handling when the guarded function was entered.
    outer_error: BaseException | None = None

    def __init__(self, config: GuardConfig, args: tuple[object, ...]) -> None:
        self.config, self.args, self.started_at = config, args, time.monotonic()

    def create_guard(
        self, kwargs: dict[str, object], may_run: bool, completions: CompletionQueue | None = None
    ) -> Guard:
        handle, envelope = self.config.get_handle(), self.config.envelope_builder.build_envelope(self.args, kwargs)
        self.guard = Guard(handle, envelope, self.config.claim_options, may_run, completions)
        self.has_guard = True
        return self.guard

    def get_next_step(self) -> int:
        """Returns the result of `guard.start_decision`: RUN, LOOK_UP, PAUSE or STOP."""
        step = self.guard.get_next_step()
        if step != PAUSE and _log.is_info_enabled():
            _log.log_decision(self.get_answer(), self.guard.get_action_name(), self.started_at)
        return step

    def __enter__(self) -> None:
        self.outer_attempt, self.outer_error = current_attempt.get(), sys.exc_info()[1]
        self.deadline = self.guard.get_deadline()
        self.attempt = build_attempt(*self.guard.get_attempt(), self.deadline)
        current_attempt.set(self.attempt)
        if self.deadline is not None:
            # This raises if the deadline has passed since the decision, as when a log handler has blocked.
            self.guard.get_next_step()
        self.has_started = self.guard.needs_outcome()

    def __exit__(self, error_class: object, error: BaseException | None, traceback: object) -> None:
        if error is None and self.has_started:
            self.guard.mark_returned()
        self._restore_outer_attempt()

    def store_result(self, result: Any) -> int | None:
        converter, self_class = self.config.result_converter, self.config.get_self_class(self.args)
        outcome = converter.build_outcome(ensure_finished(result), self_class, self.guard.operation_id)
        return self.guard.start_finish(outcome)

    def store_lookup_result(self, lookup_result: object) -> int | None:
        converter, self_class = self.config.result_converter, self.config.get_self_class(self.args)
        return self.guard.start_settle(converter.build_lookup(lookup_result, self_class, self.guard.operation_id))

    def confirm_lookup_stored(self) -> bool:
        """Returns whether `store_lookup_result` stored an outcome. A failed write raises, since it is not retried."""
        if stored := self.guard.take_stored():
            _log.log_outcome(stored, self.get_answer, self.started_at)
        return stored is not None

    def store_failure(self, error: BaseException, blocking: bool = False) -> None:
        """Stores the outcome that `error` implies, if this call has a claim without an outcome."""
        outcome = classify_exception(error, self.config.not_applied, self.config.declined, self.outer_error)
        self._abandon_attempt(error, outcome, blocking)

    def ensure_failure_stored(self, error: BaseException, blocking: bool = False) -> int | None:
        """If `store_failure` did not complete, `error` interrupted it and says nothing about the effect."""
        if not self.has_handled_failure:
            self._abandon_attempt(error, Outcome.unknown(type(error).__qualname__), blocking)
        return self.failure_job_id

    def attach_advice(self, error: BaseException) -> None:
        set_advice(error, self.guard.get_advice() if self.has_guard else GUARD_FAILED_ADVICE)
        if isinstance(error, JournalError):
            _exit.ensure_flush_at_exit()

    def log_outcome(self) -> None:
        """A failed write of the function's outcome is only logged, because the journal retries that write."""
        try:
            stored = self.guard.take_stored() if self.has_guard else None
        except JournalError as error:
            _log.log_warning("%r stays in doubt until its outcome is stored: %s", self.guard.operation_id, error)
            _exit.ensure_flush_at_exit()
            return
        if stored:
            _log.log_outcome(stored, self.get_answer, self.started_at)

    def replay_result(self) -> Any:
        """Returns the stored result, or raises Blocked, InDoubt or NoResult."""
        if not (stored_result := self.guard.get_stored_result()):
            answer = self.get_answer()
            raise (Blocked if answer.decision == "block" else InDoubt)(answer)
        with CaptureException() as capture:
            return self.config.result_converter.restore_result(*stored_result, self.config.get_self_class(self.args))
        cause = redact_error(capture.error) if capture.error else None
        raise NoResult(self.get_answer()) from cause

    def get_answer(self) -> Answer:
        return parse_answer(self.guard.get_answer_json())

    def _abandon_attempt(self, error: BaseException, outcome_if_started: Outcome, blocking: bool) -> None:
        self._restore_outer_attempt()  # A signal handler may have interrupted `__enter__` or `__exit__`.
        if self.has_guard:
            error_name = type(error).__qualname__
            outcome = outcome_if_started if self.has_started else Outcome.not_started(f"{error_name} before it ran")
            self.failure_job_id = self.guard.start_abandon(outcome, blocking)
        self.has_handled_failure = True

    def _restore_outer_attempt(self) -> None:
        # An abandoned coroutine is closed in another context, whose `current_attempt` must not change.
        if self.attempt and current_attempt.get() is self.attempt:
            current_attempt.set(self.outer_attempt)
