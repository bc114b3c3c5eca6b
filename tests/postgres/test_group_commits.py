"""Concurrent writes of one process share a group commit, and the failure or delay of one affects no other."""

import multiprocessing
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import get_database_name, run_program
from relay import DISCONNECT_POINTS, GROUP_COMMIT_MARKER, Relay
from servers import PgBouncer, hold_transaction, replace_port, run_sql, wait_until

from idempotency_check import Journal, JournalError

THREAD_COUNT = 64
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
FORK_CONTEXT = multiprocessing.get_context("fork")


@pytest.fixture
def relay(server):
    """A relay whose delay makes concurrent calls queue for a commit."""
    with Relay(server.port, delay_seconds=0.02) as running_relay:
        yield running_relay


@pytest.fixture
def journal(url, relay):
    return Journal(replace_port(url, relay.port), lock_timeout=120)


def start_concurrently(function, arguments):
    """Calls `function` with each argument in a separate thread, and returns the futures without waiting."""
    arguments = list(arguments)
    barrier = threading.Barrier(len(arguments))
    executor = ThreadPoolExecutor(len(arguments))

    def call_after_barrier(argument):
        barrier.wait(120)
        return function(argument)

    futures = [executor.submit(call_after_barrier, argument) for argument in arguments]
    executor.shutdown(wait=False)
    return futures


def wait_for_results(futures):
    return [future.result(120) for future in futures]


def build_guarded_payment(journal, effects):
    @journal.guard("pay-{invoice}", succeeded=True)
    def pay(invoice: int) -> int:
        effects.append(invoice)
        return invoice

    return pay


def count_records(url, expression, where="true"):
    return int(run_sql(url, f"select count({expression}) from idempotency_check.records where key > '' and {where}"))


