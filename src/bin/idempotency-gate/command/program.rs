//! Locates a command's executable, and spawns it.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use idempotency_check::cli::quote::DisplayPath;
use idempotency_check::{Error, Result};
use nix::errno::Errno;
use nix::libc::{STDIN_FILENO, STDOUT_FILENO};
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn};
use nix::sys::signal::Signal;

use super::process::Process;
use super::signals;

const DEFAULT_SEARCH_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const SHELL_PATH: &str = "/bin/sh";

/// A command whose executable exists. It is located before the claim, so a typo stores no record.
pub struct Program {
    pub path: PathBuf,
    argv: Vec<OsString>,
}

/// What a process gets in addition to the gate's environment and file descriptors.
pub struct SpawnOptions<'a> {
    pub extra_variables: Vec<(&'a str, &'a str)>,
    pub stdin: Option<BorrowedFd<'a>>,
    pub stdout: BorrowedFd<'a>,
}

impl Program {
    /// Returns an error if `argv[0]` names no executable.
    pub fn from_argv(argv: Vec<OsString>) -> Result<Self> {
        let name = argv.first().map_or(OsStr::new(""), OsString::as_os_str);
        match find_executable(name) {
            Some(path) => Ok(Self { path, argv }),
            None => Err(Error::invalid_input(
                "command-not-found",
                format_args!(
                    "the command {} is missing or not executable",
                    DisplayPath(Path::new(name))
                ),
            )
            .with_hint("the usage is `JOURNAL COMMAND...`; put shell code in `sh -c`")),
        }
    }

    pub fn from_shell_code(code: &str) -> Self {
        Self {
            path: SHELL_PATH.into(),
            argv: vec!["sh".into(), "-c".into(), code.into()],
        }
    }

    /// Starts the program. An error means that it has not run.
    ///
    /// `std::process::Command` is unsuitable, because the child would inherit the gate's blocked
    /// signals. The child stays in the gate's process group, so that Ctrl-C and `timeout` reach it.
    pub fn spawn(&self, options: SpawnOptions) -> io::Result<Process> {
        let mut file_actions = PosixSpawnFileActions::init()?;
        if let Some(stdin) = options.stdin {
            file_actions.add_dup2(stdin.as_raw_fd(), STDIN_FILENO)?;
        }
        file_actions.add_dup2(options.stdout.as_raw_fd(), STDOUT_FILENO)?;

        let mut attributes = PosixSpawnAttr::init()?;
        attributes.set_sigmask(&signals::get_inherited_mask())?;
        // Rust's runtime ignores SIGPIPE, and the child would inherit that disposition.
        attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
        attributes.set_flags(
            PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF,
        )?;

        let environment = build_environment(&options.extra_variables)?;
        let mut argv = to_c_strings(&self.argv)?;
        let pid = match posix_spawn(&self.path, &file_actions, &attributes, &argv, &environment) {
            // As in a shell, a file without a `#!` line is run as a shell script.
            Err(Errno::ENOEXEC) => {
                argv.splice(..1, to_c_strings([Path::new(SHELL_PATH), &self.path])?);
                posix_spawn(SHELL_PATH, &file_actions, &attributes, &argv, &environment)
            }
            result => result,
        }?;
        Ok(Process { pid })
    }
}

/// Resolves `name` as `execvp` does. The path is not normalized, because a script sees it in `$0`.
pub fn find_executable(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        let is_executable = which::which_in(name, None::<&OsStr>, ".").is_ok();
        return is_executable.then(|| name.into());
    }
    let search_path = env::var_os("PATH").unwrap_or(DEFAULT_SEARCH_PATH.into());
    // `which` expands a leading `~` to the home directory, but `execvp` treats it literally.
    let directories = env::split_paths(&search_path).map(|directory| {
        if directory.starts_with("~") {
            Path::new(".").join(directory)
        } else {
            directory
        }
    });
    let search_path = env::join_paths(directories).ok()?;
    which::which_in_global(name, Some(search_path)).ok()?.next()
}

/// Returns the gate's environment as `NAME=VALUE` strings, overridden by `extra_variables`.
fn build_environment(extra_variables: &[(&str, &str)]) -> io::Result<Vec<CString>> {
    let mut variables = BTreeMap::from_iter(env::vars_os());
    for &(name, value) in extra_variables {
        variables.insert(name.into(), value.into());
    }
    let format_assignment = |(name, value)| OsString::from_iter([name, "=".into(), value]);
    to_c_strings(variables.into_iter().map(format_assignment))
}

fn to_c_strings(strings: impl IntoIterator<Item = impl AsRef<OsStr>>) -> io::Result<Vec<CString>> {
    strings
        .into_iter()
        .map(|string| Ok(CString::new(string.as_ref().as_bytes())?))
        .collect()
}
