"""A database that may have lost commits never answers `execute`."""

import pytest
from helpers import (
    assert_fails,
    build_operation_options,
    create_caller_role,
    dump_database,
    get_database_name,
    get_status,
    run_failing,
    run_program,
    start_program,
    wait_for_exit,
)
from relay import Relay
from servers import PASSWORD, Server, build_multi_host_url, replace_port, run_sql, wait_until

from idempotency_check import Journal, JournalError, NotApplied


def populate_journal(url):
    """Stores the succeeded operation `done` and the in-doubt operation `open`, and returns `url`."""
    journal = Journal(url)
    journal.guard("done", succeeded=True)(lambda: "pay_81")()
    journal.claim("open", {})
    journal.record("open", "unknown", attempt=1)
    return url


def assert_execute_is_refused(url, error_code):
    for subcommand in "check", "claim":
        assert_fails(error_code, subcommand, *build_operation_options("new"), url)
    assert_fails(error_code, "resolve", "open", url, "not-applied", "--attempt", 1, "--note", "not in the outbox")
    assert_fails(error_code, "migrate", url, "copy.jsonl")
    assert_fails(error_code, "init", url)
    assert_fails(error_code, "repair", url)
    assert f"[{error_code}]" in get_status(url, exit_code=11)["problem"]
    assert "pay_81" in run_program("claim", *build_operation_options("done"), url, exit_code=10)


def test_a_standby_that_is_promoted_after_losing_a_claim_needs_a_repair(private_server):
    populate_journal(private_server.url)
    with Server(standby_of=private_server) as standby:
        assert_execute_is_refused(standby.url, "server-is-standby")
        assert_fails("server-is-standby", "repair", standby.url, "--nothing-was-lost")
        journal = Journal(build_multi_host_url(private_server.url, standby.port, private_server.port))
        standby.stop()
        effects = []

        @journal.guard("running", succeeded=True)
        def run_during_failover() -> str:
            effects.append("running")
            assert journal.claim("lost", {}).decision == "execute"
            private_server.stop()
            standby.start()
            standby.promote()
            return "pay_82"

        assert run_during_failover() == "pay_82"
        assert [record["status"] for record in journal.history("running")] == ["succeeded"]
        with pytest.raises(JournalError, match=r"\[server-not-accepted\]"):
            Journal(standby.url).claim("lost", {})
        assert_execute_is_refused(standby.url, "server-not-accepted")

        assert '"lost" is in doubt' in run_program("repair", standby.url, "--id", "lost", "--id", "running")
        journal = Journal(standby.url)
        assert [row["operation_id"] for row in journal.operations(unresolved=True)] == ["lost", "open"]
        assert journal.claim("lost", {}).decision != "execute"
        assert journal.claim("new").decision == "execute"
        assert (run_during_failover(), effects) == ("pay_82", ["running"])
        journal.resolve("lost", "not-applied", attempt=1, note="not in the outbox")
        assert journal.claim("lost", {}).decision == "execute"


def test_a_guard_does_not_mistake_another_record_for_its_lost_claim(url):
    @Journal(url).guard("pay", succeeded=True)
    def pay() -> None:
        run_sql(url, "delete from idempotency_check.records where key = 'pay'")
        run_program("record", *build_operation_options("pay"), url, "succeeded")
        raise NotApplied

    with pytest.raises(NotApplied):
        pay()
    assert "not-applied" not in [record["status"] for record in Journal(url).history("pay")]


@pytest.mark.parametrize("trust_options", [[], ["--trust-server"]])
def test_a_restored_dump_and_a_template_copy_are_detected(server, url, trust_options):
    run_program("repair", populate_journal(url), *trust_options)
    restored_url = server.create_database()
    run_sql(restored_url, dump_database(url))
    name = get_database_name(url)
    wait_until(
        lambda: (
            not run_sql(server.url, f"select pg_terminate_backend(pid) from pg_stat_activity where datname = '{name}'")
        )
    )
    for copy_url in restored_url, server.create_database(f"template {name}"):
        assert_execute_is_refused(copy_url, "server-not-accepted")
        assert "--nothing-was-lost" in run_failing("repair", copy_url, "--nothing-was-running")
        run_program("repair", copy_url, "--nothing-was-lost")
        run_program("claim", *build_operation_options("new"), copy_url)


@pytest.mark.parametrize("trust_options", [[], ["--trust-server"]])
@pytest.mark.parametrize("clear_statements", ["truncate records, doubts", "delete from records; delete from doubts"])
def test_a_data_only_restore_is_detected(url, clear_statements, trust_options):
    run_program("repair", populate_journal(url), *trust_options)
    backup = dump_database(url, "--data-only")
    run_program("claim", *build_operation_options("new"), url)
    run_sql(url, f"set search_path = idempotency_check; {clear_statements}; {backup}")
    assert_execute_is_refused(url, "server-not-accepted")
    run_program("repair", url, "--id", "new")
    run_program("claim", *build_operation_options("newer"), url)


def test_a_dump_that_is_loaded_after_init_is_detected(server, url):
    run_program("init", target := server.create_database())
    run_sql(target, dump_database(populate_journal(url), "--data-only"))
    assert_execute_is_refused(target, "server-not-accepted")
    run_program("repair", target, "--nothing-was-lost")
    run_program("claim", *build_operation_options("new"), target)
    assert get_status(target)["in_doubt"] == 2


