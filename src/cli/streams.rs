//! Writes to standard output and standard error. Unlike `println!`, a failed write never panics.

use std::borrow::Cow;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;

use super::hint::add_command_hint;
use super::terminal::escape_control_chars;
use crate::text::quote::redact_password;
use crate::{Error, ErrorKind, Json, Result};

const STDOUT_BUFFER_BYTES: usize = 16 << 10;

/// Returns an unbuffered duplicate of standard output. `io::Stdout` is unsuitable, because it
/// reports success when the descriptor is not open for writing.
pub fn duplicate_stdout() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

/// Calls `write` and then flushes, so `Ok` means that all output was written.
fn write_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let result = duplicate_stdout().and_then(|file| {
        let mut writer = BufWriter::with_capacity(STDOUT_BUFFER_BYTES, file);
        write(&mut writer).and_then(|()| writer.flush())
    });
    result.map_err(Error::io("write", "standard output"))
}

/// Writes to standard output, and ignores a broken pipe, because a reader such as `head` exits early.
pub fn print_listing(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    match write_stdout(write) {
        Err(error) if error.kind() == ErrorKind::Io(io::ErrorKind::BrokenPipe) => Ok(()),
        result => result,
    }
}

pub fn print_line(line: impl Display) -> Result<()> {
    print_text(&format!("{line}\n"))
}

/// Prints `text` unchanged, except that control characters are escaped on a terminal.
pub fn print_text(text: &str) -> Result<()> {
    let text = if io::stdout().is_terminal() {
        escape_control_chars(text)
    } else {
        text.into()
    };
    write_stdout(|writer| writer.write_all(text.as_bytes()))
}

/// Prints `json` indented on a terminal, and otherwise as one line.
pub fn print_json(json: &Json) -> Result<()> {
    if io::stdout().is_terminal() {
        print_line(json.indented())
    } else {
        write_stdout(|writer| writeln!(writer, "{}", json.compact()))
    }
}

/// Writes a line to standard error in one write, so that concurrent processes do not interleave.
pub fn print_stderr(message: impl Display) {
    let line = redact_argument_passwords(format!("{message}\n"));
    // A failed write to standard error cannot be reported anywhere.
    let _ = io::stderr().write_all(escape_control_chars(&line).as_bytes());
}

/// Writes "`context`: `error`" to standard error, with the command that addresses the error.
pub fn print_error(context: impl Display, error: Error) {
    print_stderr(format_args!("{context}: {}", add_command_hint(error)));
}

/// Redacts the password of each URL argument that occurs in `message`. An error can quote a
/// misplaced database URL, as an invalid value or as an operation id.
fn redact_argument_passwords(message: String) -> String {
    std::env::args_os().fold(message, |message, argument| {
        let argument = argument.to_string_lossy();
        let name_and_value = argument
            .strip_prefix("--")
            .and_then(|option| option.split_once('='));
        let value = name_and_value.map_or(&*argument, |(_, value)| value);
        match redact_password(value) {
            Cow::Owned(redacted) => message.replace(value, &redacted),
            Cow::Borrowed(_) => message,
        }
    })
}

pub fn stderr_is_terminal() -> bool {
    io::stderr().is_terminal()
}
