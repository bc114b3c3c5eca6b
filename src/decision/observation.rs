//! The observed state of a worker's processes. `journal/workers.rs` collects it, so that the
//! release policy needs no I/O.

use crate::model::{Attempt, Worker};

/// The state of a worker's own process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Alive,
    Exited,
    /// The process is on another host or in another container, or cannot be inspected.
    Unknown,
}

/// The result of a search of the process table for a marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MarkerSearch {
    /// The running process with this pid has the marker.
    Found(u32),
    /// No running process has the marker, or the worker has no such marker.
    NotFound,
    /// The process table is incomplete, or is not that of the worker's host and container.
    Inconclusive,
}

/// The worker of one claim since the operation's last release.
#[derive(Clone, Debug)]
pub struct Observation {
    pub attempt: Attempt,
    pub worker: Worker,
    /// The journal has an outcome from this worker.
    pub has_reported: bool,
    /// Always `Unknown` if `has_reported`, because the process is then not inspected.
    pub liveness: Liveness,
    /// The worker is the calling process. For a claim without a guard, an ancestor counts too.
    pub is_caller: bool,
    /// The search for the processes of the gate's command.
    pub command_search: MarkerSearch,
    /// The search for the processes of the proxy's MCP server. It is skipped, and `Inconclusive`,
    /// if the worker is alive or has reported.
    pub server_search: MarkerSearch,
}

impl Observation {
    /// Whether a guard and its command have both exited. A claim without a guard never counts,
    /// because its worker may be a subshell that exits before the action begins.
    pub fn is_dead_guard(&self) -> bool {
        self.worker.is_guard
            && self.liveness == Liveness::Exited
            && self.command_search == MarkerSearch::NotFound
    }
}
