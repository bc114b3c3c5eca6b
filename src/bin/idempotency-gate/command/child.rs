//! A running command or lookup: its processes, and the relay of its output.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use idempotency_check::cli::quote::DisplayPath;
use idempotency_check::judge::{CommandEnd, CommandOutput};
use idempotency_check::{Attempt, Error, IdempotencyKey, OperationId, Result, Survivors};

use super::process;
use super::process_tree::ProcessTree;
use super::program::{Program, SpawnOptions};
use super::relay::{Forwarding, GRACE_PERIOD, Relay, build_stall_error};
use super::signals;
use super::supervisor::{POLL_INTERVAL, Supervision, Supervisor};

/// The value of `IDEMPOTENCY_KEY` for a claim without a key. A search for an empty key could match
/// every other action.
const MISSING_KEY_PLACEHOLDER: &str = "no-key";

/// After a stop signal or the deadline, the gate waits this long for the reader of the output.
const STALL_TIMEOUT: Duration = GRACE_PERIOD.saturating_add(Duration::from_secs(1));

/// The attempt that a command runs or a lookup searches for. The child gets it in its environment.
pub struct AttemptContext {
    pub id: OperationId,
    pub attempt: Attempt,
    pub key: Option<IdempotencyKey>,
}

pub struct ChildConfig<'a> {
    pub program: &'a Program,
    pub context: &'a AttemptContext,
    /// The name of the environment variable that identifies the child and its descendants.
    pub marker_variable: Option<&'a str>,
    /// If `None`, the child inherits the gate's standard input.
    pub stdin: Option<&'a File>,
}

pub struct Child<'a> {
    supervisor: Supervisor<'a>,
    relay: Relay,
}

pub struct ChildResult {
    pub command_end: CommandEnd,
    /// The main process was signalled at the deadline, so `command_end` proves nothing.
    pub is_timed_out: bool,
    pub output: io::Result<(CommandOutput, Forwarding)>,
}

impl<'a> Child<'a> {
    /// Starts the child. Its output is collected in `output`, and forwarded to `destination`.
    ///
    /// An error means that the program has not run.
    pub fn spawn(
        config: ChildConfig,
        supervision: Option<Supervision<'a>>,
        output: CommandOutput,
        destination: impl Write + Send + 'static,
    ) -> Result<Self> {
        let AttemptContext { id, attempt, key } = config.context;
        let attempt = attempt.to_string();
        let key = key
            .as_ref()
            .map_or(MISSING_KEY_PLACEHOLDER, IdempotencyKey::as_str);
        let mut extra_variables = vec![
            ("IDEMPOTENCY_OPERATION_ID", id.as_str()),
            ("IDEMPOTENCY_ATTEMPT", &attempt),
            ("IDEMPOTENCY_KEY", key),
        ];
        extra_variables.extend(config.marker_variable.map(|name| (name, "1")));

        let result = Relay::start(output, destination).and_then(|(relay, pipe)| {
            let process = config.program.spawn(SpawnOptions {
                extra_variables,
                stdin: config.stdin.map(File::as_fd),
                stdout: pipe.as_fd(),
            })?;
            let supervisor = Supervisor::new(process, supervision);
            Ok(Self { supervisor, relay })
        });
        result.map_err(Error::io("start", DisplayPath(&config.program.path)))
    }

    /// Waits for the main process to exit, and then for the relay to finish. If the gate has sent a
    /// signal, it also waits for the other processes.
    pub fn wait(&mut self) -> ChildResult {
        let command_end = self.supervisor.wait_for_main_process();
        let is_timed_out = self.supervisor.has_timed_out();
        let was_signalled = self.supervisor.has_sent_signal();
        if was_signalled {
            self.supervisor.wait_for_descendants();
        }
        let forwarding = self.wait_for_relay();
        if !was_signalled && self.supervisor.has_sent_signal() {
            self.supervisor.wait_for_descendants();
        }
        ChildResult {
            // A signal counts until here, because it may have killed a descendant that was still
            // writing output.
            command_end: signals::get_stop_signal().map_or(command_end, |signal| {
                CommandEnd::Interrupted(signal.as_str())
            }),
            is_timed_out,
            output: forwarding.and_then(|forwarding| Ok((self.relay.take_output()?, forwarding))),
        }
    }

    /// If the destination blocks, only a stop signal or the deadline ends the wait.
    fn wait_for_relay(&mut self) -> io::Result<Forwarding> {
        let started_at = Instant::now();
        let mut has_lost_output = false;
        loop {
            let result = self.relay.wait(POLL_INTERVAL);
            self.supervisor.forward_signals(Some(Duration::ZERO));
            let is_overdue = self.supervisor.get_time_overdue().is_some();
            let must_stop = is_overdue || signals::get_stop_signal().is_some();
            let is_stalled = must_stop && started_at.elapsed() >= STALL_TIMEOUT;
            match result.or_else(|| is_stalled.then(|| self.relay.abandon_destination())) {
                Some(_) if has_lost_output => return Err(build_stall_error()),
                Some(result) => return result,
                None => {}
            }
            if is_overdue {
                // The deadline may kill a filter that still holds output of the command.
                has_lost_output |= self.relay.has_backlog();
                self.supervisor.enforce_deadline();
            }
        }
    }

    /// With a deadline, waits until the remaining processes have exited or were killed. Returns
    /// whether any process was still running, now or at the deadline.
    pub fn wait_for_survivors(&mut self) -> bool {
        let must_wait = self.supervisor.get_deadline().is_some() && self.supervisor.is_running();
        if must_wait {
            self.supervisor.wait_for_descendants();
        }
        must_wait || self.supervisor.has_timed_out()
    }

    /// Releases the output pipe, and returns what the gate knows about the remaining processes.
    pub fn close(self) -> Survivors {
        if self.relay.close() {
            return Survivors::Certain;
        }
        let has_exited = if signals::get_stop_signal().is_some() {
            false
        } else if self.supervisor.has_timed_out() {
            let tree = self.supervisor.get_tree();
            tree.is_some_and(ProcessTree::has_provably_exited)
        } else {
            // A child that remains may be about to exit, or may predate the command.
            !process::has_running_children()
        };
        if has_exited {
            Survivors::None
        } else {
            Survivors::Possible
        }
    }
}