def test_many_calls_take_few_commits_and_each_gets_its_own_answer(url, journal):
    effects = []
    pay, invoices = build_guarded_payment(journal, effects), list(range(THREAD_COUNT))
    assert wait_for_results(start_concurrently(pay, invoices)) == invoices
    assert count_records(url, "*") == 2 * THREAD_COUNT
    assert count_records(url, "distinct xmin::text") < THREAD_COUNT
    # This batch mixes repeats with new invoices, and has two concurrent calls for each invoice.
    invoices = [index // 2 + THREAD_COUNT - 16 for index in invoices]
    assert wait_for_results(start_concurrently(pay, invoices)) == invoices
    assert sorted(effects) == list(range(THREAD_COUNT + 16))
    assert run_sql(url, "select count(*) from idempotency_check.doubts") == "1"


def test_claims_in_a_group_commit_are_listed_as_unresolved(url, relay, journal):
    answers = wait_for_results(
        start_concurrently(journal.claim, [f"pay-{index // 2}" for index in range(THREAD_COUNT)])
    )
    assert Counter(answer.decision for answer in answers) == {
        "execute": THREAD_COUNT // 2,
        "reconcile": THREAD_COUNT // 2,
    }
    assert relay.group_commit_count
    assert len(run_program("list", url, "--unresolved", "--json", exit_code=11).splitlines()) == THREAD_COUNT // 2


def test_a_sequential_call_uses_no_group_commit(relay, journal):
    assert list(map(build_guarded_payment(journal, []), range(3))) == [0, 1, 2]
    assert relay.group_commit_count == 0


@pytest.mark.parametrize("point", DISCONNECT_POINTS)
def test_a_disconnect_during_a_group_commit_stores_each_record_once(url, relay, journal, point):
    effects = []
    pay = build_guarded_payment(journal, effects)
    for round_index, record_marker in enumerate([b"", b'"succeeded"']):
        disconnected = relay.schedule_disconnect(point, GROUP_COMMIT_MARKER, after=record_marker)
        invoices = list(range(round_index * THREAD_COUNT, (round_index + 1) * THREAD_COUNT))
        assert wait_for_results(start_concurrently(pay, invoices)) == invoices
        assert disconnected.is_set()
    assert sorted(effects) == list(range(2 * THREAD_COUNT))
    assert count_records(url, "*") == 4 * THREAD_COUNT


def test_calls_in_an_unanswered_group_commit_fail_with_may_be_stored(url, relay):
    journal = Journal(replace_port(url, relay.port), lock_timeout=3)
    # On a busy machine, the server may cancel the statement instead.
    for round_index in range(5):
        relay.is_down = False
        disconnected = relay.schedule_disconnect("before the reply", GROUP_COMMIT_MARKER, stay_down=True)
        ids = [f"{round_index}-{index}" for index in range(THREAD_COUNT)]
        calls = zip(ids, start_concurrently(journal.claim, ids), strict=True)
        errors = {id: str(error) for id, call in calls if (error := call.exception(120))}
        stored_ids = {row["operation_id"] for row in Journal(url).operations()} & set(errors)
        if disconnected.is_set() and len(stored_ids) > 1:
            break
    assert len(stored_ids) > 1
    assert all("[may-be-stored]" in errors[id] for id in stored_ids)


def test_a_group_commit_that_did_not_reach_the_synchronous_standby_grants_no_claim(private_server):
    private_server.restart(synchronous_standby_names="absent")
    journal = Journal(private_server.url, lock_timeout=3)
    calls = start_concurrently(journal.claim, map(str, range(THREAD_COUNT)))
    cancel_query = "select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'SyncRep'"
    wait_until(lambda: (run_sql(private_server.url, cancel_query), all(call.done() for call in calls))[1])
    assert {type(call.exception()) for call in calls} == {JournalError}
    assert count_records(private_server.url, "distinct xmin::text") < count_records(private_server.url, "*")


def test_a_locked_row_blocks_only_the_calls_for_its_operation(url, relay, journal):
    ids = ["locked" if index % 4 == 0 else f"pay-{index}" for index in range(THREAD_COUNT)]
    with hold_transaction(url, "insert into idempotency_check.records values ('locked', 1, 0, '')"):
        calls = start_concurrently(journal.claim, ids)
        locked_calls = calls[::4]
        assert {answer.decision for answer in wait_for_results(call for call in calls if call not in locked_calls)} == {
            "execute"
        }
        assert journal.claim("later").decision == "execute"
        assert relay.group_commit_count
        assert not any(call.done() for call in locked_calls)
    assert Counter(answer.decision for answer in wait_for_results(locked_calls)) == {
        "execute": 1,
        "reconcile": len(locked_calls) - 1,
    }


def test_a_record_that_the_server_rejects_does_not_fail_other_calls(url, relay, journal):
    run_sql(url, "alter table idempotency_check.records add constraint reject_bad_keys check (key not like 'bad%')")
    calls = start_concurrently(
        journal.claim, [f"bad-{index}" if index % 8 == 0 else f"pay-{index}" for index in range(THREAD_COUNT)]
    )
    assert {answer.decision for answer in wait_for_results(call for call in calls if call not in calls[::8])} == {
        "execute"
    }
    for call in calls[::8]:
        assert "reject_bad_keys" in str(call.exception(120))
        assert "[may-be-stored]" not in str(call.exception())
    assert relay.group_commit_count


def test_a_large_record_is_committed_separately(url, journal):
    @journal.guard("pay-{index}", succeeded=True)
    def pay(index: int) -> str:
        return "x" * (100_000 if index % 8 == 0 else index)

    for _ in "first calls", "repeats":
        assert [len(receipt) for receipt in wait_for_results(start_concurrently(pay, range(1, THREAD_COUNT)))][
            7::8
        ] == [100_000] * 7
    group_commit_query = "select xmin::text from idempotency_check.records group by 1 having count(*) > 1"
    assert count_records(url, "*", f"xmin::text in ({group_commit_query})") > 0
    assert count_records(url, "*", f"xmin::text in ({group_commit_query}) and length(record) > 100000") == 0


def test_a_success_is_stored_without_its_receipt_if_the_disk_is_full(url):
    run_sql(
        url,
        """
        create function raise_disk_full() returns trigger language plpgsql as $$begin raise disk_full; end$$;
        create trigger raise_disk_full before insert on idempotency_check.records
        for each row when (length(new.record) > 2000) execute function raise_disk_full()
    """,
    )
    journal = Journal(url)
    journal.guard("pay", succeeded=True)(lambda: "x" * 5000)()
    last_record = journal.history("pay")[-1]
    assert (last_record["status"], "receipt" in last_record) == ("succeeded", False)


def test_a_group_commit_grants_no_claim_on_a_server_that_may_have_lost_commits(url, relay, journal):
    run_sql(url, "alter table idempotency_check.records set unlogged")
    assert all(
        "[table-unlogged]" in str(call.exception(120))
        for call in start_concurrently(journal.claim, map(str, range(THREAD_COUNT)))
    )
    assert relay.group_commit_count
    assert count_records(url, "*") == 0


@pytest.mark.parametrize("is_pooled", [False, True])
def test_processes_that_claim_the_same_ids_in_different_orders_do_not_deadlock(server, url, is_pooled):
    def run_racer(seed):
        for round_index in range(3):
            ids = [f"{round_index}-{index}" for index in range(THREAD_COUNT)]
            random.Random(seed).shuffle(ids)
            barrier.wait(120)
            granted_ids = [
                answer.operation_id
                for answer in wait_for_results(start_concurrently(journal.claim, ids))
                if answer.decision == "execute"
            ]
            with open("granted", "a") as file:
                file.writelines(f"{id}\n" for id in granted_ids)

    # Slow inserts make the statements overlap.
    run_sql(
        url,
        """
        create function delay_insert() returns trigger language plpgsql
        as $$begin perform pg_sleep(0.001); return new; end$$;
        create trigger delay_insert before insert on idempotency_check.records
        for each row execute function delay_insert()
    """,
    )
    # With this `deadlock_timeout`, the server logs a deadlock before a group commit times out.
    run_sql(url, f"alter database {get_database_name(url)} set deadlock_timeout = '5ms'")
    with PgBouncer(server) as bouncer:
        journal, barrier = Journal(replace_port(url, bouncer.port) if is_pooled else url), FORK_CONTEXT.Barrier(4)
        racers = [FORK_CONTEXT.Process(target=run_racer, args=[seed]) for seed in range(4)]
        for process in racers:
            process.start()
        for process in racers:
            process.join()
    assert [process.exitcode for process in racers] == [0] * 4
    assert list(Counter(Path("granted").read_text().split()).values()) == [1] * 3 * THREAD_COUNT
    assert count_records(url, "distinct xmin::text") < count_records(url, "*") == 3 * THREAD_COUNT
    assert "deadlock detected" not in (server.directory / "log").read_text()


def test_a_forked_child_does_not_inherit_the_parents_commit_queue(url, relay, journal):
    relay.is_dropping_requests = True
    calls = start_concurrently(journal.claim, map(str, range(THREAD_COUNT)))
    wait_until(lambda: relay.connection_count > 2)
    relay.is_dropping_requests = False
    child = FORK_CONTEXT.Process(
        target=lambda: wait_for_results(start_concurrently(journal.claim, [f"child-{index}" for index in range(16)]))
    )
    child.start()
    child.join()
    assert child.exitcode == 0
    relay.disconnect_all()
    assert {answer.decision for answer in wait_for_results(calls)} == {"execute"}
    assert count_records(url, "*") == THREAD_COUNT + 16
