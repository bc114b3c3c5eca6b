//! A minimal MCP client that lists a server's tools.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::BufReader;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use idempotency_check::{Error, Json, Marker, Result};
use serde_json::{Value, json};

use crate::mcp::framing::{self, Line};
use crate::mcp::message::{ErrorCode, Message, Packet, format_error, format_result, get_string};
use crate::mcp::server::{Server, ServerInput, ServerOutput};
use crate::mcp::threads::spawn_thread;
use crate::mcp::tool_list::ToolList;

/// The timeout is long, because a server's first start may include a download or a user's sign-in.
const TIMEOUT: Duration = Duration::from_secs(120);
/// A longer list is assumed to have a cycle of cursors.
const MAX_PAGES: usize = 1000;
const LAST_VERSION_WITH_HANDSHAKE: &str = "2025-11-25";
const FIRST_VERSION_WITHOUT_HANDSHAKE: &str = "2026-07-28";

struct Connection {
    server_input: ServerInput,
    messages: Receiver<Message>,
    deadline: Instant,
    request_count: u64,
}

/// Starts the server, requests its tool list, and stops the server.
pub fn list_tools(server_command: &[OsString]) -> Result<ToolList> {
    let (server, input, output) = Server::start(server_command, &Marker::random())?;
    let tools = Connection::open(input, output).and_then(Connection::list_tools);
    server.terminate();
    tools
}

impl Connection {
    fn open(server_input: ServerInput, server_output: ServerOutput) -> Result<Self> {
        let (sender, messages) = mpsc::sync_channel(0);
        spawn_thread(move || {
            let mut reader = BufReader::with_capacity(framing::BUFFER_BYTES, server_output);
            while let Some(Line::Complete(line)) = framing::read_line(&mut reader) {
                // Some servers log to standard output, so a line that does not parse is skipped.
                let Ok(packet) = Packet::parse(&line) else {
                    continue;
                };
                for message in packet.messages {
                    let _ = sender.send(message);
                }
            }
        })?;
        Ok(Self {
            server_input,
            messages,
            deadline: Instant::now() + TIMEOUT,
            request_count: 0,
        })
    }

    fn list_tools(mut self) -> Result<ToolList> {
        let (mut params, mut tools) = (self.negotiate_version()?, ToolList::default());
        for _ in 0..MAX_PAGES {
            let response = self.call_method("tools/list", &params)?;
            let Some(page) = response.result.filter(|page| page.field("tools").is_some()) else {
                let error = response.error.as_ref().map_or("no list", Json::as_str);
                return Err(Error::invalid_input(
                    "tool-list-failed",
                    format_args!("the server did not list its tools: {error:.500}"),
                ));
            };
            tools.add_page(&page);
            match get_string(&page, "nextCursor").filter(|cursor| !cursor.is_empty()) {
                Some(cursor) => params["cursor"] = cursor.into(),
                None => return Ok(tools),
            }
        }
        Err(Error::invalid_input(
            "tool-list-too-long",
            format_args!("the server's tool list has more than {MAX_PAGES} pages"),
        ))
    }

    /// Tries the `initialize` handshake, and returns the parameters that every later request needs.
    fn negotiate_version(&mut self) -> Result<Value> {
        let client_info = json!({"name": "idempotency-gate", "version": env!("CARGO_PKG_VERSION")});
        let params = json!({
            "protocolVersion": LAST_VERSION_WITH_HANDSHAKE,
            "capabilities": {},
            "clientInfo": client_info,
        });
        if self.call_method("initialize", &params)?.result.is_some() {
            self.send_message(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
            return Ok(json!({}));
        }
        Ok(json!({"_meta": {
            "io.modelcontextprotocol/protocolVersion": FIRST_VERSION_WITHOUT_HANDSHAKE,
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": client_info,
        }}))
    }

    /// Sends a request and returns its response. The server's own requests are answered meanwhile.
    fn call_method(&mut self, method: &str, params: &Value) -> Result<Message> {
        self.request_count += 1;
        let id = self.request_count;
        self.send_message(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        loop {
            let message = self.receive_message(method)?;
            if let Some(response_id) = message.response_id()
                && response_id.as_str() == id.to_string()
            {
                return Ok(message);
            }
            self.respond_to_server(&message);
        }
    }

    fn respond_to_server(&self, message: &Message) {
        if let (Some(id), Some(method)) = (&message.id, message.method.as_deref()) {
            self.send_message(match method {
                "ping" => format_result(id, "{}"),
                _ => format_error(Some(id), ErrorCode::MethodNotFound, "not supported"),
            });
        }
    }

    /// `pending_method` is used only in error messages.
    fn receive_message(&self, pending_method: &str) -> Result<Message> {
        let timeout = self.deadline.checked_duration_since(Instant::now());
        match timeout.map(|timeout| self.messages.recv_timeout(timeout)) {
            Some(Ok(message)) => Ok(message),
            Some(Err(RecvTimeoutError::Disconnected)) => Err(Error::invalid_input(
                "server-exited",
                format_args!("the server exited without a response to {pending_method}"),
            )
            .with_hint("check that the server's command works without the proxy")),
            Some(Err(RecvTimeoutError::Timeout)) | None => Err(Error::invalid_input(
                "server-timeout",
                format_args!(
                    "the server did not respond to {pending_method} within {} seconds",
                    TIMEOUT.as_secs()
                ),
            )),
        }
    }

    fn send_message(&self, message: impl Display) {
        // After a failed write, `receive_message` reports the missing response.
        let _ = self
            .server_input
            .write_line(format!("{message}\n").as_bytes());
    }
}
