//! Help, the version, usage errors and completion scripts.

use super::exit::Exit;
use super::streams::{print_listing, print_stderr};
use crate::Result;

/// The text that `--version` prints after the program's name.
pub const VERSION: &str = if cfg!(feature = "postgres") {
    concat!(env!("CARGO_PKG_VERSION"), " (with PostgreSQL)")
} else {
    concat!(env!("CARGO_PKG_VERSION"), " (without PostgreSQL)")
};

/// Prints a usage error, help or the version.
///
/// Scripts read exit code 0 as `execute`. So help and the version exit 0 only if `is_help_only`,
/// which means that the command line has no other arguments.
pub fn report_usage(error: &clap::Error, is_help_only: bool) -> Exit {
    if error.use_stderr() {
        print_stderr(error.to_string().trim_end());
    } else if !is_help_only {
        print_stderr(format_args!(
            "{error}\nerror: nothing was done, because --help or --version was given with other \
             arguments; pass the option alone, or put -- before an operand that starts with a hyphen"
        ));
    } else if print_listing(|writer| write!(writer, "{error}")).is_ok() {
        return Exit::Success;
    }
    Exit::Error
}

pub fn print_completions(shell: clap_complete::Shell, mut command: clap::Command) -> Result<()> {
    let program_name = command.get_name().to_owned();
    // The script is buffered in memory, because `generate` panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, program_name, &mut script);
    print_listing(|writer| writer.write_all(&script))
}
