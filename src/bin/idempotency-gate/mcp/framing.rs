//! The framing of MCP's stdio transport: one message per line.

use std::io::{self, BufRead, Read};

use idempotency_check::tools::LARGEST_CALL;

/// The default capacity of a pipe on Linux.
pub const BUFFER_BYTES: usize = 64 << 10;

pub enum Line {
    /// Includes the line break, unless the input ended first.
    Complete(Vec<u8>),
    /// The prefix of a line that exceeds `LARGEST_CALL`. Call [`read_remainder`] next.
    Oversized(Vec<u8>),
}

/// Returns `None` at the end of `input`, or after a read error.
pub fn read_line(input: &mut impl BufRead) -> Option<Line> {
    let mut bytes = Vec::new();
    let mut limited_input = input.take(LARGEST_CALL as u64 + 1);
    match limited_input.read_until(b'\n', &mut bytes).ok()? {
        0 => None,
        length if length > LARGEST_CALL && !bytes.ends_with(b"\n") => Some(Line::Oversized(bytes)),
        _ => Some(Line::Complete(bytes)),
    }
}

/// Reads to the end of the current line, and passes each chunk to `handle_chunk`.
pub fn read_remainder(
    input: &mut impl BufRead,
    mut handle_chunk: impl FnMut(&[u8]),
) -> io::Result<()> {
    let mut chunk = Vec::new();
    while !chunk.ends_with(b"\n") {
        chunk.clear();
        let mut limited_input = input.take(BUFFER_BYTES as u64);
        if limited_input.read_until(b'\n', &mut chunk)? == 0 {
            break;
        }
        handle_chunk(&chunk);
    }
    Ok(())
}
