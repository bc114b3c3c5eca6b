"""Runs the commands of examples/kubernetes/cronjob.yaml on PostgreSQL, with the scripts of docs/gate.md.

No cluster is used. Each pod is a process that is PID 1 of its own PID namespace, with its own host name.
"""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

PROJECT = Path(__file__).resolve().parents[2]
INVOICE_JOB, MONITOR_JOB = (
    cron_job["spec"]["jobTemplate"]["spec"]
    for cron_job in yaml.safe_load_all((PROJECT / "examples/kubernetes/cronjob.yaml").read_text())
)
JOB_NAME = "daily-invoice-29990520"
TIMEOUT_SECONDS = 300
# The Job controller's delays between pods, from the Kubernetes documentation.
BACKOFF_DELAYS = [timedelta(seconds=min(10 * 2**index, 360)) for index in range(INVOICE_JOB["backoffLimit"])]


class Provider(ThreadingHTTPServer):
    """A mock that ignores the key, so that every repeated request is an effect. It never answers the first one."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.applies_first_request = False
        self.first_request_received = threading.Event()
        self.keys: list[str] = []
        self.sendings: list[dict[str, str]] = []


class Handler(BaseHTTPRequestHandler):
    server: Provider

    def do_POST(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        sending = {"reference": form["reference"][0], "status": "sent"}
        is_first_request = not self.server.keys
        self.server.keys.append(self.headers["Idempotency-Key"])
        if self.server.applies_first_request or not is_first_request:
            self.server.sendings.append(sending)
        if is_first_request:
            self.server.first_request_received.set()
            with suppress(ConnectionError):
                self.rfile.read()
        else:
            self.send_json(sending)

    def do_GET(self) -> None:
        [reference] = parse_qs(urlsplit(self.path).query)["reference"]
        matches = [sending for sending in self.server.sendings if sending["reference"] == reference]
        self.send_json({"data": matches, "has_more": False})

    def send_json(self, body: object) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def provider(monkeypatch: pytest.MonkeyPatch) -> Iterator[Provider]:
    """Also writes the manual's `send-invoice` and `look-up`, pointed at the mock."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    scripts = re.findall(r"```sh\n(#!/bin/sh\n.*?)```", (PROJECT / "docs/gate.md").read_text(), re.DOTALL)
    with Provider() as server:
        for path, script in zip([Path("send-invoice"), Path("look-up")], scripts, strict=False):
            path.write_text(script.replace("https://billing.example.com", f"http://127.0.0.1:{server.server_port}"))
            path.chmod(0o700)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def run_sql(url: str, statement: str) -> str:
    return subprocess.check_output(["psql", "-XqAt", url, "-c", statement], text=True)


@pytest.fixture
def journal(postgres: dict[str, str], monkeypatch: pytest.MonkeyPatch) -> str:
    """The URL of an empty journal."""
    # The wheel's programs are used, because the archive's have no PostgreSQL client.
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    url = f"postgresql://shop@/postgres?host={postgres['PGHOST']}&port={postgres['PGPORT']}"
    run_sql(url, "drop schema if exists idempotency_check cascade")
    subprocess.run(["idempotency-check", "init", url], check=True)
    return url


def read_records(journal: str) -> list[dict[str, Any]]:
    rows = run_sql(journal, "select record from idempotency_check.records where key <> '' order by position")
    return [json.loads(row) for row in rows.splitlines()]


def advance_time(journal: str, delay: timedelta) -> None:
    """Moves every stored time `delay` into the past. The checksum covers neither `at` nor `deadline`."""

    def shift_time(match: re.Match[str]) -> str:
        return match[1] + (datetime.fromisoformat(match[2]) - delay).isoformat()

    rows = run_sql(journal, "select position, record from idempotency_check.records where key <> ''")
    for position, record in (row.split("|", 1) for row in rows.splitlines()):
        shifted_record = re.sub(r'("(?:at|deadline)":")(.{19})', shift_time, record)
        condition = f"key <> '' and position = {position}"
        run_sql(
            journal, f"update idempotency_check.records set record = $json${shifted_record}$json$ where {condition}"
        )


