//! Reads the server's messages. Each line reaches the client unchanged, after the calls that it
//! concerns have handled it. An unreadable line is relayed too, since dropping it undoes no effect.

use std::io::BufReader;
use std::sync::Arc;

use idempotency_check::Json;
use idempotency_check::tools::Response;
use idempotency_check::tools::cooldown::CallNumber;

use super::client::{self, PendingLine};
use super::framing::{self, Line};
use super::inbox::Event;
use super::message::{Message, Packet, get_string};
use super::proxy::Proxy;
use super::routes::RequestKind;
use super::server::ServerOutput;
use super::threads::lock_mutex;

/// Returns when the server's output has ended.
pub fn relay_messages(proxy: &Proxy, server_output: &mut ServerOutput) {
    let mut reader = BufReader::with_capacity(framing::BUFFER_BYTES, server_output);
    while let Some(line) = framing::read_line(&mut reader) {
        match line {
            Line::Complete(line) => handle_line(proxy, &Arc::new(PendingLine(line))),
            Line::Oversized(prefix) => {
                let note = "the server's answer is too large to judge";
                report_unreadable_line(proxy, &prefix, note);
                if client::stream_line(&prefix, &mut reader).is_err() {
                    return;
                }
            }
        }
    }
}

/// The client gets `line` when the caller and every event have dropped their references to it.
fn handle_line(proxy: &Proxy, line: &Arc<PendingLine>) {
    let Ok(packet) = Packet::parse(&line.0) else {
        return report_unreadable_line(proxy, &line.0, "the server's answer cannot be read");
    };
    for message in &packet.messages {
        if let Some((number, event)) = route_message(proxy, message, line) {
            let event = match packet.ensure_unambiguous() {
                Ok(()) => event,
                Err(_) => Event::Unreadable("the server's answer can be read in two ways"),
            };
            proxy.send_event(number, event);
        }
    }
}

/// Returns the guarded call that `message` concerns, and the event for that call. A page of the
/// tool list concerns no call, and is added to `proxy.tool_list`.
fn route_message(
    proxy: &Proxy,
    message: &Message,
    line: &Arc<PendingLine>,
) -> Option<(CallNumber, Event)> {
    if message.has_method("notifications/tasks") || message.has_method("notifications/tasks/status")
    {
        return route_task_state(proxy, message.params.as_ref()?, line);
    }
    let request_kind = proxy.lock_routes().remove_request(message.response_id()?)?;
    match request_kind {
        // The error may concern the retrieval and not the tool, as when the task has expired.
        RequestKind::TaskResult(number) if message.error.is_some() => {
            let note = "the server gave an error for the task's result";
            let response = Response::unfinished(note, message.error.clone()?);
            Some((number, Event::Failure(response, Arc::clone(line))))
        }
        RequestKind::GuardedCall(number) | RequestKind::TaskResult(number) => {
            let event = match (&message.error, &message.result) {
                (Some(error), _) => {
                    Event::Failure(Response::of_error(error.clone()), Arc::clone(line))
                }
                (None, Some(result)) => Event::Result(result.clone(), Arc::clone(line)),
                (None, None) => Event::Unreadable("the server's answer has no result"),
            };
            Some((number, event))
        }
        RequestKind::TaskState => route_task_state(proxy, message.result.as_ref()?, line),
        RequestKind::ToolList => {
            lock_mutex(&proxy.tool_list).add_page(message.result.as_ref()?);
            None
        }
        RequestKind::Other => None,
    }
}

fn route_task_state(
    proxy: &Proxy,
    state: &Json,
    line: &Arc<PendingLine>,
) -> Option<(CallNumber, Event)> {
    let task_id = get_string(state, "taskId")?;
    let number = proxy.lock_routes().find_call_by_task(&task_id)?;
    let event = match &*get_string(state, "status")? {
        // In MCP 2025-11-25 the state has no `result`, and the client sends `tasks/result` later.
        "completed" => Event::Result(state.field("result")?, Arc::clone(line)),
        "failed" => Event::Failure(Response::of_error(state.clone()), Arc::clone(line)),
        "cancelled" => {
            let response = Response::unfinished("the task was cancelled", state.clone());
            Event::Failure(response, Arc::clone(line))
        }
        _ => return None,
    };
    Some((number, event))
}

/// Sends [`Event::Unreadable`] to the guarded call whose request id `line` has. The request stays
/// pending, because `line` may be a request from the server whose `method` was not recovered.
fn report_unreadable_line(proxy: &Proxy, line: &[u8], note: &'static str) {
    let id = Message::from_malformed_line(line).response_id();
    let number = id.and_then(|id| proxy.lock_routes().find_call_by_request(&id));
    if let Some(number) = number {
        proxy.send_event(number, Event::Unreadable(note));
    }
}
