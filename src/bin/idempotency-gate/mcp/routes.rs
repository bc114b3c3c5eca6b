//! The routing table, which maps request ids, task ids and continuations to guarded calls.
//!
//! The table is passive: it runs no call and does no I/O. A method that gives a parked call work
//! to do returns that call, and the caller passes it to `Proxy::resume_calls` after unlocking.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::mpsc::{SendError, Sender};

use idempotency_check::tools::cooldown::CallNumber;
use idempotency_check::{Error, Job, Result};

use super::inbox::{ActiveCalls, Event, Inbox};
use super::message::RequestId;
use super::request::{Continuation, Request};

/// A server rarely responds to a cancelled request, so only the latest ones keep their routes.
const MAX_CANCELLED_REQUESTS: usize = 256;

/// A forwarded call that waits for an event without a thread. Running the job resumes the call.
pub type ParkedCall = Job;

/// The kind of a client's request, which determines how its response is routed.
pub enum RequestKind {
    /// `tools/call` of a guarded tool.
    GuardedCall(CallNumber),
    /// `tasks/result` for the task of a guarded call.
    TaskResult(CallNumber),
    /// `tasks/get` or `tasks/cancel`.
    TaskState,
    /// `tools/list`.
    ToolList,
    Other,
}

/// The call to which a guarded request belongs.
pub enum Admission {
    NewCall(Inbox),
    Continuation(CallNumber),
}

pub struct Routes {
    /// The client's requests without a response, oldest first. Unguarded requests are included, so
    /// that no response of theirs is mistaken for that of a guarded call.
    pending_requests: HashMap<RequestId, VecDeque<RequestKind>>,
    /// The pending requests that the client has cancelled, oldest first.
    cancelled_requests: VecDeque<RequestId>,
    tasks: HashMap<String, CallNumber>,
    continuations: Vec<(Continuation, CallNumber)>,
    /// The only sender of each inbox, so removing an entry disconnects the inbox.
    event_senders: HashMap<CallNumber, Sender<Event>>,
    parked_calls: HashMap<CallNumber, ParkedCall>,
    call_count: u64,
    /// `None` after [`Self::close`].
    active_calls: Option<ActiveCalls>,
}

impl Default for Routes {
    fn default() -> Self {
        Self {
            pending_requests: HashMap::new(),
            cancelled_requests: VecDeque::new(),
            tasks: HashMap::new(),
            continuations: Vec::new(),
            event_senders: HashMap::new(),
            parked_calls: HashMap::new(),
            call_count: 0,
            active_calls: Some(ActiveCalls::new()),
        }
    }
}

impl Routes {
    /// Registers a pending request. Fails if `id` is in use and either request belongs to a guarded
    /// call, because that call could then get the other request's response.
    pub fn add_request(&mut self, id: RequestId, kind: RequestKind) -> Result<()> {
        let requests = self.pending_requests.entry(id).or_default();
        if let Some(earlier_kind) = requests.front()
            && (earlier_kind.is_guarded() || kind.is_guarded())
        {
            return Err(Error::invalid_input(
                "request-id-in-use",
                "an earlier request with the same id is still pending",
            ));
        }
        requests.push_back(kind);
        Ok(())
    }

    /// Removes a request that has got its response, or will get none from the server.
    pub fn remove_request(&mut self, id: RequestId) -> Option<RequestKind> {
        self.cancelled_requests.retain(|cancelled| *cancelled != id);
        let Entry::Occupied(mut entry) = self.pending_requests.entry(id) else {
            return None;
        };
        let kind = entry.get_mut().pop_front();
        if entry.get().is_empty() {
            entry.remove();
        }
        kind
    }

    /// Marks the request `id` as cancelled, and sends [`Event::Cancelled`] to its guarded call. The
    /// request stays pending, because a late response still counts.
    #[must_use = "the calls must be resumed"]
    pub fn cancel_request(&mut self, id: RequestId) -> Vec<ParkedCall> {
        let cancelled_call = self.find_call_by_request(&id);
        if self.pending_requests.contains_key(&id) && !self.cancelled_requests.contains(&id) {
            self.cancelled_requests.push_back(id);
        }
        let mut calls = Vec::new();
        if self.cancelled_requests.len() > MAX_CANCELLED_REQUESTS
            && let Some(oldest_id) = self.cancelled_requests.pop_front()
            && let Some(RequestKind::GuardedCall(evicted_call)) = self.remove_request(oldest_id)
        {
            calls.extend(self.remove_call(evicted_call));
        }
        if let Some(number) = cancelled_call
            && let Ok(parked_call) = self.deliver_event(number, Event::Cancelled)
        {
            calls.extend(parked_call);
        }
        calls
    }

