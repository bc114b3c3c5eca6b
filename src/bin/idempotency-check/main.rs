//! `idempotency-check`: converts arguments into library calls, and answers into text and an exit code.
//!
//! The program is a separate crate, so it can use only the library's public API.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod arguments;
mod check;
mod create;
mod envelope;
mod history;
mod hook;
mod invocation;
mod list;
mod output;
mod payload;
mod record;
mod redact;
mod repair;
mod status;

use std::process::ExitCode;

use clap::CommandFactory;
use idempotency_check::cli::exit::Exit;
use idempotency_check::cli::streams::print_error;
use idempotency_check::cli::usage::print_completions;
use idempotency_check::{Options, Result};
use nix::sys::signal::{SigSet, Signal};

use self::arguments::{Arguments, Command};

fn main() -> ExitCode {
    // At the `ulimit -f` limit, SIGXFSZ would kill the process in the middle of a record. With the
    // signal blocked, the write fails and is rolled back. Blocking a valid signal cannot fail.
    let _ = SigSet::from(Signal::SIGXFSZ).thread_block();

    let argv = std::env::args_os().collect();
    let exit = match invocation::parse_arguments(argv).map(run_subcommand) {
        Ok(Ok(exit)) | Err(exit) => exit,
        Ok(Err(error)) => {
            print_error("error", error);
            Exit::Error
        }
    };
    exit.into()
}

fn run_subcommand(arguments: Arguments) -> Result<Exit> {
    let mut options = Options::default();
    if let Command::Hook(_) = arguments.command {
        options.lock_timeout = hook::LOCK_TIMEOUT;
    }
    options.lock_timeout = arguments.lock_timeout.unwrap_or(options.lock_timeout);
    options.progress = output::progress::update_progress_bar;
    match arguments.command {
        Command::Check(subcommand) => return subcommand.run(&options),
        Command::Claim(subcommand) => return subcommand.run(&options),
        Command::List(subcommand) => return subcommand.run(&options),
        Command::Status(subcommand) => return subcommand.run(&options),
        Command::Hook(subcommand) => return Ok(subcommand.run(&options)),
        Command::Record(subcommand) => subcommand.run(&options),
        Command::Resolve(subcommand) => subcommand.run(&options),
        Command::History(subcommand) => subcommand.run(&options),
        Command::Init(subcommand) => subcommand.run(&options),
        Command::Migrate(subcommand) => subcommand.run(&options),
        Command::Repair(subcommand) => subcommand.run(&options),
        Command::Redact(subcommand) => subcommand.run(&options),
        Command::Seal(subcommand) => subcommand.run(),
        Command::Hash(subcommand) => subcommand.run(),
        Command::Completions { shell } => print_completions(shell, Arguments::command()),
    }?;
    Ok(Exit::Success)
}
