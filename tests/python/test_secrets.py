"""The loggable text of a `Refused` exception contains no receipt, payload or note."""

import enum
import traceback
from typing import Literal

import pydantic
import pytest
from helpers import OPERATION_ID

from idempotency_check import Blocked, InDoubt, NoResult

SECRET = "pi_81_secret_value"


class Status(enum.Enum):
    PAID = "paid"


class Payment(pydantic.BaseModel):
    cents: int


def format_for_logs(error):
    causes = [repr(error.__cause__), repr(error.__context__), *traceback.format_exception(error)]
    return "\n".join([str(error), repr(error), repr(error.args), repr(error.answer), *causes])


def test_blocked_does_not_show_the_receipt(make_pay):
    pay = make_pay({"client_secret": SECRET})
    pay(1042)
    with pytest.raises(Blocked) as blocked:
        pay(1042, 200)
    assert SECRET not in format_for_logs(blocked.value)
    assert blocked.value.answer.record["receipt"] == {"client_secret": SECRET}


@pytest.mark.parametrize(("error_class", "payload"), [(InDoubt, SECRET), (Blocked, "another")])
def test_a_refusal_does_not_show_a_kept_payload_or_a_note(journal, error_class, payload):
    journal.claim(OPERATION_ID, SECRET, keep_payload=True, note=SECRET)
    error = error_class(journal.check(OPERATION_ID, payload))
    assert SECRET not in format_for_logs(error)
    assert (error.answer.record["payload"], error.answer.record["note"]) == (SECRET, SECRET)


@pytest.mark.parametrize(
    ("receipt", "options"),
    [
        (SECRET, {"returns": Status}),
        (SECRET, {"returns": Literal["paid"]}),
        ({"cents": SECRET}, {"returns": Payment}),
        (SECRET, {"load": int}),
    ],
    ids=["enum", "literal", "model", "load"],
)
def test_no_result_and_its_cause_do_not_show_the_receipt(make_pay, receipt, options):
    make_pay(receipt)(1042)
    with pytest.raises(NoResult) as error:
        make_pay(None, **options)(1042)
    assert SECRET not in format_for_logs(error.value)
    assert error.value.answer.receipt == receipt
    assert traceback.extract_tb(error.value.__cause__.__traceback__)
