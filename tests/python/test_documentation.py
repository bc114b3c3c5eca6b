"""The examples of docs/python.md, run in order as one program."""

import asyncio
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import backdate_records

from idempotency_check import InDoubt, Journal, NoResult

MANUAL_PATH = Path(__file__).resolve().parents[2] / "docs/python.md"
EXAMPLES = re.findall(r"```python\n(.*?)```", MANUAL_PATH.read_text(), re.DOTALL)
BASICS, RECONCILE, SWEEP, SETTINGS, FIXTURE, DUMP, MANUAL_STEPS, AGENT = EXAMPLES


class CardDeclined(Exception):
    pass


class Refund:
    def __init__(self, id, status):
        self.id, self.status = id, status


class Bank:
    """The reply for invoice 13 is lost, and so is the first request for invoice 14."""

    def __init__(self):
        self.payments, self.requests = {}, []

    def pay(self, invoice, cents, key):
        self.requests.append(invoice)
        if invoice == 14 and self.requests.count(14) == 1:
            raise TimeoutError
        self.payments[key] = {"id": f"pay_{invoice}", "status": "paid"}
        if invoice == 13:
            raise TimeoutError
        return self.payments[key]

    def search(self, key):
        return self.payments.get(key)

    def refund(self, invoice):
        self.requests.append(invoice)
        return Refund("re_1", "succeeded")


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    """A function that executes examples, and returns the namespace that they define."""
    monkeypatch.chdir(tmp_path)
    Journal.init("j.jsonl")
    namespace = {"bank": Bank(), "Refund": Refund, "CardDeclined": CardDeclined, "function_tool": lambda tool: tool}
    namespace["settings"] = SimpleNamespace(JOURNAL="j.jsonl")

    def execute_examples(*examples):
        exec("".join(examples).replace("receipts/", "j.jsonl"), namespace)  # noqa: S102 - trusted input
        return SimpleNamespace(**namespace)

    return execute_examples


def test_the_first_example_pays_once_whether_a_reply_or_a_request_is_lost(run_examples, capsys):
    namespace = run_examples(BASICS, RECONCILE)
    assert capsys.readouterr().out == "reuse-receipt\n"
    for invoice, error in [(13, TimeoutError), (14, TimeoutError), (14, InDoubt)]:
        with pytest.raises(error):
            namespace.pay(invoice, 100)
    backdate_records(timedelta(minutes=11))
    assert [namespace.pay(invoice, 100)["id"] for invoice in [13, 14]] == ["pay_13", "pay_14"]
    assert namespace.bank.requests == [1042, 13, 14, 14]


def test_the_sweep_finds_a_lost_reply_and_releases_a_lost_request(run_examples, capsys):
    namespace = run_examples(BASICS)
    for invoice in [13, 14]:
        with pytest.raises(TimeoutError):
            namespace.pay(invoice, 100)
    backdate_records(timedelta(minutes=11))
    run_examples(SWEEP)
    assert capsys.readouterr().out == "invoice-14:pay is unpaid, and may be retried\n"
    assert [row["status"] for row in namespace.journal.operations()] == ["succeeded", "succeeded", "not-applied"]
    assert namespace.bank.requests == [1042, 13, 14]


def test_dump_and_load_restore_an_object(run_examples):
    namespace = run_examples(BASICS, SETTINGS, DUMP)
    assert vars(namespace.refund(7)) == vars(namespace.refund(7))
    assert namespace.bank.requests == [1042, 7]


def test_the_fixture_gives_each_test_a_fresh_journal(tmp_path, monkeypatch):
    test_source = """
from types import SimpleNamespace
from idempotency_check import Journal
import pytest
settings = SimpleNamespace(JOURNAL="missing/")
pay = Journal(lambda: settings.JOURNAL).guard("pay", succeeded=True, ignore=["number"])(lambda number: number)
@pytest.mark.parametrize("number", [1, 2])
def test_pay(number):
    assert pay(number) == number
"""
    (tmp_path / "test_fixture.py").write_text(test_source + FIXTURE)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    assert b"2 passed" in subprocess.check_output([sys.executable, "-m", "pytest"], cwd=tmp_path)


def test_the_manual_corrections_overrule_and_redact(run_examples):
    namespace = run_examples(BASICS, MANUAL_STEPS)
    assert [record["status"] for record in namespace.journal.history("invoice-7:send")][-1] == "not-applied"
    with pytest.raises(NoResult, match="redacted"):
        namespace.pay(1042, 100)


def test_the_tool_tells_a_model_to_stop(run_examples):
    namespace = run_examples(BASICS, AGENT)
    assert asyncio.run(namespace.pay_invoice(1042, 100)) == "Payment pay_1042: paid"
    assert "Stop and tell the user" in asyncio.run(namespace.pay_invoice(13, 100))
    assert len(namespace.bank.payments) == 2
