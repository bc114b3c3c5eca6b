//! Marks a child process and its descendants, so that they can be found after their parent has died.

use std::collections::BTreeSet;
use std::{fs, io};

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, rlim_t, setrlimit};

use super::{process, procfs};
use crate::decision::MarkerSearch;
use crate::model::Worker;

const VARIABLE_PREFIX: &str = "IDEMPOTENCY_GATE_";

/// Resource limits that have no effect at a very large value. A command under two nested gates uses
/// both.
#[cfg(target_os = "linux")]
const UNUSED_LIMITS: &[Resource] = &[Resource::RLIMIT_LOCKS, Resource::RLIMIT_RTTIME];
#[cfg(not(target_os = "linux"))]
const UNUSED_LIMITS: &[Resource] = &[];

/// An identifier that all processes of an action inherit. While one of those processes is alive,
/// the attempt cannot be released.
///
/// The marker is both an environment variable and the value of an unused resource limit. A process
/// loses the variable when it sets its title, and loses the limit under `sudo` or a third gate.
#[derive(Clone, Debug)]
pub struct Marker(String);

/// A running process, as [`Marker::list_processes`] finds it.
#[derive(Clone, Copy, Debug)]
pub struct ProcessEntry {
    /// The process id.
    pub pid: u32,
    /// The process id of the current parent, which changes if the process is orphaned.
    pub parent_pid: u32,
    /// In clock ticks since boot. It distinguishes two processes that had the same `pid`.
    pub start_time: u64,
    is_marked: bool,
}

impl Marker {
    /// Creates a marker with a unique random name.
    pub fn random() -> Self {
        Self(format!(
            "{VARIABLE_PREFIX}{:016X}",
            process::generate_nonce()
        ))
    }

    /// Calls `spawn` with the name of an environment variable, which the child must have with any
    /// value. Resource limits are process-wide, so no other thread may start a process meanwhile.
    pub fn start<T>(&self, spawn: impl FnOnce(&str) -> T) -> T {
        let is_unlimited =
            |resource: &&Resource| getrlimit(**resource) == Ok((RLIM_INFINITY, RLIM_INFINITY));
        let resource = UNUSED_LIMITS.iter().find(is_unlimited);
        let set_limit = |value| {
            // Where the limit cannot be set, the variable alone marks the child.
            let _ = resource.map(|&resource| setrlimit(resource, value, RLIM_INFINITY));
        };
        set_limit(derive_limit_value(&self.0).unwrap_or(RLIM_INFINITY));
        let result = spawn(&self.0);
        set_limit(RLIM_INFINITY);
        result
    }

    /// Returns the running processes that have this marker or satisfy `is_root`, and all their
    /// descendants, oldest first.
    #[doc(hidden)]
    pub fn list_processes(&self, is_root: impl Fn(&ProcessEntry) -> bool) -> Vec<ProcessEntry> {
        let mut candidates = self.read_process_table();
        let is_selected = |entry: &mut ProcessEntry| entry.is_marked || is_root(entry);
        let mut generation = Vec::from_iter(candidates.extract_if(.., is_selected));
        let mut processes = Vec::new();
        while !generation.is_empty() {
            let parent_pids = BTreeSet::from_iter(generation.iter().map(|entry| entry.pid));
            processes.append(&mut generation);
            generation
                .extend(candidates.extract_if(.., |entry| parent_pids.contains(&entry.parent_pid)));
        }
        processes.sort_by_key(|entry| (entry.start_time, entry.pid));
        processes
    }

    /// Returns no process if `/proc` belongs to another PID namespace, because a signal to such a pid
    /// would reach an unrelated process.
    fn read_process_table(&self) -> Vec<ProcessEntry> {
        // An older process cannot have inherited the marker. Skipping its environment saves most reads,
        // and those reads can block on a process that hangs in the kernel.
        let own_stat = procfs::read_process_stat(std::process::id());
        let min_start_time = own_stat.map_or(0, |stat| stat.start_time);
        let read_entry = |pid| {
            let stat = procfs::read_process_stat(pid).filter(|stat| !stat.is_zombie)?;
            Some(ProcessEntry {
                pid,
                parent_pid: stat.parent_pid,
                start_time: stat.start_time,
                is_marked: stat.start_time >= min_start_time
                    && has_marker(pid, &self.0).unwrap_or(false),
            })
        };
        let pids = procfs::read_pid_namespace().and_then(|_| list_pids().ok());
        Vec::from_iter(pids.into_iter().flatten().filter_map(read_entry))
    }

    pub(crate) fn name(&self) -> &str {
        &self.0
    }
}

/// Searches for a running process with `marker`, which is one of the markers of `worker`. `NotFound`
/// needs a complete process table or a restart of the worker's host.
pub fn find_marked_process(worker: &Worker, marker: Option<&str>, is_local: bool) -> MarkerSearch {
    let Some(marker) = marker else {
        return MarkerSearch::NotFound;
    };
    match scan_process_table(marker) {
        MarkerSearch::Found(pid) => MarkerSearch::Found(pid),
        MarkerSearch::NotFound if process::can_list_descendants(worker) => MarkerSearch::NotFound,
        _ if process::has_host_restarted(worker, is_local) => MarkerSearch::NotFound,
        _ => MarkerSearch::Inconclusive,
    }
}

fn scan_process_table(marker: &str) -> MarkerSearch {
    let Ok(pids) = list_pids() else {
        return MarkerSearch::Inconclusive;
    };
    let mut result = MarkerSearch::NotFound;
    for pid in pids {
        match has_marker(pid, marker) {
            Ok(false) => {}
            // A process that has exited keeps its limits until its parent reaps it.
            _ if process::has_exited(pid) => {}
            Ok(true) => return MarkerSearch::Found(pid),
            Err(_) => result = MarkerSearch::Inconclusive,
        }
    }
    result
}

fn list_pids() -> io::Result<Vec<u32>> {
    let mut pids = Vec::new();
    for entry in fs::read_dir("/proc")? {
        pids.extend(entry?.file_name().to_string_lossy().parse::<u32>());
    }
    Ok(pids)
}

fn has_marker(pid: u32, marker: &str) -> io::Result<bool> {
    // Only a process's owner can read its environment, but any user can read its limits.
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let assignment = format!("{marker}=");
    let mut variables = environment.split(|&byte| byte == 0);
    if variables.any(|variable| variable.starts_with(assignment.as_bytes())) {
        return Ok(true);
    }
    let limits = fs::read_to_string(format!("/proc/{pid}/limits"))?;
    Ok(derive_limit_value(marker).is_some_and(|value| limits.contains(&format!(" {value} "))))
}

/// Maps a marker's `name` to a limit between 2⁶² and 2⁶³, which restricts nothing and differs from
/// `RLIM_INFINITY`.
fn derive_limit_value(name: &str) -> Option<rlim_t> {
    let number = u64::from_str_radix(name.strip_prefix(VARIABLE_PREFIX)?, 16).ok()?;
    rlim_t::try_from(number >> 2 | 1 << 62).ok()
}
