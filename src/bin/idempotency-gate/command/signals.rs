//! Receives the stop signals: SIGHUP, SIGINT, SIGQUIT and SIGTERM.
//!
//! They are blocked in every thread, and the main thread receives them with `sigwait`. A signal
//! handler could still be running on another thread when the gate accepts the command's exit code.

use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fs, io, iter, thread};

use idempotency_check::{Error, ErrorKind, Result};
use nix::sys::signal::Signal::{self, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use nix::sys::signal::{SigSet, SigmaskHow, kill, raise};
use nix::unistd::Pid;

const AWAITED_SIGNALS: [Signal; 5] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGCHLD];

static FIRST_STOP_SIGNAL: OnceLock<Signal> = OnceLock::new();
static INHERITED_MASK: OnceLock<SigSet> = OnceLock::new();

/// Blocks the awaited signals. Call it before any thread starts, because threads inherit the mask.
pub fn block_signals() -> Result<()> {
    let try_block = || {
        // At the `ulimit -f` limit, SIGXFSZ would kill the gate in the middle of a record.
        let blocked_signals = SigSet::from_iter(AWAITED_SIGNALS) | SIGXFSZ;
        let inherited_mask = blocked_signals.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        INHERITED_MASK.get_or_init(|| inherited_mask);
        // This handler never runs. It replaces an inherited `SIG_IGN`, under which the kernel would
        // neither send SIGCHLD nor keep the command's exit code.
        signal_hook::flag::register(SIGCHLD as i32, Arc::default()).map(drop)
    };
    try_block().map_err(Error::io("block signals", "the gate"))
}

/// Returns the signal mask that the gate started with, which is the mask to give a child.
pub fn get_inherited_mask() -> SigSet {
    INHERITED_MASK.get().copied().unwrap_or_else(SigSet::empty)
}

/// Waits for a stop signal, which it returns, or for SIGCHLD, for which it returns `None`.
fn wait_for_signal() -> Option<Signal> {
    loop {
        match SigSet::from_iter(AWAITED_SIGNALS).wait().ok()? {
            SIGCHLD => return None,
            signal if is_ignored(signal) => {}
            signal => {
                FIRST_STOP_SIGNAL.get_or_init(|| signal);
                return Some(signal);
            }
        }
    }
}

/// Waits up to `timeout` for a stop signal or SIGCHLD, and returns the stop signals that arrived.
/// `None` means no limit.
pub fn receive_stop_signals(timeout: Option<Duration>) -> Vec<Signal> {
    let Some(timeout) = timeout else {
        return Vec::from_iter(wait_for_signal());
    };
    if !timeout.is_zero() && wait_until_pending(timeout).is_err() {
        thread::sleep(timeout);
    }
    // `sigwait` returns the lowest pending signal first, so this SIGCHLD follows every stop signal.
    // Before `block_signals`, the SIGCHLD would be discarded and `sigwait` would never return.
    if INHERITED_MASK.get().is_none() || kill(Pid::this(), SIGCHLD).is_err() {
        return Vec::new();
    }
    iter::from_fn(wait_for_signal).collect()
}

/// Waits up to `timeout` until an awaited signal is pending, and leaves that signal pending.
#[cfg(target_os = "linux")]
fn wait_until_pending(timeout: Duration) -> nix::Result<()> {
    use std::os::fd::AsFd;

    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
    use nix::sys::signalfd::{SfdFlags, SignalFd};

    let signal_fd =
        SignalFd::with_flags(&SigSet::from_iter(AWAITED_SIGNALS), SfdFlags::SFD_CLOEXEC)?;
    let timeout = PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX);
    poll(
        &mut [PollFd::new(signal_fd.as_fd(), PollFlags::POLLIN)],
        timeout,
    )
    .map(drop)
}

#[cfg(not(target_os = "linux"))]
fn wait_until_pending(_timeout: Duration) -> nix::Result<()> {
    Err(nix::errno::Errno::ENOSYS)
}

/// Returns the first stop signal that the gate has received. A pending signal stays pending.
pub fn get_stop_signal() -> Option<Signal> {
    FIRST_STOP_SIGNAL.get().copied()
}

/// Receives the pending signals without blocking, and returns the gate's first stop signal.
pub fn poll_stop_signal() -> Option<Signal> {
    receive_stop_signals(Some(Duration::ZERO));
    get_stop_signal()
}

/// Returns an error if the gate has received a stop signal.
pub fn ensure_not_interrupted() -> Result<()> {
    let Some(signal) = poll_stop_signal() else {
        return Ok(());
    };
    let kind = ErrorKind::Io(io::ErrorKind::Interrupted);
    Err(Error::new(kind, format_args!("the gate got {signal}")).with_code("interrupted"))
}

/// Terminates the gate with SIGINT if that was the first stop signal. After Ctrl-C, a shell aborts
/// its script only if the child was killed by SIGINT.
pub fn reraise_sigint() {
    if poll_stop_signal() == Some(SIGINT) {
        // If this fails, the exit code still reports the outcome.
        let _ = SigSet::from(SIGINT).thread_unblock().and(raise(SIGINT));
    }
}

/// Returns whether the disposition of `signal` is `SIG_IGN`, as under `nohup`. Linux delivers a
/// blocked signal to `sigwait` even if it is ignored.
fn is_ignored(signal: Signal) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let hex_mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = hex_mask.and_then(|digits| u64::from_str_radix(digits.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal as i32 - 1) & 1 == 1)
}
