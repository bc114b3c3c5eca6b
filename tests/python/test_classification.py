"""The gate, Python, the MCP proxy and the hook store the same status for the same result."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

OPERATION_ID = "order-1:pay"
ARGUMENTS = {"order": 1}
TOOL = "mcp__shop__pay"
# This file is outside the repository, so it may be absent.
EXTERNAL_TABLE = Path(__file__).resolve().parents[3] / "shared/results.jsonl"

MCP_SERVER = """
import json, sys
for line in sys.stdin:
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": json.loads(sys.argv[1])}), flush=True)
"""


class Case(NamedTuple):
    result: object
    # As in a tool rule: True, a text or a pattern.
    criterion: object
    expected_status: str


# A criterion, a failure that has no failure indicator, and a success.
CRITERION_CASES = [
    ("ACK=Success", "ACK=Failure&L_ERRORCODE0=10527", "ACK=Success&TRANSACTIONID=8A"),
    ("<Text>APPROVED<", "<Response><Text>DECLINED</Text></Response>", "<Response><Text>APPROVED</Text></Response>"),
    ({"id": "*"}, "no healthy upstream", {"id": "pay_81"}),
    ({"id": "*"}, "502", {"id": 502}),
    ("pay_", "", "pay_81"),
    ({"approved": True}, {"id": "ch_1", "approved": False}, {"id": "ch_1", "approved": True}),
    ("charged", [False, "card declined"], [True, "card charged"]),
    ("250", {"a@example.com": [550, "no"]}, {"a@example.com": [250, "ok"]}),
    ("7", 0, 7),
    (
        {"message": "Issue updated"},
        {"message": "Issue update failed", "issue": {"id": "7"}, "operations_failed": ["comment"]},
        {"message": "Issue updated", "issue": {"id": "7"}},
    ),
    ({"refunded": True}, {"order_id": 77, "refunded": False}, {"order_id": 77, "refunded": True}),
]

CASES = [
    *(Case(failure, criterion, "unknown") for criterion, failure, _ in CRITERION_CASES),
    *(Case(success, criterion, "succeeded") for criterion, _, success in CRITERION_CASES),
    Case({"status": "completed", "conclusion": "cancelled"}, True, "unknown"),
    Case({"status": "completed", "conclusion": "cancelled"}, {"status": "completed"}, "unknown"),
    Case({"status": "completed", "conclusion": "success"}, True, "succeeded"),
    Case({"id": "pay_81", "status": "failed"}, True, "unknown"),
    Case({"id": "pay_81", "status": "failed"}, {"id": "*"}, "unknown"),
    Case({"id": "pay_81", "status": "failed"}, "pay_81", "unknown"),
    Case({"ok": False}, True, "unknown"),
    Case("Error: no funds", True, "unknown"),
    Case({"updated": 2}, True, "succeeded"),
    Case("Email sent", True, "succeeded"),
    Case("", True, "succeeded"),
]


def read_external_cases():
    lines = EXTERNAL_TABLE.read_text().splitlines() if EXTERNAL_TABLE.exists() else []
    return [Case(row["result"], True, row["function"]) for row in map(json.loads, lines)]


def format_result(result):
    return result if isinstance(result, str) else json.dumps(result)


def build_mcp_result(result):
    return {"content": [{"type": "text", "text": format_result(result)}]}


def write_rules(criterion):
    Path("rules.json").write_text(json.dumps({"tools": {TOOL: {"id": "order-{order}:pay", "succeeded": criterion}}}))


def build_predicate(criterion):
    """Returns 1 for a match, not True: like a text or a pattern, that leaves the failure indicators in force."""

    def is_match(result):
        if isinstance(criterion, str):
            return criterion in format_result(result)
        return isinstance(result, dict) and all(
            name in result and expected in ("*", result[name]) for name, expected in criterion.items()
        )

    return lambda result: int(is_match(result))


def run_gate(journal, result, criterion):
    if criterion is True:
        options = ["--succeeded-any"]
    else:
        options = ["--succeeded" if isinstance(criterion, str) else "--succeeded-json", format_result(criterion)]
    command = [
        "idempotency-gate",
        *options,
        "--id",
        OPERATION_ID,
        "j.jsonl",
        "--",
        "printf",
        "%s",
        format_result(result),
    ]
    subprocess.run(command, capture_output=True, check=False, timeout=60)


def run_python(journal, result, criterion):
    succeeded = True if criterion is True else build_predicate(criterion)
    journal.guard(OPERATION_ID, succeeded=succeeded)(lambda: result)()


def run_proxy(journal, result, criterion):
    write_rules(criterion)
    server = [sys.executable, "-S", "-c", MCP_SERVER, json.dumps(build_mcp_result(result))]
    command = ["idempotency-gate", "--mcp", "shop", "--rules", "rules.json", "j.jsonl", "--", *server]
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "pay", "arguments": ARGUMENTS}}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as proxy:
        print(json.dumps(request), file=proxy.stdin, flush=True)
        assert json.loads(proxy.stdout.readline())["id"] == 1
        proxy.communicate(timeout=60)


def run_hook(journal, result, criterion):
    write_rules(criterion)
    call = {"tool_name": TOOL, "tool_input": ARGUMENTS, "tool_use_id": "call-1"}
    for event in [
        {"hook_event_name": "PreToolUse"},
        {"hook_event_name": "PostToolUse", "tool_response": build_mcp_result(result)["content"]},
    ]:
        command = ["idempotency-check", "hook", "rules.json", "j.jsonl"]
        subprocess.run(command, input=json.dumps(call | event), capture_output=True, text=True, check=False, timeout=60)


@pytest.mark.parametrize("run_integration", [run_gate, run_python, run_proxy, run_hook])
@pytest.mark.parametrize("case", [*CASES, *read_external_cases()], ids=lambda case: ascii(case[:2]))
def test_every_integration_stores_the_expected_status(journal, case, run_integration):
    run_integration(journal, case.result, case.criterion)
    assert [record["status"] for record in journal.history(OPERATION_ID)] == ["started", case.expected_status]
