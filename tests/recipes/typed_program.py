"""Input for mypy. With `--strict`, an unused `type: ignore` is an error, so each one asserts a type error."""

from datetime import timedelta

from typing_extensions import assert_type

from idempotency_check import Absent, Answer, Found, Journal, current, reconcile

guard = Journal(lambda: "receipts/").guard


class Payment:
    status = "succeeded"


def pay(invoice: int, cents: int = 100) -> Payment:
    return Payment()


async def pay_async(invoice: int, cents: int = 100) -> Payment:
    return Payment()


def find(invoice: int, cents: int = 100) -> Found[Payment] | Absent | None:
    return Absent(after=timedelta(minutes=len(current().key)))


async def find_async(invoice: int, cents: int = 100) -> Found[Payment] | None:
    return None


def find_by_key(*args: object, **kwargs: object) -> Found[Payment] | None:
    return None


def find_text(invoice: int, cents: int = 100) -> Found[str] | None:
    return None


def find_by_name(name: str) -> Found[Payment] | None:
    return None


def find_unwrapped(invoice: int, cents: int = 100) -> Payment | None:
    return None


def is_paid(payment: Payment) -> bool:
    return True


async def check_valid_usage() -> None:
    assert_type(guard("a", succeeded=True)(pay)(1), Payment)
    assert_type(await guard("a", succeeded=True)(pay_async)(1), Payment)
    assert_type(guard("a", succeeded=bool, dump=vars, wait=1)(pay)(1), Payment)
    assert_type(guard("a", succeeded=lambda payment: payment.status == "succeeded")(pay)(1), Payment)
    assert_type(guard("a", succeeded=is_paid, load=lambda fields: Payment(), find=find)(pay)(invoice=1), Payment)
    assert_type(guard("a", succeeded=True, find=find_by_key)(pay)(1, cents=2), Payment)
    assert_type(await guard("a", succeeded=is_paid, find=find_async)(pay_async)(1), Payment)
    assert_type(reconcile(guard("a", succeeded=True, find=find)(pay), 1), Answer)
    assert_type(await reconcile(guard("a", succeeded=True, find=find)(pay_async), 1), Answer)


def check_invalid_usage() -> None:
    guard("a", succeeded=True)(pay)("1")  # type: ignore[arg-type]
    guard("a", succeeded=True, find=find_text)(pay)  # type: ignore[arg-type]
    guard("a", succeeded=True, find=find_text)(pay_async)  # type: ignore[arg-type]
    guard("a", succeeded=True, find=find_by_name)(pay)  # type: ignore[arg-type]
    guard("a", succeeded=True, find=find_unwrapped)  # type: ignore[call-overload]
    guard("a", succeeded=True, load=str)(pay)  # type: ignore[arg-type]
    guard("a", succeeded=str.isdigit)(pay)  # type: ignore[arg-type]
    guard("a", succeeded=True, repeat_after=60)  # type: ignore[call-overload]
    reconcile(pay, "1")  # type: ignore[call-overload]
    guard("a", succeeded=False)  # type: ignore[call-overload]
