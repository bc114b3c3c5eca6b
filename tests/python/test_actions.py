"""No call gets the result of another action that has the same id."""

import dataclasses
import functools
import os
import runpy
from pathlib import Path
from typing import NamedTuple

import pydantic
import pytest

from idempotency_check import Blocked, Journal


@dataclasses.dataclass(frozen=True)
class Charge:
    number: int


@dataclasses.dataclass(frozen=True)
class Refund:
    number: int


def assert_blocked_as_other_action(call):
    with pytest.raises(Blocked) as blocked:
        call()
    assert blocked.value.answer.reason == "other-action"
    return blocked.value.answer


def test_two_functions_with_one_template_share_a_receipt_only_with_an_explicit_action(journal, effects):
    def charge(number):
        effects.append("charge")
        return "ch_1"

    def refund(number):
        effects.append("refund")

    guard = journal.guard("order-{number}", succeeded=True)
    assert guard(charge)(1) == "ch_1"
    assert assert_blocked_as_other_action(lambda: guard(refund)(1)).recorded_action == "charge"
    assert journal.guard("order-{number}", succeeded=True, action="charge")(refund)(1) == "ch_1"
    assert guard(functools.partial(charge))(1) == journal.check("order-1", {"number": 1}).receipt
    assert effects == ["charge"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Charge(1), Refund(1)),
        (Charge(1), {"number": 1}),
        [pydantic.create_model(name, number=int)(number=1) for name in ["Charge", "Refund"]],
        [NamedTuple(name, [("number", int)])(1) for name in ["Charge", "Refund"]],
        ([Charge(1), Refund(2)], [Refund(1), Charge(2)]),
        ({Charge(1), Refund(2)}, {Refund(1), Charge(2)}),
        ({1: Charge(Charge(1))}, {1: Charge(Refund(1))}),
    ],
)
def test_arguments_that_differ_only_in_a_class_are_two_actions(journal, effects, first, second):
    apply = journal.guard("order", succeeded=True)(lambda command: effects.append(command))
    apply(first), apply(first)
    assert_blocked_as_other_action(lambda: apply(second))
    assert effects == [first]


@pytest.mark.parametrize(
    ("id", "options"),
    [("order-{command.number}", {"ignore": ["command"]}), ("order", {"payload": lambda command: command.number})],
)
def test_an_arguments_class_is_hashed_even_if_only_its_fields_are_read(journal, effects, id, options):
    apply = journal.guard(id, succeeded=True, **options)(lambda command: effects.append(command))
    apply(Charge(1)), apply(Charge(1))
    assert_blocked_as_other_action(lambda: apply(Refund(1)))
    assert effects == [Charge(1)]


def test_a_changed_field_is_still_a_payload_conflict(journal):
    apply = journal.guard("order", succeeded=True, keep_payload=True)(lambda commands: None)
    apply({"a": Charge(1), "b": Refund(2)}), apply({"b": Refund(2), "a": Charge(1.0)})
    with pytest.raises(Blocked) as blocked:
        apply({"a": Charge(1), "b": Refund(3)})
    assert blocked.value.answer.differs == ["commands"]


@pytest.mark.parametrize("options", [{"ignore": ["self"]}, {"payload": lambda: None}])
def test_different_values_that_concatenate_to_the_same_id_are_two_actions(journal, effects, options):
    class Tenant:
        def __init__(self, org, account):
            self.org, self.account = org, account

        @journal.guard("{self.org}-{self.account}", succeeded=True, **options)
        def create(self):
            effects.append(self.org)

    Tenant("acme", "eu-prod").create(), Tenant("acme", "eu-prod").create()
    assert_blocked_as_other_action(Tenant("acme-eu", "prod").create)
    assert effects == ["acme"]


@pytest.mark.parametrize(
    "payload",
    [
        lambda order, cents: {"order": order, "cents": cents},
        lambda cents, *_, order, **__: {"order": order, "cents": cents},
    ],
)
def test_payload_lets_a_function_gain_a_parameter(journal, effects, payload):
    @journal.guard("order-{order.number}", succeeded=True, ignore=["client"])
    def pay(client, order, cents=100):
        effects.append(cents)
        return "pay_81"

    assert pay(object(), Charge(1)) == "pay_81"

    @journal.guard("order-{order.number}", succeeded=True, payload=payload)
    def pay(client, order, cents=100, memo=None):
        effects.append(cents)

    assert pay(object(), Charge(1)) == pay(object(), Charge(1), 100, Refund(2)) == "pay_81"
    with pytest.raises(Blocked) as blocked:
        pay(object(), Charge(1), 200)
    assert blocked.value.answer.reason == "payload-conflict"
    assert effects == [100]


