"""Usage: soak_worker.py JOURNAL_URL PROVIDER_PORT

A Python worker of the soak test. Each line of stdin is a call, and each line of stdout is a call's result.
"""

import json
import signal
import socket
import sys
from datetime import timedelta
from typing import Any

from idempotency_check import Absent, Attempt, Declined, Found, InDoubt, Journal, JournalError, current, sweep

MAX_SEARCH_LAG = timedelta(minutes=3)

journal = Journal(sys.argv[1], namespace="python")
call: dict[str, Any] = {}


class HttpError(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class CardError(HttpError):
    pass


class RateLimitError(HttpError):
    pass


def send_request(method: str, path: str, attempt: Attempt, timeout: float | None = None) -> Any:
    """Uses a plain socket, because importing `http.client` would double the cost of starting a worker."""
    query = f"client={call['client']}&id={attempt.operation_id}&attempt={attempt.attempt}&key={attempt.key}"
    with socket.socket() as connection:
        connection.connect(("127.0.0.1", int(sys.argv[2])))
        connection.settimeout(timeout)
        connection.sendall(f"{method} {path}?{query} HTTP/1.0\r\n\r\n".encode())
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    if (status := int(head.split()[1])) != 200:
        raise {402: CardError, 429: RateLimitError}[status](status)
    return json.loads(body)


def find_charge(attempt: Attempt) -> Found[dict[str, str]] | Declined | Absent:
    charge = send_request("GET", "/search", attempt)
    if charge["status"] == "succeeded":
        return Found(charge)
    return Declined(after=MAX_SEARCH_LAG) if charge["status"] == "declined" else Absent(after=MAX_SEARCH_LAG)


@journal.guard(
    "invoice-{invoice}",
    succeeded=lambda charge: charge["status"] == "succeeded",
    declined=[CardError],
    not_applied=[RateLimitError],
    find=lambda invoice: find_charge(current()),
    timeout=timedelta(minutes=1),
    wait=0,
)
def pay(invoice: int) -> dict[str, str]:
    send_request("GET", "/token", current())
    charge: dict[str, str] = send_request("POST", "/charges", current(), call["request_timeout"])
    return charge


def run_call() -> dict[str, str]:
    try:
        if call["invoice"] is None:
            sweep(pay, find_charge)
            return {"outcome": "swept"}
        return {"outcome": "paid", "detail": pay(call["invoice"])["id"]}
    except (InDoubt, JournalError, CardError, RateLimitError, TimeoutError) as error:
        return {"outcome": type(error).__name__, "detail": str(error)}


signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
for line in sys.stdin:
    call = json.loads(line)
    print(json.dumps(run_call()), flush=True)
