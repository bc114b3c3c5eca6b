//! Writes to the client, which reads the proxy's standard output.
//!
//! Write errors are ignored: the client has exited, but the outcomes must still be stored.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, Write};
use std::sync::Mutex;

use super::framing;
use super::threads::lock_mutex;

/// The lock keeps lines from interleaving. The value is true if the last write did not end with a
/// line break, as when the server exits in the middle of a line.
static IS_MID_LINE: Mutex<bool> = Mutex::new(false);

/// A line from the server, which is written to the client when it is dropped. A call keeps the line
/// until the outcome is stored, so that the client never sees a result before the journal has it.
pub struct PendingLine(pub Vec<u8>);

impl Drop for PendingLine {
    fn drop(&mut self) {
        write_bytes(&mut lock_mutex(&IS_MID_LINE), &self.0);
    }
}

/// Copies a line that is too long to buffer: first `prefix`, and then the remainder from `input`.
pub fn stream_line(prefix: &[u8], input: &mut impl BufRead) -> io::Result<()> {
    let mut is_mid_line = lock_mutex(&IS_MID_LINE);
    write_bytes(&mut is_mid_line, prefix);
    framing::read_remainder(input, |chunk| write_bytes(&mut is_mid_line, chunk))
}

/// Sends a message that the proxy generated, on a line of its own.
pub fn send_message(message: impl Display) {
    let mut is_mid_line = lock_mutex(&IS_MID_LINE);
    let separator = if *is_mid_line { "\n" } else { "" };
    let line = format!("{separator}{message}\n");
    write_bytes(&mut is_mid_line, line.as_bytes());
}

/// Gives the client an end of file, even if the server has closed its output and keeps running.
pub fn close_output() {
    let _write_lock = lock_mutex(&IS_MID_LINE);
    if let Ok(null_device) = File::options().write(true).open("/dev/null") {
        let _ = nix::unistd::dup2_stdout(null_device);
    }
}

fn write_bytes(is_mid_line: &mut bool, bytes: &[u8]) {
    let mut output = io::stdout().lock();
    let _ = output.write_all(bytes).and_then(|()| output.flush());
    *is_mid_line = !bytes.ends_with(b"\n");
}
