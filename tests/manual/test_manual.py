"""Checks the schemas, the skill and the manual's code against the real binary."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from support import (
    PROJECT,
    count_effects,
    read_code_blocks,
    run_checker,
    run_command,
    run_shell,
    write_envelope,
)

FIXTURES = PROJECT / "fixtures"
SKILL = "skills/idempotency-check"


def load_validator(name):
    document = json.loads((PROJECT / f"schemas/{name}.schema.json").read_text())
    Draft202012Validator.check_schema(document)
    return Draft202012Validator(document)


def test_fixtures_and_real_output_match_the_schemas():
    answer_validator, record_validator = load_validator("answer"), load_validator("record")
    operation_validator = load_validator("operation")
    extended_envelope = {**json.loads((FIXTURES / "action-envelope.json").read_text()), "trace_id": "t-1"}
    Path("extra-field.json").write_text(json.dumps(extended_envelope))
    write_envelope("invisible.json", "pay\r", None)
    reasons, fields = set(), set()
    run_checker("init", "with-payload.jsonl")
    run_checker("claim", "--id=invoice-1042:send", "--arg=to=b", "--keep-payload", "with-payload.jsonl")
    for envelope in [*FIXTURES.glob("*-envelope.json"), Path("extra-field.json"), Path("invisible.json")]:
        load_validator("envelope").validate(json.loads(envelope.read_text()))
        for journal in [*FIXTURES.glob("receipts-*"), Path("with-payload.jsonl")]:
            Path("j").write_text(journal.read_text())
            claim_result = subprocess.run(
                ["idempotency-check", "claim", envelope, "j"], capture_output=True, check=False
            )
            answer = json.loads(claim_result.stdout)
            answer_validator.validate(answer)
            reasons.add(answer["reason"])
            fields.update(answer)
            for row in map(json.loads, run_checker("list", "j", "--json").splitlines()):
                operation_validator.validate(row)
                for line in run_checker("history", row["operation_id"], "j", "--json").splitlines():
                    record_validator.validate(json.loads(line))
    guard_fields = {"recorded_action", "deadline", "retry_at"}
    assert (len(reasons), fields) == (9, set(answer_validator.schema["properties"]) - guard_fields)
    assert not answer_validator.is_valid({**answer, "decision": "execute", "reason": "no-outcome"})
    assert not record_validator.is_valid({"operation_id": "pay", "payload_hash": "", "status": None})
    assert not load_validator("envelope").is_valid({**extended_envelope, "operation_id": " "})


def test_the_monitoring_output_has_the_fields_of_its_schemas():
    def collect_fields(schema_name, text):
        validator, document = load_validator(schema_name), json.loads(text)
        validator.validate(document)
        assert document.keys() <= validator.schema["properties"].keys()
        return document.keys()

    run_checker("init", "j.jsonl")
    collect_fields("status", run_checker("status", "j.jsonl", "--json"))
    gate_command = ["idempotency-gate", "--id=pay", "--succeeded-any", "--timeout=1h", "j.jsonl", "false"]
    run_command(*gate_command, exit_code=11)
    row = run_checker("list", "j.jsonl", "--unfinished", "--json", exit_code=11)
    assert collect_fields("operation", row) >= {"unfinished_since", "deadline", "worker", "note"}
    answer = run_checker("check", "--id=pay", "--arg=0=false", "j.jsonl", exit_code=11)
    assert "deadline" in collect_fields("answer", answer)
    run_checker("migrate", "j.jsonl", "new.jsonl")
    assert "problem" in collect_fields("status", run_checker("status", "j.jsonl.migrated", "--json", exit_code=11))


def test_the_skill_is_valid_and_its_commands_run():
    run_command(Path(sys.executable).with_name("agentskills"), "validate", PROJECT / SKILL)
    blocks = read_code_blocks(f"{SKILL}/SKILL.md", "sh")
    search_command, _gate_command, claim_command, *outcome_blocks, monitor_command = blocks
    lines = [line for block in outcome_blocks for line in block.splitlines() if not line.startswith("#")]
    record_success, record_unknown, resolve_success, resolve_absence = lines
    for commands, exit_code, next_claim_exit_code in [
        ([record_success], 0, 10),
        ([record_unknown], 0, 11),
        ([record_unknown, resolve_success], 0, 10),
        ([record_unknown, resolve_absence], 0, 0),
        ([resolve_absence], 2, 11),  # the shell is a live worker that has not reported
    ]:
        shutil.rmtree("receipts", ignore_errors=True)
        run_checker("init", "receipts/")
        run_command("sh", "-ec", "\n".join([claim_command, *commands, "exit"]), exit_code=exit_code)
        run_shell(claim_command, exit_code=next_claim_exit_code)
    assert "invoice-1042:send" in run_shell(search_command)
    assert "invoice-1042:send" in run_shell(monitor_command, exit_code=11)


def test_the_skill_needs_one_call_for_a_command(send_invoice):
    run_checker("init", "receipts/")
    gate_command = read_code_blocks(f"{SKILL}/SKILL.md", "sh")[1]
    assert [json.loads(run_shell(gate_command))["id"] for _ in range(2)] == ["msg_81"] * 2
    assert count_effects() == 1


def test_every_shell_example_has_a_criterion_and_disables_curlrc():
    pages = [PROJECT / "README.md", PROJECT / SKILL / "SKILL.md", *PROJECT.glob("docs/*.md")]
    blocks = [
        block for page in pages for language in ["sh", "console", "yaml"] for block in read_code_blocks(page, language)
    ]
    commands = "".join(blocks).replace("\\\n", "")
    assert set(re.findall(r"\bcurl (\S+)", commands)) == {"--disable"}
    gate_commands = re.findall(r"idempotency-gate (?!--mcp).*", commands)
    assert gate_commands
    assert [command for command in gate_commands if "--succeeded" not in command] == []


def test_the_skill_never_mentions_an_overrule():
    assert "overrule" not in (PROJECT / SKILL / "SKILL.md").read_text().lower()


def test_python_and_node_compute_the_same_hash():
    payload = {"é": [1.5, 1e21, 1e-7, 100.0, 0.1 + 0.2], "\U0001f600": '\n" ', "\ue000": None, "a": {"10": 1, "9": 2}}
    Path("payload.json").write_text(json.dumps(payload))
    write_envelope("envelope.json", "pay", payload)
    [python_code], [node_code] = (read_code_blocks("docs/formats.md", language) for language in ["python", "js"])
    Path("hash.mjs").write_text(node_code)
    run_command("npm", "install", "--silent", "--prefix", ".", "canonicalize@4.0.0")
    assert (
        run_command(sys.executable, "-c", python_code)
        == run_command("node", "hash.mjs")
        == run_checker("hash", "envelope.json")
    )


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
@pytest.mark.parametrize("command", ["idempotency-check completions", "idempotency-gate --completions"])
def test_completions_parse_in_their_shell(command, shell):
    Path("script").write_text(run_command(*command.split(), shell))
    assert run_command(shell, "-n", "script") == ""


def test_links_between_pages_have_existing_targets():
    for page in [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], (
                    page,
                    anchor,
                )
