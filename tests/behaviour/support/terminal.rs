//! Runs a command with a pseudo-terminal as its output.

use std::fs::File;
use std::io::Read;
use std::process::Command;

/// Returns the exit code, and all output that `command` wrote to the terminal.
pub fn run_on_terminal(mut command: Command) -> (i32, String) {
    let terminal = nix::pty::openpty(None, None).unwrap();
    // `try_clone` sets close-on-exec, so another test's child cannot keep the terminal open.
    let writer = terminal.slave.try_clone().unwrap();
    drop(terminal.slave);
    command.stdout(writer.try_clone().unwrap()).stderr(writer);
    let mut child = command.spawn().unwrap();
    drop(command);

    let mut output = Vec::new();
    // Linux returns `EIO` instead of end-of-file once the last writer has closed the terminal.
    let _ = File::from(terminal.master).read_to_end(&mut output);
    let output = String::from_utf8(output).unwrap().replace("\r\n", "\n");
    (child.wait().unwrap().code().unwrap(), output)
}
