"""With a base class in `not_applied`, an error that a real client raises after the effect causes no second effect."""

import asyncio
import contextlib
import smtplib
import socketserver
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import grpc
import psycopg
import pytest
import stripe

from idempotency_check import InDoubt, current

LOOPBACK = "127.0.0.1"
TIMEOUT_SECONDS = 60


def assert_retry_is_in_doubt(call, expected_error, effects):
    with pytest.raises(expected_error):
        call()
    with pytest.raises(InDoubt):
        call()
    assert len(effects) == 1


@contextlib.contextmanager
def serve_tcp(handle):
    """Yields the port of a server that calls `handle(reader, writer)` for each connection."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            handle(self.rfile, self.wfile)

    with socketserver.ThreadingTCPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


class LossyStripe:
    """Charges once for each key. It drops the first reply, and answers the SDK's retry with `retry_status`."""

    def __init__(self, retry_status):
        self.retry_status, self.request_keys, self.charges = retry_status, [], {}

    def __call__(self, request):
        key = request.headers["Idempotency-Key"]
        self.request_keys.append(key)
        payment = {"id": f"pi_{len(self.charges) + 1}", "object": "payment_intent", "status": "succeeded"}
        self.charges.setdefault(key, payment)
        if len(self.request_keys) == 1:
            return None
        if len(self.request_keys) == 2:
            return self.retry_status, {}, {"error": {"type": "invalid_request_error", "message": "try later"}}
        return 200, {}, self.charges[key]


@pytest.fixture
def charge(journal, mock_server, monkeypatch):
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    addresses = dict.fromkeys(["api", "connect", "files", "meter_events"], mock_server.url)
    client = stripe.StripeClient("sk_test_dummy", base_addresses=addresses, max_network_retries=1)

    @journal.guard("charge", succeeded=lambda payment: payment.status == "succeeded", not_applied=[stripe.StripeError])
    def charge():
        return client.v1.payment_intents.create({"amount": 100, "currency": "eur"}, {"idempotency_key": current().key})

    return charge


def test_stripe_429_after_a_lost_reply_is_retried_with_the_same_key(charge, mock_server):
    mock_server.respond = provider = LossyStripe(429)
    with pytest.raises(stripe.RateLimitError):
        charge()
    assert charge().id == "pi_1"
    assert (len(provider.request_keys), len(provider.charges)) == (3, 1)


def test_stripe_409_after_a_lost_reply_is_in_doubt(charge, mock_server):
    mock_server.respond = provider = LossyStripe(409)
    assert_retry_is_in_doubt(charge, stripe.StripeError, provider.charges)
    assert len(provider.request_keys) == 2


@pytest.fixture
def post_with_aiohttp(journal, mock_server):
    @journal.guard("post", succeeded=lambda body: "id" in body, not_applied=[aiohttp.ClientError])
    async def post():
        async with aiohttp.ClientSession(raise_for_status=True) as session, session.post(mock_server.url) as response:
            return await response.json()

    return lambda: asyncio.run(post())


@pytest.mark.parametrize(
    ("headers", "expected_error"),
    [({"Content-Type": "text/html"}, aiohttp.ContentTypeError), ({"Content-Length": 1000}, aiohttp.ClientPayloadError)],
)
def test_aiohttp_error_while_reading_a_200_is_in_doubt(post_with_aiohttp, mock_server, headers, expected_error):
    mock_server.respond = lambda _: (200, headers, {"id": "pay_81"})
    assert_retry_is_in_doubt(post_with_aiohttp, expected_error, mock_server.effects)


def test_aiohttp_402_releases_the_attempt(post_with_aiohttp, mock_server):
    mock_server.respond = lambda _: (402, {}, {}) if len(mock_server.effects) == 1 else (200, {}, {"id": "pay_81"})
    with pytest.raises(aiohttp.ClientResponseError):
        post_with_aiohttp()
    assert post_with_aiohttp() == {"id": "pay_81"}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("status", [grpc.StatusCode.UNKNOWN, grpc.StatusCode.INTERNAL])