def test_the_guard_must_be_the_innermost_decorator(journal, effects):
    def inject_session(function):
        return functools.wraps(function)(lambda *args: function("a session", *args))

    def pay(session, invoice, cents=100):
        effects.append((invoice, cents))

    guard = journal.guard("invoice-{invoice}:pay", succeeded=True, ignore=["session"])
    for wrapper in [inject_session(pay), functools.partial(inject_session(pay)), guard(pay), functools.cache(pay)]:
        with pytest.raises(TypeError, match="innermost.*plain function"):
            guard(wrapper)
    inject_session(guard(pay))(1, 500)
    with pytest.raises(Blocked):
        inject_session(guard(pay))(1, 600)
    assert effects == [(1, 500)]


def test_the_hash_in_an_action_never_changes(journal):
    # Journals store this hash of [[["command","Charge"]],[[["org"],"acme"]]], so a change would block every retry.
    @journal.guard("{org}/order", succeeded=True, ignore=["org"])
    def apply(org, command):
        pass

    apply("acme", Charge(1))
    assert {record["action"] for record in journal.history("acme/order") if "action" in record} == {
        "apply#6ecc4a682e914876"
    }


def test_a_methods_action_name_uses_the_class_of_its_receiver(journal, effects):
    guard = journal.guard("order-{number}", succeeded=True, payload=lambda number: {"number": number})

    class Step:
        @guard
        def run(self, number):
            effects.append(number)

        @classmethod
        @guard
        def make(cls, number):
            effects.append(number)

        def run_unguarded(self, number):
            effects.append(number)

    class Pay(Step):
        @staticmethod
        @guard
        def send(number):
            effects.append(number)

    class Repay(Step):
        @staticmethod
        @guard
        def send(number):
            effects.append(number)

    pairs = {
        "Pay.run": (Pay().run, Repay().run),
        "Pay.make": (Pay.make, Repay().make),
        "Pay.send": (Pay.send, Repay.send),
        "Pay.run_unguarded": (guard(Pay().run_unguarded), guard(Repay().run_unguarded)),
    }
    for number, (name, (pay, repay)) in enumerate(pairs.items()):
        pay(number), pay(number)
        assert assert_blocked_as_other_action(functools.partial(repay, number)).recorded_action == name
    assert effects == [0, 1, 2, 3]


def test_an_explicit_action_gets_the_hash_unless_it_contains_one(journal, effects):
    def apply(command):
        effects.append(command)

    settle = journal.guard("order", succeeded=True, action="settle")(apply)
    settle(Charge(1))
    recorded_action = assert_blocked_as_other_action(lambda: settle(Refund(1))).recorded_action
    assert recorded_action.startswith("settle#")
    journal.guard("order", succeeded=True, action=recorded_action)(apply)(Refund(1))
    assert effects == [Charge(1)]


def test_a_partial_that_binds_arguments_needs_an_action(journal):
    def send(kind, number):
        return kind

    for partial_function in [functools.partial(send, "refund"), functools.partial(send, kind="refund")]:
        with pytest.raises(TypeError, match="partial of send.*action="):
            journal.guard("order-{number}", succeeded=True)(partial_function)
        refund = journal.guard("order-{number}", succeeded=True, action="refund")(partial_function)
        assert refund(number=1, **partial_function.keywords) == "refund"
        journal = Journal.init("other.jsonl")


def test_the_same_name_and_template_from_another_file_needs_an_action(journal):
    def define_guard(file_name, id="order-{number}", **options):
        Path(file_name).write_text("@guard\ndef run(number): pass")
        runpy.run_path(file_name, {"guard": journal.guard(id, succeeded=True, **options)})

    define_guard("charge.py"), define_guard(os.path.abspath("charge.py"))
    with pytest.raises(TypeError, match="charge.py already guards a function named run with .*action="):
        define_guard("refund.py")
    define_guard("refund.py", action="refund"), define_guard("refund.py", "order-{number}:refund")
