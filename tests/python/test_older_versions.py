"""Repeats the calls that older versions stored in tests/data/python.

The names of the guarded functions, their parameters and the arguments' classes are stored there, so they cannot change.
"""

import asyncio
import dataclasses
import shutil
from datetime import datetime, timezone
from decimal import Decimal
from pathlib import Path

import pydantic
import pytest

from idempotency_check import Journal, NoResult

JOURNAL_PATH = Path(__file__).resolve().parents[1] / "data/python/calls.jsonl"
NOON = datetime(2026, 9, 14, 12, tzinfo=timezone.utc)


@dataclasses.dataclass
class Paid:
    amount: Decimal


@dataclasses.dataclass
class Refunded:
    amount: Decimal


class Invoice(pydantic.BaseModel):
    number: int = pydantic.Field(alias="no")
    tags: set[str]


def run_calls(journal, effects):
    """An older version wrote calls.jsonl by running these calls, and `run_datetime_call`."""

    def run_call(id_template, result, returns, *args, ignore=(), **kwargs):
        def act(first, second=100, *rest, **more) -> returns:
            effects.append(id_template)
            return result

        return journal.guard(id_template, succeeded=True, ignore=ignore)(act)(*args, **kwargs), result

    invoice = Invoice(no=1, tags={"a"})
    return [
        run_call("plain-{first}", {"id": "pay_81", "é": [1.5, None]}, dict, 1042),
        run_call("nothing-{first}", None, None, "é", 1.0, 2, shop="eu"),
        run_call("dataclass-{first.amount}", Paid(Decimal("1.10")), Paid, Paid(Decimal("1.10")), NOON),
        run_call("model-{first.number}", invoice, Invoice, invoice, {"é", "z", "\x7f", "~", "\U0001f600", "\ue000"}),
        run_call("union", Paid(Decimal(1)), Paid | Refunded, [Paid(Decimal(1))], {1: NOON}),
        run_call("ignored-{first.year}", "sent", str, NOON, ignore=["first", "trace"], trace=object()),
    ]


def run_datetime_call(journal, effects, **options):
    return journal.guard("dated", succeeded=True, **options)(
        lambda: effects.append("dated") or {"id": "pay_81", "at": NOON}
    )()


@pytest.fixture
def old_journal(tmp_path):
    return Journal(shutil.copy(JOURNAL_PATH, tmp_path))


def test_each_call_gets_its_receipt(old_journal, effects):
    for replayed, result in run_calls(old_journal, effects):
        assert (replayed, type(replayed)) == (result, type(result))
    assert effects == []


def test_a_partial_receipt_requires_load(old_journal, effects):
    with pytest.raises(NoResult):
        run_datetime_call(old_journal, effects)
    assert run_datetime_call(old_journal, effects, load=lambda receipt: datetime.fromisoformat(receipt["at"])) == NOON
    assert effects == []


def run_calls_with_criterion(journal, effects, **criterion):
    """Version 0.3.0 wrote no-criterion.jsonl by running these calls without `criterion`."""

    def record_effect(result):
        effects.append(result)
        return result

    @journal.guard("invoice-{n}:pay", **criterion)
    def pay(n, cents=100):
        return record_effect({"id": "pay_81", "status": "paid"})

    @journal.guard("refund-{command.amount}", **criterion)
    async def refund(command) -> Refunded:
        return record_effect(Refunded(command.amount))

    @journal.guard("invoice-{n}:charge", **criterion)
    def charge(n):
        return record_effect({"id": "ch_1", "approved": False})

    @journal.guard("invoice-{n}:send")
    def send(n) -> None:
        record_effect("sent")

    return [pay(1042), asyncio.run(refund(Paid(Decimal("1.10")))), charge(1042), send(1042)]


@pytest.mark.parametrize("succeeded", [True, lambda result: False])
def test_a_journal_of_0_3_0_keeps_its_receipts_under_any_criterion(tmp_path, effects, succeeded):
    path = Path(shutil.copy(JOURNAL_PATH.with_name("no-criterion.jsonl"), tmp_path))
    records = path.read_bytes()
    assert run_calls_with_criterion(Journal(path), effects, succeeded=succeeded) == [
        {"id": "pay_81", "status": "paid"},
        Refunded(Decimal("1.10")),
        {"id": "ch_1", "approved": False},
        None,
    ]
    assert (effects, path.read_bytes()) == ([], records)


def run_named_calls(journal, effects):
    """Version 0.2.0 wrote names.jsonl by running these calls. It stored no class name, and no hash with `action=`."""

    def record_effect(result):
        effects.append(result)
        return result

    class Shop:
        tenant = "acme"

        @journal.guard("method-{n}", succeeded=True, ignore=["self"])
        def refund(self, n):
            return record_effect("method")

        @journal.guard("{self.tenant}/hashed-{n}", succeeded=True, ignore=["self"])
        def send(self, n):
            return record_effect("hashed")

        @staticmethod
        @journal.guard("static-{n}", succeeded=True)
        def close(n):
            return record_effect("static")

    @journal.guard("chosen", succeeded=True, action="settle")
    def apply(command):
        return record_effect("chosen")

    pending = journal.guard("pending", succeeded=True)(lambda: record_effect({"status": "pending"}))
    return [Shop().refund(1), Shop().send(1), Shop.close(1), apply(Paid(Decimal(1))), pending()]


def test_a_journal_of_0_2_0_keeps_its_receipts_despite_new_action_names_and_classification(tmp_path, effects):
    journal = Journal(shutil.copy(JOURNAL_PATH.with_name("names.jsonl"), tmp_path))
    assert run_named_calls(journal, effects) == ["method", "hashed", "static", "chosen", {"status": "pending"}]
    assert effects == []
