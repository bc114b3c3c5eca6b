//! The life cycle of a guarded call: claim it, forward it, handle its events, and store its outcome.

use std::sync::Arc;
use std::sync::mpsc::TryRecvError;

use idempotency_check::cli::messages::warn_if_duplicate;
use idempotency_check::tools::{Ending, Response, Rule};
use idempotency_check::{Guard, Json, Outcome, Reason};

use super::claim::{Verdict, claim_request};
use super::client::PendingLine;
use super::inbox::{Event, Inbox};
use super::log::log_message;
use super::message::get_string;
use super::proxy::Proxy;
use super::request::{Continuation, Request};
use super::responder::Responder;

/// Schedules the claim for `request`, and returns without waiting for it.
pub fn start_call(proxy: &'static Proxy, inbox: Inbox, request: Request) {
    proxy.schedule_claim(move || run_call(proxy, inbox, request));
}

fn run_call(proxy: &'static Proxy, inbox: Inbox, request: Request) {
    let verdict = claim_request(proxy, &inbox, &request);
    if let Verdict::Forward(guard) = verdict {
        return ForwardedCall::start(proxy, inbox, *guard, request);
    }
    // The id is freed before the response is sent, because the client may reuse the id at once.
    let request_id = request.responder.request_id();
    proxy.lock_routes().remove_request(request_id);
    match verdict {
        Verdict::Replay(result) => request.responder.send_result(&result),
        Verdict::Refuse(advice) => request.responder.send_refusal(&advice),
        Verdict::Forward(_) | Verdict::Discard => {}
    }
    proxy.end_call(inbox.call_number);
}

/// A claimed call that was sent to the server. It occupies a thread only while it handles events,
/// and is otherwise parked in `Routes`.
struct ForwardedCall {
    proxy: &'static Proxy,
    inbox: Inbox,
    rule: &'static Rule,
    guard: Guard,
    /// The arguments of the latest request. Unlike the payload, they include ignored arguments.
    arguments: Json,
    /// `Some` while a request of the client waits for its response.
    responder: Option<Responder>,
    /// The latest result that was not final. Its task id helps an operator to reconcile the call.
    interim_result: Option<Json>,
    /// Whether the user has declined or cancelled a request for input.
    is_declined: bool,
}

impl ForwardedCall {
    /// Forwards `request`, for which `guard` holds the claim.
    fn start(proxy: &'static Proxy, inbox: Inbox, guard: Guard, request: Request) {
        let mut call = Box::new(Self {
            proxy,
            inbox,
            rule: request.call.rule(),
            guard,
            arguments: request.arguments.clone(),
            responder: None,
            interim_result: None,
            is_declined: false,
        });
        call.forward_request(request);
        call.handle_events();
    }

    fn forward_request(&mut self, request: Request) {
        self.responder = Some(request.responder);
        self.arguments = request.arguments;
        self.is_declined |= request.user_input.is_declined;
        // After a failed write, the server may still have read enough of the line to act.
        if request.server_input.write_line(&request.line).is_err() {
            self.report_unknown_outcome("the server stopped reading");
        }
    }

    /// Handles the queued events, and then ends or parks the call. The call keeps waiting after it
    /// has stored `unknown`, because a late response still counts.
    fn handle_events(mut self: Box<Self>) {
        let (proxy, number) = (self.proxy, self.inbox.call_number);
        loop {
            // The lock keeps an event from arriving between `try_recv` and `park_call`.
            let mut routes = proxy.lock_routes();
            let event = match self.inbox.events.try_recv() {
                Ok(event) => Some(event),
                Err(TryRecvError::Disconnected) => None,
                Err(TryRecvError::Empty) => {
                    return routes.park_call(number, Box::new(|| self.handle_events()));
                }
            };
            drop(routes);

            let Some(event) = event else {
                break self.handle_disconnect();
            };
            match event {
                Event::Result(result, line) => {
                    if !self.add_follow_up_route(&result) {
                        break self.handle_final_response(Response::of_mcp(result), line);
                    }
                    (self.responder, self.interim_result) = (None, Some(result));
                    // Dropping `line` sends the interim result to the client. The route of the
                    // client's follow-up request must exist by then.
                    drop(line);
                }
                Event::Failure(response, line) => break self.handle_final_response(response, line),
                Event::Continued(request) if self.holds_claim() => self.forward_request(*request),
                Event::Continued(request) => return start_call(proxy, self.inbox, *request),
                Event::Declined => self.is_declined = true,
                Event::Cancelled => {
                    self.responder = None;
                    self.report_unknown_outcome("the client cancelled the call");
                }
                Event::Unreadable(note) => {
                    self.responder = None;
                    self.report_unknown_outcome(note);
                }
            }
        }
        proxy.end_call(number);
    }

