//! The gate's own child processes, including the orphans that it adopts.

use idempotency_check::judge::CommandEnd;
use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

const KILLED_BY_UNKNOWN_SIGNAL: CommandEnd = CommandEnd::Killed("a signal");

pub struct Process {
    pub pid: Pid,
}

impl Process {
    /// Reaps every child that has exited, including the orphans that the gate adopts as PID 1 or
    /// as a subreaper. Returns how this process ended, if it was one of them.
    pub fn reap_children(&self) -> Option<CommandEnd> {
        let mut command_end = None;
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(pid, code)) if pid == self.pid => {
                    command_end = Some(CommandEnd::Exited(code));
                }
                Ok(WaitStatus::Signaled(pid, signal, _)) if pid == self.pid => {
                    command_end = Some(CommandEnd::Killed(signal.as_str()));
                }
                // If a real-time signal killed a child, nix reaps the child but returns EINVAL.
                Err(Errno::EINVAL) if kill(self.pid, None) == Err(Errno::ESRCH) => {
                    command_end = command_end.or(Some(KILLED_BY_UNKNOWN_SIGNAL));
                }
                Ok(WaitStatus::StillAlive) => return command_end,
                Ok(_) | Err(Errno::EINVAL) => {}
                Err(_) => return command_end.or(Some(KILLED_BY_UNKNOWN_SIGNAL)),
            }
        }
    }
}

/// Makes the gate the parent of every orphaned descendant, so that [`has_running_children`] detects
/// them without reading /proc. Returns whether that succeeded.
pub fn become_subreaper() -> bool {
    #[cfg(target_os = "linux")]
    return nix::sys::prctl::set_child_subreaper(true).is_ok();
    #[cfg(not(target_os = "linux"))]
    false
}

/// Whether the gate is PID 1. It then adopts every orphan of its PID namespace, and its exit kills
/// every process there.
pub fn is_init_process() -> bool {
    std::process::id() == 1
}

/// Reaps the children that have exited, and returns whether any child remains.
pub fn has_running_children() -> bool {
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::StillAlive) => return true,
            Ok(_) | Err(Errno::EINVAL) => {}
            Err(error) => return error != Errno::ECHILD,
        }
    }
}
