//! JSON as validated text.
//!
//! serde_json validates each value, but no value is parsed into a tree, because a tree would round
//! long numbers, drop duplicate keys and reorder fields.

pub mod canonical;
mod decimal;
mod inspect;
mod layout;
mod load;
mod object;
mod parser;
mod serialize;
mod tokens;
mod value;

pub use object::Object;
pub use parser::Parser;
pub use tokens::is_whitespace;
pub use value::{Json, JsonRef, Span};
