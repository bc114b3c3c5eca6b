"""Logging. No log record contains an argument, a result or the message of a user's exception."""

import json
import logging
import time
from collections.abc import Callable

from ._answer import Answer
from ._native import Stored

_logger = logging.getLogger("idempotency_check")


def is_info_enabled() -> bool:
    return _logger.isEnabledFor(logging.INFO)


def log_warning(message: str, *values: object) -> None:
    _logger.warning(message, *values)


def log_decision(answer: Answer, action: str | None = None, started_at: float | None = None) -> Answer:
    """Returns `answer` unchanged. `started_at` is the `time.monotonic()` at which a guarded call began."""
    if is_info_enabled():
        fields = {name: getattr(answer, name) for name in ["operation_id", "decision", "reason", "attempt"]}
        fields.update(action=action, duration=_compute_duration(started_at))
        _logger.info("%r: %s (%s)", answer.operation_id, answer.decision, answer.reason, extra=fields)
    return answer


def log_outcome(
    stored: Stored, get_answer: Callable[[], Answer] | None = None, started_at: float | None = None
) -> None:
    """If a guard stored the outcome, `get_answer` returns the answer that preceded it."""
    if not (stored.duplicate or stored.receipt_dropped or is_info_enabled()):
        return
    record, answer = json.loads(stored.record), get_answer() if get_answer else None
    operation_id, status, attempt = (record.get(name) for name in ["operation_id", "status", "attempt"])
    fields = {name: getattr(answer, name, None) for name in ["decision", "reason"]}
    fields.update(operation_id=operation_id, attempt=attempt, outcome=status)
    fields.update(action=record.get("action"), duration=_compute_duration(started_at))
    _logger.info("%r: attempt %s is stored as %s", operation_id, attempt, status, extra=fields)
    if stored.receipt_dropped:
        log_warning("%r is stored without its result, because the journal had too little free space", operation_id)
    if stored.duplicate:
        log_warning("%r has conflicting successes, so the action may have run twice; see its history", operation_id)


def _compute_duration(started_at: float | None) -> float | None:
    return None if started_at is None else time.monotonic() - started_at
