"""Tests the guard with the results, exceptions and decorators of real libraries, against a mock server."""

import functools
import socket
import subprocess
import sys
import threading
from pathlib import Path

import boto3
import httpx
import pytest
import requests
import stripe
import tenacity
import urllib3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError

from idempotency_check import Found, InDoubt, NoResult

PAYMENT = {"id": "pi_81", "object": "payment_intent", "status": "succeeded", "client_secret": "dummy"}


def post_with_urllib3(url):
    return urllib3.request("POST", url, retries=False)


def post_with_requests(url, timeout=60):
    return requests.post(url, timeout=timeout)


def post_with_httpx(url, timeout=60):
    return httpx.post(url, timeout=timeout)


def invoke_lambda(url, timeout=60):
    credentials = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "region_name": "eu-west-1"}
    config = Config(retries={"total_max_attempts": 1}, defaults_mode="legacy", read_timeout=timeout)
    return boto3.client("lambda", endpoint_url=url, config=config, **credentials).invoke(FunctionName="pay")


def post_to_slack(url):
    try:
        return WebClient("xoxb-dummy", base_url=f"{url}/").chat_postMessage(channel="C1", text="paid")
    except SlackApiError as error:
        return error.response


def create_payments_client(url, timeout=60):
    stripe.enable_telemetry = False
    addresses = dict.fromkeys(["api", "connect", "files", "meter_events"], url)
    options = {"max_network_retries": 0, "http_client": stripe.RequestsClient(timeout=timeout)}
    return stripe.StripeClient("sk_test_dummy", base_addresses=addresses, **options).v1.payment_intents


def charge_with_stripe(url, timeout=60):
    return create_payments_client(url, timeout).create({"amount": 100, "currency": "eur"})


@pytest.mark.parametrize(
    ("call", "reply", "expected_fields"),
    [
        (post_with_urllib3, (500, {}, {}), {"status": 500}),
        (invoke_lambda, (200, {"X-Amz-Function-Error": "Unhandled"}, {}), {"FunctionError": "Unhandled"}),
        (post_with_requests, (502, {}, {}), {"status_code": 502}),
        (post_with_requests, (200, {}, {"ok": False}), {"status_code": 200}),
        (post_with_httpx, (404, {}, {}), {"status_code": 404}),
        (post_with_httpx, (200, {}, {"status": "requires_action"}), {"status_code": 200}),
        (post_to_slack, (200, {}, {"ok": False}), {"status_code": 200}),
        (charge_with_stripe, (200, {}, PAYMENT | {"status": "requires_action"}), {"status": "requires_action"}),
        (charge_with_stripe, (200, {}, PAYMENT | {"status": "failed"}), {"id": "pi_81", "status": "failed"}),
    ],
)
def test_a_response_with_a_failure_indicator_is_in_doubt_and_its_fields_are_stored(
    journal, mock_server, call, reply, expected_fields
):
    mock_server.respond, guarded = lambda _: reply, journal.guard("call", succeeded=True)(call)
    assert guarded(mock_server.url) is not None
    with pytest.raises(InDoubt) as raised:
        guarded(mock_server.url)
    assert raised.value.answer.record["receipt"].items() >= expected_fields.items()
    assert len(mock_server.effects) == 1 and "dummy" not in Path("j.jsonl").read_text()


@pytest.mark.parametrize(
    ("call", "body", "expected_fields"),
    [
        (post_with_urllib3, {}, {"status": 200}),
        (invoke_lambda, {}, {"StatusCode": 200, "Payload": "<StreamingBody>"}),
        (post_with_requests, PAYMENT, {"status_code": 200}),
        (post_with_httpx, PAYMENT, {"status_code": 200}),
        (post_to_slack, {"ok": True}, {"status_code": 200}),
        (charge_with_stripe, PAYMENT, {"id": "pi_81", "status": "succeeded"}),
    ],
)
def test_a_successful_response_stores_its_non_secret_fields(journal, mock_server, call, body, expected_fields):
    mock_server.respond, guarded = lambda _: (200, {}, body), journal.guard("call", succeeded=True)(call)
    guarded(mock_server.url)
    with pytest.raises(NoResult) as raised:
        guarded(mock_server.url)
    assert raised.value.answer.receipt.items() >= expected_fields.items()
    assert len(mock_server.effects) == 1 and "dummy" not in Path("j.jsonl").read_text()


# Each entry lists the base class of all the library's errors in `not_applied`, a mistake that must not pay twice.
CLIENTS = {
    "requests": (lambda *arguments: post_with_requests(*arguments).raise_for_status(), [requests.RequestException]),
    "httpx": (lambda *arguments: post_with_httpx(*arguments).raise_for_status(), [httpx.HTTPError]),
    "boto3": (invoke_lambda, [BotoCoreError, ClientError]),
    "stripe": (charge_with_stripe, [stripe.StripeError]),
}


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("fault", [400, 402, 429, 500, 503, "late reply", "closed connection"])
def test_a_listed_error_releases_after_a_refusal_and_never_after_a_timeout(journal, mock_server, client, fault):
    (call, error_classes), call_finished = CLIENTS[client], threading.Event()
    is_late, is_refusal = fault == "late reply", fault in [400, 402, 429]

    def respond(request):
        if is_late:
            call_finished.wait()
        return (fault, {}, {"error": {"type": "card_error", "message": "no"}}) if isinstance(fault, int) else None

    mock_server.respond = respond
    try:
        with pytest.raises(tuple(error_classes)):
            journal.guard("call", succeeded=True, not_applied=error_classes)(
                lambda: call(mock_server.url, 0.1 if is_late else 60)
            )()
    finally:
        call_finished.set()
    assert journal.history("call")[-1]["status"] == ("not-applied" if is_refusal else "unknown")


