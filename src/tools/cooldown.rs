//! Blocks reworded retries. An LLM that rewords a hashed argument gives its retry a new operation
//! id, so the journal alone would let the retry run.
//!
//! The proxy reports what happens to each call, and this file holds the whole policy:
//!
//! - A cooldown **starts** when a call is cancelled, gets an unreadable response, has an outcome
//!   other than a success, or finds its operation in doubt.
//! - A cooldown **applies** to the other calls of the same tool whose ids differ only in the last
//!   hash.
//! - A cooldown **ends** after `COOLDOWN_DURATION`, or when its operation is released. A late
//!   success does not end it.

#![allow(missing_docs, reason = "only the proxy uses this module")]

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::call::ToolCall;
use crate::{Answer, Decision, Envelope, Guard, Journal, OperationId, Outcome, Result, Status};

const COOLDOWN_DURATION: Duration = Duration::from_secs(10 * 60);
/// The minimum time between two scans for expired cooldowns.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(60);
/// A cancellation that arrives this soon after a call's end may have raced with the response. The
/// client has then ignored the response, so the cancellation still starts a cooldown.
const CANCELLATION_RACE_WINDOW: Duration = Duration::from_secs(10);

/// Identifies one call within a proxy.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct CallNumber(pub u64);

/// How to respond to a call that a cooldown blocks.
pub enum CooldownVerdict {
    /// The journal blocks the call too. Its answer takes precedence, since it may hold a receipt.
    StoredAnswer(Box<Answer>),
    /// The advice for the model.
    Refusal(String),
}

/// The cooldowns of one proxy. The mutex is never held during I/O.
#[derive(Default)]
pub struct Cooldowns(Mutex<State>);

#[derive(Default)]
struct State {
    cooldowns: BTreeMap<RetryGroupKey, Cooldown>,
    last_cleanup: Option<Instant>,
    active_calls: HashMap<CallNumber, ActiveCall>,
    /// Oldest first.
    ended_calls: VecDeque<EndedCall>,
}

/// An operation id that contains a hash. Keys sort by `stem`, so rewordings are adjacent.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct RetryGroupKey {
    /// The value of [`ToolCall::stem`].
    stem: u64,
    /// `None` only in the lower bound of a range query.
    id: Option<OperationId>,
}

struct Cooldown {
    started_by: CallNumber,
    started_at: Instant,
}

struct ActiveCall {
    /// The id of the client's latest request for the call.
    request_id: String,
    /// `None` if the operation id contains no hash. Such a call never starts a cooldown.
    key: Option<RetryGroupKey>,
}

struct EndedCall {
    number: CallNumber,
    request_id: String,
    key: RetryGroupKey,
    ended_at: Instant,
}

impl Cooldowns {
    /// Tracks a new call until [`Self::observe_end`].
    pub fn observe_request(&self, number: CallNumber, request_id: &str, call: &ToolCall) {
        let call = ActiveCall {
            request_id: request_id.into(),
            key: RetryGroupKey::from_call(call),
        };
        self.lock().active_calls.insert(number, call);
    }

    /// Reports that the request `request_id` continues the call `number`.
    pub fn observe_continuation(&self, number: CallNumber, request_id: &str) {
        if let Some(call) = self.lock().active_calls.get_mut(&number) {
            call.request_id = request_id.into();
        }
    }

    /// Reports a cancellation. Call this before reading the client's next message, which may be
    /// the retry.
    pub fn observe_cancellation(&self, request_id: &str) {
        let mut state = self.lock();
        if let Some((key, number)) = state.find_call_by_request(request_id) {
            state.start_cooldown(key, number, Instant::now());
        }
    }

    /// Reports a response that cannot be classified. Call this before the client gets the response.
    pub fn observe_unreadable_response(&self, number: CallNumber) {
        self.lock().start_cooldown_for_call(number);
    }

    /// Reports the result of the call's claim, which `guard` holds.
    pub fn observe_claim(&self, number: CallNumber, guard: &Guard) {
        if guard.is_running() {
            self.lock().end_cooldown_of_earlier_call(number);
        } else if guard.answer().is_some_and(Answer::is_idle_in_doubt) {
            // The in-doubt attempt may belong to another proxy, or to one that has exited.
            self.lock().start_cooldown_for_call(number);
        }
    }

    /// Reports an outcome that is about to be stored.
    pub fn observe_outcome(&self, number: CallNumber, outcome: &Outcome) {
        // `not-applied` starts a cooldown too, because its write may fail. `check_call` ends that
        // cooldown once the journal has the release.
        if outcome.status() != Status::Succeeded {
            self.lock().start_cooldown_for_call(number);
        }
    }

    /// Reports that the proxy has finished with the call.
    pub fn observe_end(&self, number: CallNumber) {
        let mut state = self.lock();
        let expired_count = state.ended_calls.partition_point(|call| !call.is_recent());
        state.ended_calls.drain(..expired_count);
        if let Some(ActiveCall { request_id, key }) = state.active_calls.remove(&number)
            && let Some(key) = key
        {
            state.ended_calls.push_back(EndedCall {
                number,
                request_id,
                key,
                ended_at: Instant::now(),
            });
        }
    }

