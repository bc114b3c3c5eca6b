"""Runs the examples of docs/gate.md verbatim, with the real client programs and local servers."""

import json
import os
import re
import shlex
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from support import count_effects, read_code_blocks, run_checker, run_command, run_shell, write_script

(
    GATE,
    SEND_INVOICE,
    LOOKUP_SCRIPT,
    CURL,
    HTTPIE,
    WGET,
    REDIS_CLI,
    PSQL,
    AWS,
    KUBECTL,
    GIT_PUSH,
    NOT_APPLIED_ON,
    DECLINED_ON,
    RECONCILE,
    EXPORT_LOOKUP_SCRIPT,
    RECONCILE_FROM_EXPORT,
    REPEAT,
) = read_code_blocks("docs/gate.md", "sh")
[EXPORT] = read_code_blocks("docs/gate.md", "csv")
PAST_TIMESTAMP = "2025-06-02T08:00:00Z"
NO_RESPONSE = None
DISCONNECT = "disconnect"
REFERENCE = "invoice-1042:send"
SENT_MESSAGE = {"reference": REFERENCE, "status": "sent"}
FAILED = {"reference": REFERENCE, "status": "failed"}
OTHER_INVOICE = {"reference": "invoice-7:send", "status": "sent"}


@pytest.fixture(autouse=True)
def empty_journal(working_directory):
    run_checker("init", "receipts/")


def backdate_records(timestamp=PAST_TIMESTAMP):
    """Sets the time of every stored record to `timestamp`."""
    for file in Path("receipts").glob("*.jsonl"):
        text, match_count = re.subn(r'"at":"[^"]+"', f'"at":"{timestamp}"', file.read_text())
        if match_count:
            file.write_text(text)


def get_statuses():
    rows = map(json.loads, run_checker("list", "receipts/", "--json").splitlines())
    return {row["operation_id"]: row["status"] for row in rows}


def build_page(*deliveries, has_more=False):
    return 200, json.dumps({"data": deliveries, "has_more": has_more})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode(errors="replace")
        self.server.requests.append((self.headers["Idempotency-Key"], body))
        self.send_mock_response(
            self.server.queued_responses.pop(0) if self.server.queued_responses else self.server.response
        )

    def do_GET(self):
        [reference] = parse_qs(urlsplit(self.path).query)["reference"]
        self.send_mock_response(self.server.search(reference))

    def send_mock_response(self, response):
        self.close_connection = True
        if response is NO_RESPONSE:
            with suppress(ConnectionError):
                self.rfile.read()
        if response in (NO_RESPONSE, DISCONNECT):
            return
        self.send_response(response[0])
        self.send_header("Connection", "close")
        for name, value in response[2:]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response[1].encode())


