//! Claims a guarded request, which decides whether the request is forwarded to the server.

use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use idempotency_check::tools::cooldown::CooldownVerdict;
use idempotency_check::{Answer, Guard, Journal, Outcome, Result, Step};

use super::inbox::{Event, Inbox};
use super::log::log_error;
use super::proxy::Proxy;
use super::replay::build_replay;
use super::request::Request;

const SERVER_EXITED_ADVICE: &str = "Not run: the server exited before the call was sent.";

/// What to do with a guarded request.
pub enum Verdict {
    /// Forward the request. The guard holds its claim.
    Forward(Box<Guard>),
    /// Respond with this result of an earlier success.
    Replay(String),
    /// Respond with this advice for the model.
    Refuse(String),
    /// Send no response, because the client has cancelled the request.
    Discard,
}

/// Why a request may no longer be forwarded.
#[derive(Clone, Copy)]
enum Interruption {
    Cancelled,
    ServerExited,
}

/// Blocks while the journal is locked, and for up to `--wait` while a concurrent call runs.
pub fn claim_request(proxy: &Proxy, inbox: &Inbox, request: &Request) -> Verdict {
    try_claim_request(proxy, inbox, request).unwrap_or_else(|error| {
        let error = request.call.rule().explain(error);
        // Only the log gets the error's hint, because an LLM would follow the hint.
        let advice = error.advice();
        log_error(error);
        Verdict::Refuse(advice)
    })
}

fn try_claim_request(proxy: &Proxy, inbox: &Inbox, request: &Request) -> Result<Verdict> {
    let (journal, call) = (proxy.open_journal()?, &request.call);
    if let Some(verdict) = check_preconditions(proxy, journal, request)? {
        return Ok(verdict);
    }

    let options = call.rule().claim_options(proxy.config.claim.clone());
    let mut guard = Guard::new(journal, call.envelope_in(journal)?, options);
    let mut interruption = None;
    while interruption.is_none()
        && let Step::Pause(duration) = guard.claim()?
    {
        interruption = wait_for_interruption(inbox, duration);
    }
    // An interruption may also have arrived while `Guard::claim` waited for the journal's lock.
    let interruption = interruption.or_else(|| wait_for_interruption(inbox, Duration::ZERO));

    if guard.is_running()
        && let Some(interruption) = interruption
    {
        guard.finish(&Outcome::not_started("the call was never forwarded"))?;
        return Ok(match interruption {
            Interruption::Cancelled => Verdict::Discard,
            Interruption::ServerExited => Verdict::Refuse(SERVER_EXITED_ADVICE.into()),
        });
    }
    proxy.cooldowns.observe_claim(inbox.call_number, &guard);
    if guard.is_running() {
        return Ok(Verdict::Forward(guard.into()));
    }
    Ok(match (interruption, guard.answer()) {
        (Some(Interruption::Cancelled), _) => Verdict::Discard,
        (_, Some(answer)) => Verdict::from_answer(answer, request),
        (_, None) => Verdict::Refuse(guard.advice()),
    })
}

/// Returns the verdict for a request that must not be claimed at all.
fn check_preconditions(
    proxy: &Proxy,
    journal: &Journal,
    request: &Request,
) -> Result<Option<Verdict>> {
    let call = &request.call;
    // This check precedes the schema's, because correcting the arguments may change the exact id.
    if let Some(answer) = call.answer_under_exact_id(journal)? {
        return Ok(Some(Verdict::from_answer(&answer, request)));
    }
    if let Some(violations) = &request.schema_violations {
        return Ok(Some(Verdict::Refuse(call.rule().correction(violations))));
    }
    let cooldown_verdict = proxy.cooldowns.check_call(call, journal)?;
    Ok(cooldown_verdict.map(|verdict| match verdict {
        CooldownVerdict::StoredAnswer(answer) => Verdict::from_answer(&answer, request),
        CooldownVerdict::Refusal(advice) => Verdict::Refuse(advice),
    }))
}

impl Verdict {
    /// `answer` has a decision other than `execute`.
    fn from_answer(answer: &Answer, request: &Request) -> Self {
        match build_replay(answer, request.tool.as_deref()) {
            Some(result) => Self::Replay(result),
            None => Self::Refuse(answer.advice()),
        }
    }
}

/// Waits for at most `timeout`. Any other event is discarded, and ends the wait early.
fn wait_for_interruption(inbox: &Inbox, mut timeout: Duration) -> Option<Interruption> {
    loop {
        match inbox.events.recv_timeout(timeout) {
            Ok(Event::Cancelled) => return Some(Interruption::Cancelled),
            Ok(_) => timeout = Duration::ZERO,
            Err(RecvTimeoutError::Timeout) => return None,
            Err(RecvTimeoutError::Disconnected) => return Some(Interruption::ServerExited),
        }
    }
}
