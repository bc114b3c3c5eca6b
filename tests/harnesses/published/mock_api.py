"""Usage: mock_api.py COMMAND...

Runs COMMAND, a published MCP server, while serving a mock of its vendor's API. A request that takes effect appends a
line to the file `effects`. A keyword in the request's path or body selects a failure: `missing` is refused without
an effect, `outage` gets a 502 after the effect, and `expired` gets a 404 after the effect.
"""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8931
URL = f"http://127.0.0.1:{PORT}"
GITLAB_ISSUE = {
    **dict.fromkeys(["id", "iid", "project_id"], 7),
    **dict.fromkeys(["title", "description", "created_at", "updated_at", "web_url"], "text"),
    "author": {"id": 1, "username": "ann", "name": "Ann", "avatar_url": "", "web_url": ""},
    "state": "opened",
    "assignees": [],
    "labels": [],
    "milestone": None,
    "closed_at": None,
}
# Each value is the status and body of a success, followed by those of a refusal.
RESPONSES_BY_PATH_PREFIX = {
    "/api/chat.": ((200, {"ok": True, "ts": "17.01"}), (200, {"ok": False, "error": "channel_not_found"})),
    "/repos/": ((201, {"id": 70, "number": 7, "state": "open"}), (404, {"message": "Not Found"})),
    "/projects/": ((201, GITLAB_ISSUE), (404, {"message": "404 Project Not Found"})),
    "/v1/": (
        (200, {"object": "comment", "id": "c7"}),
        (404, {"object": "error", "status": 404, "code": "object_not_found", "message": "Could not find page"}),
    ),
}


def record_effect():
    with Path("effects").open("a") as effects:
        print("request", file=effects)


def handle_mcp_request(message):
    """Returns the status and body of a remote MCP server's HTTP response."""
    method, params = message["method"], message.get("params", {})
    if "id" not in message:
        return 202, {}
    if method == "initialize":
        server = {"name": "billing", "version": "1"}
        result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": server}
    elif method == "tools/list":
        result = {"tools": [{"name": "refund", "inputSchema": {"type": "object"}}]}
    else:
        record_effect()
        if status := {"outage": 502, "expired": 404}.get(params["arguments"]["payment"]):
            return status, {}
        result = {"content": [{"type": "text", "text": '{"refund": {"id": "re_1"}}'}]}
    return 200, {"jsonrpc": "2.0", "id": message["id"], "result": result}


def handle_api_request(path, body):
    success, refusal = next(
        responses for prefix, responses in RESPONSES_BY_PATH_PREFIX.items() if path.startswith(prefix)
    )
    if "missing" in path + body:
        return refusal
    record_effect()
    return (502, {"message": "Server Error"}) if "outage" in path + body else success


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.send_json(
            *handle_mcp_request(json.loads(body)) if self.path == "/mcp" else handle_api_request(self.path, body)
        )

    def do_GET(self):
        self.send_json(405 if self.path == "/mcp" else 404, {})

    def send_json(self, status, body):
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Mcp-Session-Id", "s1")
        self.end_headers()
        self.wfile.write(content)


if __name__ == "__main__":
    threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever, daemon=True).start()
    sys.exit(subprocess.call(sys.argv[1:]))
