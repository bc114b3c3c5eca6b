"""Runs the proxy in the real harnesses, configured as in docs/agents.md."""

import harnesses
import pytest
from support import (
    FIRST_REFUND_ID,
    assert_single_refund,
    build_refund_call,
    count_effects,
    list_operations,
    wrap_with_proxy,
)


@pytest.fixture
def run_agent(harness):
    def run_turns(*turns, scenario="ok", **config):
        server = wrap_with_proxy(harnesses.build_stripe_server(scenario))
        return harnesses.run_harness(harness, harnesses.HarnessConfig(server, **config), turns)

    return run_turns


def test_a_denied_call_leaves_no_record_and_runs_once_when_allowed(run_agent):
    run_agent([build_refund_call()], allow_tools=False)
    assert (count_effects(), list_operations()) == (0, [])

    first, repeat, changed = run_agent(
        [build_refund_call()], [build_refund_call(reason="fraudulent")], [build_refund_call(amount=200)]
    )
    assert_single_refund()
    assert FIRST_REFUND_ID in first
    assert FIRST_REFUND_ID in repeat
    assert "Not run again" in repeat
    assert "payload-conflict" in changed


def test_parallel_calls_refund_once_and_all_get_the_receipt(run_agent):
    results = run_agent([build_refund_call(), build_refund_call(reason="fraudulent")], scenario="slow")
    assert_single_refund()
    assert all(FIRST_REFUND_ID in result for result in results)


def test_a_failure_after_the_effect_is_not_retried(run_agent):
    _, repeat = run_agent([build_refund_call()], [build_refund_call()], scenario="error")
    assert count_effects() == 1
    assert list_operations() == [("pi_1:refund", "unknown", 1, False)]
    assert "502 Bad Gateway" in repeat


def test_a_call_that_timed_out_is_not_retried(run_agent):
    run_agent([build_refund_call()], [build_refund_call()], scenario="timeout", tool_timeout_seconds=5)
    assert count_effects() == 1
    assert list_operations() in ([("pi_1:refund", status, 1, False)] for status in ["unknown", "started"])
