//! A non-blocking socket, and a minimal executor that polls a future on it.

use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use nix::errno::Errno;
use nix::libc::{EINPROGRESS, MSG_NOSIGNAL};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::SockAddr;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::deadline::Deadline;
use super::failure::Failure;

const MAX_READ_BYTES: usize = 64 << 10;

/// Clones share one socket: `tokio-postgres` reads and writes through one clone, while
/// [`Self::block_on`] waits on another.
#[derive(Clone)]
pub struct Socket(Arc<SocketState>);

struct SocketState {
    socket: socket2::Socket,
    /// Whether the last write would have blocked.
    is_write_blocked: AtomicBool,
    /// Whether the future was woken, so that it must be polled again without waiting for the
    /// socket.
    is_woken: AtomicBool,
}

impl Socket {
    pub fn connect(
        socket: socket2::Socket,
        address: &SockAddr,
        deadline: &Deadline,
    ) -> Result<Self, Failure> {
        socket.set_nonblocking(true).map_err(Failure::Unreachable)?;
        let connecting_socket = Self(Arc::new(SocketState {
            socket,
            is_write_blocked: false.into(),
            is_woken: false.into(),
        }));
        let connect_error = match connecting_socket.0.socket.connect(address) {
            Err(error) if error.raw_os_error() == Some(EINPROGRESS) => {
                connecting_socket.wait_until_ready(PollFlags::POLLOUT, deadline)?;
                connecting_socket.0.socket.take_error().unwrap_or_else(Some)
            }
            connected => connected.err(),
        };
        connect_error
            .map(Failure::Unreachable)
            .map_or(Ok(connecting_socket), Err)
    }

    /// Runs `future` to completion. It must wait for no event other than this socket's readiness.
    pub fn block_on<T>(
        &self,
        future: impl Future<Output = T>,
        deadline: &Deadline,
    ) -> Result<T, Failure> {
        let waker = Waker::from(self.0.clone());
        let mut future = pin!(future);
        loop {
            self.0.is_woken.store(false, Relaxed);
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Ok(output);
            }
            if !self.0.is_woken.load(Relaxed) {
                let mut events = PollFlags::POLLIN;
                events.set(PollFlags::POLLOUT, self.0.is_write_blocked.load(Relaxed));
                self.wait_until_ready(events, deadline)?;
            }
        }
    }

    /// Closes the connection, even if a forked child still has the descriptor.
    pub fn shut_down(&self) {
        // `shutdown` fails only if the connection is already closed.
        let _ = self.0.socket.shutdown(Shutdown::Both);
    }

    fn wait_until_ready(&self, events: PollFlags, deadline: &Deadline) -> Result<(), Failure> {
        let mut poll_fds = [PollFd::new(self.0.socket.as_fd(), events)];
        let mut wait_timeout = deadline.get_wait_timeout()?;
        loop {
            let timeout =
                PollTimeout::try_from(wait_timeout.as_millis() + 1).unwrap_or(PollTimeout::MAX);
            match poll(&mut poll_fds, timeout) {
                Ok(0) | Err(Errno::EINTR) => wait_timeout = deadline.get_next_wait_timeout()?,
                Ok(_) => return Ok(()),
                Err(error) => return Err(Failure::ConnectionLost(error.to_string())),
            }
        }
    }
}

impl Wake for SocketState {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Relaxed);
    }
}

fn to_poll<T>(result: io::Result<T>) -> Poll<io::Result<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
        result => Poll::Ready(result),
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        // `initialize_unfilled_to` zeroes the slice on every call, and the buffer can be megabytes
        // long after a large record.
        let unfilled_buffer = buffer.initialize_unfilled_to(buffer.remaining().min(MAX_READ_BYTES));
        to_poll((&self.0.socket).read(unfilled_buffer))
            .map_ok(|read_length| buffer.advance(read_length))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let send_result = to_poll(self.0.socket.send_with_flags(bytes, MSG_NOSIGNAL));
        self.0
            .is_write_blocked
            .store(send_result.is_pending(), Relaxed);
        send_result
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