    /// Assigns a guarded `request` to the call that it continues, or else to a new call.
    pub fn admit_request(&mut self, request: &Request) -> Result<Admission> {
        let request_id = request.responder.request_id();
        let mut continuations = self.continuations.iter();
        if let Some(index) = continuations.position(|(expected, _)| expected.matches(request)) {
            let (_, number) = self.continuations[index];
            self.add_request(request_id, RequestKind::GuardedCall(number))?;
            // A continuation is valid once, because a server would act again on a replayed one.
            self.continuations.swap_remove(index);
            return Ok(Admission::Continuation(number));
        }
        let Some(active_calls) = &self.active_calls else {
            return Err(Error::invalid_input(
                "server-exited",
                "the server has exited",
            ));
        };
        let number = CallNumber(self.call_count);
        let (sender, inbox) = active_calls.create_inbox(number);
        self.add_request(request_id, RequestKind::GuardedCall(number))?;
        self.event_senders.insert(number, sender);
        self.call_count += 1;
        Ok(Admission::NewCall(inbox))
    }

    pub fn add_task(&mut self, task_id: String, number: CallNumber) {
        self.tasks.insert(task_id, number);
    }

    pub fn add_continuation(&mut self, continuation: Continuation, number: CallNumber) {
        self.continuations.push((continuation, number));
    }

    pub fn find_call_by_request(&self, id: &RequestId) -> Option<CallNumber> {
        match self.pending_requests.get(id)?.front()? {
            RequestKind::GuardedCall(number) => Some(*number),
            _ => None,
        }
    }

    pub fn find_call_by_task(&self, task_id: &str) -> Option<CallNumber> {
        self.tasks.get(task_id).copied()
    }

    /// Queues `event` in the inbox of the call `number`, and returns that call if it was parked.
    /// If the call has ended, the error is `event`, which must be dropped after unlocking.
    pub fn deliver_event(
        &mut self,
        number: CallNumber,
        event: Event,
    ) -> Result<Option<ParkedCall>, Event> {
        let Some(sender) = self.event_senders.get(&number) else {
            return Err(event);
        };
        sender.send(event).map_err(|SendError(event)| event)?;
        Ok(self.parked_calls.remove(&number))
    }

    /// Sends [`Event::Declined`] to every call.
    #[must_use = "the calls must be resumed"]
    pub fn broadcast_decline(&mut self) -> Vec<ParkedCall> {
        for sender in self.event_senders.values() {
            let _ = sender.send(Event::Declined);
        }
        self.take_parked_calls()
    }

    /// Stores `call` until its inbox gets an event or disconnects. Both happen only under the lock
    /// of this table, so the caller must find the inbox empty and park under one hold of that lock.
    pub fn park_call(&mut self, number: CallNumber, call: ParkedCall) {
        self.parked_calls.insert(number, call);
    }

    /// Removes the routes of the call `number`, and disconnects its inbox.
    #[must_use = "the call must be resumed"]
    pub fn remove_call(&mut self, number: CallNumber) -> Option<ParkedCall> {
        self.event_senders.remove(&number);
        self.tasks.retain(|_, owner| *owner != number);
        self.continuations.retain(|(_, owner)| *owner != number);
        self.parked_calls.remove(&number)
    }

    /// Disconnects every inbox, and admits no further call. Returns the calls to resume, and the
    /// wait group unless the table was closed before.
    #[must_use = "the calls must be resumed"]
    pub fn close(&mut self) -> (Vec<ParkedCall>, Option<ActiveCalls>) {
        self.event_senders.clear();
        self.continuations.clear();
        (self.take_parked_calls(), self.active_calls.take())
    }

    fn take_parked_calls(&mut self) -> Vec<ParkedCall> {
        self.parked_calls.drain().map(|(_, call)| call).collect()
    }
}

impl RequestKind {
    fn is_guarded(&self) -> bool {
        matches!(self, Self::GuardedCall(_) | Self::TaskResult(_))
    }
}
