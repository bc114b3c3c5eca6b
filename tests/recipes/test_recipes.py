"""Runs each recipe offline on its real framework, and counts the effects. Every run is a new process."""

import json
import multiprocessing
import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from script_runner import run_script

TEST_DIRECTORY = Path(__file__).resolve().parent
AGENT, GRAPH, CLIENT = "scripted_agent.py", "scripted_graph.py", "scripted_client.py"
PAID = "Paid: pay_81"
for_each_recipe = pytest.mark.parametrize("script", [AGENT, GRAPH, CLIENT])

# The frameworks take seconds to import, so each run is forked from a process that has imported them.
FORKSERVER_CONTEXT = multiprocessing.get_context("forkserver")
FORKSERVER_CONTEXT.set_forkserver_preload(
    ["agents.testing", "langgraph.prebuilt", "langgraph.checkpoint.sqlite", "mcp"]
)


@pytest.fixture
def checkpoints(monkeypatch):
    monkeypatch.setenv("CHECKPOINTS", "checkpoints.sqlite")


def run_recipe(script, *arguments, exit_code=0):
    """Returns the result that the model or the client got for each call."""
    with tempfile.NamedTemporaryFile("r") as output:
        command = [str(TEST_DIRECTORY / script), *arguments]
        process = FORKSERVER_CONTEXT.Process(target=run_script, args=[command, dict(os.environ), output.name])
        process.start()
        process.join(120)
        process.kill()
        assert process.exitcode == exit_code
        return [json.loads(line) for line in output]


def read_effects():
    path = Path("effects")
    return path.read_text().splitlines() if path.exists() else []


def assert_advises_stop(result, expected_prefix):
    assert result.startswith(expected_prefix)
    assert "Stop and tell the user" in result
    # The advice must reveal neither how to release the attempt nor the exception's message.
    assert "resolve" not in result
    assert "detail" not in result


@for_each_recipe
def test_a_repeat_gets_the_receipt_and_a_changed_amount_is_refused(script):
    first, repeat, changed = run_recipe(script, "ok", "100", "100", "200")
    assert read_effects() == ["1042 100"]
    assert first == repeat == PAID
    assert_advises_stop(changed, "Not run (payload-conflict)")


@for_each_recipe
def test_an_attempt_with_no_effect_may_be_corrected(script):
    rejected, corrected = run_recipe(script, "ok", "0", "100")
    assert read_effects() == ["1042 100"]
    assert "had no effect" in rejected
    assert corrected == PAID


@for_each_recipe
def test_concurrent_calls_in_two_processes_all_get_the_same_receipt(script):
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: run_recipe(script, "slow", "100,100"), range(2)))
    assert read_effects() == ["1042 100"]
    assert results == [[PAID, PAID]] * 2


@for_each_recipe
def test_a_timeout_after_the_effect_is_not_retried(script):
    first, retry = run_recipe(script, "timeout", "100", "100")
    assert read_effects() == ["1042 100"]
    assert_advises_stop(first, "The action failed, but may have taken effect")
    assert_advises_stop(retry, "Not run (outcome-unknown)")


@for_each_recipe
@pytest.mark.usefixtures("checkpoints")
def test_a_kill_after_the_effect_is_in_doubt_until_it_is_resolved(script, journal, monkeypatch):
    if script == CLIENT:
        assert run_recipe(script, "kill", "100") == ["No answer: Connection closed"]
    else:
        run_recipe(script, "kill", "100", exit_code=-signal.SIGKILL)
    (retry,) = run_recipe(script, "ok", "100")  # The graph resumes from its checkpoint.
    assert read_effects() == ["1042 100"]
    assert_advises_stop(retry, "Not run (no-outcome)")

    journal.resolve("invoice-1042:pay", "succeeded", note="on the statement")
    monkeypatch.delenv("CHECKPOINTS")
    (resolved,) = run_recipe(script, "ok", "100")
    assert read_effects() == ["1042 100"]
    assert resolved.startswith("Not run again:")


@for_each_recipe
def test_a_missing_journal_pays_nothing(script):
    (result,) = run_recipe(script, "missing-journal", "100")
    assert read_effects() == []
    assert_advises_stop(result, "Not run: the idempotency guard failed")

    assert run_recipe(script, "ok", "100", exit_code=1) == []  # The recipe also refuses to start without a journal.
    assert read_effects() == []
    assert not Path("j.jsonl").exists()


def test_the_agent_awaits_an_async_payment():
    assert run_recipe(AGENT, "async", "100", "100") == [PAID, PAID]
    assert read_effects() == ["1042 100"]


@pytest.mark.usefixtures("checkpoints")
def test_the_graph_pays_once_after_an_interrupt_and_a_replay_of_its_node(journal):
    assert run_recipe(GRAPH, "pause", "100") == []
    assert read_effects() == journal.operations() == []
    assert run_recipe(GRAPH, "ok", "100") == [PAID]
    assert run_recipe(GRAPH, "replay", "100") == [PAID]
    assert read_effects() == ["1042 100"]


def test_the_graph_pays_only_the_call_that_was_approved():
    declined, approved = run_recipe(GRAPH, "decline", "200,100")
    assert read_effects() == ["1042 100"]
    assert declined.startswith("Not run: the user declined")
    assert approved == PAID


def test_a_client_that_times_out_and_retries_gets_the_receipt():
    first, retry = run_recipe(CLIENT, "client-timeout", "100", "100")
    assert read_effects() == ["1042 100"]
    assert first.startswith("No answer")
    assert retry == PAID