@pytest.mark.parametrize("send_post", [requests.post, functools.partial(httpx.post, follow_redirects=True)])
def test_a_refusal_after_a_redirect_never_releases(journal, mock_server, send_post):
    mock_server.respond = lambda request: (
        (303, {"Location": "/paid"}, {}) if request.command == "POST" else (404, {}, {})
    )
    error_classes = (requests.HTTPError, httpx.HTTPStatusError)
    with pytest.raises(error_classes):
        journal.guard("call", succeeded=True, not_applied=error_classes)(
            lambda: send_post(mock_server.url).raise_for_status()
        )()
    assert journal.history("call")[-1]["status"] == "unknown"


def test_a_refused_connection_releases_under_httpx(journal):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        with pytest.raises(httpx.ConnectError):
            journal.guard("call", succeeded=True, not_applied=[httpx.HTTPError])(post_with_httpx)(
                f"http://127.0.0.1:{bound_socket.getsockname()[1]}"
            )
    assert journal.history("call")[-1]["status"] == "not-applied"


def test_load_gets_the_id_and_the_status_of_a_stripe_object_that_was_stored_without_dump(journal, mock_server):
    mock_server.respond = lambda _: (200, {}, PAYMENT)
    journal.guard("call", succeeded=True)(charge_with_stripe)(mock_server.url)
    guard = journal.guard("call", succeeded=True, load=lambda fields: stripe.PaymentIntent.construct_from(fields, None))
    replayed_result = guard(charge_with_stripe)(mock_server.url)
    assert (replayed_result.to_dict(), len(mock_server.effects)) == ({"id": "pi_81", "status": "succeeded"}, 1)


def test_a_search_without_matches_is_no_success(journal, mock_server):
    def search_payments(url):
        return create_payments_client(url).search({"query": "amount:100"})

    empty_result = 200, {}, {"object": "search_result", "data": [], "has_more": False}
    mock_server.respond = lambda request: empty_result if request.command == "GET" else None
    with pytest.raises(stripe.APIConnectionError):
        journal.guard("call", succeeded=True)(charge_with_stripe)(mock_server.url)
    with pytest.raises(TypeError, match="SearchResultObject"):
        journal.guard("call", succeeded=True, find=search_payments)(charge_with_stripe)(mock_server.url)
    guard = journal.guard("call", succeeded=True, find=lambda url: next(map(Found, search_payments(url).data), None))
    with pytest.raises(InDoubt):
        guard(charge_with_stripe)(mock_server.url)
    assert [record["status"] for record in journal.history("call")] == ["started", "unknown"]


def test_tenacity_may_wrap_the_guard_but_not_the_guarded_function(journal, mock_server):
    retry, mock_server.respond = tenacity.retry(stop=tenacity.stop_after_attempt(3), reraise=True), lambda _: None
    with pytest.raises(TypeError, match="innermost"):
        journal.guard("call", succeeded=True)(retry(post_with_urllib3))
    with pytest.raises(InDoubt):
        retry(journal.guard("call", succeeded=True)(post_with_urllib3))(mock_server.url)
    assert len(mock_server.effects) == 1


def test_cloudpickle_sends_a_guarded_function_to_another_process():
    sender_script = """
import asyncio, cloudpickle, dataclasses, sys
from idempotency_check import Journal, current

@dataclasses.dataclass
class Payment:
    attempt: int

@Journal("j.jsonl").guard("invoice-{n}:pay", succeeded=True)
def pay(n: int) -> Payment:
    print("effect", file=sys.stderr)
    return Payment(current().attempt)

@Journal(lambda: "j.jsonl").guard("mail-{n}", succeeded=True)
async def mail(n):
    return "sent"

pay(1), asyncio.run(mail(1))
cloudpickle.dump((pay, mail), sys.stdout.buffer)
"""
    receiver_script = """
import asyncio, pickle, sys
pay, mail = pickle.load(sys.stdin.buffer)
print(pay(1), pay(2), asyncio.run(mail(1)))
"""
    pickled_error = subprocess.check_output([sys.executable, "-c", sender_script])
    result = subprocess.run(
        [sys.executable, "-c", receiver_script], input=pickled_error, capture_output=True, check=True
    )
    assert (result.stdout, result.stderr) == (b"Payment(attempt=1) Payment(attempt=1) sent\n", b"effect\n")


def test_mypy_rejects_a_find_load_or_succeeded_of_the_wrong_type():
    program = Path(__file__).with_name("typed_program.py")
    result = subprocess.run([sys.executable, "-m", "mypy", "--strict", program], capture_output=True, check=False)
    assert result.returncode == 0, result.stdout.decode()
