"""No outcome is dropped when the journal is unavailable, or has no free space."""

import os
import subprocess

import pytest
from helpers import OPERATION_ID, build_python_command, get_statuses, wait_until

from idempotency_check import Found, JournalError, NotApplied

PAY_DURING_OUTAGE = """
import multiprocessing

@journal.guard("pay", succeeded=True)
def pay():
    os.rename("j.jsonl", "moved")
    return "pay_81"
"""


@pytest.mark.parametrize(
    ("response", "expected_status"), [("pay_81", "succeeded"), (TimeoutError, "unknown"), (NotApplied, "not-applied")]
)
def test_an_outcome_is_stored_when_the_journal_is_available_again(
    make_pay, journal, effects, caplog, response, expected_status
):
    def start_outage():
        os.rename("j.jsonl", "moved")
        if isinstance(response, type):
            raise response
        return response

    pay = make_pay(start_outage)
    try:
        assert pay(1042) == response
    except (TimeoutError, NotApplied) as error:
        assert type(error) is response
    assert "stays in doubt" in caplog.text
    with pytest.raises(JournalError, match=r"\[journal-missing\]"):
        pay(1042)
    os.rename("moved", "j.jsonl")
    wait_until(lambda: get_statuses(journal) == ["started", expected_status])
    expected_receipt = "pay_81" if expected_status == "succeeded" else None
    assert (journal.history(OPERATION_ID)[-1].get("receipt"), effects) == (expected_receipt, [100])


@pytest.mark.parametrize(
    "start_statement", ["main()", "multiprocessing.get_context('fork').Process(target=main).start()"]
)
def test_a_queued_outcome_is_stored_at_exit(journal, start_statement):
    program = f"""{PAY_DURING_OUTAGE}
def main():
    pay()
    os.rename("moved", "j.jsonl")
{start_statement}
"""
    process = subprocess.run(build_python_command(program), capture_output=True, text=True, check=True)
    assert journal.check("pay", {}).receipt == "pay_81" and "exits" not in process.stderr


def test_an_outcome_that_is_lost_at_exit_gets_one_warning_and_none_from_a_forked_child(journal):
    program = PAY_DURING_OUTAGE + "pay()\nif os.fork(): os.wait()"
    process = subprocess.run(build_python_command(program), capture_output=True, text=True, check=True)
    assert process.stderr.count("j.jsonl: the process exits with 1 unstored outcome") == 1


def test_a_result_that_exceeds_the_free_space_is_a_success_without_a_receipt(journal):
    program = 'print(len(journal.guard("pay", succeeded=True)(lambda: "x" * 200_000)()))'
    file_size_limit_prefix = ["sh", "-c", 'ulimit -f 64 && exec "$@"', "sh"]
    process = subprocess.run(
        build_python_command(program, *file_size_limit_prefix), capture_output=True, text=True, check=True
    )
    assert (process.stdout, get_statuses(journal, "pay")) == ("200000\n", ["started", "succeeded"])
    assert "stored without its result" in process.stderr and journal.check("pay", {}).receipt is None


def test_a_found_result_that_cannot_be_stored_raises_journal_error(make_pay):
    pay = make_pay(TimeoutError(), find=lambda client, invoice: os.rename("j.jsonl", "moved") or Found("pay_81"))
    for error in [TimeoutError, JournalError]:
        with pytest.raises(error):
            pay(1042)