@pytest.fixture
def provider(monkeypatch, tmp_path):
    """A mock HTTP server that answers a POST with the next of `queued_responses`, or else with `response`.

    `rewrite_url` points an example at this server, and shortens curl's timeout if `response` is NO_RESPONSE.
    """
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # Every curl recipe must send once in spite of this ~/.curlrc.
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CURL_HOME", raising=False)
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    Path(".curlrc").write_text("retry = 3\nretry-delay = 1\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:

        def rewrite_url(script):
            assert "https://billing.example.com" in script
            timeout_option = "--max-time 2" if server.response is NO_RESPONSE else "--max-time 30"
            return script.replace("https://billing.example.com", server.url).replace("--max-time 30", timeout_option)

        server.requests, server.url, server.rewrite_url = [], f"http://127.0.0.1:{server.server_port}", rewrite_url
        server.queued_responses = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def create_in_doubt_attempt(provider, response):
    provider.response = (201, "")
    write_script("look-up", provider.rewrite_url(LOOKUP_SCRIPT))
    provider.response = response
    write_script("send-invoice", provider.rewrite_url(SEND_INVOICE))
    run_shell(GATE, exit_code=11)


@pytest.mark.parametrize("command", [GATE, RECONCILE], ids=["retry", "reconcile"])
def test_a_timeout_after_the_effect_is_reconciled_by_the_lookup(provider, command):
    create_in_doubt_attempt(provider, NO_RESPONSE)
    [sent_reference] = parse_qs(provider.requests[0][1])["reference"]
    provider.search = lambda reference: build_page(SENT_MESSAGE) if reference == sent_reference else build_page()
    run_shell(command)
    assert json.loads(run_shell(GATE)) == SENT_MESSAGE
    assert len(provider.requests) == 1


def test_a_request_that_had_no_effect_is_resent_later_with_the_same_key(provider):
    create_in_doubt_attempt(provider, (503, ""))
    provider.response, provider.search = (201, '{"status": "sent"}'), lambda _: build_page()
    run_shell(GATE, exit_code=11)
    assert len(provider.requests) == 1
    backdate_records()
    assert [run_shell(GATE), run_shell(GATE)] == ['{"status": "sent"}'] * 2
    first, second = provider.requests
    assert first == second
    assert re.fullmatch(r"[0-9a-f-]{36}", first[0])


@pytest.mark.parametrize(
    ("response", "expected_status"),
    [
        (build_page(SENT_MESSAGE), "succeeded"),
        (build_page(FAILED, SENT_MESSAGE), "succeeded"),
        (build_page(OTHER_INVOICE, SENT_MESSAGE, has_more=True), "succeeded"),
        (build_page(), "not-applied"),
        (build_page(FAILED), "not-applied"),
        (build_page(OTHER_INVOICE), "unknown"),
        (build_page(OTHER_INVOICE | {"status": "failed"}), "unknown"),
        (build_page({"status": "sent"}), "unknown"),
        (build_page(FAILED, SENT_MESSAGE | {"status": "pending"}), "unknown"),
        (build_page(has_more=True), "unknown"),
        (build_page(FAILED, has_more=True), "unknown"),
        ((200, '{"data": []}'), "unknown"),
        ((200, '{"data": {}, "has_more": false}'), "unknown"),
        ((200, '{"has_more": false}'), "unknown"),
        ((200, build_page()[1][:-1]), "unknown"),
        ((200, "[]"), "unknown"),
        ((200, "<html>"), "unknown"),
        ((301, ""), "unknown"),
        ((503, build_page()[1]), "unknown"),
    ],
    ids=str,
)
def test_the_lookup_needs_the_reference_for_a_success_and_the_last_page_for_an_absence(
    provider, response, expected_status
):
    create_in_doubt_attempt(provider, (503, ""))
    backdate_records()
    provider.search = lambda _: response
    run_shell(RECONCILE, exit_code=11 if expected_status == "unknown" else 0)
    assert get_statuses() == {REFERENCE: expected_status}
    if expected_status == "succeeded":
        assert json.loads(run_shell(GATE)) == SENT_MESSAGE
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("response", "expected_exit_code"),
    [
        ((201, '{"id": 81}'), 0),
        ((201, '{"ok": false}'), 11),
        ((422, "no"), 11),
        ((301, ""), 11),
        ((503, ""), 11),
        (NO_RESPONSE, 11),
    ],
)
def test_curl_sends_once_and_only_a_real_success_counts(provider, response, expected_exit_code):
    provider.response = response
    command = provider.rewrite_url(CURL)
    Path("invoice.json").write_text('{"cents": 100}')
    run_shell(command.replace("--succeeded 'HTTP 201'", ""), exit_code=2)
    for _ in range(2):
        run_shell(command, exit_code=expected_exit_code)
    Path("invoice.json").write_text('{"cents": 900}')
    run_shell(command, exit_code=12)
    assert provider.requests == [(None, '{"cents": 100}')]


@pytest.mark.parametrize("options", ["--silent", "--silent --disable"])
def test_curl_resends_unless_disable_is_its_first_argument(provider, options):
    provider.queued_responses, provider.response = [(503, "")], (201, "")
    Path("invoice.json").write_text("{}")
    run_shell(provider.rewrite_url(CURL).replace("--disable --silent", options))
    assert len(provider.requests) == 2


