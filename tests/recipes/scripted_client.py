"""Starts scripted_server.py, and calls its tool."""

import asyncio
import json
import os
import sys
from pathlib import Path

from mcp import Client, MCPError, StdioServerParameters
from scripted_bank import FAULT, TURNS


async def call_tool(client, arguments, timeout=None):
    try:
        result = await client.call_tool("pay_invoice", arguments, read_timeout_seconds=timeout)
    except MCPError as error:
        return f"No answer: {error}"
    text, prefix = result.content[0].text, "Error executing tool pay_invoice: "
    assert result.is_error != text.startswith(("Paid:", "Not run again:")), result
    return text.removeprefix(prefix)


async def main():
    command = [str(Path(__file__).with_name("scripted_server.py")), *sys.argv[1:]]
    async with Client(StdioServerParameters(command=sys.executable, args=command, env=dict(os.environ))) as client:
        for turn_index, turn in enumerate(TURNS):
            timeout = 0.3 if FAULT == "client-timeout" and turn_index == 0 else None
            for result_text in await asyncio.gather(*(call_tool(client, arguments, timeout) for arguments in turn)):
                print(json.dumps(result_text))


asyncio.run(main())
