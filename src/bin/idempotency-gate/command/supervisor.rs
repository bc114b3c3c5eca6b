//! The gate's main loop while a child runs: forwards signals, enforces the deadline, and reaps.

use std::time::{Duration, Instant};

use idempotency_check::Guard;
use idempotency_check::judge::CommandEnd;
use nix::sys::signal::Signal::{self, SIGHUP, SIGKILL, SIGTERM};

use super::deadline::Deadline;
use super::process::{self, Process};
use super::process_tree::{ProcessTree, send_signal};
use super::signals;

/// The interval at which the loop reads the clocks and the process table, if it needs either.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The time from SIGTERM at the deadline until SIGKILL.
const KILL_DELAY: Duration = Duration::from_secs(5);
/// How long descendants may outlive the main process after a stop signal. With [`KILL_DELAY`], the
/// gate still reports within Kubernetes' default grace period of 30 seconds.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_secs(20);
const OVERRUN_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// What supervising a command needs in addition to its main process. A lookup has none of it.
pub struct Supervision<'a> {
    pub tree: ProcessTree,
    pub deadline: Option<Deadline>,
    pub guard: &'a Guard,
}

pub struct Supervisor<'a> {
    /// `None` once the process is reaped, because its pid may then be reused.
    main_process: Option<Process>,
    supervision: Option<Supervision<'a>>,
    /// The last signal that the gate sent to the child's processes.
    sent_signal: Option<Signal>,
    /// The gate has signalled a process because of the deadline.
    has_timed_out: bool,
    grace_period_start: Option<Instant>,
    /// The earliest time of the next write of the overrun. `None` once the overrun is stored.
    next_overrun_write: Option<Instant>,
}

impl<'a> Supervisor<'a> {
    pub fn new(main_process: Process, supervision: Option<Supervision<'a>>) -> Self {
        Self {
            main_process: Some(main_process),
            supervision,
            sent_signal: None,
            has_timed_out: false,
            grace_period_start: None,
            next_overrun_write: Some(Instant::now()),
        }
    }

    /// Waits until the main process has exited. The loop reaps before it checks the deadline, so a
    /// process that exited while the gate was frozen does not count as timed out.
    pub fn wait_for_main_process(&mut self) -> CommandEnd {
        loop {
            if let Some(command_end) = self.main_process.as_ref().and_then(Process::reap_children) {
                self.main_process = None;
                return command_end;
            }
            self.enforce_deadline();
            self.forward_signals(self.get_deadline().map(|_| POLL_INTERVAL));
        }
    }

    /// Waits for the processes that have outlived the main process. Only a stop signal or the
    /// deadline bounds the wait.
    pub fn wait_for_descendants(&mut self) {
        while self.is_running() {
            self.enforce_deadline();
            if let (Some(signal), Some(supervision)) = (self.sent_signal, &mut self.supervision) {
                supervision.tree.signal_new_orphans(signal);
            }
            if signals::get_stop_signal().is_some() && !self.enforce_grace_period() {
                return;
            }
            self.forward_signals(Some(POLL_INTERVAL));
        }
    }

    /// Returns whether to keep waiting for descendants after a stop signal.
    fn enforce_grace_period(&mut self) -> bool {
        let elapsed = self
            .grace_period_start
            .get_or_insert_with(Instant::now)
            .elapsed();
        let Some(time_overdue) = elapsed.checked_sub(SHUTDOWN_GRACE_PERIOD) else {
            return true;
        };
        // The gate kills only what the deadline or its own exit would kill anyway. That avoids
        // `lived_on`, which would need an operator.
        let may_kill = self.get_deadline().is_some() || process::is_init_process();
        if may_kill {
            self.signal_all(SIGKILL);
        }
        may_kill && time_overdue < KILL_DELAY
    }

    /// Waits up to `timeout` for a signal, and forwards SIGTERM and SIGHUP. SIGINT and SIGQUIT are
    /// not forwarded, because a terminal sends them to the whole process group.
    pub fn forward_signals(&mut self, timeout: Option<Duration>) {
        for signal in signals::receive_stop_signals(timeout) {
            if matches!(signal, SIGTERM | SIGHUP) {
                self.signal_all(signal);
            }
        }
    }

    /// Performs every step that is due. All steps count from the deadline, so a gate that was frozen
    /// performs them at once.
    pub fn enforce_deadline(&mut self) {
        let Some(time_overdue) = self.get_time_overdue().filter(|_| self.is_running()) else {
            return;
        };
        if !self.has_timed_out {
            self.has_timed_out = true;
            self.signal_all(SIGTERM);
        }
        if time_overdue >= KILL_DELAY {
            self.signal_all(SIGKILL);
        }
        if time_overdue >= Guard::OVERRUN_DELAY {
            self.report_overrun();
        }
    }

    fn report_overrun(&mut self) {
        let is_due = |time| time <= Instant::now();
        if let Some(supervision) = &self.supervision
            && self.next_overrun_write.is_some_and(is_due)
        {
            // An error is not printed, because a write to standard error could block this loop.
            let has_failed = supervision.guard.report_overrun().is_err();
            self.next_overrun_write = has_failed.then(|| Instant::now() + OVERRUN_RETRY_INTERVAL);
        }
    }

    fn signal_all(&mut self, signal: Signal) {
        self.sent_signal = Some(signal);
        let main_pid = self.main_process.as_ref().map(|process| process.pid);
        match (&mut self.supervision, main_pid) {
            (Some(supervision), _) => supervision.tree.signal_all(signal, main_pid),
            (None, Some(pid)) => send_signal(pid, signal),
            (None, None) => {}
        }
    }

    /// Whether any process of the child is known to be running.
    pub fn is_running(&self) -> bool {
        self.main_process.is_some() || self.get_tree().is_some_and(ProcessTree::is_running)
    }

    pub fn has_sent_signal(&self) -> bool {
        self.sent_signal.is_some()
    }

    pub fn has_timed_out(&self) -> bool {
        self.has_timed_out
    }

    pub fn get_time_overdue(&self) -> Option<Duration> {
        self.get_deadline()?.get_time_overdue()
    }

    pub fn get_deadline(&self) -> Option<Deadline> {
        self.supervision.as_ref()?.deadline
    }

    pub fn get_tree(&self) -> Option<&ProcessTree> {
        Some(&self.supervision.as_ref()?.tree)
    }
}
