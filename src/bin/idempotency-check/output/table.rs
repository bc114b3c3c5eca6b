//! Prints listings as aligned tables or as JSON Lines.

use std::env;
use std::io::{self, IsTerminal, Write};

use idempotency_check::Result;
use idempotency_check::cli::streams::print_listing;
use idempotency_check::cli::terminal::escape_control_chars;
use unicode_width::UnicodeWidthStr;

/// A wider cell shifts the rest of its own row, and does not widen the column for other rows.
const MAX_COLUMN_WIDTH: usize = 80;
const COLUMN_GAP_WIDTH: usize = 2;

/// Joins `cells` into one row. The cells must be escaped, so that none contains a tab.
pub fn join_cells(cells: &[&str]) -> String {
    cells.join("\t")
}

pub fn print_json_lines(lines: &[String]) -> Result<()> {
    let is_terminal = io::stdout().is_terminal();
    print_listing(|writer| {
        lines.iter().try_for_each(|line| {
            let line = if is_terminal {
                escape_control_chars(line)
            } else {
                line.into()
            };
            writeln!(writer, "{line}")
        })
    })
}

/// Prints `header` and `rows`. Each row comes from [`join_cells`], and its first cell is a status.
pub fn print_table(header: &[&str], rows: &[String]) -> Result<()> {
    let uses_color =
        io::stdout().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    print_listing(|writer| write_table(writer, header, rows, uses_color))
}

fn write_table(
    writer: &mut dyn Write,
    header: &[&str],
    rows: &[String],
    uses_color: bool,
) -> io::Result<()> {
    let mut column_widths = Vec::from_iter(header.iter().map(|title| title.len()));
    for row in rows {
        for (column_width, cell) in column_widths.iter_mut().zip(row.split('\t')) {
            *column_width = measure_width(cell).min(MAX_COLUMN_WIDTH).max(*column_width);
        }
    }

    let mut line = String::new();
    let mut write_row = |row: &str| {
        line.clear();
        for (&column_width, cell) in column_widths.iter().zip(row.split('\t')) {
            match get_status_color(cell).filter(|_| uses_color && line.is_empty()) {
                Some(color) => line.extend(["\x1b[", color, "m", cell, "\x1b[0m"]),
                None => line.push_str(cell),
            }
            let padding = column_width.saturating_sub(measure_width(cell)) + COLUMN_GAP_WIDTH;
            line.extend(std::iter::repeat_n(' ', padding));
        }
        writeln!(writer, "{}", line.trim_ascii_end())
    };
    write_row(&join_cells(header))?;
    rows.iter().try_for_each(|row| write_row(row))
}

/// Returns the ANSI code of the foreground color for `status`.
fn get_status_color(status: &str) -> Option<&'static str> {
    match status {
        "unknown" | "duplicate" | "overrun" | "repeat-blocked" => Some("31"),
        "succeeded" => Some("32"),
        "started" => Some("33"),
        "not-applied" | "declined" => Some("34"),
        "running" => Some("36"),
        _ => None,
    }
}

/// Returns the number of terminal columns that `cell` occupies.
fn measure_width(cell: &str) -> usize {
    if cell.is_ascii() {
        cell.len()
    } else {
        cell.width()
    }
}
