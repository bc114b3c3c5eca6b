"""Declines by the worker, a lookup or an operator, which change the key even after an in-doubt attempt."""

import copy
import sys
import warnings
from datetime import timedelta
from types import SimpleNamespace

import pytest
from helpers import OPERATION_ID, backdate_records, get_statuses

from idempotency_check import Absent, Declined, InDoubt, JournalError, NotApplied, current

HOUR = timedelta(hours=1)


class ApiError(Exception):
    def __init__(self, status: int | None = None, cause: Exception | None = None) -> None:
        self.status, self.__cause__ = status, cause


class CardError(ApiError):
    pass


class CardBlocked(NotApplied):
    pass


def get_key() -> str:
    return current().key


@pytest.mark.parametrize(
    ("error", "options", "expected"),
    [
        (CardError(402), {"declined": [CardError]}, "new key"),
        (CardError(), {"declined": [CardError]}, "new key"),
        (CardError(402), {"declined": [ApiError]}, "new key"),
        (CardError(402), {"declined": [CardError], "not_applied": [ApiError]}, "new key"),
        (CardError(402), {"declined": [CardError], "not_applied": [CardError]}, "new key"),
        (CardBlocked(), {"declined": [CardBlocked]}, "new key"),
        (CardError(402), {"declined": [ApiError], "not_applied": [CardError]}, "same key"),
        (CardError(402), {"not_applied": [CardError]}, "same key"),
        (CardBlocked(), {"declined": [CardError]}, "same key"),
        (CardError(429), {"declined": [CardError]}, "same key"),
        (CardError(cause=ConnectionRefusedError()), {"declined": [CardError]}, "same key"),
        (CardError(), {"declined": [ApiError]}, "in doubt"),
        (CardError(500), {"declined": [CardError]}, "in doubt"),
        (CardError(402, cause=TimeoutError()), {"declined": [CardError]}, "in doubt"),
    ],
)
def test_only_a_decline_changes_the_key_after_an_in_doubt_attempt(make_pay, journal, effects, error, options, expected):
    # A guard marks each exception that passes through it, so both kinds of function need their own copy.
    error, error.__cause__ = copy.copy(error), error.__cause__
    pay = make_pay(TimeoutError(), error, get_key, **options)
    with pytest.raises(TimeoutError):
        pay(1042)
    journal.resolve(OPERATION_ID, "not-applied", attempt=1, note="not on the statement")
    with pytest.raises(type(error)):
        pay(1042)
    if expected == "in doubt":
        with pytest.raises(InDoubt):
            pay(1042)
        assert len(effects) == 2
    else:
        assert expected == ("same key" if pay(1042) == journal.history(OPERATION_ID)[0]["key"] else "new key")
        assert len(effects) == 3


@pytest.mark.parametrize("declined", [[TimeoutError], [Exception], [KeyboardInterrupt], ["CardError"], CardError])
def test_declined_is_validated_like_not_applied(journal, declined):
    with pytest.raises(TypeError, match="`declined`"):
        journal.guard(OPERATION_ID, succeeded=True, declined=declined)


def test_the_decline_of_a_lookup_waits_like_an_absence_and_changes_the_key(make_pay, journal, effects):
    pay = make_pay(TimeoutError(), get_key, find=lambda client, invoice: Declined(after=HOUR))
    with pytest.raises(TimeoutError):
        pay(1042)
    with pytest.raises(InDoubt) as raised:
        pay(1042)
    assert raised.value.retry_at and get_statuses(journal) == ["started", "unknown"]

    backdate_records(2 * HOUR)
    assert pay(1042) != raised.value.answer.key
    assert effects == [100, 100]


@pytest.mark.parametrize("lookup_class", [Absent, Declined])
def test_after_must_be_a_timedelta_that_is_not_negative(lookup_class):
    for after, error_class in [(60, TypeError), (-HOUR, ValueError)]:
        with pytest.raises(error_class, match="`after`"):
            lookup_class(after=after)


@pytest.mark.parametrize("is_already_released", [False, True])
def test_an_operator_can_change_the_key(make_pay, journal, is_already_released):
    pay = make_pay(TimeoutError(), get_key)
    with pytest.raises(TimeoutError):
        pay(1042)
    with pytest.raises(JournalError, match=r"\[invalid-resolve-options\]"):
        journal.resolve(OPERATION_ID, "succeeded", note="paid", new_key=True)
    if is_already_released:
        journal.resolve(OPERATION_ID, "not-applied", attempt=1, note="not on the statement")
    journal.resolve(OPERATION_ID, "not-applied", attempt=1, note="declined", new_key=True)
    assert pay(1042) != journal.history(OPERATION_ID)[0]["key"]


def test_the_deprecated_code_of_an_aiohttp_error_is_not_read(make_pay, journal, monkeypatch):
    class ClientResponseError(Exception):
        status = 402

        @property
        def code(self):
            warnings.warn("code property is deprecated, use status instead", DeprecationWarning, stacklevel=2)
            return self.status

    monkeypatch.setitem(sys.modules, "aiohttp", SimpleNamespace(ClientResponseError=ClientResponseError))
    with warnings.catch_warnings(), pytest.raises(ClientResponseError):
        warnings.simplefilter("error")
        make_pay(ClientResponseError(), declined=[ClientResponseError])(1042)
    assert get_statuses(journal) == ["started", "not-applied"]
