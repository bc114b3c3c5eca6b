"""A replayed result has the original value and type, and equal arguments give the same operation."""

import dataclasses
import enum
import json
import pickle
import random
import sys
from collections import OrderedDict
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar
from uuid import UUID

import pydantic
import pytest
from typing_extensions import Self

from idempotency_check import Blocked, NoResult
from idempotency_check._native import encode_plain_json

NOON = datetime(2026, 9, 14, 12, tzinfo=timezone.utc)


class Currency(str, enum.Enum):
    EUR = "eur"


@dataclasses.dataclass(frozen=True)
class Payment:
    id: UUID
    amount: Decimal
    refunds: "list[Payment]"
    at: datetime | None = None
    label: str = dataclasses.field(init=False, default="paid")


class Invoice(pydantic.BaseModel):
    number: int = pydantic.Field(alias="no")
    currency: Currency
    tags: set[str] = set()
    memo: str = pydantic.Field("", exclude=True)


class Pair(NamedTuple):
    day: date
    cents: int


class Row(TypedDict):
    amount: Decimal


class Renamed(pydantic.BaseModel):
    charge_id: str | None = pydantic.Field(None, serialization_alias="chargeId")
    cents: int = pydantic.Field(0, validation_alias="amount")


class Wrapper(pydantic.BaseModel):
    items: list[Renamed]


@dataclasses.dataclass
class Paid:
    id: str


@dataclasses.dataclass
class Refunded:
    id: str


Sent, Bounced = (pydantic.create_model(name, id=str) for name in ["Sent", "Bounced"])
T = TypeVar("T")


@dataclasses.dataclass
class Page(Generic[T]):
    items: list[T]


@dataclasses.dataclass
class Days(Page[date]):
    pass


RENAMED = Renamed(charge_id="ch_1", amount=100)
PAYMENT = Payment(UUID(int=1), Decimal("1.10"), [Payment(UUID(int=2), Decimal(0), [], NOON)])
RESULTS = [
    (dict, {"number": 10**30, "f": 0.1 + 0.2, "é": [None, True]}),
    (float, 1.0),
    (Decimal, Decimal("12345678901234567890123456789012.50")),
    (UUID, UUID(int=7)),
    (datetime, NOON.astimezone(timezone(timedelta(hours=2)))),
    (time, time(1, 2, 3)),
    (list[timedelta], [timedelta(0), timedelta(seconds=100), timedelta(microseconds=-1), timedelta.max, timedelta.min]),
    (Currency, Currency.EUR),
    (Payment, PAYMENT),
    ("Payment | None", PAYMENT),
    (Payment | None, None),
    (Invoice, Invoice(no=1, currency="eur", tags={"a", "b"})),
    (tuple[Decimal, ...], (Decimal(1), Decimal(2))),
    (tuple[int, UUID], (1, UUID(int=7))),
    (dict[int, list[date]], {1: [date(2026, 9, 14)]}),
    (frozenset[Currency], frozenset([Currency.EUR])),
    (Pair, Pair(date(2026, 9, 14), 1)),
    (Row, {"amount": Decimal(1)}),
    (Literal["paid", 1], "paid"),
    (Annotated[NewType("Cents", Decimal), "cents"], Decimal(1)),
    (Renamed, RENAMED),
    (Wrapper, Wrapper(items=[RENAMED])),
    (Paid | Refunded, Paid("a")),
    (Paid | Refunded, Refunded("a")),
    (list[Sent | Bounced], [Bounced(id="a"), Sent(id="b")]),
    (Page[Page[Decimal]], Page([Page([Decimal(1)])])),
    (Days, Days([date(2026, 9, 14)])),
]


@pytest.mark.parametrize(("annotation", "result"), RESULTS, ids=range(len(RESULTS)))
def test_a_replayed_result_has_the_same_value_and_type(journal, effects, annotation, result):
    def pay(client: "OnlyForATypeChecker", value) -> annotation:  # noqa: F821
        effects.append(1)
        return value

    pay = journal.guard("pay", succeeded=True)(pay)
    assert pay(None, result) is result
    replayed_result = pay(None, result)
    assert (replayed_result, type(replayed_result), effects) == (result, type(result), [1])
    assert isinstance(result, pydantic.BaseModel) or repr(replayed_result) == repr(result)


def test_the_receipt_size_limit_counts_unescaped_utf_8_bytes(make_pay, effects):
    result = {"text": "é" * (6 << 20)}
    pay = make_pay(result)
    assert (pay(1042) == pay(1042), effects) == (True, [100])


def test_self_is_the_class_that_the_method_was_called_on(journal):
    @dataclasses.dataclass
    class Order:
        number: int

        @journal.guard("order-{self.number}:place", succeeded=True)
        def place(self) -> Self:
            return self

        @classmethod
        @journal.guard("order-{number}:make", succeeded=True, ignore=["cls"])
        def make(cls, number) -> list[Self]:
            return [cls(number)]

    class RushOrder(Order):
        pass

    for _ in range(2):
        assert [RushOrder(1).place()] == RushOrder.make(1) == [RushOrder(1)]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
