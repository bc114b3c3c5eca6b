//! `hook`: guards the tool calls of an agent harness.

use std::ffi::OsString;
use std::io::{self, Read};
use std::time::Duration;

use clap::ValueHint;
use idempotency_check::cli::exit::Exit;
use idempotency_check::cli::messages::warn_if_duplicate;
use idempotency_check::cli::streams::{print_error, print_stderr};
use idempotency_check::tools::harness::{CallEvent, HookPhase, parse_response};
use idempotency_check::tools::{LARGEST_CALL, Rule, Rules};
use idempotency_check::{
    AttemptRef, ClaimOptions, Claimant, Decision, Error, Journal, Json, Location, Options, Outcome,
    Result, Status,
};

/// The default is short, because a harness lets the tool run if the hook itself times out.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// The limit of `Json::parse`. It exceeds the limit of a receipt, so that a call whose response is
/// too large to store still gets its outcome.
const MAX_EVENT_BYTES: u64 = 256 << 20;

// `handle_event` validates the fields. clap would exit 2 for an invalid value, which tells the harness
// that the tool call was blocked, even if that call has run.
#[derive(clap::Args)]
pub struct Hook {
    /// A JSON file that says which tools to guard, and under what ids
    #[arg(value_hint = ValueHint::FilePath)]
    rules: OsString,
    /// A journal
    #[arg(value_hint = ValueHint::AnyPath)]
    journal: OsString,
    /// Put NAME/ before every id. Adding or changing a namespace makes every id new
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
}

impl Hook {
    pub fn run(self, options: &Options) -> Exit {
        let mut bytes = Vec::new();
        let event = io::stdin()
            .take(MAX_EVENT_BYTES + 1)
            .read_to_end(&mut bytes)
            .map_err(Error::io("read", "the event"))
            .and_then(|_| Json::parse("the event", &bytes));
        let phase = HookPhase::from_event(&bytes);
        match event.and_then(|event| self.handle_event(&event, phase, options)) {
            Ok(exit) => exit,
            Err(error) if matches!(phase, Some(HookPhase::After | HookPhase::AfterFailure)) => {
                print_error("error: the call ran, but its outcome was not stored", error);
                Exit::Unrecorded
            }
            Err(error) => block_call(error.advice()),
        }
    }

    fn handle_event(
        &self,
        event: &Json,
        phase: Option<HookPhase>,
        options: &Options,
    ) -> Result<Exit> {
        let phase = phase.ok_or_else(|| {
            Error::invalid_input("event-field-missing", "the event has no hook_event_name")
        })?;
        let call = match (phase, CallEvent::from_json(event)) {
            (HookPhase::Ignored, _) | (HookPhase::Unknown, None) => return Ok(Exit::Success),
            (_, call) => call.ok_or_else(|| {
                Error::invalid_input("event-field-missing", "the event has no tool_name")
            })?,
        };
        let namespace = self.namespace.as_deref().map(str::parse).transpose()?;
        let rules = Rules::read(self.rules.as_ref())?.with_namespace(namespace.as_ref());
        let Some(rule) = rules.for_tool(&call.tool_name)? else {
            return Ok(Exit::Success);
        };
        let result = match phase {
            HookPhase::Before if event.as_str().len() > LARGEST_CALL => Err(Error::invalid_input(
                "too-large",
                "the event is larger than 64 MiB",
            )),
            HookPhase::Before => self.claim_call(&call, rule, options),
            HookPhase::After | HookPhase::AfterFailure => self
                .store_outcome(&call, phase, rule, options)
                .map(|()| Exit::Success),
            HookPhase::Ignored | HookPhase::Unknown => Err(Error::invalid_input(
                "unknown-event",
                "the event's hook_event_name is not supported",
            )
            .with_hint("use the proxy with this harness")),
        };
        result.map_err(|error| rule.explain(error))
    }

    fn claim_call(&self, event: &CallEvent, rule: &Rule, options: &Options) -> Result<Exit> {
        rule.ensure_criterion()?;
        if event.is_dry_run(rule) {
            return Ok(Exit::Success);
        }
        let call = match rule.seal(event.arguments()?) {
            Ok(call) => call,
            Err(error) => return Ok(block_call(rule.correction(error.message()))),
        };
        let journal = self.open_journal(options)?;
        if let Some(answer) = call.answer_under_exact_id(&journal)? {
            return Ok(block_call(answer.advice()));
        }
        let mut claim_options = rule.claim_options(ClaimOptions::default());
        claim_options.claimant = Claimant::Call(event.call_id.clone());
        let answer = journal.claim_with(&call.envelope_in(&journal)?, &claim_options)?;
        Ok(match answer.decision {
            // The hook prints nothing: an explicit "allow" would skip the user's permission prompt.
            Decision::Execute => Exit::Success,
            _ => block_call(answer.advice()),
        })
    }

    fn store_outcome(
        &self,
        event: &CallEvent,
        phase: HookPhase,
        rule: &Rule,
        options: &Options,
    ) -> Result<()> {
        if event.is_dry_run(rule) {
            return Ok(());
        }
        let (arguments, call_id) = (event.arguments()?, event.call_id.as_deref());
        let call = rule.seal(arguments)?;
        let journal = self.open_journal(options)?;
        let envelope = call.envelope_in(&journal)?;
        let failure = event.find_failure(phase);
        let has_failed = failure.is_some();
        let response =
            failure.or_else(|| Some(parse_response(&event.tool_name, event.response.clone()?)));
        let outcome = match &response {
            Some(response) => rule.judge(arguments, response),
            None => Outcome::unknown("the event has no response"),
        };
        // A harness also reports a failure for a call that was blocked and never ran.
        let may_not_have_run = has_failed || outcome.status() == Status::NotApplied;
        if may_not_have_run && !journal.is_claimed(&envelope, call_id)? {
            return Ok(());
        }
        let stored = journal.record(AttemptRef::Call(&envelope, call_id), &outcome)?;
        warn_if_duplicate(&journal, envelope.id(), &stored);
        if let Some(response) = response
            && let Some(hint) = rule.hint(envelope.id(), &response, &outcome)
        {
            print_stderr(hint);
        }
        Ok(())
    }

    fn open_journal(&self, options: &Options) -> Result<Journal> {
        Journal::open_with(&Location::of(self.journal.as_ref()), options)
    }
}

/// `advice` must be plain text: Gemini CLI lets the call run if standard error is empty or is JSON.
fn block_call(advice: String) -> Exit {
    print_stderr(advice);
    Exit::Error
}
