"""Checks the rules and commands of docs/agents.md."""

import json
import os
import subprocess

import harnesses
from jsonschema import Draft202012Validator
from support import BINARY, EXAMPLES, PAGE, PROJECT, read_code_blocks, substitute_paths

RULES = json.loads((EXAMPLES / "rules.json").read_text())


def run_shell(script):
    environment = {"PATH": f"{BINARY.parent}:{os.defpath}"}
    script = substitute_paths(script, rules=EXAMPLES / "rules.json")
    result = subprocess.run(["sh", "-c", script], env=environment, capture_output=True, text=True, check=False)
    return result.returncode, result.stderr


def test_the_documented_rules_are_among_the_examples_and_match_the_schema():
    [documented_rules] = [json.loads(block) for block in read_code_blocks("json") if '"tools"' in block]
    assert documented_rules["tools"].items() <= RULES["tools"].items()
    assert set(documented_rules["unguarded"]) <= set(RULES["unguarded"])
    schema = json.loads((PROJECT / "schemas/rules.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    validator = Draft202012Validator(schema)
    validator.validate(RULES)
    validator.validate({"tools": {"Bash": {"id": "a", "action": "b", "succeeded": True, "dry_run": {"a": None}}}})
    for name, rule in [
        ("a", {"ignored": []}),
        ("a", {"succeeded": " "}),
        ("a", {"succeeded": {}}),
        ("a", {"succeeded": False}),
        ("a", {"succeeded": True, "not_applied": [{"error": ["*"]}]}),
        ("a", {"dry_run": {}}),
        ("Bash(git push)", {}),
        ("mcp__*", {}),
    ]:
        assert not validator.is_valid({"tools": {name: {"id": "a", "succeeded": True, **rule}}})
    assert not validator.is_valid({"tools": {"a": {"id": "a"}}})
    assert not validator.is_valid({"tools": {}, "unguarded": ["*"]})


def test_the_documented_probe_shows_whether_a_tool_is_guarded():
    [probe_command] = [block for block in read_code_blocks("sh") if "PreToolUse" in block]
    exit_code, stderr = run_shell(probe_command)
    assert exit_code == 2
    assert "is guarded" in stderr
    assert run_shell(probe_command.replace("post_message", "post_messages")) == (0, "")


def test_the_documented_hook_files_are_those_that_the_tests_use():
    for path in harnesses.HOOK_FILES.values():
        assert f"`~/{path}`" in PAGE