    /// Returns `None` if no cooldown applies to `call`, which may then be claimed.
    pub fn check_call(
        &self,
        call: &ToolCall,
        journal: &Journal,
    ) -> Result<Option<CooldownVerdict>> {
        let Some(key) = RetryGroupKey::from_call(call) else {
            return Ok(None);
        };
        let Some(original_id) = self.find_unreleased_original(&key, journal)? else {
            return Ok(None);
        };
        Ok(Some(match call.stored_answer(journal)? {
            Some(answer) => CooldownVerdict::StoredAnswer(answer.into()),
            None => CooldownVerdict::Refusal(format_advice(&original_id)),
        }))
    }

    /// Returns the id of an operation in cooldown of which `key` may be a rewording. Ends the
    /// cooldown of each released operation that the search visits.
    fn find_unreleased_original(
        &self,
        key: &RetryGroupKey,
        journal: &Journal,
    ) -> Result<Option<OperationId>> {
        let originals = self.lock().list_originals(key, Instant::now());
        for (original, started_by) in originals {
            let Some(id) = original.id.clone() else {
                continue;
            };
            // The payload is irrelevant: only a new or released operation gets `execute`.
            let answer = journal.check(&Envelope::seal(id.clone(), "null")?)?;
            if answer.decision != Decision::Execute {
                return Ok(Some(id));
            }
            // Another call may have restarted the cooldown while the journal was being read.
            let is_unchanged = |cooldown: &Cooldown| cooldown.started_by == started_by;
            let cooldowns = &mut self.lock().cooldowns;
            if cooldowns.get(&original).is_some_and(is_unchanged) {
                cooldowns.remove(&original);
            }
        }
        Ok(None)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn start_cooldown(&mut self, key: RetryGroupKey, started_by: CallNumber, now: Instant) {
        let is_cleanup_due = |last_cleanup| now - last_cleanup >= CLEANUP_INTERVAL;
        if self.last_cleanup.is_none_or(is_cleanup_due) {
            self.cooldowns.retain(|_, cooldown| cooldown.is_active(now));
            self.last_cleanup = Some(now);
        }
        let cooldown = Cooldown {
            started_by,
            started_at: now,
        };
        self.cooldowns.insert(key, cooldown);
    }

    fn start_cooldown_for_call(&mut self, number: CallNumber) {
        if let Some(key) = self.get_key(number) {
            self.start_cooldown(key, number, Instant::now());
        }
    }

    /// A granted claim proves that the earlier attempt with the same id was released. A cooldown
    /// that the call `number` has started itself, by being cancelled, stays.
    fn end_cooldown_of_earlier_call(&mut self, number: CallNumber) {
        if let Some(key) = self.get_key(number)
            && let Some(cooldown) = self.cooldowns.get(&key)
            && cooldown.started_by != number
        {
            self.cooldowns.remove(&key);
        }
    }

    fn get_key(&self, number: CallNumber) -> Option<RetryGroupKey> {
        self.active_calls.get(&number)?.key.clone()
    }

    /// Searches the active calls, and then those that ended within `CANCELLATION_RACE_WINDOW`.
    fn find_call_by_request(&self, request_id: &str) -> Option<(RetryGroupKey, CallNumber)> {
        let mut active_calls = self.active_calls.iter();
        if let Some((&number, call)) = active_calls.find(|(_, call)| call.request_id == request_id)
        {
            return Some((call.key.clone()?, number));
        }
        let mut ended_calls = self.ended_calls.iter();
        let call = ended_calls.rfind(|call| call.request_id == request_id)?;
        call.is_recent().then(|| (call.key.clone(), call.number))
    }

    /// Lists the active cooldowns that have the stem of `key` and another id.
    fn list_originals(
        &self,
        key: &RetryGroupKey,
        now: Instant,
    ) -> Vec<(RetryGroupKey, CallNumber)> {
        let stem = key.stem;
        self.cooldowns
            .range(RetryGroupKey { stem, id: None }..)
            .take_while(|(original, _)| original.stem == stem)
            .filter(|(original, cooldown)| *original != key && cooldown.is_active(now))
            .map(|(original, cooldown)| (original.clone(), cooldown.started_by))
            .collect()
    }
}

impl RetryGroupKey {
    fn from_call(call: &ToolCall) -> Option<Self> {
        Some(Self {
            stem: call.stem()?,
            id: Some(call.envelope().id().clone()),
        })
    }
}

impl Cooldown {
    fn is_active(&self, now: Instant) -> bool {
        now - self.started_at < COOLDOWN_DURATION
    }
}

impl EndedCall {
    fn is_recent(&self) -> bool {
        self.ended_at.elapsed() < CANCELLATION_RACE_WINDOW
    }
}

fn format_advice(original_id: &OperationId) -> String {
    format!(
        "Not run (reworded): this call differs only in its wording from the action {original_id}, \
         which was cancelled or left in doubt, and may have taken effect. Nothing was sent now. \
         Do not retry it or do it another way. Stop and tell the user, who must check what happened."
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cooldown_expires_after_ten_minutes_and_is_then_removed() {
        let build_key = |id: &str| RetryGroupKey {
            stem: 1,
            id: id.parse().ok(),
        };
        let (mut state, start) = (State::default(), Instant::now());
        let expiry = start + Duration::from_secs(600);
        let before_expiry = start + Duration::from_secs(599);
        state.start_cooldown(build_key("a"), CallNumber(0), start);
        assert_eq!(
            state.list_originals(&build_key("b"), before_expiry).len(),
            1
        );
        assert_eq!(state.list_originals(&build_key("b"), expiry).len(), 0);
        state.start_cooldown(build_key("c"), CallNumber(1), expiry);
        assert_eq!(state.cooldowns.len(), 1);
    }
}
