"""The Celery recipe, with a file system broker and backend and a mock of Stripe. As a script, it runs a worker."""

import json
import sys
from datetime import timedelta
from pathlib import Path

import celery_stripe
import stripe
from celery import Celery


def load_invoice(invoice_id):
    return celery_stripe.Invoice(**json.loads(Path(f"invoice-{invoice_id}.json").read_text()))


def create_task(stripe_url, namespace="billing", search_lag=timedelta(0)):
    queue_directories = {name: str(Path("queue").resolve()) for name in ["data_folder_in", "data_folder_out"]}
    for name in ["queue", "results"]:
        Path(name).mkdir(exist_ok=True)
    app = Celery(broker="filesystem://", backend=Path("results").resolve().as_uri(), set_as_current=False)
    app.conf.update(
        broker_transport_options=queue_directories | {"polling_interval": 0.05}, worker_enable_remote_control=False
    )
    stripe.enable_telemetry = False
    addresses = dict.fromkeys(["api", "connect", "files", "meter_events"], stripe_url)
    client = stripe.StripeClient("sk_test_dummy", base_addresses=addresses)
    celery_stripe.SEARCH_LAG = search_lag
    return celery_stripe.create_charge_task(app, client, load_invoice, "j.jsonl", namespace)


if __name__ == "__main__":
    options = ["--concurrency=1", "--without-gossip", "--without-mingle", "--without-heartbeat"]
    create_task(sys.argv[1]).app.worker_main(["worker", *options])