def start_pod(job: dict[str, Any], journal: str) -> subprocess.Popen[bytes]:
    """Resolves the container's variables and expands `$(NAME)` in its command, as the kubelet does."""
    [container] = job["template"]["spec"]["containers"]
    secret = {"url": journal, "password": "unused"}
    fields = {"metadata.labels['batch.kubernetes.io/job-name']": JOB_NAME}
    variables = {}
    for variable in container["env"]:
        [(kind, source)] = variable["valueFrom"].items()
        variables[variable["name"]] = fields[source["fieldPath"]] if kind == "fieldRef" else secret[source["key"]]
    command = [re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], word) for word in container["command"]]
    # root needs no user namespace, and in one it could not reach the socket of the user `postgres`.
    user_options = ["--user", "--map-root-user"] if os.geteuid() else []
    unshare = ["unshare", *user_options, "--uts", "--pid", "--mount-proc", "--kill-child"]
    set_host_name = ["sh", "-c", 'hostname "$0" && exec "$@"', f"pod-{uuid.uuid4().hex}"]
    return subprocess.Popen([*unshare, *set_host_name, *command], env=os.environ | variables)


def run_pod(job: dict[str, Any], journal: str) -> int:
    return start_pod(job, journal).wait(TIMEOUT_SECONDS)


def evict_first_pod(provider: Provider, journal: str, signal_number: int) -> int:
    """Signals only the pod's PID 1, while the request is in flight. Returns the pod's exit code."""
    pod = start_pod(INVOICE_JOB, journal)
    try:
        assert provider.first_request_received.wait(TIMEOUT_SECONDS)
        gate_pid = Path(f"/proc/{pod.pid}/task/{pod.pid}/children").read_text()
        os.kill(int(gate_pid), signal_number)
        return pod.wait(INVOICE_JOB["template"]["spec"]["terminationGracePeriodSeconds"])
    finally:
        pod.kill()


@pytest.mark.parametrize("has_effect", [False, True], ids=["before the effect", "after the effect"])
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
def test_an_evicted_job_has_one_effect_and_needs_no_operator(
    provider: Provider, journal: str, signal_number: int, has_effect: bool
) -> None:
    provider.applies_first_request = has_effect
    exit_code = evict_first_pod(provider, journal, signal_number)
    claim, *outcomes = read_records(journal)
    assert claim["worker"]["pid"] == 1
    if signal_number == signal.SIGTERM:
        assert exit_code == 11
        assert [(record["note"], record.get("lived_on")) for record in outcomes] == [("the gate got SIGTERM", None)]
    else:
        assert outcomes == []

    elapsed = timedelta()
    for delay in BACKOFF_DELAYS:
        advance_time(journal, delay)
        elapsed += delay
        assert run_pod(MONITOR_JOB, journal) == 0
        exit_code = run_pod(INVOICE_JOB, journal)
        if exit_code != 11:
            break
    assert exit_code == 0
    assert has_effect or elapsed > timedelta(minutes=15)

    # Kubernetes may start a second pod for a Job that has succeeded.
    assert run_pod(INVOICE_JOB, journal) == 0
    assert provider.sendings == [{"reference": f"{JOB_NAME}:send", "status": "sent"}]
    assert provider.keys == [claim["key"]] * (1 if has_effect else 2)
    assert {record.get("by") for record in read_records(journal)} == {None, "lookup"}
    advance_time(journal, timedelta(days=1))
    assert run_pod(MONITOR_JOB, journal) == 0


def test_the_monitor_fails_while_the_retries_do_not_finish_the_operation(provider: Provider, journal: str) -> None:
    evict_first_pod(provider, journal, signal.SIGKILL)
    Path("send-invoice").write_text("#!/bin/sh\nexit 1\n")
    for expected_exit_code in [0, 11]:
        advance_time(journal, timedelta(minutes=20))
        assert run_pod(INVOICE_JOB, journal) == 11
        assert run_pod(MONITOR_JOB, journal) == expected_exit_code
    assert read_records(journal)[-1]["attempt"] == 3
