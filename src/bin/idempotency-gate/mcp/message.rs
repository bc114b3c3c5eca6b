//! Parses the fields of JSON-RPC messages that the proxy needs, and formats its responses.

use std::fmt::Display;

use idempotency_check::{Error, Json, Result};
use serde_json::json;

/// The content of one line: a message, or a batch of messages.
pub struct Packet {
    json: Json,
    pub messages: Vec<Message>,
}

/// A request, a notification or a response. A field that is `null` counts as missing.
#[derive(Default)]
pub struct Message {
    pub id: Option<Json>,
    /// `None` in a response.
    pub method: Option<String>,
    pub params: Option<Json>,
    pub result: Option<Json>,
    pub error: Option<Json>,
}

/// A normalized request id. As in the MCP SDKs, `7`, `7.0` and `"7"` are equal.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RequestId(String);

/// The error codes that JSON-RPC defines.
#[derive(Clone, Copy)]
pub enum ErrorCode {
    ParseError = -32700,
    InvalidRequest = -32600,
    MethodNotFound = -32601,
    InvalidParams = -32602,
}

impl Packet {
    pub fn parse(line: &[u8]) -> Result<Self> {
        let json = Json::parse("the message", line)?;
        let messages = if json.is_array() {
            Result::from_iter(json.items().map(|item| Message::from_json(&item)))?
        } else {
            vec![Message::from_json(&json)?]
        };
        Ok(Self { json, messages })
    }

    pub fn is_batch(&self) -> bool {
        self.json.is_array()
    }

    /// Fails if the recipient's parser may read the packet differently from the proxy's parser.
    pub fn ensure_unambiguous(&self) -> Result<()> {
        // The Python SDK treats a carriage return as the end of a line.
        if self.json.as_str().contains('\r') {
            return Err(Error::invalid_input(
                "message-line-break",
                "the message contains a carriage return",
            ));
        }
        match self.json.repeated_key() {
            Some(key) => Err(Error::invalid_input(
                "duplicate-key",
                format_args!(r#"the key "{key:.100}" occurs twice in the message"#),
            )),
            None => Ok(()),
        }
    }
}

impl Message {
    fn from_json(json: &Json) -> Result<Self> {
        if !json.is_object() {
            return Err(Error::invalid_input(
                "message-not-object",
                "the message is not a JSON object",
            ));
        }
        let mut message = Self::default();
        for (key, value) in json.fields().filter(|(_, value)| !value.is_null()) {
            match &*key {
                "id" => message.id = Some(value),
                "method" => {
                    let method = value.string();
                    message.method = Some(method.ok_or_else(|| {
                        Error::invalid_input("not-a-string", "the message's method is not a string")
                    })?);
                }
                "params" => message.params = Some(value),
                "result" => message.result = Some(value),
                "error" => message.error = Some(value),
                _ => {}
            }
        }
        Ok(message)
    }

    /// Recovers `id` and `method`, if they precede the syntax error or the truncation in `line`.
    pub fn from_malformed_line(line: &[u8]) -> Self {
        Self {
            id: Json::salvage(line, "id"),
            method: Json::salvage(line, "method").and_then(|method| method.string()),
            ..Self::default()
        }
    }

    pub fn has_method(&self, method: &str) -> bool {
        self.method.as_deref() == Some(method)
    }

    /// The message's id, if the message is a request.
    pub fn request_id(&self) -> Option<RequestId> {
        let id = self.id.as_ref().filter(|_| self.method.is_some());
        id.map(RequestId::from_json)
    }

    /// The message's id, if the message is a response.
    pub fn response_id(&self) -> Option<RequestId> {
        let id = self.id.as_ref().filter(|_| self.method.is_none());
        id.map(RequestId::from_json)
    }

    /// Whether the message responds to a request for input with an `action` other than `accept`.
    pub fn declines_input(&self) -> bool {
        let is_decline = |response: &Json| {
            get_string(response, "action").is_some_and(|action| action != "accept")
        };
        let has_decline = |responses: Json| {
            responses
                .fields()
                .any(|(_, response)| is_decline(&response))
        };
        self.result.as_ref().is_some_and(is_decline)
            || self.get_param("inputResponses").is_some_and(has_decline)
    }

    /// Returns the field `key` of `params`, unless that field is missing or `null`.
    pub fn get_param(&self, key: &str) -> Option<Json> {
        let value = self.params.as_ref()?.field(key);
        value.filter(|value| !value.is_null())
    }
}

impl RequestId {
    pub fn from_json(id: &Json) -> Self {
        let text = id.as_str();
        Self(match (id.string(), text.parse::<f64>()) {
            (Some(string), _) => string,
            // An integer keeps its text, because `f64` would round a large one.
            (_, Ok(number)) if text.contains(['.', 'e', 'E']) => number.to_string(),
            _ => text.to_owned(),
        })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Formats a successful response. `result` displays as JSON text.
pub fn format_result(id: &Json, result: impl Display) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#)
}

/// Formats an error response. `id` is `None` if the request's id is unknown.
pub fn format_error(id: Option<&Json>, code: ErrorCode, message: &str) -> String {
    let id = id.map_or("null", Json::as_str);
    let error = json!({"code": code as i32, "message": message});
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#)
}

/// Returns the field `key` of `object`, if that field is a string.
pub fn get_string(object: &Json, key: &str) -> Option<String> {
    object.field(key)?.string()
}

/// Adds a first field to `object`, which is the JSON text of a non-empty object.
pub fn prepend_field(object: &str, key: &str, value: impl Display) -> String {
    let fields = object.strip_prefix('{').unwrap_or(object);
    format!(r#"{{"{key}":{value},{fields}"#)
}
