"""Runs the proxy in front of published MCP servers, which can reach only a mock of their vendor's API."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import harnesses
import pytest
from published.mock_api import URL
from support import BINARY, EXAMPLES, TEST_DIRECTORY, count_effects, list_operations, wrap_with_proxy

RULES = EXAMPLES / "rules.json"
REDIRECT_VARIABLES = {"NODE_OPTIONS": f"--require={TEST_DIRECTORY / 'published/redirect_fetch.cjs'}", "MOCK_URL": URL}
# For each server: its program, its environment, its guarded tool, and a function that builds the tool's arguments.
SERVERS = {
    "slack": (
        "mcp-server-slack",
        {**REDIRECT_VARIABLES, "SLACK_BOT_TOKEN": "dummy", "SLACK_TEAM_ID": "T1"},
        "slack_post_message",
        lambda target: {"text": "Hello", "channel_id": target},
    ),
    "github": (
        "mcp-server-github",
        REDIRECT_VARIABLES,
        "create_issue",
        lambda target: {"title": "Hello", "owner": "ann", "repo": target},
    ),
    "gitlab": (
        "mcp-server-gitlab",
        {"GITLAB_API_URL": URL, "GITLAB_PERSONAL_ACCESS_TOKEN": "dummy"},
        "create_issue",
        lambda target: {"title": "Hello", "project_id": target},
    ),
    "notion": (
        "notion-mcp-server",
        {"BASE_URL": URL, "NOTION_TOKEN": "dummy"},
        "API-create-a-comment",
        lambda target: {"rich_text": [{"text": {"content": "Hello"}}], "parent": {"page_id": target}},
    ),
}


def build_server_command(program, *arguments, **variables):
    command = [
        sys.executable,
        TEST_DIRECTORY / "published/mock_api.py",
        harnesses.NODE_BIN_DIRECTORY / program,
        *arguments,
    ]
    return harnesses.build_offline_command(Path.cwd(), *command, **variables)


def check_rules(name, rules, server):
    gate = BINARY.with_name("idempotency-gate")
    return subprocess.check_output([gate, "--mcp", name, "--rules", rules, "--check", "--", *server], text=True)


@contextmanager
def connect_proxy(name, rules, server):
    """Yields a function that calls a tool through the proxy and returns the response as text."""
    proxy = wrap_with_proxy({"command": server[0], "args": server[1:]}, name, rules=rules)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([proxy["command"], *proxy["args"]], **pipes) as process:
        request_ids = iter(range(1, 100))

        def send_message(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)

        def send_request(method, **params):
            send_message(id=next(request_ids), method=method, params=params)
            return process.stdout.readline()

        send_request(
            "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "test", "version": "1"}
        )
        send_message(method="notifications/initialized")
        send_request("tools/list")
        yield lambda tool, arguments: send_request("tools/call", name=tool, arguments=arguments)
        process.stdin.close()
        process.wait()


def list_statuses():
    return sorted((status, attempt) for _, status, attempt, _ in list_operations())


@pytest.mark.parametrize("name", SERVERS)
def test_the_example_rules_store_the_expected_status_for_each_response(name):
    program, variables, tool, build_arguments = SERVERS[name]
    server = build_server_command(program, **variables)
    assert f'guarded  "mcp__{name}__{tool}"' in check_rules(name, RULES, server)
    with connect_proxy(name, RULES, server) as call_tool:
        incomplete_arguments = dict(list(build_arguments("main").items())[1:])
        assert "Correct the arguments" in call_tool(tool, incomplete_arguments)
        assert list_operations() == []

        first, repeat = (call_tool(tool, build_arguments("main")) for _ in range(2))
        assert ("Not run" in first, "Not run again" in repeat, count_effects("request")) == (False, True, 1)

        assert not any("Not run" in call_tool(tool, build_arguments("missing")) for _ in range(2))
        assert list_statuses() == [("not-applied", 2), ("succeeded", 1)]

        call_tool(tool, build_arguments("outage"))
        assert "outcome-unknown" in call_tool(tool, build_arguments("outage"))
        reworded_arguments = json.loads(json.dumps(build_arguments("outage")).replace("Hello", "Hi"))
        assert "reworded" in call_tool(tool, reworded_arguments)
    assert count_effects("request") == 2


def test_the_suggested_rule_for_edit_file_works_once_it_is_completed():
    file = Path("notes.txt").resolve()
    file.write_text("one\n")
    server = build_server_command("mcp-server-filesystem", Path.cwd())
    report = check_rules("files", "rules.json", server)
    assert 'passes   "mcp__files__read_file" (read-only)' in report
    [draft] = [line.split("rule: ")[1] for line in report.splitlines() if 'rule: "mcp__files__edit_file"' in line]
    tools = json.loads("{" + draft.replace("{ARGUMENT}", "{path:hash}:{edits:hash}") + "}")
    assert tools["mcp__files__edit_file"]["succeeded"] == {}
    tools["mcp__files__edit_file"] |= {"succeeded": "Index: ", "not_applied": ["Could not find exact match"]}
    Path("rules.json").write_text(json.dumps({"tools": tools}))

    def build_edit(old_text, **options):
        return {"path": str(file), "edits": [{"oldText": old_text, "newText": "one more"}], **options}

    with connect_proxy("files", "rules.json", server) as call_tool:
        assert "+one more" in call_tool("edit_file", build_edit("one", dryRun=True))
        assert "Correct the arguments" in call_tool("edit_file", {"path": str(file)})
        assert "Not run (rule-missing)" in call_tool("write_file", {"path": str(file), "content": ""})
        assert (list_operations(), file.read_text()) == ([], "one\n")

        call_tool("edit_file", build_edit("two"))
        call_tool("edit_file", build_edit("one"))
        assert "Not run again" in call_tool("edit_file", build_edit("one"))
    assert (list_statuses(), file.read_text()) == ([("not-applied", 1), ("succeeded", 1)], "one more\n")


def test_a_remote_server_runs_a_call_once_unless_it_answers_404_after_the_effect():
    rule = {"id": "{payment}:refund", "succeeded": {"refund": {"id": "*"}}, "not_applied": ["mcp-remote"]}
    Path("rules.json").write_text(json.dumps({"tools": {"mcp__billing__refund": rule}}))
    server = build_server_command("mcp-remote", f"{URL}/mcp")
    assert check_rules("billing", "rules.json", server) == 'guarded  "mcp__billing__refund"\n'
    with connect_proxy("billing", "rules.json", server) as call_tool:
        for payment, expected_text, expected_effect_count in [
            ("pi_1", "Not run again", 1),
            ("outage", "outcome-unknown", 2),
            ("expired", "outcome-unknown", 4),  # a limitation that docs/agents.md describes
        ]:
            call_tool("refund", {"payment": payment})
            assert expected_text in call_tool("refund", {"payment": payment})
            assert count_effects("request") == expected_effect_count
