"""An MCP server that pays each invoice at most once: `create_payment_server("receipts/", pay).run()`."""

from collections.abc import Callable

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from idempotency_check import Journal, NoResult, advice


def create_payment_server(journal: str, pay: Callable[[int, int], str]) -> MCPServer:
    """Guards `pay(invoice, amount_cents)`.

    `pay` returns the id of its payment, and raises on every failure. Only that makes `succeeded=True` correct.
    """
    server = MCPServer("payments")

    # The id is derived from the arguments, so it is the same for every client and every request.
    @Journal(journal).guard("invoice-{invoice}:pay", succeeded=True)
    def pay_once(invoice: int, amount_cents: int) -> str:
        return pay(invoice, amount_cents)

    @server.tool()
    def pay_invoice(invoice: int, amount_cents: int) -> str:
        """Pay an invoice. Calling it again never pays twice."""
        # The SDK hides an ordinary exception's message from the client, but forwards that of a ToolError.
        try:
            return f"Paid: {pay_once(invoice, amount_cents)}"
        except NoResult as no_result:  # The payment has succeeded, so the tool must not report an error.
            return advice(no_result)
        except Exception as error:
            raise ToolError(advice(error)) from error

    return server
