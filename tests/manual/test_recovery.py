"""Runs every example of docs/recovery.md verbatim."""

import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import PROJECT, count_effects, read_code_blocks, run_checker, run_command, run_shell, write_script

OPERATION_ID = "invoice-1042:send"
PAGE = (PROJECT / "docs/recovery.md").read_text()


def read_examples(heading):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```sh\n(.*?)^```", section, re.DOTALL | re.MULTILINE)


def claim_operation(exit_code=0, operation_id=OPERATION_ID):
    """Claims from a shell that then exits, so that the attempt's worker is no longer running."""
    return json.loads(
        run_command("sh", "-c", 'idempotency-check claim --id "$0" receipts/; exit', operation_id, exit_code=exit_code)
    )


def record_success(receipt):
    run_checker("record", "--id", OPERATION_ID, "--attempt=1", "receipts/", "succeeded", "--receipt-text", receipt)


def backdate_records():
    """Dates every record of the operation to 2001. The checksum does not cover `at`."""
    file = find_shard()
    file.write_text(re.sub(r'"at":"\d{4}', '"at":"2001', file.read_text()))


def find_shard():
    [file] = [path for path in Path("receipts").iterdir() if OPERATION_ID in path.read_text()]
    return file


@pytest.fixture(autouse=True)
def empty_journal(working_directory):
    run_checker("init", "receipts/")


def test_no_example_is_left_untested():
    # tests/behaviour runs the example under "A migration that was killed".
    assert PAGE.count("```sh") == 18


def test_the_monitoring_commands_report_in_doubt_operations_and_duplicates():
    monitor_command, daily_command, _metrics_command = read_examples("Monitoring")
    claim_operation()
    run_shell(monitor_command)
    run_shell(monitor_command.replace("10m", "0s"), exit_code=11)
    run_shell(daily_command)
    record_success("msg_81")
    record_success("msg_82")
    run_shell(daily_command, exit_code=11)
    shutil.rmtree("receipts")
    run_shell(monitor_command, exit_code=2)


def collect_metrics(journal):
    """Runs the manual's job, and returns the values that Prometheus' own parser reads from the job's file."""
    run_shell(read_examples("Monitoring")[2], JOURNAL=journal)
    values = {}
    for family in text_string_to_metric_families(Path("receipts.prom").read_text()):
        [sample] = family.samples
        assert (family.type, sample.labels) == ("gauge", {"journal": journal})
        values[sample.name] = sample.value
    return values


def test_prometheus_parses_the_metrics_of_the_alerts_and_of_a_lost_journal():
    start_time = int(time.time())
    claim_operation()
    journal = Path("receipts").rename('the "receipts" \\ é')
    values = collect_metrics(str(journal))
    [expressions] = read_code_blocks("docs/recovery.md", "promql")
    can_execute_name, oldest_time_name = re.findall(r"idempotency_check_\w+", expressions)
    assert values[can_execute_name] == values["idempotency_check_unfinished_operations"] == 1
    assert start_time <= values[oldest_time_name] <= time.time()
    reference = (PROJECT / "docs/commands.md").read_text()
    assert [name for name in values if f"`{name.removeprefix('idempotency_check_')}`" not in reference] == []

    shutil.rmtree(journal)
    assert collect_metrics(str(journal)) == {"idempotency_check_up": 0, can_execute_name: 0}


def test_a_lookups_release_is_monitored_until_it_is_dismissed():
    monitor_command = read_examples("Monitoring")[0]
    gate = "idempotency-gate --succeeded-any"
    run_shell(f"{gate} --id {OPERATION_ID} receipts/ false", exit_code=11)
    backdate_records()
    run_shell(f"{gate} --reconcile {OPERATION_ID} --find 'exit 14' --absent-after 1m receipts/")
    assert "not-applied" in run_shell(monitor_command, exit_code=11)
    run_shell(read_examples("Work that awaits a retry")[0])
    run_shell(monitor_command)
    claim_operation()


def test_a_decline_changes_the_key_of_a_released_operation():
    declined_key = claim_operation()["key"]
    run_shell(read_examples("An operation in doubt")[0].splitlines()[1])
    run_shell(read_examples("A decline")[0])
    assert claim_operation()["key"] != declined_key


@pytest.mark.parametrize(("line_index", "effect_count"), [(0, 0), (1, 1)])
def test_an_overrule_ends_a_blocked_repeat(send_invoice, line_index, effect_count):
    gate_command = f"idempotency-gate --id {OPERATION_ID} --succeeded-any --repeat-after 1h receipts/ ./send-invoice"
    for receipt in ["msg_81", "msg_82"]:
        options = ["--arg=0=./send-invoice", "--receipt-text", receipt]
        run_checker("record", "--id", OPERATION_ID, "receipts/", "succeeded", *options)
    backdate_records()
    run_shell(gate_command, exit_code=11)
    run_checker("list", "receipts/", "--unfinished", exit_code=11)
    run_shell(read_examples("A blocked repeat")[0].splitlines()[line_index])
    run_checker("list", "receipts/", "--unfinished")
    run_shell(gate_command)
    assert count_effects() == effect_count


