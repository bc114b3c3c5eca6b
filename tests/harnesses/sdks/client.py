"""Usage: client.py VERSION TURNS COMMAND...

Calls a server's tools with the Python SDK, and prints the results as JSON. TURNS is JSON: for each turn, the
`[tool, arguments]` pairs that are called concurrently. If the argument `reason` is `hang`, the client cancels the
call when the server reports progress. If `amount` is also 0, the client exits instead.
"""

import asyncio
import json
import os
import sys

import mcp.client.session
from mcp import Client, MCPError, StdioServerParameters
from mcp.types import ElicitResult


async def accept_elicitation(_context, _request):
    return ElicitResult(action="accept", content={"agreed": True})


async def call_tool(client, tool, arguments):
    observations = {"progress": False}

    async def on_progress(*_):
        observations["progress"] = True
        if arguments.get("reason") == "hang":
            if arguments["amount"] == 0:
                os._exit(0)
            timeout.reschedule(0)

    try:
        async with asyncio.timeout(None) as timeout:
            result = await client.call_tool(tool, arguments, progress_callback=on_progress)
    except (MCPError, TimeoutError) as error:
        return observations | {"failure": repr(error)}
    return observations | result.model_dump(by_alias=True, exclude_none=True)


async def main(version, turns, command, *arguments):
    mode = "auto"
    if version in mcp.client.session.HANDSHAKE_PROTOCOL_VERSIONS:
        # The SDK has no option for the version that it offers.
        mode, mcp.client.session.LATEST_HANDSHAKE_VERSION = "legacy", version
    server = StdioServerParameters(command=command, args=list(arguments), env=dict(os.environ))
    async with Client(server, mode=mode, elicitation_callback=accept_elicitation) as client:
        assert client.protocol_version == version
        await client.list_tools()
        results = [
            await asyncio.gather(*(call_tool(client, *tool_call) for tool_call in turn)) for turn in json.loads(turns)
        ]
    print(json.dumps(results))


asyncio.run(main(*sys.argv[1:]))
