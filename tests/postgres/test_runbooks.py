"""Follows the runbooks of docs/postgres.md while callers are running.

On exit, `Callers` asserts that the service has made progress again, and that no action ran twice or could run again.
"""

import pytest
from callers import Callers
from helpers import (
    create_caller_role,
    dump_database,
    find_code_block,
    get_database_name,
    get_status,
    run_program,
    run_shell,
)
from servers import Server, build_multi_host_url, run_sql, wait_until

from idempotency_check import Journal


def run_runbook_step(containing, url):
    run_shell(find_code_block("sh", containing), JOURNAL=url)


def is_execute_refused(url):
    return "[server-not-accepted]" in get_status(url, exit_code=11)["problem"]


def wait_for_all_successes(url, callers):
    """Waits until every action that ran has a stored success, including those that finished during the outage."""

    def list_succeeded_ids():
        return {row["operation_id"] for row in Journal(url).operations() if row["status"] == "succeeded"}

    wait_until(lambda: list_succeeded_ids() >= {f"pay-{invoice}" for invoice in callers.effects})


def wait_for_streaming(primary):
    wait_until(lambda: run_sql(primary.url, "select state from pg_stat_replication") == "streaming")


def test_a_single_server_loses_nothing_in_a_restart_or_a_crash(private_server):
    with Callers(private_server.url) as callers:
        for mode in "fast", "immediate":
            private_server.restart(mode)
            callers.wait_for_progress()
    wait_for_all_successes(private_server.url, callers)


def test_a_failover_to_a_synchronous_standby_needs_no_repair(private_server):
    run_runbook_step("--trust-server", private_server.url)
    with Server(standby_of=private_server) as standby:
        run_sql(private_server.url, "alter system set synchronous_standby_names = '*'; select pg_reload_conf()")
        wait_until(lambda: run_sql(private_server.url, "select sync_state from pg_stat_replication") == "sync")
        with Callers(build_multi_host_url(private_server.url, private_server.port, standby.port)) as callers:
            private_server.stop("immediate")
            standby.promote()
        wait_for_all_successes(standby.url, callers)


def test_a_failover_to_a_lagging_standby_is_repaired_with_an_id_file(private_server):
    with Server(standby_of=private_server) as standby:
        wait_for_streaming(private_server)
        multi_host_url = build_multi_host_url(private_server.url, private_server.port, standby.port)
        with Callers(multi_host_url) as callers:
            standby.stop("fast")
            callers.wait_for_progress()
            private_server.stop("immediate")
            standby.start()
            standby.promote()
            assert is_execute_refused(standby.url)
            callers.write_id_file()
            run_runbook_step("--id-file", standby.url)
            callers.reopen_journal(multi_host_url)
        assert get_status(standby.url)["in_doubt"] > 24


def test_a_planned_switchover_loses_nothing(private_server):
    with Server(standby_of=private_server) as standby:
        wait_for_streaming(private_server)
        with Callers(build_multi_host_url(private_server.url, private_server.port, standby.port)) as callers:
            private_server.stop("fast")
            caught_up_query = f"select pg_last_wal_replay_lsn() > '{private_server.read_checkpoint_location()}'"
            wait_until(lambda: run_sql(standby.url, caught_up_query) == "t")
            standby.promote()
            assert is_execute_refused(standby.url)
            run_runbook_step("--nothing-was-lost", standby.url)
        wait_for_all_successes(standby.url, callers)


def test_a_major_upgrade_with_pg_upgrade_loses_nothing(private_server):
    with Server() as new_server:
        with Callers(private_server.url) as callers:
            private_server.stop("fast")
            new_server.upgrade_from(private_server)
            assert is_execute_refused(new_server.url)
            run_runbook_step("--nothing-was-lost", new_server.url)
        wait_for_all_successes(new_server.url, callers)


def revoke_writes(url):
    run_sql(url, find_code_block("sql", "revoke").replace("from app", f"from {get_database_name(url)}"))


def test_a_major_upgrade_with_a_dump_repeats_no_effect(server, url):
    with Callers(create_caller_role(url)) as callers:
        revoke_writes(url)
        run_sql(new_url := server.create_database(), dump_database(url))
        assert is_execute_refused(new_url)
        run_runbook_step("--nothing-was-lost", new_url)
        callers.reopen_journal(create_caller_role(new_url))


def test_a_major_upgrade_with_logical_replication_repeats_no_effect(template_cluster, server):
    with Server(copy_of=template_cluster, wal_level="logical") as old_server:
        url, new_url = old_server.create_database(), server.create_database()
        for database in url, new_url:
            run_program("init", database)
        with Callers(create_caller_role(url)) as callers:
            run_sql(url, "create publication journal for all tables")
            run_sql(new_url, f"create subscription journal connection '{url}' publication journal")
            wait_until(
                lambda: run_sql(new_url, "select bool_and(srsubstate in ('s', 'r')) from pg_subscription_rel") == "t"
            )
            callers.wait_for_progress()
            revoke_writes(url)
            count_query = "select count(*) from idempotency_check.records where key > ''"
            wait_until(lambda: run_sql(new_url, count_query) == run_sql(url, count_query))
            run_sql(new_url, "drop subscription journal")
            assert is_execute_refused(new_url)
            run_runbook_step("--nothing-was-lost", new_url)
            callers.reopen_journal(create_caller_role(new_url))


@pytest.mark.parametrize(
    ("dump_options", "clear_statement"),
    [(["--clean"], ""), (["--data-only"], "truncate idempotency_check.records, idempotency_check.doubts;")],
    ids=["full", "data only"],
)
def test_a_restored_dump_is_repaired_with_an_id_file(url, dump_options, clear_statement):
    with Callers(url) as callers:
        backup = dump_database(url, *dump_options)
        callers.wait_for_progress()
        run_sql(url, clear_statement + backup)
        assert is_execute_refused(url)
        callers.write_id_file()
        run_runbook_step("--id-file", url)
        callers.reopen_journal(url)
    assert get_status(url)["in_doubt"] > 24


@pytest.mark.parametrize("is_detected", [True, False], ids=["archive recovery", "a snapshot"])
def test_a_restored_base_backup_is_repaired_with_an_id_file(private_server, is_detected):
    with Server(standby_of=private_server) as backup:
        with Callers(private_server.url) as callers:
            backup.stop("fast")
            callers.wait_for_progress()
            private_server.stop()
            (backup.data_directory / "standby.signal").unlink()
            if is_detected:
                backup.write_file("data/recovery.signal", "")
                backup.configure(restore_command="false")
            # The backup listens on a different port, so no caller reaches it before the repair.
            backup.start()
            wait_until(lambda: run_sql(backup.url, "select pg_is_in_recovery()") == "f")
            assert get_status(backup.url, exit_code=11 if is_detected else 0)["can_execute"] != is_detected
            callers.write_id_file()
            run_runbook_step("--id-file", backup.url)
            callers.reopen_journal(backup.url)
        assert get_status(backup.url)["in_doubt"] > 24
