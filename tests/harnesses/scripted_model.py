"""Usage: scripted_model.py TURNS RESULTS COMMAND...

Serves a mock model API on loopback while COMMAND runs. TURNS is JSON: for each turn, the `[tool, arguments]` pairs
that the model calls in parallel. The file RESULTS receives a JSON array of strings, with the tool result that the
harness sent for each call.
"""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

PORT = 8080  # always free, because each run has a separate network namespace
MCP_TOOLS = ["create_refund", "add_note"]  # qualified with the server's name; any other tool name is passed unchanged


def qualify_tool_name(prefix, tool):
    return prefix + tool if tool in MCP_TOOLS else tool


class Anthropic:
    @staticmethod
    def extract_results(request):
        blocks = [block for message in request["messages"] for block in message["content"] if isinstance(block, dict)]
        return {block["tool_use_id"]: block["content"] for block in blocks if block["type"] == "tool_result"}

    @staticmethod
    def generate_events(calls):
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{uuid4().hex}", "role": "assistant", "model": "scripted", "content": [], "usage": usage}
        blocks = [
            (
                {"type": "tool_use", "id": call_id, "name": qualify_tool_name("mcp__stripe__", tool), "input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps(arguments)},
            )
            for call_id, tool, arguments in calls
        ] or [({"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."})]
        yield {"type": "message_start", "message": message}
        for index, (block, delta) in enumerate(blocks):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if calls else "end_turn"}, "usage": usage}
        yield {"type": "message_stop"}


class OpenAI:
    @staticmethod
    def extract_results(request):
        outputs = [item for item in request["input"] if item.get("type") == "function_call_output"]
        return {item["call_id"]: item["output"] for item in outputs}

    @staticmethod
    def generate_events(calls):
        items = [
            {"type": "function_call", "call_id": call_id, "name": tool, "arguments": json.dumps(arguments)}
            | ({"namespace": "mcp__stripe"} if tool in MCP_TOOLS else {})
            for call_id, tool, arguments in calls
        ] or [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}]
        for item in items:
            yield {"type": "response.output_item.done", "item": item}
        yield {"type": "response.completed", "response": {"id": f"resp_{uuid4().hex}"}}


class Google:
    @staticmethod
    def extract_results(request):
        parts = [part for content in request["contents"] for part in content["parts"]]
        responses = [part["functionResponse"] for part in parts if "functionResponse" in part]
        return {response["id"]: response["response"] for response in responses}

    @staticmethod
    def generate_events(calls):
        parts = [
            {"functionCall": {"id": call_id, "name": qualify_tool_name("mcp_stripe_", tool), "args": arguments}}
            for call_id, tool, arguments in calls
        ] or [{"text": "Done."}]
        yield {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}


class ModelHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        vendor = Anthropic if "messages" in request else OpenAI if "input" in request else Google
        # The next turn is derived from the results in the request, so a retried request gets the same turn.
        results = vendor.extract_results(request)
        calls = next((turn for turn in self.server.turns if turn[0][0] not in results), [])
        self.server.results.update(results)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in vendor.generate_events(calls):
            event_line = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{event_line}data: {json.dumps(event)}\n\n".encode())


def main(turns, results_path, *command):
    server = ThreadingHTTPServer(("127.0.0.1", PORT), ModelHandler)
    # A real model never reuses a call id, even across runs.
    server.turns = [[(f"call_{uuid4().hex}", *call) for call in turn] for turn in json.loads(turns)]
    server.results = {}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    subprocess.run(command, stdin=subprocess.DEVNULL, check=True)
    serialized_results = [json.dumps(server.results[call_id]) for turn in server.turns for call_id, _, _ in turn]
    Path(results_path).write_text(json.dumps(serialized_results))


if __name__ == "__main__":
    main(*sys.argv[1:])