@pytest.mark.parametrize(
    ("criterion", "success", "failure"),
    [
        ("--succeeded ACK=Success", "ACK=Success&TRANSACTIONID=81", "ACK=Failure&L_ERRORCODE0=10527"),
        (
            "--succeeded '<Text>APPROVED<'",
            "<Response><Text>APPROVED</Text></Response>",
            "<Response><Text>DECLINED</Text></Response>",
        ),
        ("""--succeeded-json '{"id": "*"}'""", '{"id": 81}', "no healthy upstream"),
        ("--succeeded 201", "201", "502"),
    ],
)
def test_a_failure_with_exit_0_needs_a_criterion_and_is_then_in_doubt(provider, criterion, success, failure):
    command = f"receipts/ sh -c 'curl --disable --silent --data invoice=1042 {provider.url}'"
    provider.response = (200, failure)
    run_shell(f"idempotency-gate --id declined {command}", exit_code=2)
    assert (get_statuses(), provider.requests) == ({}, [])
    assert run_shell(f"idempotency-gate --id declined {criterion} {command}", exit_code=11) == failure

    provider.response = (200, success)
    run_shell(f"idempotency-gate --id declined {criterion} {command}", exit_code=11)
    run_shell(f"idempotency-gate --id paid {criterion} {command}")
    assert run_shell(f"idempotency-gate --id paid {command}") == success
    assert (get_statuses(), len(provider.requests)) == ({"declined": "unknown", "paid": "succeeded"}, 2)


@pytest.mark.parametrize("criterion", ["--succeeded msg_", """--succeeded-json '{"id": "*"}'"""])
def test_a_pipeline_that_hides_a_refused_connection_is_no_success(criterion):
    # A bound socket that does not listen reserves the port, and refuses connections.
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound_socket.getsockname()[1]}"
        pipeline = f"curl --disable --noproxy 127.0.0.1 --fail --silent --data invoice=1042 {url} | jq .sending"
        assert run_shell(pipeline) == ""
        command = f"receipts/ sh -c {shlex.quote(pipeline)}"
        run_shell(f"idempotency-gate --id send {command}", exit_code=2)
        assert get_statuses() == {}
        run_shell(f"idempotency-gate --id send {criterion} {command}", exit_code=11)
    assert get_statuses() == {"send": "unknown"}


@pytest.fixture
def httpie_config(monkeypatch, tmp_path):
    """Turns off HTTPie's update check, which uses the network."""
    monkeypatch.setenv("HTTPIE_CONFIG_DIR", str(tmp_path))
    Path("config.json").write_text('{"disable_update_warnings": true}')


@pytest.mark.parametrize(
    ("response", "exit_code"),
    [((201, '{"id": 81}'), 0), ((200, "Sign in"), 11), ((301, ""), 11), ((503, ""), 11), (DISCONNECT, 11)],
)
def test_httpie_sends_once_and_ignores_standard_input(provider, httpie_config, response, exit_code):
    provider.response = response
    command = f"echo invoice-1043 | {provider.rewrite_url(HTTPIE)}"
    run_shell(command.replace("--succeeded 'HTTP/1.1 201'", "--succeeded-any"), exit_code=2)
    for _ in range(2):
        run_shell(command, exit_code=exit_code)
    assert provider.requests == [(None, '{"invoice": "1042"}')]


def test_httpie_fails_on_piped_input_without_ignore_stdin(provider, httpie_config):
    provider.response = (201, '{"id": 81}')
    run_shell(f"echo invoice-1043 | {provider.rewrite_url(HTTPIE).replace('--ignore-stdin', '')}", exit_code=11)
    assert provider.requests == []


