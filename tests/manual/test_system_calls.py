"""Checks the order of writes, syncs, renames and the answer with strace."""

import fcntl
import os
import re
import subprocess
from pathlib import Path

import pytest
from support import run_checker, run_command, write_envelope

TRACE_FILTER = "trace=write,fsync,fdatasync,rename,renameat,renameat2"


def trace_steps(*arguments):
    """Runs the command, and returns its system calls as steps such as `sync j.jsonl`.

    Consecutive equal steps are merged, and all shards of a directory journal are named `*`.
    """
    run_command("strace", "-fy", "-o", "trace", "-e", TRACE_FILTER, "idempotency-check", *arguments)
    steps = []
    for call, call_arguments in re.findall(r"^\d+ +(\w+)\((.*)", Path("trace").read_text(), re.MULTILINE):
        if call.startswith("rename"):
            step = "rename " + Path(re.findall(r'"(.*?)"', call_arguments)[1]).name
        elif re.match(r"\d+<pipe:", call_arguments):
            step = "answer"
        else:
            file = Path(re.findall(r"<(.*?)>", call_arguments)[0]).relative_to(Path.cwd())
            step = ("write " if call == "write" else "sync ") + re.sub(r"/...\.jsonl", "/*", str(file))
        if steps[-1:] != [step]:
            steps.append(step)
    return steps


def build_kill_commands(*arguments):
    """Runs the command once, and returns command lines that kill it at each of its system calls."""
    run_command("strace", "-o", "trace", "idempotency-check", *arguments)
    calls = re.findall(r"^(\w+)\(", Path("trace").read_text(), re.MULTILINE)[1:-1]
    assert len(calls) > 40
    injections = [
        f"inject={call}:signal=KILL:when={calls[: index + 1].count(call)}" for index, call in enumerate(calls)
    ]
    return [["strace", "-o", "trace", "-e", injection, "idempotency-check", *arguments] for injection in injections]


@pytest.mark.parametrize(
    ("journal", "expected"),
    [
        ("j.jsonl", ["write j.jsonl", "sync j.jsonl", "answer"]),
        ("j/", ["write j/*", "sync j/*", "answer"]),
        ("j.json", ["write .j.json.replacement", "sync .j.json.replacement", "rename j.json", "sync .", "answer"]),
    ],
)
def test_the_sync_comes_before_the_answer(journal, expected):
    write_envelope("envelope.json", "pay", 100)
    run_checker("init", journal)
    assert trace_steps("claim", "envelope.json", journal) == expected
    assert trace_steps("resolve", "pay", journal, "not-applied", "--attempt", "1", "--note", "looked") == expected
    assert trace_steps("record", "envelope.json", journal, "succeeded") == expected
    assert trace_steps("record", "envelope.json", journal, "succeeded") == expected[-2:]


def test_a_new_journal_is_synced_before_it_is_renamed():
    assert trace_steps("init", "j.json") == [
        "write .j.json.staging",
        "sync .j.json.staging",
        "rename j.json",
        "sync .",
        "answer",
    ]
    migration_steps = trace_steps("migrate", "j.json", "new/")
    assert migration_steps[:3] == ["sync .", "rename j.json.migrated", "sync ."]
    replacement = ".j.json.migrated.replacement"
    replacement_steps = [f"write {replacement}", f"sync {replacement}", "rename j.json.migrated", "sync ."]
    assert migration_steps[-9:] == [
        "sync .new.staging/*",
        "sync .new.staging",
        *replacement_steps,
        "rename new",
        "sync .",
        "answer",
    ]


@pytest.mark.parametrize(("journal", "sync_number"), [("j.jsonl", 1), ("j/", 1), ("j.json", 1), ("j.json", 2)])
def test_a_failed_sync_gives_no_answer(journal, sync_number):
    write_envelope("envelope.json", "pay", 100)
    run_checker("init", journal)
    strace_prefix = ["strace", "-o", "trace", "-e", f"inject=fsync,fdatasync:error=EIO:when={sync_number}"]
    result = subprocess.run(
        [*strace_prefix, "idempotency-check", "claim", "envelope.json", journal], capture_output=True, check=False
    )
    assert (result.returncode, result.stdout) == (2, b"")
    assert b"[may-be-stored]" in result.stderr
    run_checker("list", journal)


def test_a_writer_syncs_the_parent_directory_while_another_process_has_it_locked():
    write_envelope("envelope.json", "pay", 100)
    run_checker("init", "j/")
    directory_fd = os.open(".", os.O_RDONLY)
    fcntl.flock(directory_fd, fcntl.LOCK_EX)
    assert trace_steps("claim", "envelope.json", "j") == ["sync .", "write j/*", "sync j/*", "answer"]
    os.close(directory_fd)


