//! The checks that a command must pass before the gate claims anything.

use std::env;

use idempotency_check::cli::quote::quote_for_shell;
use idempotency_check::judge::{LenientProgram, ResendingProgram};
use idempotency_check::{Error, Result};

use crate::arguments::Arguments;

/// Returns an error if the gate could not distinguish the command's success from its failure, or if the
/// command would resend its request.
pub fn check_command(arguments: &Arguments) -> Result<()> {
    let lenient_program = LenientProgram::started_by(&arguments.command);
    if let (Some(program), None) = (lenient_program, arguments.get_explicit_criterion()) {
        return Err(Error::invalid_input(
            "lenient-program",
            format_args!(
                "{} exits 0 after {}, so it needs --succeeded or --succeeded-json",
                program.name, program.failure
            ),
        )
        .with_hint(format_args!(
            "for example, pass {} to {}, and --succeeded {} to the gate",
            program.flags,
            program.name,
            quote_for_shell(program.succeeded)
        )));
    }
    arguments.ensure_criterion()?;

    let is_inherited = |name: &str| env::var_os(name).is_some_and(|value| !value.is_empty());
    match ResendingProgram::started_by(&arguments.command, is_inherited) {
        Some(ResendingProgram { name, setting }) => Err(Error::invalid_input(
            "resending-program",
            format_args!("{name} resends a request by default, which can repeat the effect"),
        )
        .with_hint(format_args!("run {name} with {setting}"))),
        None => Ok(()),
    }
}
