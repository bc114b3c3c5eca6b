"""Payments under random faults. Each has one effect, none needs an operator, and the monitor lists the unpaid ones.

SOAK_PAYMENTS sets the number of payments. SOAK_SEED selects the faults, but the workers' interleaving still varies.
"""

import asyncio
import os
from random import Random

import pytest
from soak_provider import Account, Delivery, Stage
from soak_simulation import Fault, FaultKind, Payment, Simulation

PAYMENT_COUNT = int(os.environ.get("SOAK_PAYMENTS", "40"))
SEED = os.environ.get("SOAK_SEED", "1")
ARRIVALS_PER_MINUTE = 50
MAX_FAULTS_PER_PAYMENT = 6
# The workers' timeout, and the margin that a lookup adds to their deadline.
MINUTES_UNTIL_MARGIN_ENDS = 1 + 5
EXPECTED_OUTCOMES = {
    *["paid", "swept", "stopped", "exit 11", "exit 14"],
    *["InDoubt", "CardError", "RateLimitError", "TimeoutError"],
}
EXPECTED_ERROR_CODES = [
    # A signal or a freeze can come before the action starts.
    *["[interrupted]", "[deadline-passed]"],
    # In a long run, a freeze during a request to the journal outlasts the timeouts of the client and the server.
    *["[server-timeout]", "[server-unreachable]", "[may-be-stored]"],
]


def generate_fault(random: Random, uses_gate: bool, max_freeze_minutes: int) -> Fault:
    signal_stage = random.choice([None, Stage.LOOKUP, Stage.BEFORE_REQUEST, Stage.BEFORE_REQUEST, Stage.AFTER_REQUEST])
    delay_seconds = random.expovariate(1 / (0.05 if uses_gate else 0.005))
    faults = [
        Fault(FaultKind.TERM, signal_stage, delay_seconds),
        Fault(FaultKind.KILL, signal_stage, delay_seconds),
        Fault(FaultKind.FREEZE, signal_stage, delay_seconds, minutes=random.randint(1, max_freeze_minutes)),
        Fault(FaultKind.TIMEOUT, Stage.AFTER_REQUEST),
        Fault(FaultKind.TIMEOUT, Stage.AFTER_REQUEST, delivery=random.choice([Delivery.LOST, Delivery.DELAYED])),
        Fault(FaultKind.RATE_LIMIT, Stage.AFTER_REQUEST, delivery=Delivery.RATE_LIMITED),
    ]
    if not uses_gate:  # A gate stops its command at the deadline, which is the fault TIMEOUT.
        # STALL_THEN_KILL needs an operator by design, and has its own test.
        kind = random.choice([FaultKind.STALL, FaultKind.STALL_THEN_TERM])
        stage = random.choice([Stage.BEFORE_REQUEST, Stage.AFTER_REQUEST])
        faults.append(Fault(kind, stage, minutes=random.randint(2, 20)))
    return random.choice(faults)


