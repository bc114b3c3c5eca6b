"""Helpers that run programs and read the manual's code blocks."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
# PostgreSQL refuses to run as root.
POSTGRES_USER = "postgres" if os.geteuid() == 0 else None


def run_command(*command, exit_code=0, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False, **options)
    assert result.returncode == exit_code, result
    return result.stdout


def run_checker(*arguments, **options):
    return run_command("idempotency-check", *arguments, **options)


def run_shell(script, exit_code=0, **variables):
    return run_command("sh", "-c", script, exit_code=exit_code, env=os.environ | variables)


def write_script(path, text):
    Path(path).write_text(text)
    Path(path).chmod(0o700)


def run_postgres_program(name, *arguments):
    directory = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
    return run_command(directory / name, *arguments, user=POSTGRES_USER, cwd="/")


@contextmanager
def start_postgres(data_directory, port):
    """Runs a server whose only socket is in the parent of `data_directory`."""
    options = f"-k {Path(data_directory).parent} -p {port} -c listen_addresses="
    run_postgres_program("pg_ctl", "start", "-D", data_directory, "-o", options, "-l", f"{data_directory}.log")
    try:
        yield
    finally:
        run_postgres_program("pg_ctl", "stop", "-D", data_directory, "-m", "immediate")


def write_envelope(path, operation_id, payload):
    Path(path).write_text(run_checker("seal", "--", operation_id, "-", input=json.dumps(payload)))


def count_effects():
    path = Path("effects")
    return len(path.read_text().splitlines()) if path.exists() else 0


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (PROJECT / page).read_text(), re.DOTALL | re.MULTILINE)
