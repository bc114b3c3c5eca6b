"""Runs the proxy between clients and servers of the official Python and TypeScript SDKs."""

import itertools
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp_types.version import KNOWN_PROTOCOL_VERSIONS
from support import (
    BINARY,
    NODE_MODULES,
    TEST_DIRECTORY,
    build_refund_call,
    count_effects,
    list_operations,
    wrap_with_proxy,
)

LATEST_VERSION = KNOWN_PROTOCOL_VERSIONS[-1]
FIRST_ELICITATION_VERSION = "2025-06-18"
CLIENT_SERVER_PAIRS = list(itertools.product(["client.py", "client.cjs"], ["server.py", "server.cjs"]))
CLIENT_SERVER_VERSION_CASES = [
    *((*pair, version) for pair in CLIENT_SERVER_PAIRS for version in KNOWN_PROTOCOL_VERSIONS),
    ("client.cjs", "server.cjs", "2024-10-07"),  # only the TypeScript SDK supports this version
]


def build_command(name):
    return [sys.executable if name.endswith(".py") else shutil.which("node"), str(TEST_DIRECTORY / "sdks" / name)]


def run_session(client, server, version, *turns, guarded=True, **paths):
    """Returns the client's results for each turn, after the client, the proxy and the server have exited."""
    command, script = build_command(server)
    server = {"command": command, "args": [script]}
    server = wrap_with_proxy(server, **paths) if guarded else server
    command = [*build_command(client), version, json.dumps(turns), server["command"], *server["args"]]
    environment = {"NODE_PATH": str(NODE_MODULES)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240, check=False)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout or "null")


def get_statuses():
    return {operation: status for operation, status, _, _ in list_operations()}


def is_replay(result, payment_intent="pi_1"):
    """Asserts that `result` is a success. The clients have validated `structuredContent` against the output schema."""
    assert result.get("structuredContent") == {"id": f"re_{payment_intent}"}, result
    assert not result.get("isError")
    return "Not run again" in json.dumps(result["content"][-1:])


def assert_refused(result, expected_text):
    assert result.get("isError"), result
    assert expected_text in result["content"][0]["text"]


@pytest.mark.parametrize(("client", "server"), CLIENT_SERVER_PAIRS[::3])
def test_without_the_proxy_a_repeat_refunds_twice(client, server):
    run_session(client, server, LATEST_VERSION, [build_refund_call()], [build_refund_call()], guarded=False)
    assert count_effects("pi_1") == 2


@pytest.mark.parametrize(("client", "server", "version"), CLIENT_SERVER_VERSION_CASES)
def test_each_action_runs_once(client, server, version):
    elicited_call = build_refund_call(
        payment_intent="pi_2", reason="ask" if version >= FIRST_ELICITATION_VERSION else "none"
    )
    concurrent_results, [repeat], [changed], notes, [elicited], [elicited_repeat], [timed_out], [retried] = run_session(
        client,
        server,
        version,
        [build_refund_call(reason=str(number)) for number in range(20)],
        [build_refund_call()],
        [build_refund_call(amount=200)],
        [["add_note", {}]] * 2,
        [elicited_call],
        [elicited_call],
        [build_refund_call(payment_intent="pi_3", reason="hang")],
        [build_refund_call(payment_intent="pi_3")],
    )
    assert [count_effects(name) for name in ["pi_1", "pi_2", "pi_3", "note"]] == [1, 1, 1, 2]
    assert get_statuses() == {"pi_1:refund": "succeeded", "pi_2:refund": "succeeded", "pi_3:refund": "unknown"}

    assert sum(map(is_replay, concurrent_results)) == 19
    assert is_replay(repeat)
    assert_refused(changed, "payload-conflict")
    assert [note["content"][0]["text"] for note in notes] == ["Noted"] * 2
    assert [is_replay(elicited, "pi_2"), is_replay(elicited_repeat, "pi_2")] == [False, True]
    assert timed_out["progress"]
    assert "failure" in timed_out
    assert_refused(retried, "outcome-unknown")


