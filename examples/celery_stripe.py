"""Celery tasks that charge each invoice once through Stripe, whether a reply is lost or a worker is killed.

Call `charge_invoice.delay(invoice_id)`, run `celery beat`, and monitor with `idempotency-check list --unfinished`.

- A decline fails the task with `CardError`. Call the task again later: it sends a new key, even for the same card.
- During a journal outage, the task retries. After a 429, it retries with the same key, even for a new card.
- After a timeout, a 500 or a killed worker, the retry searches for the payment. If there is none after `SEARCH_LAG`,
  the retry charges with the same key. If there is only a decline, the retry charges with a new key.
- For a worker that was killed on another host or in another container, `TIMEOUT` and five minutes add to that wait.
- Stripe replays a 500 until the key expires, after at least 24 hours. The task's retries last longer than a day.
- If the queue loses a task whose attempt is in doubt, `sweep_invoices` finds the payment or queues a new task.

An operator must release an attempt that overran `TIMEOUT` without a charge, if its container was then killed.
"""

from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

import stripe
from celery import Celery  # type: ignore[import-untyped]

from idempotency_check import Absent, Attempt, Declined, Found, InDoubt, Journal, JournalError, current, sweep

# The Stripe client's own timeout, 80 seconds by default, must be shorter.
TIMEOUT = timedelta(minutes=5)
# Stripe's search can lag by an hour during an outage. The other ten minutes cover a request that is still in flight.
SEARCH_LAG = timedelta(minutes=70)
# A broker redelivers a task, or closes its channel, if the task is scheduled too far ahead.
MAX_RETRY_DELAY = timedelta(minutes=10)
DECLINED_STATUSES = ["requires_payment_method", "canceled"]

LookupResult = Found[stripe.PaymentIntent] | Declined | Absent


class Invoice(NamedTuple):
    customer: str
    cents: int
    payment_method: str


class PaymentPending(Exception):
    """Stripe has the payment, but it has not succeeded yet."""


def create_charge_task(
    app: Celery, client: stripe.StripeClient, load_invoice: Callable[[int], Invoice], journal_url: str, namespace: str
) -> Any:
    """Returns `charge_invoice`. Each deployment that shares the journal or the Stripe account needs a `namespace`."""
    # With a function, the journal opens at the first call, so a worker can start during an outage.
    journal = Journal(lambda: journal_url, namespace=namespace)

    def find_payment(attempt: Attempt) -> LookupResult:
        search_results = client.v1.payment_intents.search({"query": f"metadata['key']:'{attempt.key}'"})
        payments = list(search_results.auto_paging_iter())
        for payment in payments:
            if payment.status not in DECLINED_STATUSES:
                return Found(payment)
        return Declined(after=SEARCH_LAG) if payments else Absent(after=SEARCH_LAG)

    def find_current_payment(invoice_id: int, customer: str, cents: int, payment_method: str) -> LookupResult:
        return find_payment(current())

    @journal.guard(
        "invoice-{invoice_id}:charge",
        # A new card must neither block the retry nor change the key of a request that may still arrive.
        ignore=["payment_method"],
        succeeded=lambda payment: payment.status == "succeeded",
        declined=[stripe.CardError],
        not_applied=[stripe.RateLimitError],
        timeout=TIMEOUT,
        find=find_current_payment,
        dump=lambda payment: {name: payment[name] for name in ["id", "status", "amount"]},
        load=lambda fields: stripe.PaymentIntent.construct_from(fields, None),
    )
    def charge(invoice_id: int, customer: str, cents: int, payment_method: str) -> stripe.PaymentIntent:
        return client.v1.payment_intents.create(
            {
                "amount": cents,
                "currency": "eur",
                "customer": customer,
                "payment_method": payment_method,
                "confirm": True,
                "off_session": True,
                "metadata": {"key": current().key},
            },
            # The SDK's retries could outlast `TIMEOUT`, and its last error would hide the earlier requests.
            {"idempotency_key": current().key, "max_network_retries": 0},
        )

    def charge_invoice(task: Any, invoice_id: int) -> str:
        try:
            payment = charge(invoice_id, *load_invoice(invoice_id))
        except InDoubt as error:
            if error.retry_at is None:
                raise
            raise task.retry(exc=error, eta=min(error.retry_at, datetime.now(timezone.utc) + MAX_RETRY_DELAY))
        # A result that fails `succeeded` is returned too, and leaves the operation in doubt.
        if payment.status != "succeeded":
            raise PaymentPending(payment.id)
        return payment.id

    # `IdempotencyError` means that Stripe has already seen this key with another card.
    stripe_errors = stripe.APIConnectionError, stripe.APIError, stripe.IdempotencyError, stripe.RateLimitError
    charge_task = app.task(
        charge_invoice,
        name="charge_invoice",
        bind=True,
        acks_late=True,
        reject_on_worker_lost=True,
        autoretry_for=(InDoubt, JournalError, PaymentPending, *stripe_errors),
        # With jitter, the mean delay grows to five minutes, so 500 retries last about 40 hours.
        retry_backoff=True,
        retry_backoff_max=MAX_RETRY_DELAY.total_seconds(),
        max_retries=500,
    )

    def sweep_invoices() -> None:
        for operation_id in sweep(charge, find_payment).released:
            charge_task.delay(int(operation_id.removeprefix(f"{namespace}/invoice-").removesuffix(":charge")))

    app.add_periodic_task(timedelta(minutes=15), app.task(sweep_invoices, name="sweep_invoices").s())
    return charge_task
