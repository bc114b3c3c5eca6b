"""An MCP server on the Python SDK. Each refund appends a line to the file `effects`.

The argument `reason` selects a scenario: `ask` elicits consent first, `die` exits after the effect, and `hang` does
not respond.
"""

import asyncio
import os
from pathlib import Path
from typing import Annotated

from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Elicit, Resolve
from pydantic import BaseModel

server = MCPServer("stripe")


class Refund(BaseModel):
    id: str


class Consent(BaseModel):
    agreed: bool


def record_effect(effect):
    with Path("effects").open("a") as effects:
        print(effect, file=effects)


def request_consent(reason: str) -> Consent | Elicit[Consent]:
    return Elicit("Refund?", Consent) if reason == "ask" else Consent(agreed=True)


@server.tool()
async def create_refund(
    payment_intent: str,
    amount: int,
    reason: str,
    context: Context,
    consent: Annotated[Consent, Resolve(request_consent)],
) -> Refund:
    assert consent.agreed
    record_effect(payment_intent)
    if reason == "die":
        os._exit(1)
    await context.report_progress(1)
    await asyncio.sleep(600 if reason == "hang" else 0.1)
    return Refund(id=f"re_{payment_intent}")


@server.tool()
def add_note() -> str:
    record_effect("note")
    return "Noted"


server.run()
