"""A tool for the OpenAI Agents SDK that pays each invoice at most once."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from typing import cast

from agents import FunctionTool, function_tool

from idempotency_check import Journal, advice

logger = logging.getLogger(__name__)


def create_payment_tool(journal: str, pay: Callable[[int, int], str | Awaitable[str]]) -> FunctionTool:
    """Guards `pay(invoice, amount_cents)`, which may be async.

    `pay` returns the id of its payment, and raises on every failure. Only that makes `succeeded=True` correct.
    """

    # The id is derived from the arguments, so the model cannot invent a new one.
    # `action` makes both functions below the same action.
    guard = Journal(journal).guard("invoice-{invoice}:pay", succeeded=True, action="pay")

    @guard
    def pay_once(invoice: int, amount_cents: int) -> str:
        return cast(str, pay(invoice, amount_cents))

    @guard
    async def pay_once_async(invoice: int, amount_cents: int) -> str:
        return await cast(Awaitable[str], pay(invoice, amount_cents))

    @function_tool
    async def pay_invoice(invoice: int, amount_cents: int) -> str:
        """Pay an invoice. Calling it again never pays twice."""
        # The SDK hides an exception's message from the model, so the tool returns the advice instead.
        try:
            if inspect.iscoroutinefunction(pay):
                return f"Paid: {await pay_once_async(invoice, amount_cents)}"
            # The guard runs inside the thread, because the thread continues when its task is cancelled.
            return f"Paid: {await asyncio.to_thread(pay_once, invoice, amount_cents)}"
        except Exception as error:
            logger.exception("invoice %s", invoice)
            return advice(error)

    return pay_invoice
