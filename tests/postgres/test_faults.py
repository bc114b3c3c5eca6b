"""Closed connections, killed clients, and servers that stop or do not respond."""

import json
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import (
    PROJECT,
    assert_fails,
    build_operation_options,
    run_failing,
    run_program,
    start_program,
    wait_for_exit,
)
from relay import DISCONNECT_POINTS, GROUP_COMMIT_MARKER, Relay
from servers import build_multi_host_url, hold_transaction, replace_port, reserve_port, run_sql, wait_until

from idempotency_check import Journal, JournalError


def get_statuses(url, id):
    return [record["status"] for record in Journal(url).history(id)]


def read_lines(name):
    return Path(name).read_text().splitlines()


@pytest.mark.parametrize("point", DISCONNECT_POINTS)
@pytest.mark.parametrize("record_marker", [b'"started"', b'"succeeded"'])
def test_a_call_continues_after_a_disconnect_and_stores_its_record_once(server, url, point, record_marker):
    effects = []
    with Relay(server.port) as relay:
        pay = Journal(replace_port(url, relay.port)).guard("pay", succeeded=True)(
            lambda: effects.append("pay") or "paid"
        )
        disconnected = relay.schedule_disconnect(point, record_marker)
        assert [pay(), pay()] == ["paid", "paid"]
        assert disconnected.is_set()
    assert effects == ["pay"]
    assert get_statuses(url, "pay") == ["started", "succeeded"]


def test_a_claim_that_was_superseded_while_its_reply_was_lost_is_not_granted(server, url):
    with Relay(server.port) as relay:
        disconnected = relay.schedule_disconnect("before the reply", b'"started"', stay_down=True)
        delayed_claim = start_program(
            "claim", *build_operation_options("pay"), replace_port(url, relay.port), "--lock-timeout", 120
        )
        assert disconnected.wait(120)
        for outcome in "unknown", "not-applied":
            run_program("record", "--id", "pay", "--attempt", 1, url, outcome)
        run_program("claim", *build_operation_options("pay"), url)
        relay.is_down = False
        assert wait_for_exit(delayed_claim)[0] == 11


def test_a_commit_with_an_unknown_result_fails_with_may_be_stored(server, url):
    with Relay(server.port) as relay:
        relay.schedule_disconnect("before the reply", b'"started"', stay_down=True)
        assert_fails(
            "may-be-stored",
            "claim",
            *build_operation_options("pay"),
            replace_port(url, relay.port),
            "--lock-timeout",
            3,
        )
    assert get_statuses(url, "pay") == ["started"]


def test_a_thousand_faults_repeat_no_effect_and_lose_no_record(private_server):
    for name in "effects", "stored", "clock":
        Path(name).touch()
    faults = ["stop"] * 12 + ["kill"] * 188 + DISCONNECT_POINTS * 200
    random.Random(1).shuffle(faults)
    with Relay(private_server.port, delay_seconds=0.003) as relay:
        command = [
            sys.executable,
            Path(__file__).with_name("racing_workers.py"),
            replace_port(private_server.url, relay.port),
        ]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as workers:
            for fault in faults:
                stored_size = Path("stored").stat().st_size
                wait_until(
                    lambda previous_size=stored_size: Path("stored").stat().st_size > previous_size,
                    interval_seconds=0.001,
                )
                if fault == "stop":
                    private_server.restart("immediate")
                elif fault == "kill":
                    print(file=workers.stdin, flush=True)
                    assert workers.stdout.readline()
                else:
                    # With an empty marker, the disconnect may also hit a login or a read.
                    assert relay.schedule_disconnect(fault, random.choice([b"", b"append", GROUP_COMMIT_MARKER])).wait(
                        120
                    )
        assert workers.returncode == 0

    in_doubt_ids = {row["operation_id"] for row in Journal(private_server.url).operations(unresolved=True)}
    run_program("migrate", private_server.url, "all.jsonl")
    records = [json.loads(line) for line in read_lines("all.jsonl")[1:]]
    record_counts = Counter(f"{record['operation_id']} {record['attempt']} {record['status']}" for record in records)
    effect_counts = Counter(read_lines("effects"))
    assert len(effect_counts) > 200
    assert set(effect_counts.values()) == set(record_counts.values()) == {1}
    assert set(read_lines("stored")) <= set(record_counts)
    assert in_doubt_ids == {row["operation_id"] for row in Journal("all.jsonl").operations(unresolved=True)} != set()


