//! Finds and signals the processes of a command, whatever their process group or session.
//!
//! The command shares the gate's process group, so that job control works. A signal to that group
//! would also reach the caller, and would miss a process that has left the group.

use std::collections::BTreeSet;

use idempotency_check::Marker;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::process;

pub struct ProcessTree {
    marker: Marker,
    /// Every child of the gate is the command's, even an orphan that has lost its marker. That is
    /// false if the gate is PID 1, or if it had children before the command, as after `exec`.
    owns_all_children: bool,
    /// A process that was signalled stays in the tree after it has lost its parent and its marker.
    signalled_processes: BTreeSet<ProcessIdentity>,
}

/// A pid and a start time, because a pid alone can be reused.
type ProcessIdentity = (u32, u64);

struct Member {
    pid: Pid,
    identity: ProcessIdentity,
    is_child_of_gate: bool,
}

impl ProcessTree {
    /// Call this immediately before the command starts with `marker`.
    pub fn new(marker: Marker) -> Self {
        let is_subreaper = process::become_subreaper();
        Self {
            marker,
            owns_all_children: is_subreaper
                && !process::is_init_process()
                && !process::has_running_children(),
            signalled_processes: BTreeSet::new(),
        }
    }

    /// Whether the kernel proves that every descendant of the command has exited. This method reaps
    /// children, so call it only after the main process was reaped.
    pub fn has_provably_exited(&self) -> bool {
        self.owns_all_children && !process::has_running_children()
    }

    /// Whether any process is known to be running. Like [`Self::has_provably_exited`], this method
    /// reaps children.
    pub fn is_running(&self) -> bool {
        (process::has_running_children() && self.owns_all_children)
            || !self.list_members(None).is_empty()
    }

    /// Sends `signal` to `main_pid`, if the main process is not yet reaped, and to every other process.
    pub fn signal_all(&mut self, signal: Signal, main_pid: Option<Pid>) {
        // The processes are listed first, because the exit of the main process orphans its children.
        let members = self.list_members(main_pid);
        // The main process is signalled by its pid, which needs no `/proc`.
        if let Some(pid) = main_pid {
            send_signal(pid, signal);
        }
        for member in members {
            self.signalled_processes.insert(member.identity);
            if Some(member.pid) != main_pid {
                send_signal(member.pid, signal);
            }
        }
    }

    /// Sends `signal` to each orphan that [`Self::signal_all`] missed, because it was forked too
    /// late. A new process with a running parent is spared, because it may be that parent's cleanup.
    pub fn signal_new_orphans(&mut self, signal: Signal) {
        for member in self.list_members(None) {
            if member.is_child_of_gate && self.signalled_processes.insert(member.identity) {
                send_signal(member.pid, signal);
            }
        }
    }

    /// Returns the command's running processes, oldest first. A shell is therefore signalled before
    /// its child, and cannot start its next command when that child exits.
    fn list_members(&self, main_pid: Option<Pid>) -> Vec<Member> {
        let gate_pid = std::process::id();
        let to_pid = |pid: u32| Pid::from_raw(pid.cast_signed());
        let entries = self.marker.list_processes(|entry| {
            Some(to_pid(entry.pid)) == main_pid
                || (self.owns_all_children && entry.parent_pid == gate_pid)
                || self
                    .signalled_processes
                    .contains(&(entry.pid, entry.start_time))
        });
        Vec::from_iter(entries.iter().map(|entry| Member {
            pid: to_pid(entry.pid),
            identity: (entry.pid, entry.start_time),
            is_child_of_gate: entry.parent_pid == gate_pid,
        }))
    }
}

pub fn send_signal(pid: Pid, signal: Signal) {
    // `kill` fails if the process has exited, or has changed its user. The gate then keeps waiting.
    let _ = kill(pid, signal);
}
