"""Every guard declares what a success is."""

import functools
import re
from types import SimpleNamespace

import pytest
from helpers import OPERATION_ID, get_statuses

from idempotency_check import Found, InDoubt

# Failures without a failure indicator: the result, a criterion that fits, and a success under that criterion.
UNMARKED_FAILURES = [
    ({"id": "ch_1", "approved": False}, lambda charge: charge["approved"], {"id": "ch_2", "approved": True}),
    ((False, "card declined"), lambda reply: reply[0], (True, "ch_2")),
    (0, lambda sent_count: sent_count == 1, 1),
    ({"a@example.com": (550, b"no")}, lambda refused: refused == {}, {}),
]


@pytest.mark.parametrize(("failure", "succeeded", "success"), UNMARKED_FAILURES)
def test_a_failure_without_an_indicator_needs_a_criterion_and_is_then_in_doubt(
    make_pay, journal, effects, failure, succeeded, success
):
    with pytest.raises(TypeError, match="no success criterion"):
        make_pay(failure, succeeded=None)
    assert (effects, journal.operations()) == ([], [])

    pay = make_pay(failure, success, succeeded=succeeded)
    assert (pay(1), pay(2)) == (failure, success)
    with pytest.raises(InDoubt):
        pay(1)
    assert ([row["status"] for row in journal.operations()], len(effects)) == (["unknown", "succeeded"], 2)


def test_the_error_suggests_valid_options_with_the_stricter_one_first(journal):
    with pytest.raises(TypeError) as error:
        journal.guard("pay")(lambda: {"status": "new"})
    for index, line in enumerate(re.findall(r"(?m)^ +succeeded=.*", str(error.value))):
        options = eval(f"dict({line}\n)")
        journal.guard(f"pay-{index}", **options)(lambda: {"status": "new"})()
    assert [row["status"] for row in journal.operations()] == ["unknown", "succeeded"]


@pytest.mark.parametrize("returns", [None, dict])
@pytest.mark.parametrize("succeeded", [False, 1, 0, "paid", {"status": "paid"}])
def test_a_criterion_is_true_or_a_function(make_pay, succeeded, returns):
    with pytest.raises(TypeError, match="must be True or a function"):
        make_pay(None, returns=returns, succeeded=succeeded)


@pytest.mark.parametrize("annotation", [None, type(None), "None", "'None'"])
def test_a_none_annotation_accepts_only_none(make_pay, journal, effects, annotation):
    pay = make_pay(None, (False, "card declined"), returns=annotation, succeeded=None)
    assert (pay(1), pay(1), pay(2)) == (None, None, (False, "card declined"))
    assert ([row["status"] for row in journal.operations()], len(effects)) == (["succeeded", "unknown"], 2)


@pytest.mark.parametrize("annotation", [dict | None, "dict | None", "LaterClass", "1 / 0"])
def test_no_other_annotation_is_a_criterion_or_is_evaluated(make_pay, annotation):
    with pytest.raises(TypeError, match="no success criterion"):
        make_pay(None, returns=annotation, succeeded=None)


def test_a_none_annotation_is_recognized_on_a_partial_and_a_callable_object(journal):
    class Mailer:
        def __call__(self, invoice: "LaterClass") -> None:  # noqa: F821
            pass

    journal.guard("object-{invoice}")(Mailer())(1)
    journal.guard("partial-{invoice}")(functools.partial(Mailer()))(1)
    assert [row["status"] for row in journal.operations()] == ["succeeded"] * 2


@pytest.mark.parametrize(
    ("result", "predicate_value", "expected"),
    [
        ({"status": "pending"}, True, "succeeded"),
        ({"status": "pending"}, 1, "unknown"),
        ({"status": "pending"}, "pay_81", "unknown"),
        (SimpleNamespace(id="pay_81", ok=False), "pay_81", "unknown"),
        ({"id": "pay_81"}, "pay_81 \ud800", "succeeded"),
        ({"id": "pay_81"}, "failed", "unknown"),
        ({"id": "pay_81"}, None, "unknown"),
        ({"id": "pay_81"}, False, "unknown"),
    ],
    ids=range(8),
)
def test_only_the_boolean_true_replaces_the_failure_indicators(make_pay, journal, result, predicate_value, expected):
    assert make_pay(result, succeeded=lambda _: predicate_value)(1042) is result
    assert get_statuses(journal) == ["started", expected]


@pytest.mark.parametrize(("predicate_value", "expected"), [(True, "succeeded"), (1, "unknown")])
def test_attributes_are_read_only_if_the_indicators_apply(make_pay, journal, predicate_value, expected):
    class Response:
        @property
        def ok(self):
            raise RuntimeError

    make_pay(Response(), succeeded=lambda _: predicate_value)(1042)
    assert get_statuses(journal) == ["started", expected]


@pytest.mark.parametrize("empty_result", [None, "", [], {}])
def test_an_empty_found_needs_a_predicate(make_pay, journal, empty_result):
    def find(client, invoice):
        return Found(empty_result)

    pay = make_pay(TimeoutError(), succeeded=True, find=find)
    for error in [TimeoutError, TypeError]:
        with pytest.raises(error):
            pay(1042)
    assert get_statuses(journal, OPERATION_ID) == ["started", "unknown"]
    assert make_pay(None, succeeded=lambda result: result == empty_result, find=find)(1042) == empty_result
