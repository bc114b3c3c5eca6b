"""What counts as a success, and which part of a result is stored."""

import dataclasses
import enum
import io
import json
import subprocess
from concurrent.futures import Future
from datetime import datetime, timezone
from types import SimpleNamespace
from typing import NamedTuple

import pydantic
import pytest
from helpers import OPERATION_ID, get_statuses

from idempotency_check import InDoubt, NoResult, advice

NOON = datetime(2026, 9, 14, 12, tzinfo=timezone.utc)


class Response:
    status_code = property(lambda self: 502)


class Reply(NamedTuple):
    ok: bool


class State(enum.Enum):
    FAILED = "FAILED"


@dataclasses.dataclass
class Job:
    state: State


class ToolResult(pydantic.BaseModel):
    has_failed: bool = pydantic.Field(alias="isError")


class SdkObject:
    """Like the objects of many SDKs, this one is not serializable and has no `__eq__`."""

    def __init__(self, **fields):
        self._fields, self.api_key = fields, "a secret"

    def __getattr__(self, name):
        return vars(self).get("_fields", {})[name] if name in ["id", "status"] else super().__getattribute__(name)

    def to_dict(self):
        return self._fields


class SdkDict(dict):
    pass


def nest_value(value, depth):
    for _ in range(depth):
        value = {"data": value}
    return value


FAILURES = [
    False,
    "Error: no funds",
    "failed \ud800",
    b"FAILED \xff",
    '{"ok": false}',
    {"ok": False},
    {"error": OSError()},
    {"statusCode": 500},
    {"status": "failed"},
    {"status": "failed", (1, 2): "a key that is not a string"},
    {"error": "x" * (17 << 20)},
    Response(),
    Reply(False),
    Job(State.FAILED),
    State.FAILED,
    ToolResult(isError=True),
    SdkObject(success=False),
    subprocess.CompletedProcess("pay", returncode=1),
    ConnectionError(),
    [(letter for letter in "later")],
    {"job": Future()},
    {"status": "cancelled"},
    {"id": "pi_1", "status": "requires_action"},
    {"data": {"refundCreate": {"userErrors": [{"message": "too much"}]}}},
    {"message": "Too Many Requests"},
    "Connecting...\nError: 550 no such mailbox\n",
    SimpleNamespace(id="batch_1", failed_count=1),
    SdkObject(id="pay_81", charge=SdkObject(failure_code="expired_card")),
    [SimpleNamespace(ok=False)],
    {"replies": [Reply(False)]},
    nest_value({"error": "no funds"}, depth=150),
    nest_value({"error": "no funds"}, depth=5000),
]


@pytest.mark.parametrize("result", FAILURES, ids=range(len(FAILURES)))
def test_a_result_with_a_failure_indicator_is_returned_and_stays_in_doubt(make_pay, effects, result):
    pay = make_pay(lambda: result)
    assert pay(1042) is result
    with pytest.raises(InDoubt):
        pay(1042)
    assert effects == [100]


@pytest.mark.parametrize("result", [None, 0, "", [False], "0 errors", {"errors": []}])
def test_any_other_result_is_a_success(make_pay, effects, result):
    pay = make_pay(result)
    assert (pay(1042), pay(1042), effects) == (result, result, [100])


def test_a_result_in_doubt_is_stored_and_shown_to_a_model(make_pay):
    pay = make_pay({"id": "pay_81", "status": "failed"})
    result = pay(1042)
    with pytest.raises(InDoubt) as in_doubt:
        pay(1042)
    assert in_doubt.value.answer.record["receipt"] == result == json.loads(advice(in_doubt.value).splitlines()[-1])


def test_a_predicate_replaces_the_failure_indicators(make_pay, journal, effects):
    async def check_async():
        return False

    results = [{"error": "late", "paid": True}, {"paid": False}, {}, {"paid": "later"}]
    pay = make_pay(
        *results,
        succeeded=lambda result: check_async() if result["paid"] == "later" else result["paid"],
        not_applied=[KeyError, TypeError],
    )
    assert [pay(number) for number in range(4)] == results
    assert [get_statuses(journal, f"invoice-{number}:pay")[-1] for number in range(4)] == ["succeeded"] + [
        "unknown"
    ] * 3
    assert (pay(0), len(effects)) == (results[0], 4)


def make_cyclic_dict():
    result = {"id": "pay_81"}
    result["left"] = result["right"] = result
    return result


@pytest.mark.parametrize(
    ("result", "receipt"),
    [
        ({"id": "pay_81", "at": NOON}, {"id": "pay_81", "at": NOON.isoformat()}),
        ({"id": "pay_81", "body": io.BytesIO()}, {"id": "pay_81", "body": "<BytesIO>"}),
        ({"id": "pay_81", "pdf": "x" * (17 << 20)}, {"id": "pay_81"}),
        ({"id": "pay_81", "fee": float("nan")}, {"id": "pay_81", "fee": "<float>"}),
        (make_cyclic_dict(), {"id": "pay_81", "left": "<dict>", "right": "<dict>"}),
        ([SdkObject(id="pay_81", status="paid", client_secret="secret-value")], [{"id": "pay_81", "status": "paid"}]),
        (SdkDict(id="pay_81", client_secret="secret-value"), {"id": "pay_81"}),
        (SimpleNamespace(id="pay_81", api_key="a secret"), {"id": "pay_81"}),
        ({"intent": SdkDict(id="pay_81", client_secret="secret-value")}, {"intent": {"id": "pay_81"}}),
        ((1, 2), [1, 2]),
        ("x" * (17 << 20), "<str>"),
        (object(), "<object>"),
    ],
    ids=range(12),
)
def test_a_result_that_cannot_be_restored_is_stored_as_a_partial_receipt(make_pay, effects, caplog, result, receipt):
    pay = make_pay(result)
    assert pay(1042) is result and "NoResult" in caplog.text
    with pytest.raises(NoResult) as no_result:
        pay(1042)
    assert (no_result.value.answer.receipt, effects) == (receipt, [100])
    assert make_pay(None, load=lambda stored: ["loaded", stored])(1042) == ["loaded", receipt]


def test_dump_and_load_restore_any_result(make_pay, journal, effects, caplog):
    result = SdkObject(id="pay_81", card="4242")
    pay = make_pay(result, dump=lambda payment: payment.to_dict()["id"], load=lambda id: SdkObject(id=id))
    assert (pay(1042), pay(1042).to_dict(), effects) == (result, {"id": "pay_81"}, [100])
    assert (journal.history(OPERATION_ID)[-1]["receipt"], caplog.text) == ("pay_81", "")


@pytest.mark.parametrize("result_class", [SdkObject, dict])
def test_a_failing_dump_or_load_loses_no_result_and_stores_no_secret(make_pay, effects, result_class):
    result = result_class(id="pay_81", client_secret="secret-value")
    pay = make_pay(result, dump=lambda payment: {}["id"], load=lambda receipt: receipt["card"], not_applied=[KeyError])
    assert pay(1042) is result
    with pytest.raises(NoResult) as no_result:
        pay(1042)
    assert (no_result.value.answer.receipt, effects) == ({"id": "pay_81"}, [100])
    assert str(no_result.value.__cause__).startswith("KeyError")
