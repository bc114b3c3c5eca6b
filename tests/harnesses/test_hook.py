"""Runs the example hooks in the real harnesses with a scripted model, and counts the refunds."""

import json
from pathlib import Path

import harnesses
import pytest
from support import (
    EXAMPLES,
    FIRST_REFUND_ID,
    assert_single_refund,
    build_refund_call,
    count_effects,
    list_operations,
    substitute_paths,
)

only_claude_code = pytest.mark.parametrize("harness", ["claude-code"])


@pytest.fixture
def run_agent(harness):
    """Returns a function that runs the harness once.

    Each positional argument is the calls of one turn. The result is the tool result that the model got for each call.
    """

    def run_turns(*turns, scenario="ok", use_hooks=True, paths=None, **config):
        settings = (
            json.loads(substitute_paths((EXAMPLES / f"{harness}.json").read_text(), **paths or {})) if use_hooks else {}
        )
        timeout_seconds = 5 if scenario == "timeout" else 60
        return harnesses.run_harness(
            harness,
            harnesses.HarnessConfig(harnesses.build_stripe_server(scenario), settings, timeout_seconds, **config),
            turns,
        )

    return run_turns


def test_without_the_hooks_a_repeat_refunds_twice(run_agent):
    run_agent([build_refund_call()], [build_refund_call(reason="fraudulent")], use_hooks=False)
    assert count_effects() == 2


def test_a_repeat_with_another_reason_gets_the_receipt(run_agent, harness):
    extra_arguments = {"wait_for_previous": True} if harness == "gemini-cli" else {}
    first, repeat = run_agent([build_refund_call()], [build_refund_call(reason="fraudulent", **extra_arguments)])
    assert_single_refund()
    assert FIRST_REFUND_ID in first
    assert FIRST_REFUND_ID in repeat


def test_a_repeat_in_a_new_run_gets_the_receipt(run_agent):
    run_agent([build_refund_call()])
    [repeat] = run_agent([build_refund_call()])
    assert_single_refund()
    assert FIRST_REFUND_ID in repeat


def test_a_repeat_with_another_amount_is_blocked(run_agent):
    run_agent([build_refund_call()], [build_refund_call(amount=200)])
    assert_single_refund()


def test_parallel_calls_refund_once(run_agent):
    # The reasons differ so that no harness can merge the calls itself.
    *_, later = run_agent(
        [build_refund_call(), build_refund_call(reason="fraudulent")], [build_refund_call()], scenario="slow"
    )
    assert_single_refund()
    assert FIRST_REFUND_ID in later


@pytest.mark.parametrize("scenario", ["error", "timeout"])
def test_a_failure_after_the_effect_is_not_retried(run_agent, harness, scenario):
    run_agent([build_refund_call()], [build_refund_call()], scenario=scenario)
    assert count_effects() == 1
    status = "started" if harness == "codex" else "unknown"  # Codex sends no event after a failure
    assert list_operations() == [("pi_1:refund", status, 1, False)]


@pytest.mark.parametrize("missing_part", ["binary", "journal"])
def test_nothing_is_refunded_if_the_binary_or_the_journal_is_missing(run_agent, missing_part):
    [result] = run_agent([build_refund_call()], paths={missing_part: "nonexistent"})
    assert count_effects() == 0
    assert "nonexistent" in result  # proves that the hook blocked the call
    assert not Path("nonexistent").exists()


def test_an_unguarded_tool_runs_every_time(run_agent):
    note_call = ["add_note", {"payment_intent": "pi_1"}]
    run_agent([note_call], [note_call])
    assert count_effects("add_note") == 2
    assert list_operations() == []


def test_a_rule_without_a_criterion_blocks_only_its_tool(run_agent):
    Path("rules.json").write_text(
        json.dumps({"tools": {"mcp__stripe__create_refund": {"id": "{payment_intent}:refund"}}})
    )
    refusal, _ = run_agent(
        [build_refund_call()], [["add_note", {"payment_intent": "pi_1"}]], paths={"rules": "rules.json"}
    )
    assert "criterion-missing" in refusal
    assert (count_effects(), count_effects("add_note"), list_operations()) == (0, 1, [])


def test_an_error_text_without_an_error_flag_is_no_success(run_agent):
    _, repeat = run_agent([build_refund_call()], [build_refund_call()], scenario="unflagged-error")
    assert count_effects() == 1
    assert list_operations() == [("pi_1:refund", "unknown", 1, False)]
    assert "outcome-unknown" in repeat
    assert "Failed to create refund" in repeat


@pytest.mark.parametrize("harness", ["claude-code", "gemini-cli"])  # Codex sends no event after a failure
def test_a_refusal_that_the_rule_names_is_released(run_agent):
    rule = {"id": "{payment_intent}:refund", "succeeded": {"id": "*"}, "not_applied": ["No such payment"]}
    Path("rules.json").write_text(json.dumps({"tools": {"mcp__stripe__create_refund": rule}}))
    run_agent([build_refund_call()], [build_refund_call(amount=200)], scenario="refusal", paths={"rules": "rules.json"})
    assert list_operations() == [("pi_1:refund", "not-applied", 2, False)]


@pytest.mark.parametrize(("script", "status"), [("echo Deployed", "succeeded"), ("echo '{}'; exit 1", "unknown")])
def test_a_command_succeeds_only_with_the_success_text(run_agent, harness, script, status):
    tool, argument, name = {
        "claude-code": ("Bash", "command", "Bash"),
        "codex": ("exec_command", "cmd", "Bash"),
        "gemini-cli": ("run_shell_command", "command", "run_shell_command"),
    }[harness]
    Path("rules.json").write_text(json.dumps({"tools": {name: {"id": "deploy", "succeeded": "Deployed"}}}))
    # The script is in a file, because a success text that occurs in the call's arguments is ignored.
    Path("deploy.sh").write_text(f"echo deploy >> {Path('effects').resolve()}; {script}")
    command = [tool, {argument: f"sh {Path('deploy.sh').resolve()}"}]
    run_agent([command], [command], allow_shell=True, paths={"rules": "rules.json"})
    assert count_effects("deploy") == 1
    assert list_operations() == [("deploy", status, 1, False)]


@only_claude_code
def test_a_call_in_the_background_is_no_success(run_agent):
    # Claude Code's background notice contains the tool's name, and therefore this success text.
    rule = {"id": "{payment_intent}:refund", "succeeded": "refund"}
    Path("rules.json").write_text(json.dumps({"tools": {"mcp__stripe__create_refund": rule}}))
    background_variables = {"CLAUDE_AUTO_BACKGROUND_TASKS": 1, "CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS": 100}
    [result] = run_agent(
        [build_refund_call()], scenario="timeout", variables=background_variables, paths={"rules": "rules.json"}
    )
    assert "is still running" in result
    assert list_operations() == [("pi_1:refund", "unknown", 1, False)]


@only_claude_code
def test_the_tool_of_a_plugin_is_guarded(run_agent):
    call = ["mcp__plugin_billing_stripe__create_refund", build_refund_call()[1]]
    _, repeat = run_agent([call], [call], use_plugin=True)
    assert_single_refund()
    assert FIRST_REFUND_ID in repeat
