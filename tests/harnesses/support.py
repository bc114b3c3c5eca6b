"""Paths of the programs under test, the manual's settings, and queries of the journal and the recorded effects."""

import json
import os
import re
import subprocess
from pathlib import Path

TEST_DIRECTORY = Path(__file__).resolve().parent
PROJECT = TEST_DIRECTORY.parents[1]
TARGET_DIRECTORY = PROJECT / os.environ.get("CARGO_TARGET_DIR", "target")
NODE_MODULES = TARGET_DIRECTORY / "harnesses/node_modules"
EXAMPLES = PROJECT / "examples/hooks"
BINARY = TARGET_DIRECTORY / "debug/idempotency-check"
PAGE = (PROJECT / "docs/agents.md").read_text()
FIRST_REFUND_ID = "re_0001"


def read_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def substitute_paths(text, binary=BINARY, rules=TEST_DIRECTORY / "rules.json", journal="receipts"):
    """Replaces the manual's example paths in `text` with the test's paths."""
    for placeholder, path in {
        "/usr/local/bin/idempotency-check": binary,
        "/usr/local/bin/idempotency-gate": BINARY.with_name("idempotency-gate"),
        "/etc/idempotency-check/rules.json": rules,
        "/var/lib/idempotency-check/receipts": journal,
    }.items():
        text = text.replace(placeholder, str(Path(path).resolve()))
    return text


def wrap_with_proxy(server, name="stripe", **paths):
    """Returns the manual's proxy configuration, with the command of `server` after `--`."""
    [settings] = [block for block in read_code_blocks("json") if "mcpServers" in block]
    proxy = json.loads(substitute_paths(settings, **paths))["mcpServers"]["slack"]
    proxy_arguments = [
        name if argument == "slack" else argument for argument in proxy["args"][: proxy["args"].index("--") + 1]
    ]
    return {"command": proxy["command"], "args": [*proxy_arguments, server["command"], *server["args"]]}


def build_refund_call(**overrides):
    return ["create_refund", {"payment_intent": "pi_1", "amount": 100, "reason": "duplicate", **overrides}]


def count_effects(name="create_refund"):
    return Path("effects").read_text().split().count(name)


def query_journal(*arguments):
    output = subprocess.check_output([BINARY, *arguments, "receipts/", "--json"], text=True)
    return [json.loads(line) for line in output.splitlines()]


def list_operations():
    return [(row["operation_id"], row["status"], row["attempt"], row["duplicate"]) for row in query_journal("list")]


def assert_single_refund():
    assert count_effects() == 1
    assert list_operations() == [("pi_1:refund", "succeeded", 1, False)]
    started, succeeded = query_journal("history", "pi_1:refund")
    assert started["status"] == "started"
    assert FIRST_REFUND_ID in json.dumps(succeeded["receipt"])
