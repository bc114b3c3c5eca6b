//! Utilities for untrusted text: size limits, line and column positions, and quoting.

pub mod limits;
mod line_column;
pub mod quote;

pub use line_column::LineColumn;

pub const BYTE_ORDER_MARK: &str = "\u{feff}";
