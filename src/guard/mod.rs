//! The steps around one call of an action: claim, wait, look up, run and store the outcome.

mod lookup;
mod pool;
mod retry_queue;
mod run;
#[cfg(feature = "postgres")]
#[doc(hidden)]
pub mod runtime;
mod steps;

pub use lookup::{Doubt, Lookup, Settlement};
pub use pool::{Job, ThreadPool};
pub use run::Run;
pub use steps::{Guard, Step};
