//! Responds to a `tools/call` request without the server, in the format that the request expects.

use std::sync::Mutex;

use idempotency_check::{Error, Json, Result};
use serde_json::json;

use super::client;
use super::local_tasks::LocalTasks;
use super::message::{Message, RequestId, format_result, prepend_field};
use super::threads::lock_mutex;

pub struct Responder {
    /// The request's id, exactly as the client wrote it.
    id: Json,
    format: ResultFormat,
}

#[derive(Clone, Copy)]
enum ResultFormat {
    /// The default up to MCP 2025-11-25.
    Plain,
    /// In MCP 2025-11-25, the result of a request with the parameter `task` must be a task.
    Task(&'static Mutex<LocalTasks>),
    /// From MCP 2026-07-28, a request has a protocol version, and a result must have `resultType`.
    Typed,
}

impl Responder {
    pub fn new(request: &Message, local_tasks: &'static Mutex<LocalTasks>) -> Result<Self> {
        let Some(id) = request.id.clone() else {
            return Err(Error::invalid_input(
                "request-id-missing",
                "the tools/call request has no id",
            ));
        };
        let protocol_version = request
            .get_param("_meta")
            .and_then(|metadata| metadata.field("io.modelcontextprotocol/protocolVersion"));
        let format = match (protocol_version, request.get_param("task")) {
            (Some(_), _) => ResultFormat::Typed,
            (None, Some(_)) => ResultFormat::Task(local_tasks),
            (None, None) => ResultFormat::Plain,
        };
        Ok(Self { id, format })
    }

    pub fn request_id(&self) -> RequestId {
        RequestId::from_json(&self.id)
    }

    /// `result` is the JSON text of a non-empty object.
    pub fn send_result(&self, result: &str) {
        let result = match self.format {
            ResultFormat::Plain => result.to_owned(),
            ResultFormat::Task(local_tasks) => lock_mutex(local_tasks).create_task(result),
            ResultFormat::Typed => prepend_field(result, "resultType", json!("complete")),
        };
        client::send_message(format_result(&self.id, result));
    }

    /// Sends `advice` as a result with `isError`, because a JSON-RPC error may not reach the model.
    pub fn send_refusal(&self, advice: &str) {
        let result = json!({"content": [{"type": "text", "text": advice}], "isError": true});
        self.send_result(&result.to_string());
    }
}
