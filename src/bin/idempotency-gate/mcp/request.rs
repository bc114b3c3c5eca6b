//! A `tools/call` request for a guarded tool, before it is forwarded.

use std::sync::Arc;

use idempotency_check::tools::ToolCall;
use idempotency_check::{Json, OperationId, PayloadHash};

use super::message::Message;
use super::responder::Responder;
use super::server::ServerInput;
use super::tool_list::Tool;

pub struct Request {
    pub responder: Responder,
    pub call: ToolCall<'static>,
    pub arguments: Json,
    /// `None` if the server has not listed the tool.
    pub tool: Option<Arc<Tool>>,
    /// Describes how `arguments` violate the tool's input schema, if they do.
    pub schema_violations: Option<String>,
    pub user_input: UserInput,
    /// The bytes that the client sent, which are forwarded unchanged.
    pub line: Vec<u8>,
    pub server_input: ServerInput,
}

/// The parameters with which a request responds to an `input_required` result.
pub struct UserInput {
    request_state: Option<String>,
    has_input_responses: bool,
    pub is_declined: bool,
}

/// Identifies the one request that may reuse a call's claim after an `input_required` result.
pub struct Continuation {
    pub rule_name: &'static str,
    pub operation_id: OperationId,
    pub payload_hash: PayloadHash,
    pub request_state: Option<String>,
}

impl UserInput {
    pub fn from_request(request: &Message) -> Self {
        Self {
            request_state: request
                .get_param("requestState")
                .and_then(|state| state.string()),
            has_input_responses: request.get_param("inputResponses").is_some(),
            is_declined: request.declines_input(),
        }
    }
}

impl Continuation {
    pub fn matches(&self, request: &Request) -> bool {
        let (envelope, input) = (request.call.envelope(), &request.user_input);
        let is_same_call = self.rule_name == request.call.rule().name()
            && self.operation_id == *envelope.id()
            && self.payload_hash == *envelope.payload_hash();
        let is_plain_retry = input.request_state.is_none() && !input.has_input_responses;
        is_same_call && self.request_state == input.request_state && !is_plain_retry
    }
}
