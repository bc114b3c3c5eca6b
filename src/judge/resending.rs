//! Detects programs that retry a request by default. The gate cannot observe those retries.

use std::ffi::OsString;

use super::programs::find_program;

const AWS_MAX_ATTEMPTS: &str = "AWS_MAX_ATTEMPTS";
/// wget's short options that take no value, and so may precede `t` in one argument.
const WGET_SWITCHES: &str = "46EFHKLNSbcdkmpqrvx";

/// A program that would resend its request, because the command line sets no retry count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResendingProgram {
    /// The program's name.
    pub name: &'static str,
    /// The option or variable that turns the retries off.
    pub setting: &'static str,
}

impl ResendingProgram {
    /// Returns the resending program that `command` runs, directly or through a wrapper such as
    /// `env` or `timeout`. `is_inherited` returns whether the named variable is non-empty in the
    /// caller's environment.
    pub fn started_by(command: &[OsString], is_inherited: impl Fn(&str) -> bool) -> Option<Self> {
        let (index, name) = find_program(command, ["wget", "aws"])?;
        let arguments = Vec::from_iter(command.iter().map(|argument| argument.to_string_lossy()));
        let (wrappers, arguments) = arguments.split_at(index);
        let (has_retry_count, setting) = match name {
            "wget" => (
                arguments.iter().any(|argument| is_tries_option(argument)),
                "--tries=1",
            ),
            _ => (
                has_variable(wrappers, AWS_MAX_ATTEMPTS, is_inherited(AWS_MAX_ATTEMPTS)),
                "AWS_MAX_ATTEMPTS=1",
            ),
        };
        (!has_retry_count).then_some(Self { name, setting })
    }
}

fn is_tries_option(argument: &str) -> bool {
    let is_switch = |letter| WGET_SWITCHES.contains(letter);
    let short_options = argument.strip_prefix('-').unwrap_or_default();
    argument.split('=').next() == Some("--tries")
        || short_options.trim_start_matches(is_switch).starts_with('t')
}

/// Whether `variable` is set for the program that `wrappers` run. `sudo` and `doas` reset the
/// environment, and an option of `env` may do so too.
fn has_variable(wrappers: &[impl AsRef<str>], variable: &str, mut is_set: bool) -> bool {
    let mut is_after_env = false;
    for argument in wrappers.iter().map(AsRef::as_ref) {
        match (argument.split_once('='), argument.rsplit('/').next()) {
            (Some((name, value)), _) if name == variable => is_set = !value.is_empty(),
            (_, Some("sudo" | "doas")) => is_set = false,
            _ if is_after_env && argument.starts_with('-') => is_set = false,
            _ => {}
        }
        is_after_env = argument.rsplit('/').next() == Some("env");
    }
    is_set
}
