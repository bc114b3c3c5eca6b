//! Forwards the command's output as it arrives, and collects what is needed to judge it.
//!
//! The output goes through a pipe, because a command that reopens `/dev/stdout` would truncate a
//! file. The pipe can outlive the command: a filter such as `tee` closes it late, and a daemon never.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, thread};

use idempotency_check::cli::exit::Exit;
use idempotency_check::judge::CommandOutput;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::SigSet;

/// The only argument of the background process that discards a daemon's output.
pub const DRAIN_FLAG: &str = "--drain";

/// How long the pipe may stay open after the command has exited.
pub const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// How much output is buffered during [`GRACE_PERIOD`], so that a slow reader does not consume it.
const MAX_BUFFERED_BYTES: usize = 16 << 20;
const CHUNK_BYTES: usize = 64 << 10;

/// The handle of the thread that forwards the output. With a separate thread, the main thread can
/// forward signals and enforce the deadline even while a write to the destination blocks.
pub struct Relay {
    pipe: Arc<OutputPipe>,
    /// Dropping this pipe notifies the thread that the command has exited.
    exit_notifier: Option<PipeWriter>,
    result_receiver: Receiver<io::Result<Forwarding>>,
}

struct OutputPipe {
    reader: PipeReader,
    /// `None` once the main thread has taken the output. Every read into it holds the lock.
    output: Mutex<Option<CommandOutput>>,
}

/// How forwarding ended.
pub struct Forwarding {
    /// The result of writing to the destination. After an error, the remaining output was still
    /// read, so that the command could finish.
    pub write_result: io::Result<()>,
    /// Whether another process still had the pipe open after [`GRACE_PERIOD`].
    pub is_truncated: bool,
}

impl Relay {
    /// Starts the thread, and also returns the pipe to use as the command's standard output.
    pub fn start(
        output: CommandOutput,
        destination: impl Write + Send + 'static,
    ) -> io::Result<(Self, PipeWriter)> {
        let (reader, output_writer) = io::pipe()?;
        let (exit_listener, exit_notifier) = io::pipe()?;
        let (result_sender, result_receiver) = mpsc::sync_channel(1);
        let output = Mutex::new(Some(output));
        let pipe = Arc::new(OutputPipe { reader, output });
        let relay = Self {
            pipe: pipe.clone(),
            exit_notifier: Some(exit_notifier),
            result_receiver,
        };
        thread::Builder::new().spawn(move || {
            let result = forward_output(&pipe, &exit_listener, destination);
            let is_truncated = result.as_ref().is_ok_and(|result| result.is_truncated);
            // `send` fails only if the main thread has stopped waiting for a blocked destination.
            if result_sender.send(result).is_ok() && is_truncated {
                // The gate may still wait for a descendant, which must not block on a full pipe.
                let _ = io::copy(&mut &pipe.reader, &mut io::sink());
            }
        })?;
        Ok((relay, output_writer))
    }

    /// Waits up to `timeout` until the output is forwarded. Call it after the command has exited.
    pub fn wait(&mut self, timeout: Duration) -> Option<io::Result<Forwarding>> {
        self.exit_notifier = None;
        match self.result_receiver.recv_timeout(timeout) {
            Ok(result) => Some(result),
            Err(RecvTimeoutError::Timeout) => None,
            Err(error) => Some(Err(io::Error::other(error))),
        }
    }

    /// Stops waiting for a blocked destination, and collects the output that is still in the pipe.
    /// Fails if a process could write more, because the rest may contain a failure indicator.
    pub fn abandon_destination(&self) -> io::Result<Forwarding> {
        if self.is_pipe_open() {
            return Err(build_stall_error());
        }
        let mut chunk = vec![0; CHUNK_BYTES];
        while self.pipe.read_chunk(&mut chunk)? > 0 {}
        Ok(Forwarding {
            write_result: Err(build_stall_error()),
            is_truncated: false,
        })
    }

    /// Returns the output that was collected. Later output is not collected.
    pub fn take_output(&self) -> io::Result<CommandOutput> {
        let output = self.pipe.lock_output().take();
        output.ok_or_else(|| io::Error::other("the output was already taken"))
    }

    /// Whether any process can still write to the pipe.
    pub fn is_pipe_open(&self) -> bool {
        !self.poll_pipe().contains(PollFlags::POLLHUP)
    }

    /// Whether the pipe is open and has unread output, so that a writer may be blocked.
    pub fn has_backlog(&self) -> bool {
        self.poll_pipe() == PollFlags::POLLIN
    }

