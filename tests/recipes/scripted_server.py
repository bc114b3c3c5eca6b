"""Serves the MCP recipe on standard input and output."""

from mcp_server import create_payment_server
from scripted_bank import apply_startup_fault, pay

server = create_payment_server("j.jsonl", pay)
apply_startup_fault()
server.run()
