"""A redacted receipt stays erased, and neither a redaction nor a migration blocks callers."""

import pytest
from helpers import run_program, start_program, wait_for_exit
from relay import Relay
from servers import hold_transaction, replace_port, run_sql, wait_until

from idempotency_check import Journal

OVERRULE_ARGUMENTS = ["succeeded", "--overrule", "--attempt", 1, "--note", "the same"]


@pytest.fixture
def journal(url):
    journal = Journal(url)
    journal.guard("pay", succeeded=True)(lambda: "ada@example.com")()
    return journal


def count_lock_waiters(url):
    condition = "datname = current_database() and wait_event_type = 'Lock'"
    return int(run_sql(url, f"select count(*) from pg_stat_activity where {condition}"))


def test_planner_statistics_contain_no_record(url, journal):
    run_sql(url, "analyze")
    analyzed_columns = run_sql(url, "select attname from pg_stats where tablename = 'records'").split()
    assert ("key" in analyzed_columns, "record" in analyzed_columns) == (True, False)


@pytest.mark.parametrize("selection", [["--id", "pay"], ["--older-than", "0s"]])
def test_an_overrule_that_read_the_receipt_before_a_redaction_does_not_restore_it(server, url, journal, selection):
    with Relay(server.port) as relay:
        disconnected = relay.schedule_disconnect("before the request", b"ada@example.com", stay_down=True)
        overrule = start_program(
            "resolve", "pay", replace_port(url, relay.port), *OVERRULE_ARGUMENTS, "--lock-timeout", 120
        )
        assert disconnected.wait(120)
        run_program("redact", url, *selection)
        relay.is_down = False
        assert wait_for_exit(overrule)[0] == 0
    assert len(journal.history("pay")) == 3
    assert "ada@" not in str(journal.history("pay"))


def test_an_overrule_that_commits_during_a_redaction_does_not_restore_the_receipt(url, journal):
    with hold_transaction(url, "lock table idempotency_check.doubts in share mode"):
        overrule = start_program("resolve", "pay", url, *OVERRULE_ARGUMENTS, "--lock-timeout", 120)
        wait_until(lambda: count_lock_waiters(url) == 1)
        redact = start_program("redact", url, "--id", "pay", "--lock-timeout", 120)
        wait_until(lambda: count_lock_waiters(url) == 2 or redact.poll() is not None)
    assert [wait_for_exit(overrule)[0], wait_for_exit(redact)[0]] == [0, 0]
    assert len(journal.history("pay")) == 3
    assert "ada@" not in str(journal.history("pay"))


def test_a_migration_that_waits_for_a_reader_blocks_neither_callers_nor_a_redaction(url, journal):
    with hold_transaction(url, "select from idempotency_check.records"):
        migrate = start_program("migrate", url, "j.jsonl", "--lock-timeout", 120)
        wait_until(lambda: count_lock_waiters(url) == 1)
        assert journal.claim("new").decision == "execute"
        run_program("redact", url, "--older-than", "0s")
        assert migrate.poll() is None
    assert wait_for_exit(migrate)[0] == 0
    assert Journal("j.jsonl").check("new").decision == "reconcile"
    assert "ada@" not in str(Journal("j.jsonl").history("pay"))
