"""When callers race for one operation, exactly one gets `execute`."""

import asyncio
import json
import multiprocessing
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import (
    build_operation_options,
    get_database_name,
    run_failing,
    run_program,
    start_program,
    wait_for_exit,
)
from relay import Relay
from servers import PASSWORD, PgBouncer, replace_port, run_sql, wait_until

from idempotency_check import Journal

RACER_COUNT = 50
# Some tests fork a multi-threaded process, as a prefork server may.
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
FORK_CONTEXT = multiprocessing.get_context("fork")


def race_commands(url, prefixes=((),)):
    """Races `claim` commands for attempt 1, releases that attempt, and races again for attempt 2."""
    for attempt in 1, 2:
        racers = [
            start_program("claim", *build_operation_options("pay"), url, prefix=prefixes[index % len(prefixes)])
            for index in range(RACER_COUNT)
        ]
        assert Counter(wait_for_exit(racer)[0] for racer in racers) == {0: 1, 11: RACER_COUNT - 1}
        for outcome in "unknown", "not-applied":
            run_program("record", "--id", "pay", "--attempt", attempt, url, outcome)


def race_forked_processes(journal):
    """Races forked processes. A barrier starts them at the same instant, which separate commands cannot achieve."""
    barrier, decisions = FORK_CONTEXT.Barrier(RACER_COUNT), FORK_CONTEXT.SimpleQueue()

    def run_racer(index):
        for round_index in range(10):
            barrier.wait(120)
            decisions.put((round_index, journal.claim(f"round-{round_index}").decision))
        decisions.put(("uncontended", journal.claim(f"uncontended-{index}").decision))

    children = [FORK_CONTEXT.Process(target=run_racer, args=[index]) for index in range(RACER_COUNT)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * RACER_COUNT
    execute_counts = Counter(
        label for label, decision in (decisions.get() for _ in range(11 * RACER_COUNT)) if decision == "execute"
    )
    assert execute_counts == {**dict.fromkeys(range(10), 1), "uncontended": RACER_COUNT}


@pytest.mark.parametrize("isolation_level", ["read committed", "repeatable read", "serializable"])
def test_one_claim_wins_under_each_default_isolation_level(url, isolation_level):
    run_sql(url, f"alter database {get_database_name(url)} set default_transaction_isolation = '{isolation_level}'")
    race_commands(url)
    race_forked_processes(Journal(url))


def test_one_claim_wins_through_pgbouncer_in_transaction_mode(server, url):
    with PgBouncer(server) as bouncer:
        pooled_url = replace_port(url, bouncer.port)
        race_commands(pooled_url)
        race_forked_processes(Journal(pooled_url))
        assert "round-9" in run_program("list", pooled_url, "--unresolved", exit_code=11)
        # PgBouncer does not send an authentication SQLSTATE, so only its text identifies this failure.
        assert "password authentication failed" in run_failing("list", pooled_url.replace(PASSWORD, "wrong"))
        assert (bouncer.directory / "log").read_text().count("pooler error") == 1
        run_program("migrate", pooled_url, "copy.jsonl")
        run_program("migrate", "copy.jsonl", replace_port(server.create_database(), bouncer.port))


def list_session_pids(url):
    condition = "datname = current_database() and application_name = 'idempotency-check'"
    return run_sql(url, f"select pid from pg_stat_activity where {condition}").split()


def test_a_forked_child_does_not_close_the_parents_connection(url):
    journal = Journal(url)
    wait_until(lambda: len(list_session_pids(url)) == 1)
    original_pids = list_session_pids(url)
    race_forked_processes(journal)
    if (child_pid := os.fork()) == 0:
        del journal
        os._exit(0)
    os.waitpid(child_pid, 0)
    assert journal.claim("later").decision == "execute"
    wait_until(lambda: len(list_session_pids(url)) == 1)
    assert list_session_pids(url) == original_pids


def test_a_forked_child_is_not_blocked_by_the_parents_busy_threads(server, url):
    with Relay(server.port) as relay, ThreadPoolExecutor(12) as executor:
        journal = Journal(replace_port(url, relay.port), lock_timeout=120)
        relay.is_dropping_requests = True
        blocked_calls = [executor.submit(journal.check, str(index)) for index in range(12)]
        wait_until(lambda: relay.connection_count == 8)
        time.sleep(0.2)
        relay.is_dropping_requests = False
        child = FORK_CONTEXT.Process(target=journal.claim, args=["pay"])
        child.start()
        child.join()
        assert child.exitcode == 0
        assert not any(call.done() for call in blocked_calls)
        relay.disconnect_all()
        assert {call.result().decision for call in blocked_calls} == {"execute"}
    assert Journal(url).check("pay").decision == "reconcile"


def build_container_prefix(host):
    """Returns a command prefix that creates network, pid and UTS namespaces. Only the Unix socket stays reachable."""
    namespace_options = ["--user", "--map-root-user"] * (os.geteuid() != 0) + [
        "--net",
        "--pid",
        "--uts",
        "--mount-proc",
    ]
    return ["unshare", "--fork", *namespace_options, "sh", "-c", f'hostname {host} && "$@"; exit', "-"]


@pytest.mark.parametrize("hosts", [["web", "web"], ["web-1", "web-2"]])
def test_one_claim_wins_across_namespaces(server, url, hosts):
    url = f"postgresql://postgres:{PASSWORD}@/{get_database_name(url)}?host={server.directory}&port={server.port}"
    container_prefixes = [build_container_prefix(host) for host in hosts]
    race_commands(url, container_prefixes)

    # Both containers use the same pids, so neither may mistake the other's worker for a local or exited process.
    job_script = "touch running; while [ -e running ]; do sleep 0.05; done"
    gate = start_program(
        "--succeeded-any",
        "--id",
        "job",
        url,
        "sh",
        "-c",
        job_script,
        program="idempotency-gate",
        prefix=container_prefixes[0],
    )
    wait_until(Path("running").exists)
    refusal = run_failing(
        "resolve", "job", url, "not-applied", "--attempt", 1, "--note", "not found", prefix=container_prefixes[1]
    )
    assert "[worker-liveness-unknown]" in refusal
    assert f"@{hosts[0]}:" in refusal
    Path("running").unlink()
    assert wait_for_exit(gate)[0] == 0


def test_the_hook_allows_one_of_many_concurrent_calls(url):
    def start_hook(event_name, call_id, **extra_fields):
        event = {
            "hook_event_name": event_name,
            "tool_name": "mcp__shop__refund",
            "tool_use_id": call_id,
            **extra_fields,
        }
        Path(call_id).write_text(json.dumps({**event, "tool_input": {"charge": "ch_1"}}))
        return start_program("hook", "--lock-timeout", 120, "rules", url, prefix=["sh", "-c", f'"$@" <{call_id}', "-"])

    Path("rules").write_text('{"tools": {"mcp__shop__refund": {"id": "{charge}:refund", "succeeded": {"id": "*"}}}}')
    hook_processes = {f"call-{index}": start_hook("PreToolUse", f"call-{index}") for index in range(10)}
    [allowed_call_id] = [call_id for call_id, process in hook_processes.items() if wait_for_exit(process) == (0, "")]
    assert wait_for_exit(start_hook("PostToolUse", allowed_call_id, tool_response={"id": "re_81"}))[0] == 0
    assert "re_81" in wait_for_exit(start_hook("PreToolUse", "again"))[1]


def test_threads_and_tasks_share_at_most_8_connections(server, url):
    effects = []
    with Relay(server.port, delay_seconds=0.002) as relay:
        journal = Journal(replace_port(url, relay.port))

        @journal.guard("pay-{index}", succeeded=True)
        def pay(index: int) -> int:
            effects.append(index)
            return index

        @journal.guard("pay-{index}", succeeded=True)
        async def pay_async(index: int) -> int:
            effects.append(index)
            await asyncio.sleep(0.01)
            return index

        async def run_tasks():
            return await asyncio.gather(*(pay_async(100 + index // 5) for index in range(100)))

        with ThreadPoolExecutor(RACER_COUNT) as executor:
            assert list(executor.map(pay, [index // 5 for index in range(500)])) == [index // 5 for index in range(500)]
        assert asyncio.run(run_tasks()) == [100 + index // 5 for index in range(100)]
        assert sorted(effects) == list(range(120))
        assert 1 < relay.connection_count <= 8


def test_a_first_call_takes_two_round_trips_and_a_repeat_one(server, url):
    with Relay(server.port) as relay:
        pay = Journal(replace_port(url, relay.port)).guard("pay", succeeded=True)(lambda: "paid")
        for expected_count in 2, 1:
            previous_count = relay.round_trip_count
            assert pay() == "paid"
            assert relay.round_trip_count - previous_count == expected_count
