"""Runs the LangGraph recipe with a scripted model. If CHECKPOINTS is set, it resumes the thread in that file."""

import json
import os

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
from langgraph_payment import create_payment_graph
from scripted_bank import FAULT, TURNS, apply_startup_fault, pay


class ScriptedModel(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools):
        return self

    def _generate(self, messages, stop=None):
        # The turn index is derived from the messages, so that a new process resumes where the last one stopped.
        turn_index = sum(isinstance(message, AIMessage) for message in messages)
        calls = [
            {"name": "pay_invoice", "args": arguments, "id": f"call-{turn_index}-{call_index}"}
            for call_index, arguments in enumerate([*TURNS, []][turn_index])
        ]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


def is_approved(request):
    return not (FAULT == "decline" and request["amount_cents"] > 100)


with SqliteSaver.from_conn_string(os.environ.get("CHECKPOINTS", ":memory:")) as checkpoints:
    graph = create_payment_graph("j.jsonl", pay, ScriptedModel(), checkpoints)
    apply_startup_fault()
    thread_config = {"configurable": {"thread_id": "1"}}
    history = list(graph.get_state_history(thread_config))
    start_config = (
        next(snapshot.config for snapshot in history if "tools" in snapshot.next)
        if FAULT == "replay"
        else thread_config
    )
    state = graph.invoke(None if history else {"messages": ["Pay invoice 1042."]}, start_config)
    while FAULT != "pause" and (requests := state.get("__interrupt__")):
        state = graph.invoke(
            Command(resume={request.id: is_approved(request.value) for request in requests}), thread_config
        )

for message in state["messages"]:
    if isinstance(message, ToolMessage):
        print(json.dumps(message.content))
