import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from idempotency_check import Journal

TEST_DIRECTORY = Path(__file__).resolve().parent


@pytest.fixture(autouse=True)
def journal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(
        "PYTHONPATH", f"{TEST_DIRECTORY.parents[1] / 'examples'}{os.pathsep}{TEST_DIRECTORY}", prepend=os.pathsep
    )
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "true")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ["LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2"]:
        monkeypatch.setenv(name, "false")
    for name in [variable for variable in os.environ if variable.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return Journal.init("j.jsonl")


@pytest.fixture
def mock_server():
    """A local HTTP server. `respond(request)` returns the status, headers and JSON body. Each POST is an effect."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not (reply := mock_server.respond(self)):
                return  # Closes the connection without a response.
            status, headers, payload = reply
            body = json.dumps(payload).encode()
            self.send_response(status)
            headers = {"Content-Type": "application/json", "Content-Length": len(body), **headers}
            for name, header_value in headers.items():
                self.send_header(name, str(header_value))
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            mock_server.effects.append(self)
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        mock_server = SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", effects=[])
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield mock_server
        server.shutdown()