@pytest.mark.parametrize(("client", "server"), CLIENT_SERVER_PAIRS[1:3])
def test_an_operators_receipt_is_replayed_as_a_success_that_matches_the_output_schema(client, server):
    run_session(client, server, LATEST_VERSION, [build_refund_call(reason="die")])
    resolve_arguments = ["pi_1:refund", "receipts/", "succeeded", "--receipt", '{"id": "re_pi_1"}', "--note", "seen"]
    subprocess.run([BINARY, "resolve", *resolve_arguments], check=True)
    [[repeat]] = run_session(client, server, LATEST_VERSION, [build_refund_call()])
    assert is_replay(repeat)


@pytest.mark.parametrize("server", ["server.py", "server.cjs"])
def test_check_lists_the_tools(server):
    check_command = [
        BINARY.with_name("idempotency-gate"),
        "--mcp",
        "stripe",
        "--rules",
        TEST_DIRECTORY / "rules.json",
        "--check",
    ]
    report = subprocess.check_output(
        [*check_command, "--", *build_command(server)], env={"NODE_PATH": NODE_MODULES}, text=True
    )
    assert [line.split()[0] for line in report.splitlines()] == ["passes", "guarded"]


def test_two_proxies_on_one_journal_refund_once():
    with ThreadPoolExecutor() as pool:
        sessions = pool.map(
            lambda pair: run_session(*pair, LATEST_VERSION, [build_refund_call()] * 10), CLIENT_SERVER_PAIRS[::3]
        )
    assert sum(is_replay(result) for [turn] in sessions for result in turn) == 19
    assert count_effects("pi_1") == 1


@pytest.mark.parametrize(
    ("first_version", "second_version"), [("2025-06-18", LATEST_VERSION), (LATEST_VERSION, "2025-06-18")]
)
def test_a_result_is_replayed_in_another_version_of_the_protocol(first_version, second_version):
    run_session("client.cjs", "server.py", first_version, [build_refund_call()])
    for client in ["client.py", "client.cjs"]:
        [[repeat]] = run_session(client, "server.cjs", second_version, [build_refund_call()])
        assert is_replay(repeat)
    assert count_effects("pi_1") == 1


@pytest.mark.parametrize(("client", "server"), CLIENT_SERVER_PAIRS[1:3])
@pytest.mark.parametrize(
    "first_arguments", [{"reason": "die"}, {"reason": "hang", "amount": 0}], ids=["server", "client"]
)
def test_a_call_during_which_one_side_exits_is_not_retried(client, server, first_arguments):
    run_session(client, server, LATEST_VERSION, [build_refund_call(**first_arguments)])
    [[retried]] = run_session(
        client, server, LATEST_VERSION, [build_refund_call(**first_arguments | {"reason": "again"})]
    )
    assert_refused(retried, "outcome-unknown")
    assert count_effects("pi_1") == 1


@pytest.mark.parametrize(("client", "server"), CLIENT_SERVER_PAIRS[1:3])
def test_a_missing_journal_blocks_only_guarded_tools(client, server):
    [[refused, _]] = run_session(
        client, server, LATEST_VERSION, [build_refund_call(), ["add_note", {}]], journal="nonexistent"
    )
    assert_refused(refused, "nonexistent")
    assert [count_effects("pi_1"), count_effects("note")] == [0, 1]


@pytest.mark.parametrize(
    ("client", "server", "version"),
    [("client.cjs", "server.cjs", LATEST_VERSION), ("task_client.cjs", "task_server.cjs", "2025-11-25")],
)
def test_a_task_runs_once(client, server, version):
    call = build_refund_call(reason="task")
    concurrent_results, [changed] = run_session(
        client, server, version, [call] * 3, [build_refund_call(reason="task", amount=200)]
    )
    [first] = [result for result in concurrent_results if not is_replay(result)]
    assert first["task"]
    assert_refused(changed, "payload-conflict")
    assert (count_effects("pi_1"), get_statuses()) == (1, {"pi_1:refund": "succeeded"})