@pytest.mark.parametrize(
    ("response", "exit_code"), [((201, '{"status": "sent"}'), 0), ((200, ""), 11), (DISCONNECT, 11)]
)
def test_wget_needs_a_retry_count_and_sends_once(provider, response, exit_code):
    provider.response = response
    command = provider.rewrite_url(WGET)
    run_shell(command.replace("--tries=1", ""), exit_code=2)
    for _ in range(2):
        run_shell(command, exit_code=exit_code)
    assert provider.requests == [(None, "invoice=1042")]


@pytest.fixture(params=["redis", "valkey"])
def redis_client(request):
    """The client's command for a test server, which listens only on the socket `redis.sock`."""
    options = ["--port", "0", "--unixsocket", "redis.sock", "--save", ""]
    with subprocess.Popen([f"{request.param}-server", *options], stdout=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 30
            while not Path("redis.sock").exists():
                assert time.monotonic() < deadline, "timed out waiting for redis.sock"
                time.sleep(0.01)
            yield f"{request.param}-cli -s redis.sock"
        finally:
            server.kill()


@pytest.mark.parametrize(("subscriber_count", "exit_code"), [(1, 0), (0, 11), (12, 11)])
def test_redis_cli_publishes_once_and_only_the_exact_reply_counts(redis_client, subscriber_count, exit_code):
    command = REDIS_CLI.replace("redis-cli", redis_client)
    with ExitStack() as stack:
        for _ in range(subscriber_count):
            subscriber = stack.enter_context(socket.socket(socket.AF_UNIX))
            subscriber.connect("redis.sock")
            subscriber.sendall(b"subscribe orders\r\n")
            assert b"subscribe" in subscriber.recv(1024)
        run_shell(command.replace("--succeeded '(integer) 1'", "--succeeded-any"), exit_code=2)
        assert run_shell(command, exit_code=exit_code) == f"(integer) {subscriber_count}\n"
        run_shell(command, exit_code=exit_code)
    assert "cmdstat_publish:calls=1," in run_shell(f"{redis_client} info commandstats")


def test_redis_cli_leaves_an_error_reply_in_doubt(redis_client):
    run_shell(f"{redis_client} acl setuser default -publish")
    run_shell(REDIS_CLI.replace("redis-cli", redis_client), exit_code=11)
    assert "errorstat_NOPERM:count=1" in run_shell(f"{redis_client} info errorstats")
    assert get_statuses() == {"order-77:publish": "unknown"}


@pytest.mark.parametrize(
    ("first_status", "headers", "request_count", "exit_code"),
    [(201, [], 1, 0), (504, [], 1, 11), (504, [("Retry-After", "1")], 2, 11), (429, [("Retry-After", "1")], 2, 11)],
)
def test_kubectl_resends_the_same_name_after_retry_after(provider, first_status, headers, request_count, exit_code):
    content_type = ("Content-Type", "application/json")
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "export-77"}}
    conflict = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "AlreadyExists", "code": 409}
    provider.queued_responses = [(first_status, json.dumps(job), content_type, *headers)]
    provider.response = (409, json.dumps(conflict), content_type)
    config = {
        "clusters": [{"name": "mock", "cluster": {"server": provider.url}}],
        "contexts": [{"name": "mock", "context": {"cluster": "mock"}}],
        "current-context": "mock",
    }
    Path("kubeconfig").write_text(json.dumps(config))
    for _ in range(2):
        run_shell(KUBECTL, exit_code=exit_code, KUBECONFIG="kubeconfig")
    assert ["export-77" in body for _, body in provider.requests] == [True] * request_count


