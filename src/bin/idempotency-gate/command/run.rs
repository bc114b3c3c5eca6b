//! The gate's default mode: claims the operation, and then runs or skips the command.

use std::fs::File;
use std::time::Duration;

use idempotency_check::cli::exit::Exit;
use idempotency_check::cli::hint::add_command_hint;
use idempotency_check::cli::streams::print_error;
use idempotency_check::{Claimant, Decision, Envelope, Error, Guard, Marker, Result};

use super::claim::{ClaimResult, claim_operation, get_answer, get_attempt_context, open_journal};
use super::execution::Execution;
use super::lookup::LookupCommand;
use super::message::print_message;
use super::program::{Program, find_executable};
use super::skip::skip_command;
use super::{payload, preflight, signals};
use crate::arguments::Arguments;

pub fn run_command(arguments: &Arguments) -> Exit {
    let (envelope, stdin_copy) = match load_envelope(arguments) {
        Ok(loaded) => loaded,
        Err(error) => {
            print_error("idempotency-gate: not run", error);
            return Exit::Error;
        }
    };

    let id = envelope.id().clone();
    let exit = claim_and_execute(arguments, envelope, stdin_copy).unwrap_or_else(|error| {
        let error = diagnose_omitted_journal(add_command_hint(error), arguments);
        print_message(&id, format_args!("not run: {error}"));
        Exit::Error
    });
    signals::reraise_sigint();
    exit
}

/// Returns the envelope and, with `--input -`, a copy of standard input.
fn load_envelope(arguments: &Arguments) -> Result<(Envelope, Option<File>)> {
    match (&arguments.id, &arguments.envelope) {
        (Some(id), _) => payload::seal_command(id.clone(), &arguments.command, &arguments.input),
        (None, Some(file)) => Envelope::read(file).map(|envelope| (envelope, None)),
        (None, None) => Err(Error::invalid_input(
            "operation-required",
            "missing --id or --envelope",
        )),
    }
}

/// An error means that the command has not run.
fn claim_and_execute(
    arguments: &Arguments,
    envelope: Envelope,
    stdin_copy: Option<File>,
) -> Result<Exit> {
    // Signals stay unblocked until here, so that they can kill a gate that is reading its input.
    signals::block_signals()?;
    let program = Program::from_argv(arguments.command.clone())?;
    let journal = open_journal(arguments)?;
    if let Err(error) = preflight::check_command(arguments) {
        // A stored success is still replayed, unless `--repeat-after` would run the command again.
        let answer = journal.check(&envelope)?;
        if answer.decision != Decision::ReuseReceipt
            || journal.is_repeat_due(&envelope, arguments.repeat_after)?
        {
            return Err(error);
        }
        return skip_command(&answer, None, arguments);
    }

    let marker = Marker::random();
    let lookup_command = LookupCommand::from_arguments(arguments);
    let mut options = arguments.to_claim_options(Duration::ZERO);
    options.claimant = Claimant::Gate(marker.clone());
    options.has_lookup = lookup_command.is_some();
    let mut guard = Guard::new(&journal, envelope, options);

    match claim_operation(&mut guard, lookup_command.as_ref())? {
        ClaimResult::Denied(lookup) => skip_command(get_answer(&guard)?, lookup, arguments),
        ClaimResult::Granted => {
            let execution = Execution {
                context: get_attempt_context(&guard)?,
                guard,
                marker,
                journal,
                program,
                stdin_copy,
                arguments,
            };
            execution.run()
        }
    }
}

/// Rewords the error for a command line such as `--id ID -- echo hi`, in which clap parses the
/// program `echo` as the journal and `hi` as the program.
fn diagnose_omitted_journal(error: Error, arguments: &Arguments) -> Error {
    if matches!(error.code(), "command-not-found" | "journal-missing")
        && let Some(journal) = &arguments.journal_after_separator
        && find_executable(journal).is_some()
    {
        return Error::invalid_input(error.code(), "missing JOURNAL before `--`")
            .with_hint("the usage is `JOURNAL -- COMMAND...`");
    }
    error
}