    /// If `result` is a task or a request for input, routes the follow-up messages to this call.
    /// Returns false if `result` is final.
    fn add_follow_up_route(&self, result: &Json) -> bool {
        let number = self.inbox.call_number;
        let task_id = match get_string(result, "resultType").as_deref() {
            Some("input_required") => {
                let envelope = self.guard.envelope();
                let continuation = Continuation {
                    rule_name: self.rule.name(),
                    operation_id: envelope.id().clone(),
                    payload_hash: envelope.payload_hash().clone(),
                    request_state: get_string(result, "requestState"),
                };
                self.proxy
                    .lock_routes()
                    .add_continuation(continuation, number);
                return true;
            }
            Some("task") => get_string(result, "taskId"),
            // MCP 2025-11-25 has no `resultType`, and nests the id in `task`.
            _ => result
                .field("task")
                .and_then(|task| get_string(&task, "taskId")),
        };
        let Some(task_id) = task_id else {
            return false;
        };
        self.proxy.lock_routes().add_task(task_id, number);
        true
    }

    /// Whether the claimed attempt still has no outcome. An operator may have resolved the attempt
    /// while the client collected the user's input.
    fn holds_claim(&self) -> bool {
        let claimed_attempt = self.guard.answer().and_then(|answer| answer.attempt);
        self.proxy
            .open_journal()
            .and_then(|journal| journal.check(self.guard.envelope()))
            .is_ok_and(|answer| {
                answer.reason == Reason::NoOutcome && answer.attempt == claimed_attempt
            })
    }

    /// Stores the outcome, and then writes `line` to the client, even if storing has failed.
    fn handle_final_response(&mut self, mut response: Response, line: Arc<PendingLine>) {
        if self.is_declined && response.ending == Ending::Returned {
            response.ending = Ending::Failed("the user declined or cancelled a request for input");
        }
        let outcome = self.rule.judge(&self.arguments, &response);
        let id = self.guard.envelope().id();
        if let Some(hint) = self.rule.hint(id, &response, &outcome) {
            log_message(hint);
        }
        self.store_outcome(&outcome);
        drop(line);
    }

    fn handle_disconnect(&mut self) {
        if self.proxy.has_surviving_child() {
            // No outcome is stored, so that the surviving child blocks a release while it runs.
            self.refuse_pending_request();
        } else {
            self.report_unknown_outcome("the server exited before it responded");
        }
    }

    /// Stores `unknown` unless the call already has an outcome, and responds to a pending request.
    fn report_unknown_outcome(&mut self, note: &'static str) {
        if self.guard.is_running() {
            let outcome = match self.interim_result.take() {
                Some(result) => {
                    let response = Response::unfinished(note, result);
                    self.rule.judge(&self.arguments, &response)
                }
                None => Outcome::unknown(note),
            };
            self.store_outcome(&outcome);
        }
        self.refuse_pending_request();
    }

    fn refuse_pending_request(&mut self) {
        if let Some(responder) = self.responder.take() {
            responder.send_refusal(&self.guard.advice());
        }
    }

    fn store_outcome(&mut self, outcome: &Outcome) {
        let number = self.inbox.call_number;
        self.proxy.cooldowns.observe_outcome(number, outcome);
        let stored = self.guard.finish(outcome);
        let id = self.guard.envelope().id();
        match (stored, self.proxy.open_journal()) {
            (Ok(stored), Ok(journal)) => warn_if_duplicate(journal, id, &stored),
            (Err(error), _) | (_, Err(error)) => {
                log_message(format_args!(
                    "the outcome of {id} is not stored yet: {error}"
                ));
            }
        }
    }
}
