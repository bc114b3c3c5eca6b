//! Reads the client's messages. A guarded call is claimed first, and other messages are forwarded.

use std::io::{self, BufReader};

use idempotency_check::tools::cooldown::CallNumber;
use idempotency_check::{Error, Result};

use super::admission::GuardedCall;
use super::client;
use super::framing::{self, Line};
use super::inbox::Event;
use super::log::log_message;
use super::message::{ErrorCode, Message, Packet, RequestId, format_error};
use super::proxy::Proxy;
use super::responder::Responder;
use super::routes::RequestKind;
use super::server::ServerInput;
use super::threads::lock_mutex;

/// Returns when the client closes the proxy's standard input.
pub fn relay_messages(proxy: &'static Proxy, server_input: ServerInput) {
    let mut input = BufReader::with_capacity(framing::BUFFER_BYTES, io::stdin());
    while let Some(line) = framing::read_line(&mut input) {
        match line {
            Line::Complete(line) if line.trim_ascii().is_empty() => {
                forward_line(&server_input, &line);
            }
            Line::Complete(line) => match Packet::parse(&line) {
                Ok(packet) => handle_packet(proxy, &packet, line, &server_input)
                    .unwrap_or_else(|error| reject_packet(&packet, &error)),
                Err(error) => reject_unreadable_line(&line, &error),
            },
            Line::Oversized(prefix) => {
                let error = Error::invalid_input("too-large", "the message is larger than 64 MiB");
                reject_unreadable_line(&prefix, &error);
                if framing::read_remainder(&mut input, |_| {}).is_err() {
                    return;
                }
            }
        }
    }
}

/// `packet` was parsed from `line`. After an error, nothing was sent to the server or the client.
fn handle_packet(
    proxy: &'static Proxy,
    packet: &Packet,
    line: Vec<u8>,
    server_input: &ServerInput,
) -> Result<()> {
    packet.ensure_unambiguous()?;
    for message in &packet.messages {
        let local_response = lock_mutex(&proxy.local_tasks).build_response(message);
        match (GuardedCall::from_message(proxy, message), local_response) {
            (Ok(None), None) => continue,
            (Err(error), _) if packet.is_batch() => return Err(error),
            _ if packet.is_batch() => {
                return Err(Error::invalid_input(
                    "guarded-call-in-batch",
                    "the batch contains a guarded call, which needs a message of its own",
                ));
            }
            (_, Some(response)) => client::send_message(response),
            (Err(error), _) => {
                Responder::new(message, &proxy.local_tasks)?.send_refusal(&error.advice());
            }
            (Ok(Some(call)), _) => call.admit(proxy, message, line, server_input)?,
        }
        return Ok(());
    }
    // The routes are updated first, because the server may respond as soon as it has the line.
    for message in &packet.messages {
        update_routes(proxy, message)?;
    }
    forward_line(server_input, &line);
    Ok(())
}

/// Applies the effects that an unguarded `message` has on the routes and on guarded calls.
fn update_routes(proxy: &Proxy, message: &Message) -> Result<()> {
    if let Some(id) = message.request_id() {
        let kind = classify_request(proxy, message);
        if message.has_method("tasks/update")
            && message.declines_input()
            && let Some(number) = find_task_owner(proxy, message)
        {
            proxy.send_event(number, Event::Declined);
        }
        proxy.lock_routes().add_request(id, kind)?;
    } else if message.has_method("notifications/cancelled") {
        if let Some(id) = message.get_param("requestId") {
            cancel_request(proxy, RequestId::from_json(&id));
        }
    } else if message.declines_input() {
        // The server's request for input names no call, so the decline applies to every call.
        let parked_calls = proxy.lock_routes().broadcast_decline();
        proxy.resume_calls(parked_calls);
    }
    Ok(())
}

fn classify_request(proxy: &Proxy, request: &Message) -> RequestKind {
    match request.method.as_deref() {
        Some("tools/list") => RequestKind::ToolList,
        Some("tasks/get" | "tasks/cancel") => RequestKind::TaskState,
        Some("tasks/result") => {
            find_task_owner(proxy, request).map_or(RequestKind::Other, RequestKind::TaskResult)
        }
        _ => RequestKind::Other,
    }
}

/// Finds the guarded call whose task `request` names.
fn find_task_owner(proxy: &Proxy, request: &Message) -> Option<CallNumber> {
    let task_id = request.get_param("taskId")?.string()?;
    proxy.lock_routes().find_call_by_task(&task_id)
}

fn cancel_request(proxy: &Proxy, id: RequestId) {
    // The cooldown starts here, and not on the call's thread, because the client's next message may
    // be the retry of the cancelled call.
    proxy.cooldowns.observe_cancellation(id.as_str());
    let parked_calls = proxy.lock_routes().cancel_request(id);
    proxy.resume_calls(parked_calls);
}

fn forward_line(server_input: &ServerInput, line: &[u8]) {
    // A write fails only if the server is exiting, and the proxy then exits too.
    let _ = server_input.write_line(line);
}

/// Responds to each request in `packet` with `error`. Notifications and responses are discarded.
fn reject_packet(packet: &Packet, error: &Error) {
    log_rejection(error);
    let messages = packet.messages.iter();
    let responses: Vec<_> = messages
        .filter(|message| message.request_id().is_some())
        .map(|request| {
            format_error(
                request.id.as_ref(),
                ErrorCode::InvalidRequest,
                &error.advice(),
            )
        })
        .collect();
    match responses.join(",") {
        responses if responses.is_empty() => {}
        responses if packet.is_batch() => client::send_message(format_args!("[{responses}]")),
        response => client::send_message(response),
    }
}

fn reject_unreadable_line(line: &[u8], error: &Error) {
    log_rejection(error);
    // Only a request's id is echoed. A response has an id that the server chose, which the client
    // could mistake for the id of its own request.
    let message = Message::from_malformed_line(line);
    let id = message.method.and(message.id);
    client::send_message(format_error(
        id.as_ref(),
        ErrorCode::ParseError,
        &error.advice(),
    ));
}

fn log_rejection(error: &Error) {
    log_message(format_args!("rejected a client message: {error}"));
}
