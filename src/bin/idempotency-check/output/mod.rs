//! Tables, metrics and the progress bar.

pub mod cell;
pub mod metrics;
pub mod progress;
pub mod table;
