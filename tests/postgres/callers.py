"""A simulated service that keeps making guarded calls while a test follows a runbook."""

import contextlib
import itertools
import threading
import time
from collections import Counter
from pathlib import Path

from servers import wait_until

from idempotency_check import Blocked, InDoubt, Journal, JournalError


class Callers:
    """Threads that share one `Journal`, log each invoice before its call, and retry after a `JournalError`."""

    def __init__(self, url):
        self.started_invoices, self.effects, self.unexpected_errors = [], [], []
        self._invoices = itertools.count()
        self._is_stopping = False
        self.reopen_journal(url)
        self._threads = [threading.Thread(target=self._run_worker) for _ in range(24)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.wait_for_progress()
        return self

    def __exit__(self, error, *_):
        try:
            if error is None:
                self.wait_for_progress()
        finally:
            self._is_stopping = True
            for thread in self._threads:
                thread.join()
        if error is None:
            self._assert_no_duplicate_effects()

    def reopen_journal(self, url):

        @Journal(url, lock_timeout=4).guard("pay-{invoice}", succeeded=True)
        def pay(invoice: int) -> int:
            self.effects.append(invoice)
            time.sleep(0.05)
            return invoice

        self._url, self._pay = url, pay

    def wait_for_progress(self):
        target_count = len(self.effects) + 3 * len(self._threads)
        wait_until(lambda: len(self.effects) >= target_count or self.unexpected_errors)
        assert not self.unexpected_errors

    def write_id_file(self):
        """Writes the id of every started call to the file that the runbook passes to `--id-file`."""
        Path("begun.txt").write_text("".join(f"pay-{invoice}\n" for invoice in list(self.started_invoices)))

    def _pay_invoice(self, invoice):
        with contextlib.suppress(InDoubt, Blocked):
            assert self._pay(invoice) == invoice

    def _run_worker(self):
        invoice = None
        while not self._is_stopping:
            if invoice is None:
                self.started_invoices.append(invoice := next(self._invoices))
            try:
                self._pay_invoice(invoice)
                invoice = None
            except JournalError:
                time.sleep(0.1)
            except Exception as error:
                self.unexpected_errors.append(error)
                raise

    def _assert_no_duplicate_effects(self):
        """Uses a new `Journal`, which has cached nothing, so that only the database can prevent a second effect."""
        journal = Journal(self._url)
        for invoice in self.effects:
            assert journal.check(f"pay-{invoice}", {"invoice": invoice}).decision != "execute"
        assert set(Counter(self.effects).values()) == {1}
        assert not self.unexpected_errors