def test_grpc_error_after_the_effect_is_in_doubt(journal, status, is_async):
    effects = []

    def handle_payment(request, context):
        effects.append(request)
        context.abort(status, "could not write the response")

    methods = {"Pay": grpc.unary_unary_rpc_method_handler(handle_payment)}
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("Bank", methods)])
    address = f"{LOOPBACK}:{server.add_insecure_port(f'{LOOPBACK}:0')}"
    guard = journal.guard("pay", succeeded=True, not_applied=[grpc.RpcError, grpc.aio.AioRpcError])

    @guard
    def pay():
        with grpc.insecure_channel(address) as channel:
            return channel.unary_unary("/Bank/Pay")(b"100", timeout=TIMEOUT_SECONDS)

    @guard
    async def pay_async():
        async with grpc.aio.insecure_channel(address) as channel:
            return await channel.unary_unary("/Bank/Pay")(b"100", timeout=TIMEOUT_SECONDS)

    server.start()
    try:
        assert_retry_is_in_doubt((lambda: asyncio.run(pay_async())) if is_async else pay, grpc.RpcError, effects)
    finally:
        server.stop(None).wait()


def test_psycopg_protocol_violation_after_commit_is_in_doubt(journal):
    commits = []

    def handle_connection(reader, writer):
        """Responds like PgBouncer when it loses its server between a COMMIT and the reply."""

        def send_message(message_type, body):
            writer.write(message_type + struct.pack("!I", len(body) + 4) + body)

        def read_body():
            return reader.read(struct.unpack("!I", reader.read(4))[0] - 4)

        read_body()  # The startup message has no type.
        send_message(b"R", struct.pack("!I", 0))
        send_message(b"S", b"client_encoding\0UTF8\0")
        send_message(b"Z", b"I")
        while reader.read(1) == b"Q":
            query = read_body()
            if query.startswith(b"COMMIT"):
                commits.append(query)
                send_message(b"E", b"SERROR\0VERROR\0C08P01\0Mserver conn crashed?\0\0")
                send_message(b"Z", b"I")
            else:
                send_message(b"C", b"BEGIN\0" if query.startswith(b"BEGIN") else b"INSERT 0 1\0")
                send_message(b"Z", b"T")

    with serve_tcp(handle_connection) as port:

        @journal.guard("insert", not_applied=[psycopg.Error])
        def insert() -> None:
            options = {"user": "app", "dbname": "shop", "sslmode": "disable", "gssencmode": "disable"}
            with contextlib.closing(psycopg.connect(host=LOOPBACK, port=port, **options)) as connection:
                connection.execute("insert into payments values (100)")
                connection.commit()

        assert_retry_is_in_doubt(insert, psycopg.errors.ProtocolViolation, commits)


@pytest.mark.parametrize("base_class", [smtplib.SMTPException, smtplib.SMTPResponseException])
def test_smtplib_421_at_quit_is_in_doubt(journal, base_class):
    messages = []

    def handle_connection(reader, writer):
        writer.write(b"220 ready\r\n")
        for line in reader:
            command = line.strip().upper()
            if command == b"DATA":
                writer.write(b"354 continue\r\n")
                messages.append(b"".join(iter(reader.readline, b".\r\n")))
            writer.write(b"421 shutting down\r\n" if command == b"QUIT" else b"250 ok\r\n")

    with serve_tcp(handle_connection) as port:

        @journal.guard("send", succeeded=lambda refused: refused == {}, not_applied=[base_class])
        def send():
            with smtplib.SMTP(LOOPBACK, port, local_hostname="localhost", timeout=TIMEOUT_SECONDS) as client:
                return client.sendmail("shop@example.com", ["a@example.com"], "Subject: paid\r\n\r\n")

        assert_retry_is_in_doubt(send, smtplib.SMTPResponseException, messages)
