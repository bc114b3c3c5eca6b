"""Which of the exceptions in `not_applied` release an attempt."""

import asyncio
import contextlib
import json
from http import HTTPStatus
from types import SimpleNamespace

import pytest
from helpers import OPERATION_ID, get_statuses

from idempotency_check import InDoubt, NotApplied, current


class SdkError(Exception):
    def __init__(self, *args, **attributes):
        super().__init__(*args)
        vars(self).update(attributes)


class ReadTimeout(SdkError):
    pass


class ReadTimeoutSubclass(ReadTimeout):
    pass


class UnlistedError(SdkError):
    """Only its base class is in `not_applied`."""


class ConnectError(SdkError):
    pass


class UnprintableError(SdkError):
    def __str__(self):
        raise ValueError


def set_cause(error, cause, attribute="__cause__"):
    setattr(error, attribute, cause)
    return error


def make_cyclic_error():
    error = SdkError("declined")
    return set_cause(error, set_cause(KeyError(), error))


RELEASING_ERRORS = [
    SdkError("declined \ud800"),
    SdkError(status_code=402),
    SdkError(response=SimpleNamespace(status_code=429)),
    SdkError(response={"ResponseMetadata": {"HTTPStatusCode": 400, "RetryAttempts": 0}}),
    ConnectionRefusedError(),
    UnlistedError(status_code=400),
    UnlistedError(response=SimpleNamespace(status=422)),
    UnlistedError(code=HTTPStatus.FORBIDDEN),
    UnlistedError(response={"ResponseMetadata": {"HTTPStatusCode": 400, "RetryAttempts": 0}}),
    UnlistedError(reason=ConnectionRefusedError()),
    set_cause(UnlistedError(), ConnectionRefusedError()),
    ConnectError(request=SimpleNamespace(method="POST")),
    make_cyclic_error(),
    set_cause(NotApplied(), TimeoutError()),
]
IN_DOUBT_ERRORS = [
    ReadTimeout(),
    ReadTimeoutSubclass(),
    ConnectionResetError(),
    BrokenPipeError(),
    SdkError("the request timed out"),
    SdkError(http_status=500),
    SdkError(response=SimpleNamespace(status_code=502)),
    SdkError(response=SimpleNamespace(status=408)),
    SdkError(response=SimpleNamespace(status_code=303)),
    SdkError(response={"ResponseMetadata": {"HTTPStatusCode": 503}}),
    SdkError(response={"ResponseMetadata": {"HTTPStatusCode": 400, "RetryAttempts": 1}}),
    SdkError(TimeoutError()),
    SdkError(reason=ConnectionResetError()),
    SdkError(exceptions=[KeyError(), TimeoutError()]),
    set_cause(SdkError(), set_cause(KeyError(), TimeoutError())),
    set_cause(SdkError(), TimeoutError(), "__context__"),
    set_cause(SdkError(), json.JSONDecodeError("no value", "<html>", 0)),
    UnprintableError(),
    UnlistedError("declined"),
    UnlistedError(code=404),
    SdkError(code=503),
    *(SdkError(status_code=status) for status in [200, 204, 409, 425]),
    ConnectError(request=SimpleNamespace(method="GET")),
    set_cause(UnlistedError(), ConnectionRefusedError(), "__context__"),
    set_cause(UnlistedError(), set_cause(KeyError(), ConnectionRefusedError()), "__context__"),
    SdkError(response=SimpleNamespace(status_code=404, history=["the redirect"])),
    set_cause(SdkError(), asyncio.CancelledError(), "__context__"),
]


@pytest.mark.parametrize(
    ("error", "expected_status"),
    [*((error, "not-applied") for error in RELEASING_ERRORS), *((error, "unknown") for error in IN_DOUBT_ERRORS)],
)
def test_a_listed_exception_releases_unless_the_request_may_have_arrived(journal, error, expected_status):
    @journal.guard("pay", succeeded=True, not_applied=[SdkError, ConnectionError])
    def pay():
        raise error

    with pytest.raises(type(error)):
        pay()
    assert get_statuses(journal, "pay") == ["started", expected_status]


@pytest.mark.parametrize(
    ("make_error", "keeps_key"),
    [
        (lambda: SdkError(status_code=429), True),
        (lambda: UnlistedError(response=SimpleNamespace(status=429)), True),
        (lambda: SdkError(status_code=402), False),
        (lambda: SdkError("declined"), False),
    ],
)
def test_only_a_429_releases_without_changing_the_key(make_pay, journal, make_error, keeps_key):
    pay = make_pay(make_error(), lambda: current().key, not_applied=[SdkError])
    with pytest.raises(SdkError):
        pay(1042)
    claim, release = journal.history(OPERATION_ID)
    assert (release["status"], release.get("by")) == ("not-applied", "rate-limit" if keeps_key else None)
    assert (pay(1042) == claim["key"]) is keeps_key


def test_a_timeout_that_the_caller_is_handling_does_not_count_as_a_cause(journal):
    @journal.guard("pay", succeeded=True, not_applied=[SdkError])
    def pay():
        raise SdkError

    try:
        raise TimeoutError
    except TimeoutError:
        with pytest.raises(SdkError) as declined:
            pay()
    assert (type(declined.value.__context__), get_statuses(journal, "pay")) == (
        TimeoutError,
        ["started", "not-applied"],
    )


def test_a_listed_exception_that_wraps_a_nested_guards_in_doubt_does_not_release(make_pay, journal):
    pay = make_pay(KeyError())
    with contextlib.suppress(KeyError):
        pay(1042)

    @journal.guard("order", succeeded=True, not_applied=[SdkError])
    def place_order():
        try:
            pay(1042)
        except InDoubt:
            raise SdkError from None

    with pytest.raises(SdkError):
        place_order()
    assert get_statuses(journal, "order") == ["started", "unknown"]
