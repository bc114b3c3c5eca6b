"""Checks which copies are detected with `--trust-server`, as docs/postgres.md describes."""

import sys
from pathlib import Path

import pytest
from support import run_command, run_postgres_program, start_postgres

# The wheel's program is used, because the archive's has no PostgreSQL client.
CHECKER = Path(sys.executable).with_name("idempotency-check")


@pytest.mark.parametrize(("init_options", "physical_copy_exit_code"), [([], 2), (["--trust-server"], 0)])
def test_trust_server_detects_a_logical_copy_but_not_a_physical_copy(postgres, init_options, physical_copy_exit_code):
    host, database = postgres["PGHOST"], "trusted" if init_options else "untrusted"
    connection_options = [f"--host={host}", "--port=5432", "--username=shop"]
    copy_directory = f"{host}/{database}"

    def build_url(name, port=5432):
        return f"postgresql://shop@/{name}?host={host}&port={port}"

    run_postgres_program("createdb", *connection_options, database)
    run_command(CHECKER, "init", build_url(database), *init_options)
    run_postgres_program("createdb", *connection_options, f"--template={database}", f"{database}_copy")
    backup_options = ["--no-sync", "--checkpoint=fast", f"--pgdata={copy_directory}"]
    run_postgres_program("pg_basebackup", *connection_options, *backup_options)
    Path(copy_directory, "standby.signal").touch()

    run_command(CHECKER, "claim", "--id=pay", build_url(database))
    run_command(CHECKER, "claim", "--id=pay", build_url(f"{database}_copy"), exit_code=2)
    with start_postgres(copy_directory, 5433):
        run_postgres_program("pg_ctl", "promote", "-D", copy_directory)
        run_command(CHECKER, "claim", "--id=pay", build_url(database, 5433), exit_code=physical_copy_exit_code)
