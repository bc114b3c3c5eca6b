//! Parses the command line, with three rules that clap cannot express: the subcommand `check` is
//! optional, `--id` replaces the ENVELOPE operand, and help with other arguments must not exit 0.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::error::{ContextKind, ErrorKind};
use clap::{Parser, Subcommand};
use idempotency_check::cli::exit::Exit;
use idempotency_check::cli::quote::DisplayPath;
use idempotency_check::cli::streams::print_stderr;
use idempotency_check::cli::usage::report_usage;

use super::arguments::{Arguments, Command};

const ENVELOPE_SUBCOMMANDS: [&str; 3] = ["check", "claim", "record"];

/// Parses `argv`. `Err` holds the exit code after help, the version or a usage error was printed.
pub fn parse_arguments(mut argv: Vec<OsString>) -> Result<Arguments, Exit> {
    let is_help_only = is_help_only(argv.get(1..).unwrap_or_default());
    let first_operand = find_first_operand(&argv).map(|index| argv[index].clone());
    if first_operand.as_deref().is_some_and(is_envelope_operand) {
        argv.insert(1, "check".into());
    }
    if let Some(index) = find_subcommand_with_id(&argv) {
        // The empty argument is a placeholder for ENVELOPE, and is never opened.
        argv.insert(index + 1, "".into());
    }

    Arguments::try_parse_from(argv).map_err(|error| {
        match first_operand {
            Some(operand) if error.kind() == ErrorKind::InvalidSubcommand && !is_subcommand(&operand) => {
                let hint = match error.get(ContextKind::SuggestedSubcommand) {
                    Some(suggestions) => format!("did you mean: {suggestions}?"),
                    None => "see `idempotency-check --help`".to_owned(),
                };
                let operand = DisplayPath(Path::new(&operand));
                print_stderr(format_args!(
                    "error: {operand} is neither a command nor a file; {hint}"
                ));
            }
            Some(operand) if operand == "record" && error.kind() == ErrorKind::InvalidValue => {
                print_stderr(format_args!(
                    "{error}A failure or a timeout is `unknown`: the action may still have taken effect."
                ));
            }
            _ => return report_usage(&error, is_help_only),
        }
        Exit::Error
    })
}

/// Given that `arguments` request help or the version, returns whether they request nothing else.
fn is_help_only(arguments: &[OsString]) -> bool {
    match arguments {
        [_] => true,
        [first, _] => is_subcommand(first),
        _ => false,
    }
}

/// Returns the index of the first operand or `--`, which is where the subcommand belongs.
fn find_first_operand(argv: &[OsString]) -> Option<usize> {
    let mut arguments = argv.iter().enumerate().skip(1);
    loop {
        let (index, argument) = arguments.next()?;
        match argument.as_encoded_bytes() {
            b"--" => return Some(index),
            b"--field" | b"--lock-timeout" => drop(arguments.next()),
            [b'-', _, ..] => {}
            _ => return Some(index),
        }
    }
}

/// Returns the index of the subcommand, if it takes an envelope and is given `--id` instead.
fn find_subcommand_with_id(argv: &[OsString]) -> Option<usize> {
    let index = find_first_operand(argv)?;
    if !ENVELOPE_SUBCOMMANDS.contains(&argv[index].to_str()?) {
        return None;
    }
    let mut arguments = argv[index..].iter();
    loop {
        match arguments.next()?.as_encoded_bytes() {
            b"--" => return None,
            option if option == b"--id" || option.starts_with(b"--id=") => return Some(index),
            // The value of these options may start with a hyphen, so it could be `--id`.
            b"--note" | b"--receipt" | b"--receipt-text" => drop(arguments.next()),
            _ => {}
        }
    }
}

/// An operand that has only letters and names no file is treated as a mistyped subcommand.
fn is_envelope_operand(operand: &OsStr) -> bool {
    let is_alphabetic = operand
        .as_encoded_bytes()
        .iter()
        .all(u8::is_ascii_alphabetic);
    !is_subcommand(operand) && (!is_alphabetic || Path::new(operand).exists())
}

fn is_subcommand(argument: &OsStr) -> bool {
    argument == "help" || argument.to_str().is_some_and(Command::has_subcommand)
}
