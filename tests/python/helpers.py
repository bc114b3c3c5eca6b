import fcntl
import json
import os
import sys
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

OPERATION_ID = "invoice-1042:pay"
TIMEOUT_SECONDS = 60

PRELUDE = """
import os, sys, threading, time
from idempotency_check import Journal
journal = Journal("j.jsonl")
"""


def get_statuses(journal, operation_id=OPERATION_ID):
    return [record["status"] for record in journal.history(operation_id)]


@contextmanager
def hold_file_lock(path="j.jsonl"):
    with open(path) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def build_python_command(program, *command_prefix):
    """Returns the command that runs the source code `program`, in which `journal` is already open."""
    return [*command_prefix, sys.executable, "-c", PRELUDE + program]


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"`condition` was still false after {TIMEOUT_SECONDS} seconds"
        time.sleep(0.01)


def rewrite_records(update_record, path="j.jsonl"):
    """`update_record` may change only fields that the checksum does not cover."""
    with open("rewritten", "w") as file:
        for record in map(json.loads, Path(path).read_text().splitlines()):
            update_record(record)
            print(json.dumps(record, separators=(",", ":")), file=file)
    os.replace("rewritten", path)


def backdate_records(age, path="j.jsonl"):
    """Subtracts `age` from the time and the deadline of every record, so that a test need not wait."""

    def backdate_record(record):
        for field in record.keys() & {"at", "deadline"}:
            time_without_zone = datetime.fromisoformat(record[field].removesuffix("Z"))
            record[field] = (time_without_zone - age).isoformat() + "Z"

    rewrite_records(backdate_record, path)


def move_workers_to_another_host():
    """Makes the liveness of every worker unknown."""
    rewrite_records(lambda record: record.get("worker", {}).update(host="another-host", boot="another-boot"))


def parse_time(timestamp: str) -> datetime:
    return datetime.fromisoformat(timestamp.replace("Z", "+00:00"))