def test_a_simulated_service_with_an_unreliable_provider_repeats_no_effect(server):
    simulation = PROJECT / "tests/python/simulation.py"
    subprocess.run([sys.executable, simulation, server.create_database(), "1000", "--hostile"], check=True)


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_a_running_action_stores_its_receipt_after_a_server_restart(private_server, mode):
    restart_timer = threading.Timer(1, private_server.start)

    @Journal(private_server.url, lock_timeout=120).guard("pay", succeeded=True)
    def pay() -> str:
        private_server.stop(mode)
        restart_timer.start()
        return "pay_81"

    assert pay() == "pay_81"
    restart_timer.join()
    assert Journal(private_server.url).history("pay")[-1]["receipt"] == "pay_81"


def test_a_commit_is_durable_although_synchronous_commit_defaults_to_off(private_server):
    private_server.restart(synchronous_commit="off", wal_writer_delay="10s")
    journal = Journal(private_server.url)
    for index in range(20):
        journal.claim(str(index))
    private_server.restart("immediate")
    assert len(journal.operations(unresolved=True)) == 20


def test_a_claim_that_did_not_reach_the_synchronous_standby_is_not_granted(private_server):
    private_server.restart(synchronous_standby_names="absent", client_min_messages="error")
    claim = start_program("claim", *build_operation_options("pay"), private_server.url, "--lock-timeout", 4)
    cancel_query = "select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'SyncRep'"
    wait_until(lambda: run_sql(private_server.url, cancel_query))
    exit_code, message = wait_for_exit(claim)
    assert (exit_code, "[may-be-stored]" in message) == (2, True)
    assert get_statuses(private_server.url, "pay") == ["started"]


def test_every_call_times_out_on_an_unresponsive_server(server, url):
    with Relay(server.port) as relay, ThreadPoolExecutor(12) as executor:
        relay_url = replace_port(url, relay.port)
        journal = Journal(relay_url, lock_timeout=3)
        relay.is_dropping_requests = True
        commands = [["init", relay_url], ["list", relay_url], ["repair", relay_url], ["migrate", relay_url, "j.jsonl"]]
        processes = [start_program(*command, "--lock-timeout", 1) for command in commands]
        # There are more calls than pooled connections.
        calls = [executor.submit(journal.claim, str(index)) for index in range(12)]
        assert {type(call.exception(120)) for call in calls} == {JournalError}
        for exit_code, message in map(wait_for_exit, processes):
            assert (exit_code, "[server-timeout]" in message) == (2, True)


def test_an_unresponsive_first_host_causes_one_timeout_and_then_a_failover(server, url):
    with Relay(server.port, delay_seconds=0.05) as first_host, ThreadPoolExecutor(8) as executor:
        multi_host_url = build_multi_host_url(url, first_host.port, server.port)
        journal = Journal(multi_host_url, lock_timeout=4)
        list(executor.map(journal.check, "abcdefgh"))
        assert first_host.connection_count > 2
        first_host.is_dropping_requests = True
        with pytest.raises(JournalError, match=r"\[server-timeout\]"):
            journal.check("pay")
        previous_count = first_host.connection_count
        claim_process = start_program("claim", *build_operation_options("other"), multi_host_url, "--lock-timeout", 6)
        assert {answer.decision for answer in executor.map(journal.claim, "abcdefgh")} == {"execute"}
        assert wait_for_exit(claim_process)[0] == 0
        assert first_host.connection_count == previous_count + 1