@pytest.mark.parametrize("existing", ["j", "j.migrated"])
def test_init_does_not_treat_a_failed_stat_as_a_missing_file(existing):
    Path(existing).write_text("[]")
    strace_prefix = ["strace", "-o", "trace", "-P", existing, "-e", "inject=statx:error=EIO"]
    run_command(*strace_prefix, "idempotency-check", "init", "j", exit_code=2)
    assert {path.name: path.read_text() for path in Path().glob("j*")} == {existing: "[]"}


@pytest.mark.parametrize(("partial_length", "options"), [(10, ["--id", "pay"]), (130, [])])
def test_a_repair_killed_at_any_call_never_leads_to_execute(partial_length, options):
    write_envelope("envelope.json", "pay", 100)
    run_checker("init", "j.jsonl")
    run_checker("claim", "envelope.json", "j.jsonl")
    run_checker("record", "envelope.json", "j.jsonl", "not-applied", "--attempt", "1")
    intact_text = Path("j.jsonl").read_text()
    run_checker("claim", "envelope.json", "j.jsonl")
    damaged_text = Path("j.jsonl").read_text()[: len(intact_text) + partial_length]
    repair_arguments = ["repair", "j.jsonl", *options]

    Path("j.jsonl").write_text(damaged_text)
    steps = [re.sub(r"cut-.*", "cut", step) for step in trace_steps(*repair_arguments)]
    backup_steps, copy_operations = ["write j.jsonl.cut", "sync j.jsonl.cut", "sync ."], ["write", "sync"]
    assert steps == [
        *backup_steps,
        *(f"{operation} .j.jsonl.replacement" for operation in copy_operations),
        "rename j.jsonl",
        "sync .",
        "answer",
    ]

    Path("j.jsonl").write_text(damaged_text)
    exit_codes = set()
    for kill_command in build_kill_commands(*repair_arguments):
        Path("j.jsonl").write_text(damaged_text)
        subprocess.run(kill_command, check=False)
        exit_codes.add(
            subprocess.run(["idempotency-check", "claim", "envelope.json", "j.jsonl"], check=False).returncode
        )
        run_checker(*repair_arguments)
        assert run_checker("claim", "envelope.json", "j.jsonl", "--field", "attempt", exit_code=11) == "2\n"
        assert [path.read_text() for path in Path().glob("*.cut-*")] == [damaged_text[len(intact_text) :]]
    assert exit_codes == {2, 11}


@pytest.mark.parametrize("journal", ["j.json", "j.jsonl"])
def test_a_redaction_killed_at_any_call_loses_no_record(journal):
    run_checker("init", journal)
    for name in ["ada", "bob"]:
        run_checker("record", "--id", name, "--arg=a=1", journal, "succeeded", f"--receipt-text={name}@x")
    original_text, redact_arguments = Path(journal).read_text(), ["redact", journal, "--id", "ada"]
    replacement = f".{journal}.replacement"
    assert trace_steps(*redact_arguments) == [
        f"write {replacement}",
        f"sync {replacement}",
        f"rename {journal}",
        "sync .",
        "answer",
    ]
    redacted_text, observed_texts = Path(journal).read_text(), set()

    Path(journal).write_text(original_text)
    for kill_command in build_kill_commands(*redact_arguments):
        Path(journal).write_text(original_text)
        subprocess.run(kill_command, check=False)
        observed_texts.add(Path(journal).read_text())
        run_checker(*redact_arguments)
        assert [path.read_text() for path in Path().glob(f"*{journal}*")] == [redacted_text]
    assert (
        observed_texts == {original_text, redacted_text} and "ada@x" not in redacted_text and "bob@x" in redacted_text
    )


def test_a_live_worker_is_not_considered_exited_from_another_time_namespace():
    run_checker("init", "j.jsonl")
    run_checker("claim", "--id=pay", "j.jsonl")
    release_command = ["idempotency-check", "resolve", "pay", "j.jsonl", "not-applied", "--attempt=1", "--note=looked"]
    run_command("unshare", "--map-root-user", "--time", "--boottime=1000", "--fork", *release_command, exit_code=2)
    assert len(run_checker("history", "pay", "j.jsonl", "--json").splitlines()) == 1
    run_checker("record", "--id=pay", "--attempt=1", "j.jsonl", "not-applied")
