"""Usage: stripe_server.py EFFECTS SCENARIO

An MCP server on stdio that appends a line to the file EFFECTS for every tool call. SCENARIO selects the response
after the effect: `ok`, `slow`, `error`, `unflagged-error` (an error text without `isError`) or `timeout` (no response).
With `refusal`, the call fails without an effect.
"""

import json
import sys
import time
from pathlib import Path

EFFECTS_PATH, SCENARIO = Path(sys.argv[1]), sys.argv[2]
ID_PREFIX_BY_TOOL = {"create_refund": "re", "add_note": "note"}
ARGUMENT_SCHEMAS = {"payment_intent": {"type": "string"}, "amount": {"type": "integer"}, "reason": {"type": "string"}}


def describe_tool(tool):
    return {
        "name": tool,
        "description": tool,
        "inputSchema": {"type": "object", "properties": ARGUMENT_SCHEMAS},
        # The hint is false, but Claude Code and Codex run only read-only tools in parallel, and these calls must race.
        "annotations": {"readOnlyHint": SCENARIO == "slow"},
    }


def call_tool(tool):
    if SCENARIO == "refusal":
        return {"content": [{"type": "text", "text": "No such payment"}], "isError": True}
    with EFFECTS_PATH.open("a") as effects:
        print(tool, file=effects)
    if SCENARIO == "timeout":
        return None
    if SCENARIO == "error":
        return {"content": [{"type": "text", "text": "502 Bad Gateway"}], "isError": True}
    if SCENARIO == "unflagged-error":
        return {"content": [{"type": "text", "text": "Failed to create refund"}]}
    if SCENARIO == "slow":
        time.sleep(1)
    call_count = EFFECTS_PATH.read_text().split().count(tool)
    return {"content": [{"type": "text", "text": json.dumps({"id": f"{ID_PREFIX_BY_TOOL[tool]}_{call_count:04}"})}]}


def handle_request(method, params):
    if method == "initialize":
        server = {"name": "stripe", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": server}
    if method == "tools/list":
        return {"tools": [describe_tool(tool) for tool in ID_PREFIX_BY_TOOL]}
    return call_tool(params["name"]) if method == "tools/call" else {}


for request in map(json.loads, sys.stdin):
    if "id" in request and (result := handle_request(request["method"], request.get("params"))) is not None:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