def test_a_repair_does_not_accept_a_concurrent_restore(server, url):
    backup = dump_database(populate_journal(url), "--data-only")
    with Relay(server.port) as relay:
        disconnected = relay.schedule_disconnect("before the request", b"append", stay_down=True)
        repair = start_program("repair", replace_port(url, relay.port), "--id", "lost", "--lock-timeout", 120)
        assert disconnected.wait(120)
        run_sql(url, f"truncate idempotency_check.records, idempotency_check.doubts; {backup}")
        relay.is_down = False
        assert "[concurrent-repair]" in wait_for_exit(repair)[1]
    assert_execute_is_refused(url, "server-not-accepted")


def test_an_undetectable_restore_can_be_repaired_while_an_action_runs(url):
    @Journal(url).guard("pay", succeeded=True)
    def pay() -> str:
        run_sql(url, "delete from idempotency_check.records where key = 'pay'")
        run_program("repair", url, "--id", "pay")
        assert Journal(url).claim("pay", {}).decision != "execute"
        return "pay_81"

    pay()
    assert Journal(url).claim("pay", {}).receipt == "pay_81"


def test_routine_maintenance_is_not_mistaken_for_a_restore(private_server):
    run_sql(private_server.url, "vacuum freeze; vacuum full; cluster idempotency_check.records using records_pkey")
    run_sql(private_server.url, "reindex schema idempotency_check; select pg_switch_wal()")
    private_server.restart("immediate")
    run_program("claim", *build_operation_options("new"), private_server.url)


def test_an_unlogged_table_is_refused(url):
    run_sql(populate_journal(url), "alter table idempotency_check.records set unlogged")
    assert_execute_is_refused(url, "table-unlogged")
    assert_fails("table-unlogged", "repair", url, "--nothing-was-lost", "--trust-server")


def test_fsync_off_is_refused_unless_the_server_is_trusted(private_server):
    url = populate_journal(private_server.url)
    private_server.restart(fsync="off")
    assert_execute_is_refused(url, "fsync-off")
    run_program("repair", url, "--trust-server")
    run_program("claim", *build_operation_options("new"), url)

    Journal.init("j.jsonl")
    for command in ["init"], ["migrate", "j.jsonl"]:
        other_url = private_server.create_database()
        output = run_failing(*command, other_url)
        assert "[fsync-off]" in output and "--trust-server" in output
        run_program(*command, other_url, "--trust-server")
        run_program("claim", *build_operation_options("new"), other_url)

    private_server.restart(fsync="on")
    run_program("repair", url, "--nothing-was-lost")
    private_server.restart(fsync="off")
    assert_fails("fsync-off", "claim", *build_operation_options("newer"), url)


def test_an_unreadable_timeline_requires_trust_server(server):
    url = server.create_database()
    name = get_database_name(url)
    run_sql(url, f"create role {name} login password '{PASSWORD}'; alter database {name} owner to {name}")
    run_sql(url, "revoke execute on function pg_current_wal_lsn from public")
    url = url.replace("//postgres:", f"//{name}:")
    output = run_failing("init", url)
    assert "[timeline-unreadable]" in output and "--trust-server" in output
    run_program("init", url, "--trust-server")
    run_program("claim", *build_operation_options("new"), url)


def test_row_level_security_is_an_error(url):
    caller_url = create_caller_role(populate_journal(url))
    run_sql(url, "alter table idempotency_check.records enable row level security")
    run_sql(url, "create policy some_rows on idempotency_check.records using (key <> 'done') with check (true)")
    assert_fails("insufficient-privilege", "check", *build_operation_options("done"), caller_url)


@pytest.mark.parametrize(
    ("corrupting_sql", "expected_text"),
    [
        ("truncate records", "[schema-incomplete]"),
        ("drop table records", "[schema-incomplete]"),
        ("drop schema idempotency_check cascade", "[journal-missing]"),
        ("update records set position = position + 2 where key = 'pay'", "[row-missing]"),
        ("update records set record = replace(record, 'pay\"', 'pax\"') where key = 'pay'", "[checksum-mismatch]"),
        ("update records set key = 'pay', position = 3 where key = 'other'", "[wrong-row-key]"),
        ("update records set record = 'x' where key = 'pay'", 'key "pay", position 1'),
    ],
)
def test_corruption_never_results_in_execute(url, corrupting_sql, expected_text):
    journal = Journal(url)
    journal.claim("pay", {})
    journal.record("pay", "not-applied", attempt=1)
    journal.claim("other")
    run_sql(url, f"set client_min_messages = warning; set search_path = idempotency_check; {corrupting_sql}")
    for command in ["claim", *build_operation_options("pay"), url], ["list", url], ["migrate", url, "j.jsonl"]:
        assert expected_text in run_failing(*command)
    with pytest.raises(JournalError):
        journal.claim("pay", {})


def test_a_truncated_doubts_table_does_not_hide_in_doubt_operations(url):
    run_sql(populate_journal(url), "truncate idempotency_check.doubts")
    assert "open" in run_program("list", url, "--unresolved", exit_code=11)
    run_program("repair", url)
    # `repair` has restored the marker row of `doubts`, so `list --unresolved` reads only the operations in that table.
    run_sql(url, "update idempotency_check.records set record = 'x' where key = 'done'")
    assert "open" in run_program("list", url, "--unresolved", exit_code=11)
    assert get_status(url)["in_doubt"] == 1
    assert [row["operation_id"] for row in Journal(url).operations(unresolved=True)] == ["open"]
