"""Runs the Agents SDK recipe with a scripted model."""

import json

from agent_tool import create_payment_tool
from agents import Agent, Runner, ToolCallOutputItem
from agents.testing import ScriptedModel, assistant_message, function_call
from scripted_bank import FAULT, TURNS, apply_startup_fault, pay


async def pay_async(invoice, amount_cents):
    return pay(invoice, amount_cents)


turns = [
    [
        function_call("pay_invoice", arguments, call_id=f"call-{turn_index}-{call_index}")
        for call_index, arguments in enumerate(turn)
    ]
    for turn_index, turn in enumerate(TURNS)
]
tool = create_payment_tool("j.jsonl", pay_async if FAULT == "async" else pay)
apply_startup_fault()
agent = Agent(name="clerk", model=ScriptedModel([*turns, [assistant_message("done")]]), tools=[tool])
for item in Runner.run_sync(agent, "Pay invoice 1042.").new_items:
    if isinstance(item, ToolCallOutputItem):
        print(json.dumps(item.output))
