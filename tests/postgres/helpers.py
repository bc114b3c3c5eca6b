"""Runs the programs under test, and the manual's code blocks."""

import json
import os
import re
import subprocess
from pathlib import Path

from servers import PASSWORD, find_program, run_sql

PROJECT = Path(__file__).resolve().parents[2]


def start_program(*arguments, program="idempotency-check", prefix=()):
    command = [*prefix, program, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_exit(process):
    """Returns the exit code, and stdout followed by stderr. Asserts that neither contains the password."""
    output = "".join(process.communicate(timeout=200))
    assert PASSWORD not in output
    return process.returncode, output


def run_program(*arguments, exit_code=0, **options):
    actual_exit_code, output = wait_for_exit(start_program(*arguments, **options))
    assert actual_exit_code == exit_code, output
    return output


def run_failing(*arguments, **options):
    """Asserts exit code 2, and returns the output."""
    return run_program(*arguments, exit_code=2, **options)


def assert_fails(error_code, *arguments, **options):
    output = run_failing(*arguments, **options)
    assert f"[{error_code}]" in output, output


def build_operation_options(id):
    """Returns `--id` and `--payload`, with the payload of a guarded function that has no parameters."""
    return ["--id", id, "--payload", "{}"]


def get_database_name(url):
    return url.rsplit("/", 1)[1]


def find_code_block(language, containing, page="docs/postgres.md"):
    blocks = re.findall(rf"```{language}\n(.*?)```", (PROJECT / page).read_text(), re.DOTALL)
    [block] = [block for block in blocks if containing in block]
    return block


def run_shell(script, **variables):
    path = f"{Path(find_program('psql')).parent}:{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", script], env={**os.environ, "PATH": path, **variables}, check=True)


def create_caller_role(url):
    """Returns `url` for a role that is named after the database and has only the privileges in docs/postgres.md."""
    role = get_database_name(url)
    if not run_sql(url, f"select true from pg_roles where rolname = '{role}'"):
        run_sql(url, f"create role {role} login password '{PASSWORD}'")
    run_sql(url, find_code_block("sql", "grant").replace("to app", f"to {role}"))
    return url.replace("//postgres:", f"//{role}:")


def dump_database(url, *options):
    return subprocess.run(
        [find_program("pg_dump"), *options, url], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def get_status(url, exit_code=0):
    return json.loads(run_program("status", url, "--json", exit_code=exit_code))