@pytest.mark.parametrize(("line_index", "claim_exit_code"), [(0, 10), (1, 0)])
def test_an_in_doubt_operation_can_be_resolved_either_way(line_index, claim_exit_code):
    claim_operation()
    run_shell(read_examples("An operation in doubt")[0].splitlines()[line_index])
    claim_operation(exit_code=claim_exit_code)


def test_a_live_worker_blocks_a_release_until_its_attempt_is_recorded_as_unknown():
    resolve_commands, abandon_command = (
        read_examples("An operation in doubt")[0],
        read_examples("A worker that stands in the way")[1],
    )
    script = f"idempotency-check claim --id {OPERATION_ID} receipts/ && exec cat"
    with subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        run_shell(resolve_commands.splitlines()[1], exit_code=2)
        run_shell(abandon_command)
        run_shell(resolve_commands.splitlines()[1])


def test_a_worker_of_unknown_liveness_blocks_a_release_until_its_exit_is_confirmed():
    claim_operation()
    file = find_shard()
    file.write_text(file.read_text().replace('"host":"', '"host":"remote-'))
    run_shell(read_examples("An operation in doubt")[0].splitlines()[1], exit_code=2)
    run_shell(read_examples("A worker that stands in the way")[0])
    claim_operation()


def test_an_unrecognized_result_can_be_accepted_as_the_receipt():
    gate_command = [
        "idempotency-gate",
        "--id",
        OPERATION_ID,
        '--succeeded-json={"status": "sent"}',
        "receipts/",
        "echo",
        '{"status": "in the post"}',
    ]
    first_output = run_command(*gate_command, exit_code=11)
    run_shell(read_examples("An operation in doubt")[1])
    assert run_command(*gate_command) == first_output


@pytest.mark.parametrize(("line_index", "claim_exit_code", "receipt"), [(0, 0, None), (1, 10, "msg_82")])
def test_a_mistaken_success_can_be_overruled(line_index, claim_exit_code, receipt):
    claim_operation()
    record_success("msg_81")
    run_shell(read_examples("A mistaken success")[0].splitlines()[line_index])
    assert claim_operation(exit_code=claim_exit_code).get("receipt") == receipt


def test_an_acknowledged_duplicate_is_no_longer_listed():
    claim_operation()
    record_success("msg_81")
    record_success("msg_82")
    run_checker("list", "receipts/", "--duplicates", exit_code=11)
    run_shell(read_examples("A duplicate")[0])
    run_checker("list", "receipts/", "--duplicates")
    assert claim_operation(exit_code=10)["receipt"] == "msg_81"


def test_retention_keeps_a_recent_receipt_and_erasure_removes_it():
    erase_command, retention_command = read_examples("Erasing data")
    claim_operation()
    record_success("ada@example.com")
    run_shell(retention_command)
    run_command("grep", "-rq", "ada@", ".")
    run_shell(erase_command)
    run_command("grep", "-rq", "ada@", ".", exit_code=1)
    claim_operation(exit_code=10)


def test_past_actions_from_a_crlf_list_are_skipped_by_the_gate():
    Path("sent.txt").write_bytes(b"1040\r\n1041")
    write_script("send-invoice", "#!/bin/sh\necho $1 >> effects")
    run_shell(read_examples("Bringing in past actions")[0])
    for invoice in ["1040", "1041", "1042"]:
        run_command(
            "idempotency-gate",
            "--id",
            f"invoice-{invoice}:send",
            "--succeeded-any",
            "receipts/",
            "./send-invoice",
            invoice,
        )
    assert Path("effects").read_text() == "1042\n"


def test_the_backup_is_private_and_survives_a_lost_journal():
    [backup_command] = read_examples("A lost journal")
    claim_operation()
    run_command("sh", "-c", backup_command, umask=0)
    shutil.rmtree("receipts")
    run_shell(backup_command, exit_code=2)
    assert OPERATION_ID in run_checker("list", "backup")
    assert {path.stat().st_mode & 0o077 for path in [Path("backup"), *Path("backup").iterdir()]} == {0}


def test_a_truncated_record_is_repaired_as_in_doubt():
    claim_operation()
    file = find_shard()
    file.write_text(file.read_text()[:-40])
    run_checker("list", "receipts/", exit_code=2)
    run_shell(read_examples("A damaged journal")[0])
    claim_operation(exit_code=11)
