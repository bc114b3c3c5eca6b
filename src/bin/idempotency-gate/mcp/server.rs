//! The server's process and its pipes.

use std::ffi::OsString;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use idempotency_check::cli::quote::DisplayPath;
use idempotency_check::{Error, Marker, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;

use super::threads::{lock_mutex, spawn_thread};

/// A client stops its server with one of these. The proxy forwards it, and exits after the server.
const STOP_SIGNALS: [Signal; 3] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM];

/// How long `Server::terminate` waits for the server to exit, before it sends each signal.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

pub struct Server {
    pid: Pid,
    /// Receives one value, when the server has exited.
    exit_status: Receiver<io::Result<ExitStatus>>,
}

/// The server's standard input. The pipe closes when the last clone is dropped, so a call that the
/// client sent just before its end of file is still forwarded. The mutex keeps each line contiguous.
#[derive(Clone)]
pub struct ServerInput(Arc<Mutex<PipeWriter>>);

/// The server's standard output. It reaches end of file when the server exits, even if a child of
/// the server keeps the pipe open.
pub struct ServerOutput {
    pipe: PipeReader,
    /// Reaches end of file when the server has exited.
    exit_pipe: PipeReader,
    /// Whether the server has exited while one of its children keeps `pipe` open.
    pub has_surviving_child: bool,
}

impl Server {
    /// Starts `command_line`, and blocks the stop signals. Call this before any other thread starts,
    /// because a thread inherits its signal mask when it is spawned.
    pub fn start(
        command_line: &[OsString],
        marker: &Marker,
    ) -> Result<(Self, ServerInput, ServerOutput)> {
        let [program, arguments @ ..] = command_line else {
            return Err(Error::invalid_input(
                "server-required",
                "missing the server's command",
            ));
        };
        let spawn_child = || {
            let ((child_stdin, input), (pipe, child_stdout)) = (io::pipe()?, io::pipe()?);
            let (exit_pipe, exit_notifier) = io::pipe()?;
            let mut command = Command::new(program);
            command
                .args(arguments)
                .stdin(child_stdin)
                .stdout(child_stdout);
            let child = marker.start(|variable| command.env(variable, "1").spawn())?;
            // The mask is set after the spawn, or the server would inherit it. SIGXFSZ is blocked
            // because it would kill the proxy in the middle of writing a record.
            let blocked_signals = SigSet::from_iter(STOP_SIGNALS) | Signal::SIGXFSZ;
            blocked_signals.thread_block()?;
            let output = ServerOutput {
                pipe,
                exit_pipe,
                has_surviving_child: false,
            };
            Ok((child, input, output, exit_notifier))
        };
        let program_name = DisplayPath(Path::new(program));
        let (mut child, input, output, exit_notifier) =
            spawn_child().map_err(Error::io("start the server", program_name))?;

        let pid = Pid::from_raw(child.id().cast_signed());
        let exit_notifier = Arc::new(exit_notifier);
        let weak_notifier = Arc::downgrade(&exit_notifier);
        spawn_thread(move || {
            while let Ok(signal) = SigSet::from_iter(STOP_SIGNALS).wait() {
                // After the server is reaped, another process may reuse `pid`.
                let is_running = weak_notifier.strong_count() > 0;
                if is_running {
                    let _ = kill(pid, signal);
                }
            }
        })?;
        let (status_sender, exit_status) = mpsc::channel();
        spawn_thread(move || {
            #[cfg(target_os = "linux")]
            reap_orphans_until_exit(pid);
            let _ = status_sender.send(child.wait());
            drop(exit_notifier);
        })?;
        let input = ServerInput(Arc::new(input.into()));
        Ok((Self { pid, exit_status }, input, output))
    }

    /// Follows MCP's shutdown sequence: wait, SIGTERM, wait, SIGKILL. Close the input first.
    pub fn terminate(self) {
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            if self.exit_status.recv_timeout(GRACE_PERIOD).is_ok() {
                return;
            }
            let _ = kill(self.pid, signal);
        }
    }

    /// Returns the server's exit code or, like a shell, 128 plus the signal that killed the server.
    pub fn wait_for_exit(self) -> Result<ExitCode> {
        let status = self.exit_status.recv().map_err(io::Error::other).flatten();
        let status = status.map_err(Error::io("wait for exit", "the server"))?;
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        let code = code.and_then(|code| u8::try_from(code).ok());
        Ok(code.map_or(ExitCode::FAILURE, ExitCode::from))
    }
}

/// Reaps the orphans that the proxy adopts as pid 1 of a container. Returns when `server_pid` has
/// exited, and leaves that process for `Child::wait` to reap.
#[cfg(target_os = "linux")]
fn reap_orphans_until_exit(server_pid: Pid) {
    use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};

    let peek_exited_child = || {
        waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT)
            .ok()?
            .pid()
    };
    while let Some(orphan_pid) = peek_exited_child().filter(|&pid| pid != server_pid) {
        let _ = waitpid(orphan_pid, None);
    }
}

impl ServerInput {
    pub fn write_line(&self, line: &[u8]) -> io::Result<()> {
        lock_mutex(&self.0).write_all(line)
    }
}

impl Read for ServerOutput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // `poll` checks `pipe` last, so it sees all the output that preceded the server's exit.
        let pipes = [&self.exit_pipe, &self.pipe];
        let mut poll_fds = pipes.map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
        poll(&mut poll_fds, PollTimeout::NONE)?;
        let [_, output_fd] = poll_fds;
        self.has_surviving_child = output_fd.any() == Some(false);
        if self.has_surviving_child {
            return Ok(0);
        }
        self.pipe.read(buffer)
    }
}
