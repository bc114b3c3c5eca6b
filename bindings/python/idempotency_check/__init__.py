"""Guards an action that may be a retry, with a journal of receipts.

journal = Journal("receipts/")

@journal.guard("invoice-{invoice}:pay", succeeded=lambda payment: payment["status"] == "paid")
def pay(invoice: int, cents: int) -> dict: ...
"""

# No function of this package imports a module. A child that is forked during an import inherits that module's lock,
# and deadlocks when it imports the same module.

from ._advice import advice
from ._answer import Answer, Blocked, InDoubt, JournalError, NoResult, NotApplied, Refused
from ._guard import reconcile
from ._journal import Journal
from ._lookup import Absent, Attempt, Declined, Found, current
from ._sweep import SweepResult, sweep

__all__ = [
    "Absent",
    "Answer",
    "Attempt",
    "Blocked",
    "Declined",
    "Found",
    "InDoubt",
    "Journal",
    "JournalError",
    "NoResult",
    "NotApplied",
    "Refused",
    "SweepResult",
    "advice",
    "current",
    "reconcile",
    "sweep",
]
