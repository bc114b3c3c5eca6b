//! Helpers that the behaviour tests share.

mod command_result;
mod database;
mod envelopes;
mod lookup;
mod polling;
mod project;
mod results;
mod samples;
mod scratch;
mod terminal;

pub use command_result::*;
pub use database::*;
pub use envelopes::*;
pub use lookup::*;
pub use polling::*;
pub use project::*;
pub use results::*;
pub use samples::*;
pub use scratch::*;
pub use terminal::*;
