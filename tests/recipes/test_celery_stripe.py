"""Tests the Celery and Stripe recipe with a real worker and the real SDK, against a mock of Stripe."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import stripe
from celery.exceptions import Retry

from idempotency_check import Blocked, InDoubt, Journal, JournalError

TEST_DIRECTORY = Path(__file__).resolve().parent
OPERATION_ID = "billing/invoice-1042:charge"
PAYMENT = {"id": "pi_81", "object": "payment_intent", "amount": 100, "client_secret": "dummy-secret"}
SUCCEEDED, DECLINED = "succeeded", "requires_payment_method"
# A command prefix that creates another host name and pid namespace.
ANOTHER_HOST = [
    *["unshare", *["--map-root-user"] * (os.geteuid() != 0), "--uts", "--pid", "--mount-proc", "--kill-child"],
    *["sh", "-c", 'hostname worker-2 && exec "$@"', "-"],
]


class MockStripe:
    """Replays the first response for an idempotency key, even a 500. Each POST consumes the next of `faults`."""

    def __init__(self):
        self.faults, self.payments, self.responses, self.keys = [], [], {}, []
        self.status_by_payment_method = {"pm_old": SUCCEEDED, "pm_new": SUCCEEDED}

    def __call__(self, request):
        if request.command == "GET":
            [query] = parse_qs(urlsplit(request.path).query)["query"]
            matches = [
                payment for payment in self.payments if query == f"metadata['key']:'{payment['metadata']['key']}'"
            ]
            return 200, {}, {"object": "search_result", "data": matches, "has_more": False}
        key, fault = request.headers["Idempotency-Key"], self.faults.pop(0) if self.faults else None
        self.keys.append(key)
        if fault == "429":
            return 429, {}, {"error": {"type": "invalid_request_error", "code": "rate_limit"}}
        if fault == "lost request":
            return None
        if key not in self.responses:
            self.responses[key] = request.body, self.charge(parse_qs(request.body), fault)
        first_body, response = self.responses[key]
        if request.body != first_body:
            return 400, {}, {"error": {"type": "idempotency_error"}}
        if callable(fault):
            return fault()
        return None if fault == "lost reply" else response

    def charge(self, form, fault):
        status = self.status_by_payment_method[form["payment_method"][0]]
        payment = PAYMENT | {"status": status, "metadata": {"key": form["metadata[key]"][0]}}
        if fault != "500":
            self.payments.append(payment)
        if fault in ["500", "500 after the charge"]:
            return 500, {}, {"error": {"type": "api_error"}}
        if status == DECLINED:
            return 402, {}, {"error": {"type": "card_error", "message": "Your card has insufficient funds."}}
        return 200, {}, payment

    def get_statuses(self):
        return [payment["status"] for payment in self.payments]


@pytest.fixture(autouse=True)
def provider(mock_server):
    mock_server.respond = MockStripe()
    return mock_server.respond


@pytest.fixture
def create_task(mock_server, monkeypatch):
    monkeypatch.syspath_prepend(TEST_DIRECTORY.parents[1] / "examples")
    import scripted_worker

    save_invoice()
    return lambda **options: scripted_worker.create_task(mock_server.url, **options)


@pytest.fixture
def task(create_task):
    return create_task()


def save_invoice(payment_method="pm_old", cents=100):
    invoice = {"customer": "cus_1", "cents": cents, "payment_method": payment_method}
    Path("invoice-1042.json").write_text(json.dumps(invoice))


@contextmanager
def run_worker(mock_server, prefix=()):
    command = [*prefix, sys.executable, TEST_DIRECTORY / "scripted_worker.py", mock_server.url]
    with subprocess.Popen(command, start_new_session=True) as worker:
        try:
            yield worker
        finally:
            if worker.poll() is None:
                os.killpg(worker.pid, signal.SIGKILL)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the condition was still false after 120 s"
        time.sleep(0.05)


def wait_for_result(async_result):
    return async_result.get(timeout=120, interval=0.05)


def run_with_retries(task, until=None):
    """Retries `task` as a worker would, but without the long backoff. Returns None once `until()` is true."""
    for _ in range(200):
        try:
            return task(1042)
        except task.autoretry_for:
            if until and until():
                return None
            time.sleep(0.05)
    pytest.fail("the task did not succeed in 200 tries")


def age_journal(age):
    """Moves the stored times back by `age`. An open `Journal` would detect the change, so create a new task."""

    def shift_time(match):
        shifted_time = datetime.fromisoformat(match[2]) - age
        return f"{match[1]}{shifted_time.isoformat()}"

    path = Path("j.jsonl")
    path.write_text(re.sub(r'("(?:at|deadline)": ?")([-\d]+T[:\d]+)', shift_time, path.read_text()))


def schedule_retry(task):
    """Runs `task` as a worker does, and returns the `Retry` that it raises."""
    task.push_request(id="task-1", args=[1042], kwargs={}, called_directly=False)
    with pytest.raises(Retry) as retry:
        task.run(1042)
    task.pop_request()
    return retry.value


def test_a_worker_that_is_killed_after_the_charge_finds_its_payment(task, mock_server, provider, journal):
    provider.faults = [lambda: os.kill(journal.history(OPERATION_ID)[0]["worker"]["pid"], signal.SIGKILL)]
    with run_worker(mock_server):
        assert wait_for_result(task.delay(1042)) == wait_for_result(task.delay(1042)) == "pi_81"
        save_invoice(cents=200)
        with pytest.raises(Blocked) as blocked:
            wait_for_result(task.delay(1042))
    assert blocked.value.answer.reason == "payload-conflict"
    assert provider.keys == [journal.history(OPERATION_ID)[0]["key"]]
    assert [record["status"] for record in journal.history(OPERATION_ID)] == ["started", "succeeded"]
    assert "dummy-secret" not in Path("j.jsonl").read_text()


def test_a_worker_that_is_killed_on_another_host_before_the_charge_needs_no_operator(
    create_task, mock_server, provider
):
    with run_worker(mock_server, ANOTHER_HOST) as worker:
        mock_server.respond = lambda _: os.killpg(worker.pid, signal.SIGKILL)
        create_task().delay(1042)
        worker.wait(timeout=120)
    mock_server.respond, search_lag = provider, timedelta(minutes=70)

    # The retry waits for the timeout of 5 minutes, the search lag, and the margin of 5 minutes.
    age_journal(timedelta(minutes=75))
    retry = schedule_retry(create_task(search_lag=search_lag))
    claimed_at = datetime.fromisoformat(retry.exc.answer.record["at"])
    assert retry.when == retry.exc.retry_at
    assert timedelta(minutes=80) <= retry.when - claimed_at <= timedelta(minutes=80, seconds=2)
    assert provider.keys == []

    age_journal(timedelta(minutes=6))
    assert create_task(search_lag=search_lag)(1042) == "pi_81"
    assert provider.keys == [retry.exc.answer.key]


def test_a_retry_is_scheduled_at_most_ten_minutes_ahead(create_task, provider):
    provider.faults, task = ["lost request"], create_task(search_lag=timedelta(minutes=70))
    assert isinstance(schedule_retry(task).exc, stripe.APIConnectionError)
    retry = schedule_retry(task)
    assert retry.when <= datetime.now(timezone.utc) + timedelta(minutes=10) < retry.exc.retry_at


def test_a_journal_outage_delays_the_payment(task, mock_server, provider):
    os.rename("j.jsonl", "unavailable.jsonl")
    with run_worker(mock_server):
        async_result = task.delay(1042)
        wait_until(lambda: async_result.state != "PENDING")
        assert (async_result.state, type(async_result.result), provider.keys) == ("RETRY", JournalError, [])
        os.rename("unavailable.jsonl", "j.jsonl")
        assert wait_for_result(async_result) == "pi_81"
    assert provider.get_statuses() == [SUCCEEDED]


@pytest.mark.parametrize("payment_method", ["pm_old", "pm_new"])
@pytest.mark.parametrize(
    ("fault", "request_count"), [("429", 2), ("lost request", 2), ("lost reply", 1), ("500 after the charge", 1)]
)
def test_a_retry_charges_once_with_one_key_even_for_a_new_card(task, provider, fault, request_count, payment_method):
    provider.faults = [fault]
    with pytest.raises(task.autoretry_for):
        task(1042)
    save_invoice(payment_method)
    assert run_with_retries(task) == "pi_81"
    assert (provider.get_statuses(), provider.keys) == ([SUCCEEDED], provider.keys[:1] * request_count)


@pytest.mark.parametrize("payment_method", ["pm_old", "pm_new"])
@pytest.mark.parametrize("faults", [[], ["429"], ["lost request"]])
def test_a_decline_fails_the_task_and_the_next_call_has_a_new_key(task, provider, faults, payment_method):
    provider.faults, provider.status_by_payment_method["pm_old"] = list(faults), DECLINED
    with pytest.raises(stripe.CardError):
        run_with_retries(task)
    provider.status_by_payment_method[payment_method] = SUCCEEDED
    save_invoice(payment_method)
    assert task(1042) == "pi_81"
    assert (provider.get_statuses(), len(set(provider.keys))) == ([DECLINED, SUCCEEDED], 2)


def test_a_decline_that_the_lookup_finds_gives_a_new_key(task, provider):
    provider.faults, provider.status_by_payment_method["pm_old"] = ["lost reply"], DECLINED
    with pytest.raises(stripe.APIConnectionError):
        task(1042)
    provider.status_by_payment_method["pm_old"] = SUCCEEDED
    assert run_with_retries(task) == "pi_81"
    assert (provider.get_statuses(), len(provider.keys), len(set(provider.keys))) == ([DECLINED, SUCCEEDED], 2, 2)


@pytest.mark.parametrize("payment_method", ["pm_old", "pm_new"])
def test_a_500_without_a_payment_is_retried_until_the_key_expires(task, provider, payment_method):
    provider.faults = ["500"]
    with pytest.raises(stripe.APIError):
        task(1042)
    save_invoice(payment_method)
    run_with_retries(task, until=lambda: len(provider.keys) == 2)
    assert provider.payments == []
    provider.responses.clear()
    assert (run_with_retries(task), len(provider.payments), len(set(provider.keys))) == ("pi_81", 1, 1)


def test_a_pending_payment_is_waited_for_and_never_charged_again(create_task, provider):
    provider.status_by_payment_method["pm_old"] = "processing"
    run_with_retries(create_task(), until=lambda: True)
    age_journal(timedelta(days=1))
    run_with_retries(task := create_task(), until=lambda: True)
    provider.payments[0]["status"] = SUCCEEDED
    assert (task(1042), len(provider.keys)) == ("pi_81", 1)


@pytest.mark.parametrize(("fault", "request_count"), [("lost request", 2), ("lost reply", 1)])
def test_the_periodic_sweep_completes_a_payment_whose_task_was_lost(task, mock_server, provider, fault, request_count):
    provider.faults = [fault]
    with pytest.raises(stripe.APIConnectionError):
        task(1042)
    age_journal(timedelta(minutes=1))
    journal = Journal("j.jsonl")
    assert [row["operation_id"] for row in journal.operations(unfinished=True)] == [OPERATION_ID]
    [schedule_entry] = task.app.conf.beat_schedule.values()
    with run_worker(mock_server):
        wait_for_result(task.app.send_task(schedule_entry["task"]))
        wait_until(lambda: not journal.operations(unfinished=True))
    assert (provider.get_statuses(), provider.keys) == ([SUCCEEDED], provider.keys[:1] * request_count)


def test_each_namespace_charges_its_own_invoice_with_its_own_key(create_task, provider):
    for namespace in ["shop-1", "shop-2", "shop-1"]:
        assert create_task(namespace=namespace)(1042) == "pi_81"
    assert (provider.get_statuses(), len(set(provider.keys))) == ([SUCCEEDED, SUCCEEDED], 2)


def test_the_packages_exceptions_round_trip_through_the_result_backend(task, journal):
    journal.claim(OPERATION_ID)
    in_doubt_error, timeout_error = InDoubt(journal.check(OPERATION_ID)), JournalError("still locked", "lock-timeout")
    for task_id, error in [("a", in_doubt_error), ("b", timeout_error)]:
        task.backend.mark_as_failure(task_id, error)
        restored_error = task.AsyncResult(task_id).result
        assert restored_error is not error
        assert (type(restored_error), str(restored_error), restored_error.args) == (type(error), str(error), error.args)
