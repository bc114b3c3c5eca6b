//! Runs a command whose claim was granted, and stores its outcome.

use std::fmt::Display;
use std::fs::File;

use idempotency_check::cli::exit::Exit;
use idempotency_check::cli::messages::warn_if_duplicate;
use idempotency_check::cli::streams::{duplicate_stdout, stderr_is_terminal};
use idempotency_check::cli::suggestion;
use idempotency_check::judge::{CommandEnd, CommandOutput};
use idempotency_check::{Error, Guard, Journal, Json, Marker, Outcome, Result, Status, Survivors};

use super::child::{AttemptContext, Child, ChildConfig, ChildResult};
use super::deadline::Deadline;
use super::process_tree::ProcessTree;
use super::program::Program;
use super::relay::Forwarding;
use super::supervisor::Supervision;
use super::{message, signals};
use crate::arguments::Arguments;

pub struct Execution<'a> {
    pub context: AttemptContext,
    pub guard: Guard,
    pub marker: Marker,
    pub journal: Journal,
    pub program: Program,
    /// With `--input -`, the file that the command gets as its standard input.
    pub stdin_copy: Option<File>,
    pub arguments: &'a Arguments,
}

impl Execution<'_> {
    /// An error means that the command has not run.
    pub fn run(mut self) -> Result<Exit> {
        let (result, outcome, survivors) = self
            .supervise_command()
            .inspect_err(|error| self.release_attempt(error))?;
        self.guard.set_survivors(survivors);
        let exit = self.store_outcome(&outcome);
        if exit == Exit::Reconcile {
            let is_output_rejected = result.command_end == CommandEnd::Exited(0)
                && !result.is_timed_out
                && result.output.is_ok();
            self.print_recovery_hints(is_output_rejected);
        }
        Ok(result.output.map_or(exit, |(_, forwarding)| {
            self.report_lost_output(forwarding, exit)
        }))
    }

    /// Runs the command until its outcome can be stored. An error means that it has not run.
    fn supervise_command(&self) -> Result<(ChildResult, Outcome, Survivors)> {
        let mut child = self.spawn_command()?;
        let result = child.wait();
        let mut outcome = self.judge_result(&result);
        // A success may leave a daemon. After any other outcome, a survivor would need an operator.
        let had_survivors = !outcome.is_success() && child.wait_for_survivors();
        if had_survivors && outcome.status() == Status::NotApplied {
            // The exit code does not cover a request that the survivor has sent.
            let note = outcome.note().unwrap_or_default();
            outcome = Outcome::unknown(format!(
                "{note}, but another of its processes was still running"
            ));
        }
        Ok((result, outcome, child.close()))
    }

    fn spawn_command(&self) -> Result<Child<'_>> {
        let stdout = duplicate_stdout().map_err(Error::io("write", "standard output"))?;
        if !self.arguments.quiet {
            self.print_message(format_args!("running attempt {}", self.context.attempt));
        }
        // These checks follow the message, because a write to standard error can block.
        signals::ensure_not_interrupted()?;
        self.guard.ensure_before_deadline()?;
        let deadline = self.guard.answer().and_then(|answer| answer.deadline);
        let supervision = Supervision {
            tree: ProcessTree::new(self.marker.clone()),
            deadline: deadline.map(Deadline::new),
            guard: &self.guard,
        };
        self.marker.start(|marker_variable| {
            let config = ChildConfig {
                program: &self.program,
                context: &self.context,
                marker_variable: Some(marker_variable),
                stdin: self.stdin_copy.as_ref(),
            };
            let output = CommandOutput::new(self.arguments.get_output_criterion());
            Child::spawn(config, Some(supervision), output, stdout)
        })
    }

    fn judge_result(&self, result: &ChildResult) -> Outcome {
        match &result.output {
            Ok((output, _)) if result.is_timed_out => output.judge_as_timed_out(),
            Ok((output, _)) => output.judge_with_declines(
                result.command_end,
                &self.arguments.not_applied_on,
                &self.arguments.declined_on,
            ),
            Err(error) => Outcome::unknown(format!(
                "the command's output could not be passed on: {error}"
            )),
        }
    }

    /// Stores `not-applied` for an attempt whose command did not start, because of `cause`.
    fn release_attempt(&mut self, cause: &Error) {
        let outcome = Outcome::not_started(format!("not started: {}", cause.message()));
        if let Err(error) = self.guard.finish(&outcome) {
            let attempt = self.context.attempt;
            self.print_message(format_args!("attempt {attempt} stays in doubt: {error}"));
        }
    }

    /// Stores `outcome`, reports anything but a complete success, and returns the exit code.
    fn store_outcome(&mut self, outcome: &Outcome) -> Exit {
        let attempt = self.context.attempt;
        let summary = outcome.note().unwrap_or("the command succeeded");
        let stored = match self.guard.finish(outcome) {
            Ok(stored) => stored,
            Err(error) => {
                self.print_message(format_args!(
                    "{summary}; attempt {attempt} RAN, but storing its outcome failed: {error}"
                ));
                return Exit::ResultLost;
            }
        };
        warn_if_duplicate(&self.journal, &self.context.id, &stored);

        let (record, status) = (stored.record.as_json(), stored.record.status());
        if outcome.is_success() {
            if record.field("receipt").is_none() {
                self.print_message(
                    "the success is stored without its output, which is too large or is not text",
                );
            }
            return Exit::Success;
        }
        if status == Status::NotApplied {
            self.print_message(format_args!(
                "{summary}; attempt {attempt} had no effect, so the command may run again"
            ));
            return Exit::NotApplied;
        }
        // If the journal refused a `not-applied` outcome, the stored note gives the reason.
        let stored_note = record.field("note").filter(|_| status == Status::Unknown);
        let reason = stored_note.as_ref().map_or(summary.into(), Json::plain);
        let can_look_up = self.arguments.find.is_some() && record.field("lived_on").is_none();
        let next_step = match status {
            Status::Succeeded => {
                "a success was stored concurrently, and the next run replays it".into()
            }
            _ if can_look_up => {
                format!("attempt {attempt} is in doubt, and the next run looks it up")
            }
            _ => format!(
                "check the provider for the effect of attempt {attempt}, then use \
                 `idempotency-check resolve`"
            ),
        };
        self.print_message(format_args!("{reason}; {next_step}"));
        Exit::Reconcile
    }

    /// Prints the next steps for an attempt that ended in doubt. `is_output_rejected` means that the
    /// command exited with 0, and only its output prevented a success.
    fn print_recovery_hints(&self, is_output_rejected: bool) {
        if is_output_rejected {
            self.print_message(
                "to accept such output as a success in later operations, pass --succeeded-json \
                 PATTERN or --succeeded TEXT",
            );
        }
        if stderr_is_terminal()
            && let Ok(answer) = self.journal.check(self.guard.envelope())
        {
            suggestion::print_resolve_commands(&answer, &self.arguments.journal);
        }
    }

    /// Reports output that was not forwarded. Returns `exit`, or [`Exit::ResultLost`] if the output of a
    /// success could not be written.
    fn report_lost_output(&self, forwarding: Forwarding, exit: Exit) -> Exit {
        if forwarding.is_truncated {
            self.print_message(
                "a descendant of the command keeps the output pipe open; further output is discarded",
            );
        }
        match (forwarding.write_result, exit) {
            (Err(error), Exit::Success) => {
                self.print_message(format_args!(
                    "the command RAN and its success is stored, but printing its output failed: {error}"
                ));
                Exit::ResultLost
            }
            _ => exit,
        }
    }

    fn print_message(&self, text: impl Display) {
        message::print_message(&self.context.id, text);
    }
}