@pytest.mark.parametrize(
    ("setup", "expected_exit_code", "row_count"),
    [
        ("", 0, 1),
        ("delete from orders", 11, 0),
        ("insert into orders select 77 from generate_series(1, 11)", 11, 12),
        ("alter table credits add check (cents < 100)", 11, 0),
        ("insert into credits values (77, 1); alter table credits add unique (id) initially deferred", 11, 1),
        ("create rule slow as on insert to credits do also select pg_sleep(3)", 11, 0),
    ],
    ids=["success", "no row", "12 rows", "refusal", "refusal at the commit", "timeout"],
)
def test_psql_inserts_once_and_only_a_real_success_counts(postgres, setup, expected_exit_code, row_count):
    def run_query(sql):
        return run_command("psql", "-XqAt", "-c", sql, env=os.environ | postgres)

    tables = "create table orders as select 77 as id; create table credits (id int, cents int)"
    run_query(f"drop table if exists orders, credits; {tables}; {setup}")
    command = PSQL.replace("timeout 30", "timeout 1") if "pg_sleep" in setup else PSQL
    run_shell(command.replace("--succeeded 'INSERT 0 1'", ""), exit_code=2, **postgres)
    for _ in range(2):
        run_shell(command, exit_code=expected_exit_code, **postgres)
    assert run_query("select count(*) from credits") == f"{row_count}\n"


@pytest.mark.parametrize(
    ("response", "expected_exit_code"),
    [
        ((200, '{"FailedEntryCount": 0, "Entries": [{"EventId": "e1"}]}'), 0),
        ((200, '{"FailedEntryCount": 1, "Entries": [{"ErrorCode": "InternalFailure"}]}'), 11),
        ((503, "{}"), 11),
    ],
)
def test_aws_sends_once_and_a_partial_batch_is_no_success(provider, response, expected_exit_code):
    provider.response = response
    Path("events.json").write_text('[{"Source": "shop", "DetailType": "order", "Detail": "{}"}]')
    variables = {
        "AWS_ENDPOINT_URL": provider.url,
        "AWS_ENDPOINT_URL_EVENTBRIDGE": provider.url,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
    }
    run_shell(AWS.replace("AWS_MAX_ATTEMPTS=1", "AWS_MAX_ATTEMPTS="), exit_code=2, **variables)
    for _ in range(2):
        run_shell(AWS, exit_code=expected_exit_code, **variables)
    assert len(provider.requests) == 1


