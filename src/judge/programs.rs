//! The programs that exit 0 after a failure.

use std::ffi::OsString;

/// Programs that execute the command given after their own options.
const WRAPPERS: [&str; 10] = [
    "env", "timeout", "time", "nice", "ionice", "nohup", "setsid", "stdbuf", "sudo", "doas",
];

/// A program whose exit code of 0 does not show that its action succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LenientProgram {
    /// The program's name.
    pub name: &'static str,
    /// A description of a failure after which the program exits with 0.
    pub failure: &'static str,
    /// The flags that make the program print its outcome.
    pub flags: &'static str,
    /// Text that the program, given `flags`, prints only after a success.
    pub succeeded: &'static str,
}

const HTTPIE: LenientProgram = LenientProgram {
    name: "http",
    failure: "an HTTP error",
    flags: "--ignore-stdin --check-status --print=hb",
    succeeded: "HTTP/1.1 201",
};

const REDIS_CLI: LenientProgram = LenientProgram {
    name: "redis-cli",
    failure: "an error reply",
    flags: "-e --no-raw",
    succeeded: "(integer) 1",
};

const LENIENT_PROGRAMS: [LenientProgram; 6] = [
    LenientProgram {
        name: "curl",
        failure: "an HTTP error or a redirect",
        flags: r"--disable --write-out '\nHTTP %{http_code}\n'",
        succeeded: "HTTP 201",
    },
    HTTPIE,
    LenientProgram {
        name: "https",
        ..HTTPIE
    },
    LenientProgram {
        name: "psql",
        failure: "an error in a script, or a statement that changes no row",
        flags: "--set ON_ERROR_STOP=1 --single-transaction",
        succeeded: "INSERT 0 1",
    },
    REDIS_CLI,
    LenientProgram {
        name: "valkey-cli",
        ..REDIS_CLI
    },
];

impl LenientProgram {
    /// Returns the lenient program that `command` runs, directly or through a wrapper such as `env`
    /// or `timeout`.
    pub fn started_by(command: &[OsString]) -> Option<Self> {
        let (_, name) = find_program(command, LENIENT_PROGRAMS.map(|program| program.name))?;
        LENIENT_PROGRAMS
            .into_iter()
            .find(|program| program.name == name)
    }
}

/// Returns the index and name of the program that `command` starts, if it is one of `names`.
pub(super) fn find_program<const N: usize>(
    command: &[OsString],
    names: [&'static str; N],
) -> Option<(usize, &'static str)> {
    let mut follows_option = false;
    for (index, argument) in command.iter().enumerate() {
        let argument = argument.to_string_lossy();
        let file_name = argument.rsplit('/').next().unwrap_or_default();
        if let Some(name) = names.into_iter().find(|&name| name == file_name) {
            return Some((index, name));
        }
        let belongs_to_wrapper = follows_option
            || WRAPPERS.contains(&file_name)
            || argument.contains('=')
            || argument
                .starts_with(|character: char| character == '-' || character.is_ascii_digit());
        if !belongs_to_wrapper {
            break;
        }
        follows_option = argument.starts_with('-');
    }
    None
}
