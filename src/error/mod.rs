//! The library's error type. Each layer converts its own failures into it.

mod diagnostic;
mod location;
mod parse;

pub use diagnostic::{Error, ErrorKind, Result};
pub use location::parse_named;
pub use parse::{ParseError, ParseErrorAt};
