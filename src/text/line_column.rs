//! 1-based line and column numbers, as an editor displays them.

use std::fmt;

use memchr::{memchr_iter, memrchr2};

/// A position in a text that may be read in chunks. LF, CRLF and a lone CR each end a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LineColumn {
    line: u64,
    column: u64,
    is_after_cr: bool,
}

impl LineColumn {
    pub const START: Self = Self {
        line: 1,
        column: 1,
        is_after_cr: false,
    };

    /// Returns the position after the bytes `consumed`.
    pub fn advance(mut self, consumed: &[u8]) -> Self {
        let is_split_crlf = self.is_after_cr && consumed.starts_with(b"\n");
        let lone_crs =
            memchr_iter(b'\r', consumed).filter(|index| consumed.get(index + 1) != Some(&b'\n'));
        let line_ending_count = memchr_iter(b'\n', consumed).count() + lone_crs.count();
        self.line += (line_ending_count - usize::from(is_split_crlf)) as u64;

        let mut last_line = consumed;
        if let Some(line_end) = memrchr2(b'\n', b'\r', consumed) {
            self.column = 1;
            last_line = &consumed[line_end + 1..];
        }
        self.column += count_characters(last_line);
        self.is_after_cr = consumed
            .last()
            .map_or(self.is_after_cr, |&byte| byte == b'\r');
        self
    }
}

fn count_characters(utf8: &[u8]) -> u64 {
    // Summing `u8` values per chunk vectorizes well. Speed matters, because a whole journal can be
    // one line.
    let count_lead_bytes =
        |chunk: &[u8]| -> u8 { chunk.iter().map(|byte| u8::from(byte & 0xc0 != 0x80)).sum() };
    utf8.chunks(192)
        .map(|chunk| u64::from(count_lead_bytes(chunk)))
        .sum()
}

impl fmt::Display for LineColumn {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.line, self.column)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_position_is_independent_of_chunk_boundaries() {
        let text = "a\r\nb\rc\n\r\né€x".as_bytes();
        for split in 0..=text.len() {
            let (head, tail) = text.split_at(split);
            assert_eq!(
                LineColumn::START.advance(head).advance(tail).to_string(),
                "5:4"
            );
        }
    }
}