    fn poll_pipe(&self) -> PollFlags {
        let mut poll_fds = [PollFd::new(self.pipe.reader.as_fd(), PollFlags::POLLIN)];
        let poll_result = poll(&mut poll_fds, PollTimeout::ZERO);
        let events = poll_result.ok().and_then(|_| poll_fds[0].revents());
        events.unwrap_or(PollFlags::POLLIN)
    }

    /// Returns whether the pipe is still open, and if so passes it to a drain process.
    pub fn close(self) -> bool {
        let is_pipe_open = self.is_pipe_open();
        if is_pipe_open {
            spawn_drain_process(&self.pipe.reader);
        }
        is_pipe_open
    }
}

impl OutputPipe {
    /// Reads into `chunk`, collects those bytes, and returns their count. The pipe must be readable.
    fn read_chunk(&self, chunk: &mut [u8]) -> io::Result<usize> {
        let mut output = self.lock_output();
        let length = (&self.reader).read(chunk)?;
        if let Some(output) = &mut *output {
            output.push(&chunk[..length]);
        }
        Ok(length)
    }

    fn lock_output(&self) -> MutexGuard<'_, Option<CommandOutput>> {
        self.output.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn build_stall_error() -> io::Error {
    io::Error::other("its reader has stalled")
}

fn forward_output(
    pipe: &OutputPipe,
    exit_listener: &PipeReader,
    mut destination: impl Write,
) -> io::Result<Forwarding> {
    let mut write_result = Ok(());
    let mut deadline = None;
    let mut buffer = Vec::new();
    let mut chunk = vec![0; CHUNK_BYTES];
    let is_truncated = loop {
        if !wait_until_readable(&pipe.reader, exit_listener, &mut deadline)? {
            break true;
        }
        match pipe.read_chunk(&mut chunk)? {
            0 => break false,
            length => buffer.extend(&chunk[..length]),
        }
        if deadline.is_none() || buffer.len() >= MAX_BUFFERED_BYTES {
            write_result = write_result.and_then(|()| destination.write_all(&buffer));
            buffer.clear();
        }
    };
    Ok(Forwarding {
        write_result: write_result.and_then(|()| destination.write_all(&buffer)),
        is_truncated,
    })
}

/// Waits until `source` has data or is closed. Returns false if it is still open at `deadline`.
///
/// Sets `deadline` when `exit_listener` shows that the command has exited.
fn wait_until_readable(
    source: &PipeReader,
    exit_listener: &PipeReader,
    deadline: &mut Option<Instant>,
) -> io::Result<bool> {
    loop {
        let mut poll_fds =
            [source, exit_listener].map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let poll_result = match timeout {
            None => poll(&mut poll_fds, PollTimeout::NONE),
            Some(timeout) => poll(&mut poll_fds[..1], timeout.as_millis() as u16),
        };
        if poll_result == Err(Errno::EINTR) {
            continue;
        }
        poll_result?;
        let [source_events, exit_events] =
            poll_fds.map(|poll_fd| poll_fd.revents().unwrap_or(PollFlags::empty()));
        if timeout == Some(Duration::ZERO) {
            return Ok(source_events.contains(PollFlags::POLLHUP));
        }
        if !exit_events.is_empty() {
            *deadline = Some(Instant::now() + GRACE_PERIOD);
        }
        if !source_events.is_empty() {
            return Ok(true);
        }
    }
}

/// Starts a background process that reads `source` after the gate has exited. Without a reader, the
/// daemon that has the pipe open would be killed by SIGPIPE.
fn spawn_drain_process(source: &PipeReader) {
    // A failure is ignored, because it must not prevent the outcome from being stored.
    let _ = env::current_exe().and_then(|gate_path| {
        let mut command = Command::new(gate_path);
        command.arg(DRAIN_FLAG).current_dir("/").process_group(0);
        command.stdout(Stdio::null()).stderr(Stdio::null());
        command.stdin(source.try_clone()?).spawn()
    });
}

/// Discards standard input until its last writer closes it.
pub fn drain_stdin() -> Exit {
    // This process inherits the gate's blocked signals, so only SIGKILL could otherwise stop it.
    let result = SigSet::empty()
        .thread_set_mask()
        .map_err(io::Error::from)
        .and_then(|()| io::copy(&mut io::stdin(), &mut io::sink()));
    result.map_or(Exit::Error, |_| Exit::Success)
}
