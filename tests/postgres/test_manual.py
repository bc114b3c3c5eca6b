"""Runs the examples of docs/postgres.md verbatim."""

import subprocess
from pathlib import Path

from helpers import PROJECT, assert_fails, build_operation_options, find_code_block, run_failing, run_program, run_shell
from servers import PASSWORD, find_program, run_sql

from idempotency_check import Journal


def test_the_setup_example_works_and_a_caller_needs_only_the_listed_privileges(server):
    _install, setup_script = find_code_block("sh", "createdb").split("\n", 1)
    Path("send-invoice").write_text('#!/bin/sh\necho "$1" >>sent\n')
    Path("send-invoice").chmod(0o755)
    repeated_commands = setup_script.split("\n", 2)[2]
    run_shell(
        setup_script + repeated_commands,
        PGHOST=str(server.directory),
        PGPORT=str(server.port),
        PGUSER="postgres",
        PGPASSWORD=PASSWORD,
    )
    assert Path("sent").read_text() == "1042\n"
    owner_url = f"{server.url.rsplit('/', 1)[0]}/shop"
    url = owner_url.replace("//postgres:", "//app:")
    run_sql(owner_url, f"create role app login password '{PASSWORD}'")
    run_sql(owner_url, "revoke execute on all functions in schema idempotency_check from public")
    assert_fails("insufficient-privilege", "list", url)

    run_sql(owner_url, find_code_block("sql", "grant"))
    run_program("claim", *build_operation_options("pay"), url)
    run_program("list", url, "--unresolved", exit_code=11)
    for _ in range(2):
        run_program("resolve", "pay", url, "succeeded", "--note", "in the outbox")
    assert "unchanged" in run_program("init", url)
    for command in ["redact", url, "--id", "pay"], ["repair", url, "--nothing-was-lost"], ["migrate", url, "j.jsonl"]:
        run_failing(*command)
    run_program("claim", *build_operation_options("pay"), url, exit_code=10)


def test_an_unfinished_migration_can_be_undone(server, url):
    target_statement, source_statement = find_code_block("sql", "drop schema").splitlines()
    target = server.create_database()
    run_program("claim", *build_operation_options("pay"), url)
    run_sql(target, "create schema idempotency_check")
    run_sql(url, "alter schema idempotency_check rename to idempotency_check_migrated")
    for command in "list", "init":
        assert_fails("schema-incomplete", command, target)
        assert_fails("journal-migrated", command, url)
    run_sql(target, target_statement)
    run_sql(url, source_statement)
    assert "1 record" in run_program("migrate", url, target)


def test_a_journal_of_the_old_sql_recipe_can_be_migrated(server):
    url = server.create_database()
    for name in "schema.sql", "rows.sql":
        run_sql(url, (PROJECT / "tests/data/postgres-recipe" / name).read_text())
    run_shell(find_code_block("sh", "receipts_migrated", "CHANGELOG.md"), JOURNAL=url)

    # Every step of the old recipe first calls the SQL function `journal`, so that recipe can no longer run.
    psql_result = subprocess.run(
        [find_program("psql"), url, "-c", "select journal('new')"], capture_output=True, check=False
    )
    assert b'"receipts" does not exist' in psql_result.stderr

    def run_gate(id, *command, exit_code):
        return run_program(
            "--succeeded-any",
            "--not-applied-on",
            1,
            "--id",
            id,
            url,
            *command,
            program="idempotency-gate",
            exit_code=exit_code,
        )

    replay_output = run_gate("sent é", "printf", r'msg_81\n\t"a\\b" 1.10\n', exit_code=0)
    assert replay_output.startswith('msg_81\n\t"a\\b" 1.10\n')
    assert "skipped" in replay_output
    run_gate("failed", "false", exit_code=11)
    run_gate("released", "false", exit_code=14)
    assert [record["attempt"] for record in Journal(url).history("retried")] == [1, 1, 2, 2]
    assert [row["operation_id"] for row in Journal(url).operations(unresolved=True)] == ["failed", "killed"]


def test_the_github_workflow_is_valid_and_runs_its_command_once(url):
    workflow = find_code_block("yaml", "runs-on")
    subprocess.run(["actionlint", "-"], input=workflow, text=True, check=True)
    Path("announce.sh").write_text('#!/bin/sh\necho "$1" >>announced\n')
    Path("announce.sh").chmod(0o755)
    for _ in range(2):
        step_script = workflow.split("run: |")[1]
        run_shell(step_script, JOURNAL=url, GITHUB_REPOSITORY="acme/shop", GITHUB_REF_NAME="v1", GITHUB_SHA="bc0bf83")
    assert Path("announced").read_text() == "bc0bf83\n"