def test_an_annotation_may_name_a_later_class_or_a_generic_alias(journal, effects):
    program = """
@journal.guard("pay", succeeded=True)
def pay(client: OnlyForATypeChecker) -> Several[Later]:
    effects.append(1)
    return [Later("pay_81")]

type Several[T] = list[T]

@dataclasses.dataclass
class Later:
    id: str
"""
    namespace = {"journal": journal, "effects": effects, "dataclasses": dataclasses, "__name__": __name__}
    exec(program, namespace)  # noqa: S102 - an older Python cannot parse item
    assert (namespace["pay"](1), namespace["pay"](1), effects) == (*[[namespace["Later"]("pay_81")]] * 2, [1])


def test_the_order_of_a_union_does_not_change_a_stored_class(make_pay):
    assert make_pay(Paid("a"), returns=Paid | Refunded)(1) == make_pay(None, returns=Refunded | Paid)(1)


class Changed(pydantic.BaseModel):
    charge_id: str | None = None
    paid: bool = False


@pydantic.dataclasses.dataclass
class ChangedDataclass:
    paid: bool = False


@pytest.mark.parametrize(
    ("result", "annotation"),
    [
        ({"id": "ch_1", "status": "paid"}, Changed),
        ({"id": "ch_1", "status": "paid"}, Changed | None),
        ({"id": "ch_1", "status": "paid"}, Paid),
        ({"id": "ch_1"}, ChangedDataclass),
        ({"items": [{"id": "ch_1"}]}, Wrapper),
    ],
)
def test_restoring_a_receipt_never_drops_a_field(make_pay, effects, result, annotation):
    make_pay(result)(1042)
    with pytest.raises(NoResult):
        make_pay(None, returns=annotation)(1042)
    assert effects == [100]


def test_a_model_may_gain_a_field(make_pay):
    make_pay({"charge_id": "ch_1"})(1042)
    assert make_pay(None, returns=Changed)(1042) == Changed(charge_id="ch_1")


@pytest.mark.parametrize(
    "equal_values",
    [
        [Decimal(100), Decimal("100.00"), Decimal("1E+2")],
        [Decimal(0), Decimal("-0.0")],
        [NOON, NOON.astimezone(timezone(timedelta(hours=2)))],
        [Currency.EUR, "eur"],
        [1, 1.0],
        [timedelta(days=1), timedelta(hours=24)],
    ],
)
def test_equal_arguments_give_one_id(journal, effects, equal_values):
    pay = journal.guard("pay-{value}", succeeded=True)(lambda value: effects.append(value))
    for value in equal_values:
        pay(value)
    assert len(effects) == 1


@pytest.mark.parametrize(
    "distinct_values",
    [
        [Decimal("1." + "0" * 40 + "1"), Decimal("1." + "0" * 40 + "2")],
        [2**53, 2**53 + 1],
        [timedelta.max, timedelta.max - timedelta.resolution],
        [Invoice(no=1, currency="eur", memo="a"), Invoice(no=1, currency="eur", memo="b")],
    ],
)
def test_arguments_that_differ_anywhere_are_blocked(journal, distinct_values):
    pay = journal.guard("pay", succeeded=True)(lambda value: None)
    pay(distinct_values[0])
    with pytest.raises(Blocked) as blocked:
        pay(distinct_values[1])
    assert pickle.loads(pickle.dumps(blocked.value)).answer == blocked.value.answer


@pytest.mark.parametrize(
    ("duration", "text"),
    [
        (timedelta(0), "PT0S"),
        (timedelta(days=1), "PT86400S"),
        (timedelta(seconds=-0.5), "-PT0.5S"),
        (timedelta(seconds=10, microseconds=10), "PT10.00001S"),
    ],
)
def test_a_timedelta_is_hashed_and_stored_as_an_iso_duration(make_pay, journal, duration, text):
    make_pay(duration, returns=timedelta)(1042, duration)
    assert journal.check("invoice-1042:pay", {"invoice": 1042, "cents": text}).receipt == text


def test_the_native_encoder_matches_json_dumps():
    generator = random.Random(1)
    scalars = [None, True, False, 0, -(2**63), 0.1 + 0.2, -0.0, 1e16, 5e-324, "", "é\U0001f600\u2028"]
    scalars.append("".join(map(chr, range(256))))

    def generate_value(depth):
        items = [generate_value(depth - 1) for _ in range(generator.randrange(4) if depth else 0)]
        return generator.choice(
            [generator.choice(scalars), items, {str(generator.choice(scalars)): item for item in items}]
        )

    for value in [*scalars, *(generate_value(4) for _ in range(300))]:
        assert encode_plain_json(value) == json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    cyclic_list = []
    cyclic_list.append(cyclic_list)
    for value in [2**63, float("nan"), "\ud800", {1: 2}, (1,), Currency.EUR, OrderedDict(), cyclic_list]:
        assert encode_plain_json([value]) is None
