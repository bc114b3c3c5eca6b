"""The payment function that every recipe guards, and the arguments of every script: FAULT TURN...

A TURN lists the amounts that are requested concurrently, as in `100,100`. Each script prints the result of each call.
"""

import os
import signal
import sys
import time
from pathlib import Path

from idempotency_check import NotApplied

FAULT = sys.argv[1]
TURNS = [[{"invoice": 1042, "amount_cents": int(amount)} for amount in turn.split(",")] for turn in sys.argv[2:]]


def pay(invoice, amount_cents):
    if amount_cents == 0:
        raise NotApplied
    with open("effects", "a") as effects:
        print(invoice, amount_cents, file=effects)
    if FAULT == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if FAULT == "timeout":
        raise TimeoutError("a detail that is not for the model")
    if FAULT in ("slow", "client-timeout"):
        time.sleep(1)  # Gives a concurrent call time to arrive.
    return "pay_81"


def apply_startup_fault():
    if FAULT == "missing-journal":
        Path("j.jsonl").unlink()
