"""Before the process exits, waits for the steps in flight, and retries the writes that failed."""

import atexit
import functools
import os
import sys

from ._log import log_warning
from ._native import flush_before_exit


def _flush_journals() -> None:
    for journal_name, count in flush_before_exit():
        log_warning("%s: the process exits with %d unstored outcome(s), which stay in doubt", journal_name, count)


atexit.register(_flush_journals)


def ensure_flush_at_exit() -> None:
    """A child of `multiprocessing` may exit by `os._exit`, which skips `atexit`, so it needs a finalizer."""
    get_parent_process = getattr(sys.modules.get("multiprocessing"), "parent_process", None)
    if get_parent_process and get_parent_process():
        _add_finalizer(os.getpid())


@functools.cache
def _add_finalizer(pid: int) -> None:
    """`pid` is the cache key, so each process adds one finalizer."""
    sys.modules["multiprocessing.util"].Finalize(None, _flush_journals, exitpriority=0)