def test_every_outcome_is_stored_after_an_outage_longer_than_the_lock_timeout(private_server):
    effects, server_stopped = [], threading.Event()
    journal = Journal(private_server.url, lock_timeout=5)
    action_barrier = threading.Barrier(301)

    @journal.guard("pay-{invoice}", succeeded=True)
    def pay(invoice: int) -> int:
        effects.append(invoice)
        action_barrier.wait(120)
        assert server_stopped.wait(120)
        return invoice

    with ThreadPoolExecutor(300) as executor:
        calls = [executor.submit(pay, invoice) for invoice in range(300)]
        action_barrier.wait(120)
        private_server.stop()
        server_stopped.set()
    assert all(call.done() for call in calls)
    private_server.start()
    wait_until(
        lambda: (
            run_sql(private_server.url, "select count(*) from idempotency_check.records where position = 2") == "300"
        )
    )
    assert [row["status"] for row in Journal(private_server.url).operations()] == ["succeeded"] * 300
    assert [pay(invoice) for invoice in range(300)] == sorted(effects) == list(range(300))


def test_a_lock_timeout_stores_nothing(url):
    journal = Journal(url, lock_timeout=3)
    lock_statement = "lock table idempotency_check.records in share mode"
    with hold_transaction(url, lock_statement), pytest.raises(JournalError, match=r"\[lock-timeout\]"):
        journal.claim("pay")
    assert journal.claim("pay").decision == "execute"


@pytest.mark.parametrize("relay_flag", ["is_dropping_requests", "is_down"])
def test_sigint_interrupts_a_wait_for_the_server(server, url, relay_flag):
    script = """
import signal, sys
from idempotency_check import Journal
signal.signal(signal.SIGINT, signal.default_int_handler)
journal = Journal(sys.argv[1], lock_timeout=1000)
print(flush=True)
sys.stdin.readline()
journal.guard("pay", succeeded=True)(lambda: print("ran"))()
"""
    with Relay(server.port) as relay:
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        caller = subprocess.Popen([sys.executable, "-c", script, replace_port(url, relay.port)], text=True, **pipes)
        caller.stdout.readline()
        setattr(relay, relay_flag, True)
        if relay.is_down:
            relay.disconnect_all()
        print(file=caller.stdin, flush=True)
        time.sleep(0.5)
        caller.send_signal(signal.SIGINT)
        output = wait_for_exit(caller)[1]
    assert "KeyboardInterrupt" in output
    assert "ran" not in output.split()


def test_an_address_that_never_accepted_a_connection_fails_before_the_timeout(url):
    assert_fails("server-unreachable", "list", replace_port(url, reserve_port()), "--lock-timeout", 1000)


@pytest.mark.parametrize("point", DISCONNECT_POINTS)
def test_a_disconnect_during_a_migration_leaves_at_most_one_usable_journal(server, point):
    for request_marker in [b"create table", b"with ordinality", b"unnest($1) on conflict"]:
        source, target = f"{len(request_marker)}.jsonl", server.create_database()
        Journal.init(source).claim("pay")
        with Relay(server.port) as relay:
            relay.schedule_disconnect(point, request_marker)
            run_failing("migrate", source, replace_port(target, relay.port))
        assert_fails("journal-missing", "list", target)
        run_program("migrate", source, target)
        assert get_statuses(target, "pay") == ["started"]


def test_a_migration_whose_last_commit_may_have_happened_is_not_undone(server):
    target = server.create_database()
    Journal.init("j.jsonl").claim("pay")
    with Relay(server.port) as relay:
        relay.schedule_disconnect("before the reply", b"commit\0", after=b"unnest($1) on conflict")
        assert_fails("migration-uncertain", "migrate", "j.jsonl", replace_port(target, relay.port))
    assert_fails("journal-migrated", "list", "j.jsonl")
    assert get_statuses(target, "pay") == ["started"]
