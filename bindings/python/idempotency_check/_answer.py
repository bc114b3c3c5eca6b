"""Answers, and the exceptions that carry them."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, Literal, NoReturn

Kind = Literal["invalid", "unusable", "refused", "lock-timeout", "may-be-stored", "io"]

# Any other field of a record may hold the caller's data: a receipt, a payload, a note or a foreign field.
_LOGGABLE_RECORD_FIELDS = ("status", "attempt", "at", "redacted")


@dataclass(frozen=True, kw_only=True)
class Answer:
    """The fields that `idempotency-check check` prints. A field that the command omits is None.

    The repr omits `record` and `receipt`, which may hold secrets.
    """

    decision: Literal["execute", "reuse-receipt", "reconcile", "block"]
    reason: str
    message: str
    operation_id: str
    payload_hash: str
    attempt: int | None = None
    key: str | None = None
    deadline: str | None = None
    retry_at: str | None = None
    running: bool = False
    record: dict[str, Any] | None = field(default=None, repr=False)
    receipt: Any = field(default=None, repr=False)
    declared_hash: str | None = None
    recorded_hash: str | None = None
    differs: list[str] | None = None
    recorded_id: str | None = None
    recorded_action: str | None = None
    ignored_fields: list[str] | None = None

    def __bool__(self) -> NoReturn:
        # `if journal.claim(...):` would otherwise run the action every time.
        raise TypeError('an Answer has no truth value; test answer.decision == "execute"')


def parse_answer(text: str) -> Answer:
    return Answer(**json.loads(text))


def _get_loggable_fields(answer: Answer) -> dict[str, Any]:
    fields = {name: value for name, value in vars(answer).items() if value is not None and name != "receipt"}
    if answer.record is not None:
        fields["record"] = {name: answer.record[name] for name in _LOGGABLE_RECORD_FIELDS if name in answer.record}
    return fields


# Task queues log an exception's `args` and rebuild it from them, often through JSON.
# So `args` are plain data without secrets.


class JournalError(Exception):
    """The journal gave no answer, so the action was not run. `kind` is the error's category."""

    def __init__(self, message: str, kind: Kind = "invalid") -> None:
        super().__init__(message, kind)
        self.kind = kind

    def __str__(self) -> str:
        return str(self.args[0])


class NotApplied(Exception):
    """Raise this in a guarded function whose attempt had no effect, and can no longer have one."""


class Refused(Exception):
    """A guarded function was not run, and there is no stored result to return.

    A test may construct this exception from a message alone, as in `InDoubt("timed out")`.
    """

    _default_answer_fields: ClassVar[dict[str, str]] = {"decision": "reconcile", "reason": "outcome-unknown"}

    def __init__(self, answer: Answer | dict[str, Any] | str = "") -> None:
        if isinstance(answer, str):
            answer = {**self._default_answer_fields, "message": answer, "operation_id": "", "payload_hash": ""}
        self.answer = answer if isinstance(answer, Answer) else Answer(**answer)
        super().__init__(_get_loggable_fields(self.answer))

    def __str__(self) -> str:
        operation_id, message = self.answer.operation_id, self.answer.message
        return f"{operation_id!r}: {message}" if operation_id else message


class InDoubt(Refused):
    """An earlier attempt may have taken effect."""

    @property
    def retry_at(self) -> datetime | None:
        """If the lookup found no effect but began too early, the time from which a retry can run the function."""
        timestamp = self.answer.retry_at
        # Python 3.10 does not parse the suffix "Z".
        return None if timestamp is None else datetime.fromisoformat(timestamp.replace("Z", "+00:00"))


class Blocked(Refused):
    """The arguments, the id or the function conflict with the stored record."""

    _default_answer_fields: ClassVar[dict[str, str]] = {"decision": "block", "reason": "payload-conflict"}


class NoResult(Refused):
    """The action has succeeded, but its receipt is missing or cannot be restored to the function's result."""

    _default_answer_fields: ClassVar[dict[str, str]] = {"decision": "reuse-receipt", "reason": "already-succeeded"}

    def __str__(self) -> str:
        if not self.answer.operation_id:
            return super().__str__()
        if (self.answer.record or {}).get("redacted"):
            problem = "was redacted"
        else:
            problem = "cannot be restored: the receipt is missing or does not match the return type; see its history"
        return f"{self.answer.operation_id!r} has succeeded, but its result {problem}"