@pytest.fixture
def repository(monkeypatch):
    """A repository with a tag to push, and a remote whose hook counts each push as an effect."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    run_shell("""set -e
        git init -q . && git init -q --bare remote && git remote add origin remote
        git config user.name Test && git config user.email test@example.com
        git commit -q --allow-empty -m first && git commit -q --allow-empty -m second && git tag v1.4.0
        mkdir -p remote/hooks""")
    write_script("remote/hooks/post-receive", "#!/bin/sh\necho pushed >> ../effects\n")


def test_the_lookup_finds_a_push_whose_connection_was_lost(repository):
    write_script("remote/hooks/post-receive", "#!/bin/sh\necho pushed >> ../effects; kill $PPID\n")
    run_shell(GIT_PUSH, exit_code=11)
    run_shell(GIT_PUSH)
    assert count_effects() == 1


def test_a_push_that_was_refused_runs_again_later(repository):
    write_script("remote/hooks/pre-receive", "#!/bin/sh\nexit 1\n")
    run_shell(GIT_PUSH, exit_code=11)
    Path("remote/hooks/pre-receive").unlink()
    run_shell(GIT_PUSH, exit_code=11)
    backdate_records()
    for _ in range(2):
        run_shell(GIT_PUSH)
    assert count_effects() == 1


def test_a_remote_tag_with_the_same_name_and_another_commit_is_no_success(repository):
    run_shell("git push -q origin HEAD~:refs/tags/v1.4.0")
    for _ in range(2):
        run_shell(GIT_PUSH, exit_code=11)
        backdate_records()


def test_only_the_declared_exit_code_releases_the_attempt(send_invoice):
    send_invoice.write_text(send_invoice.read_text() + "exit 77\n")
    for token, expected_exit_code in [("", 14), ("secret", 11), ("secret", 11)]:
        run_shell(NOT_APPLIED_ON, exit_code=expected_exit_code, BILLING_TOKEN=token)
    assert count_effects() == 1


@pytest.mark.parametrize(("status", "exit_code", "key_count"), [(402, 14, 2), (429, 11, 1), (503, 11, 1)])
def test_only_a_decline_lets_the_charge_run_again_with_a_new_key(provider, status, exit_code, key_count):
    provider.queued_responses, provider.response = [(status, "{}")], (201, '{"status": "paid"}')
    command = provider.rewrite_url(DECLINED_ON)
    run_shell(command, exit_code=exit_code)
    for _ in range(2):
        run_shell(command, exit_code=0 if exit_code == 14 else 11)
    assert len(provider.requests) == len({key for key, _ in provider.requests}) == key_count


def test_repeat_after_runs_the_command_again_after_the_interval(send_invoice):
    send_invoice.rename("page")
    for expected_count in [1, 2]:
        run_shell(f"{REPEAT}\n{REPEAT}")
        assert count_effects() == expected_count
        backdate_records()


def create_in_doubt_payouts(*numbers):
    for number in numbers:
        run_command("idempotency-gate", f"--id=payout-{number}", "--succeeded-any", "receipts/", "false", exit_code=11)


@pytest.mark.parametrize(
    "export",
    [EXPORT, EXPORT.replace("\n", "\r\n"), "\ufeff" + EXPORT.replace("\n", "\r\n").strip(), EXPORT + "\n"],
    ids=["plain", "CRLF", "BOM", "blank line"],
)
def test_many_in_doubt_operations_are_reconciled_from_an_export(export):
    write_script("look-up-in-export", EXPORT_LOOKUP_SCRIPT)
    Path("payouts.csv").write_bytes(export.encode())
    create_in_doubt_payouts(1, 2, 3, 4)
    backdate_records()
    assert run_shell(RECONCILE_FROM_EXPORT, exit_code=11).endswith(
        "4 in-doubt operations: 1 succeeded, 2 released, 1 left\n"
    )
    assert list(get_statuses().values()) == ["succeeded", "not-applied", "unknown", "not-applied"]
    assert run_command("idempotency-gate", "--id=payout-1", "receipts/", "false") == "po_81\n"


@pytest.mark.parametrize("timestamp", ["2025-06-02T08:51:00Z", "2025-06-02T09:00:01Z", "2025-07-01T00:00:00Z"])
def test_an_attempt_that_the_export_may_have_missed_is_never_released(timestamp):
    write_script("look-up-in-export", EXPORT_LOOKUP_SCRIPT)
    Path("payouts.csv").write_text(EXPORT)
    create_in_doubt_payouts(4)
    backdate_records(timestamp)
    run_shell(RECONCILE_FROM_EXPORT, exit_code=11)
    run_shell(RECONCILE_FROM_EXPORT.replace("2025-", "2999-"), exit_code=1)
    assert get_statuses() == {"payout-4": "unknown"}
    backdate_records("2025-06-02T08:49:00Z")
    run_shell(RECONCILE_FROM_EXPORT)


@pytest.mark.parametrize(
    "export",
    [
        None,
        b"",
        EXPORT.splitlines()[0].encode(),
        EXPORT.replace("payout-", "").encode(),
        EXPORT.encode("utf-16"),
        EXPORT.replace("\n", "\r").encode(),
        EXPORT.replace(",", ";").encode(),
        EXPORT.replace("payout-1", '"payout-1"').encode(),
        EXPORT.replace("payout-1", "payout-1 ").encode(),
        EXPORT.replace("paid", "PAID").encode(),
        EXPORT[: EXPORT.index(",paid") - 1].encode(),
    ],
)
def test_an_export_that_cannot_be_read_releases_nothing(export):
    write_script("look-up-in-export", EXPORT_LOOKUP_SCRIPT)
    if export is not None:
        Path("payouts.csv").write_bytes(export)
    create_in_doubt_payouts(1)
    backdate_records()
    assert "The lookup exited with" in run_shell(RECONCILE_FROM_EXPORT, exit_code=11)
    assert get_statuses() == {"payout-1": "unknown"}
