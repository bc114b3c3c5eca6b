//! The events that the two reader threads send to a guarded call.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use idempotency_check::Json;
use idempotency_check::tools::Response;
use idempotency_check::tools::cooldown::CallNumber;

use super::client::PendingLine;
use super::request::Request;

pub enum Event {
    /// The server returned a result, which may be an interim result.
    Result(Json, Arc<PendingLine>),
    /// The server returned an error, or the call's task failed or was cancelled.
    Failure(Response, Arc<PendingLine>),
    /// The server's response cannot be classified. The text is the note for the outcome.
    Unreadable(&'static str),
    /// The client cancelled the call.
    Cancelled,
    /// The user declined or cancelled a request for input.
    Declined,
    /// The client sent the input that the server had requested.
    Continued(Box<Request>),
}

/// The receiving end of a call's events. The proxy does not exit while an inbox exists.
pub struct Inbox {
    pub call_number: CallNumber,
    /// Disconnects when the server's output ends, or when `Routes` evicts the call.
    pub events: Receiver<Event>,
    /// Declared after `events`, so that unread lines are written before the proxy may exit.
    _liveness_token: Sender<Infallible>,
}

/// A wait group that counts the existing inboxes. No message is ever sent on its channel.
pub struct ActiveCalls {
    liveness_token: Sender<Infallible>,
    all_threads_ended: Receiver<Infallible>,
}

impl ActiveCalls {
    pub fn new() -> Self {
        let (liveness_token, all_threads_ended) = mpsc::channel();
        Self {
            liveness_token,
            all_threads_ended,
        }
    }

    pub fn create_inbox(&self, call_number: CallNumber) -> (Sender<Event>, Inbox) {
        let (sender, events) = mpsc::channel();
        let inbox = Inbox {
            call_number,
            events,
            _liveness_token: self.liveness_token.clone(),
        };
        (sender, inbox)
    }

    /// Blocks until every inbox has been dropped.
    pub fn wait_until_ended(self) {
        drop(self.liveness_token);
        let Err(_) = self.all_threads_ended.recv();
    }
}