def generate_payment(invoice: int, max_freeze_minutes: int) -> Payment:
    random, uses_gate = Random(f"{SEED}/{invoice}"), invoice % 5 == 0
    account = Account(minutes_until_funded=random.randint(1, 15) if random.random() < 0.3 else 0)
    fault_count = random.randint(0, MAX_FAULTS_PER_PAYMENT)
    faults: list[Fault | None] = [generate_fault(random, uses_gate, max_freeze_minutes) for _ in range(fault_count)]
    return Payment(invoice, uses_gate, random, account, faults, arrives_at=invoice // ARRIVALS_PER_MINUTE)


def run_simulation(url: str, payments: list[Payment], honors_keys: bool, max_recovery_minutes: int) -> Simulation:
    simulation = Simulation(url, payments, honors_keys)
    asyncio.run(simulation.run(max_recovery_minutes))
    print(f"{simulation.clock.minute} minutes, {simulation.provider.replay_count} replayed responses")
    print(*(f"{count:6} {name}" for name, count in sorted(simulation.counts.items())), sep="\n")
    return simulation


def describe_payment(simulation: Simulation, payment: Payment) -> str:
    field_names = ["at", "attempt", "status", "by", "overrule", "lived_on", "key", "note"]
    records = simulation.journal.history(payment.operation_id)
    lines = [str({name: record[name] for name in field_names if name in record}) for record in records]
    return "\n  ".join([f"{payment.operation_id}: {payment.account.charges}", *lines, str(payment.results[-1:])])


def assert_paid_once(simulation: Simulation) -> None:
    problems = []
    for payment in simulation.payments:
        effect_ids = [charge.id for charge in payment.account.get_effects()]
        if len(effect_ids) != 1 or payment.get_reported_charges() != set(effect_ids):
            problems.append(f"{len(effect_ids)} effects for {describe_payment(simulation, payment)}")
    results = [result for payment in simulation.payments for result in payment.results] + simulation.sweep_results
    for result in results:
        if result.outcome not in EXPECTED_OUTCOMES and not any(code in result.detail for code in EXPECTED_ERROR_CODES):
            problems.append(f"unexpected {result}")
    problems += simulation.monitor_errors
    assert not problems, "\n".join(problems)
    assert not simulation.unfinished_ids


@pytest.mark.parametrize(
    ("honors_keys", "max_freeze_minutes"),
    [pytest.param(True, 30, id="keys-honored"), pytest.param(False, MINUTES_UNTIL_MARGIN_ENDS, id="keys-ignored")],
)
def test_every_payment_has_one_effect_and_needs_no_operator(
    url: str, honors_keys: bool, max_freeze_minutes: int
) -> None:
    payments = [generate_payment(invoice, max_freeze_minutes) for invoice in range(PAYMENT_COUNT)]
    simulation = run_simulation(url, payments, honors_keys, max_recovery_minutes=120)
    assert_paid_once(simulation)
    assert simulation.counts["monitor: unpaid and listed"] > PAYMENT_COUNT


def run_scenario(url: str, account: Account, faults: list[Fault | None], honors_keys: bool = True) -> Simulation:
    """Runs one payment of a Python worker, which is retried every ten minutes."""
    payment = Payment(1, False, Random(0), account, faults, retry_delays=(10,))
    return run_simulation(url, [payment], honors_keys, max_recovery_minutes=20)


def test_a_worker_that_thaws_after_a_decline_changed_the_key_needs_no_operator(url: str) -> None:
    """Attempt 1 is frozen past the margin, attempt 2 is declined, and attempt 3 is in doubt when attempt 1 reports."""
    freeze = Fault(FaultKind.FREEZE, Stage.BEFORE_REQUEST, minutes=22)
    timeout = Fault(FaultKind.TIMEOUT, Stage.AFTER_REQUEST, delivery=Delivery.LOST)
    assert_paid_once(run_scenario(url, Account(minutes_until_funded=5), [freeze, None, timeout]))


def test_a_worker_that_thaws_after_a_later_attempt_overran_and_was_declined_needs_no_operator(url: str) -> None:
    freeze = Fault(FaultKind.FREEZE, Stage.BEFORE_REQUEST, minutes=16)
    stall = Fault(FaultKind.STALL, Stage.BEFORE_REQUEST, minutes=3)
    assert_paid_once(run_scenario(url, Account(minutes_until_funded=5), [freeze, stall]))


def test_a_worker_that_is_killed_after_an_overrun_needs_an_operator_and_is_listed(url: str) -> None:
    """The journal cannot distinguish this worker from one that is still running."""
    simulation = run_scenario(url, Account(), [Fault(FaultKind.STALL_THEN_KILL, Stage.BEFORE_REQUEST, minutes=3)])
    [payment] = simulation.payments
    assert [record.get("by") for record in simulation.journal.history(payment.operation_id)] == [None, "overrun"]
    assert (payment.account.charges, simulation.unfinished_ids) == ([], {payment.operation_id})


@pytest.mark.parametrize(("honors_keys", "effect_count"), [(True, 1), (False, 2)])
def test_only_the_key_stops_a_worker_that_was_frozen_past_the_margin(
    url: str, honors_keys: bool, effect_count: int
) -> None:
    freeze = Fault(FaultKind.FREEZE, Stage.BEFORE_REQUEST, minutes=12)
    simulation = run_scenario(url, account := Account(), [freeze], honors_keys)
    assert len(account.get_effects()) == effect_count
    [operation] = simulation.journal.operations()
    assert operation["duplicate"] or honors_keys
