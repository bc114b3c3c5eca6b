"""A LangGraph agent that asks for approval, and pays each invoice at most once however it is resumed."""

import logging
from collections.abc import Callable

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Checkpointer, Send, interrupt

from idempotency_check import Journal, advice

logger = logging.getLogger(__name__)


def create_payment_graph(
    journal: str, pay: Callable[[int, int], str], model: BaseChatModel, checkpointer: Checkpointer
) -> CompiledStateGraph[MessagesState]:
    """Guards `pay(invoice, amount_cents)`. Resume with True to approve.

    `pay` returns the id of its payment, and raises on every failure. Only that makes `succeeded=True` correct.
    """

    # The id is derived from the arguments, so it is the same in every thread and after every resume.
    @Journal(journal).guard("invoice-{invoice}:pay", succeeded=True)
    def pay_once(invoice: int, amount_cents: int) -> str:
        return pay(invoice, amount_cents)

    @tool
    def pay_invoice(invoice: int, amount_cents: int) -> str:
        """Pay an invoice. Calling it again never pays twice."""
        # `interrupt` raises, so it stays outside the guard and the `try`, which would treat it as a failure.
        if interrupt({"invoice": invoice, "amount_cents": amount_cents}) is not True:
            return "Not run: the user declined. Do not retry it or pay another way."
        # An exception would end the run and tell the model nothing, so the tool returns the advice instead.
        try:
            return f"Paid: {pay_once(invoice, amount_cents)}"
        except Exception as error:
            logger.exception("invoice %s", invoice)
            return advice(error)

    def call_model(state: MessagesState) -> MessagesState:
        return {"messages": [model.bind_tools([pay_invoice]).invoke(state["messages"])]}

    def route_tool_calls(state: MessagesState) -> list[Send]:
        # Each tool call gets its own task, because within one task, approvals are matched to calls only by order.
        return [Send("tools", [call]) for call in getattr(state["messages"][-1], "tool_calls", [])]

    graph = StateGraph(MessagesState).add_node(call_model).add_node("tools", ToolNode([pay_invoice]))
    graph.add_edge(START, "call_model").add_conditional_edges("call_model", route_tool_calls, ["tools"]).add_edge(
        "tools", "call_model"
    )
    return graph.compile(checkpointer)
