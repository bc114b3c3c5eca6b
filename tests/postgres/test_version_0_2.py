"""A database that version 0.2 created works unchanged, and one `repair` installs the newer integrity checks."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import (
    PROJECT,
    assert_fails,
    build_operation_options,
    create_caller_role,
    dump_database,
    get_status,
    run_program,
)
from relay import Relay
from servers import replace_port, run_sql

from idempotency_check import Journal

COUNT_RECORD_STATISTICS = "select count(*) from pg_stats where tablename = 'records' and attname = 'record'"


def create_0_2_database(server, history_sql="idempotency_check.history()"):
    url = server.create_database()
    run_sql(url, (PROJECT / "tests/data/format-1/database.sql").read_text())
    metadata = f"json_build_object('format', 1, 'history', {history_sql})"
    run_sql(url, f"update idempotency_check.records set record = {metadata} where key = ''")
    run_sql(url, "revoke execute on all functions in schema idempotency_check from public")
    return url


def test_an_old_database_works_without_an_upgrade_and_uses_group_commits(server):
    with Relay(server.port, delay_seconds=0.02) as relay, ThreadPoolExecutor(32) as executor:
        caller_url = create_caller_role(create_0_2_database(server))
        pay = Journal(replace_port(caller_url, relay.port)).guard("pay-{invoice}", succeeded=True)(
            lambda invoice: invoice + 1
        )
        assert list(executor.map(pay, range(64))) == list(range(1, 65))
        assert relay.group_commit_count
    assert get_status(caller_url)["can_execute"]
    assert "idempotency-check repair" in run_program("status", caller_url)


@pytest.mark.parametrize("is_trusted", [False, True])
def test_one_repair_installs_the_checks(server, is_trusted):
    url = create_0_2_database(server, "'trusted'") if is_trusted else create_0_2_database(server)
    caller_url, backup = create_caller_role(url), dump_database(url, "--data-only")
    assert "installed" in run_program("repair", url)
    assert "unchanged" in run_program("repair", url)
    assert "repair" not in run_program("status", caller_url)
    metadata = json.loads(run_sql(url, "select record from idempotency_check.records where key = ''"))
    assert (metadata["timeline"] == "trusted") == is_trusted
    run_program("claim", *build_operation_options("new"), caller_url)

    run_sql(url, f"truncate idempotency_check.records, idempotency_check.doubts; {backup}")
    assert_fails("server-not-accepted", "claim", *build_operation_options("new"), caller_url)
    # Clients of version 0.2 recognize this value, so they refuse `execute` too.
    assert run_sql(caller_url, "select idempotency_check.fitness()") == "other-history"


def test_a_repair_without_options_does_not_accept_a_copy(server):
    url = create_0_2_database(server, "'another/server'")
    assert_fails("server-not-accepted", "repair", url)
    assert_fails("server-not-accepted", "claim", *build_operation_options("new"), url)


def test_an_old_dump_that_is_loaded_after_init_is_detected(server, url):
    run_sql(url, dump_database(create_0_2_database(server), "--data-only"))
    assert_fails("server-not-accepted", "claim", *build_operation_options("new"), url)


@pytest.mark.parametrize("command", [["repair"], ["redact", "--id", "done"]])
def test_planner_statistics_that_contain_records_are_dropped(server, command):
    url = create_0_2_database(server)
    run_sql(url, "analyze")
    assert run_sql(url, COUNT_RECORD_STATISTICS) == "1"
    run_program(*command, url)
    assert run_sql(url, COUNT_RECORD_STATISTICS) == "0"
    run_sql(url, "analyze")
    assert run_sql(url, COUNT_RECORD_STATISTICS) == "0"
    run_program("claim", *build_operation_options("new"), url)
