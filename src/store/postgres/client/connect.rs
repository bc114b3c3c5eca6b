//! Opens a session. Like libpq, it tries each host, each address of a host, and each allowed TLS
//! mode.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use socket2::{SockAddr, Type};
use tokio_postgres::NoTls;
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::MakeTlsConnect;

use super::connection::Connection;
use super::deadline::Deadline;
use super::failure::Failure;
use super::settings::{Host, Settings};
use super::socket::Socket;

pub struct Connector {
    settings: Settings,
    /// The index of the host to try first.
    first_host: AtomicUsize,
}

impl Connector {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            first_host: 0.into(),
        }
    }

    pub fn connect(&self, deadline: &Deadline) -> Result<Connection, Failure> {
        let mut hosts = Vec::from_iter(self.settings.hosts.iter().enumerate());
        hosts.rotate_left(self.first_host.load(Relaxed));
        try_candidates(hosts, deadline, |(index, host), deadline| {
            let connection = self.connect_to_host(host, deadline);
            if let Err(Failure::Timeout) = connection {
                self.deprioritize_host(index);
            }
            connection.map(|connection| connection.with_host_index(index))
        })
    }

    /// Moves a host that timed out to the end of the order, so that it does not delay every new
    /// connection.
    pub fn deprioritize_host(&self, host_index: usize) {
        let next_index = (host_index + 1) % self.settings.hosts.len();
        self.first_host.store(next_index, Relaxed);
    }

    fn connect_to_host(&self, host: &Host, deadline: &Deadline) -> Result<Connection, Failure> {
        let settings = &self.settings;
        try_candidates(
            resolve_addresses(host, deadline)?,
            deadline,
            |address, deadline| {
                let deadline =
                    deadline.shortened_to(settings.connect_timeout.unwrap_or(Duration::MAX));
                let mut connection = negotiate_tls(settings, host, &address, &deadline)?;
                check_session_attributes(settings, &mut connection, &deadline).map(|()| connection)
            },
        )
    }
}

/// Tries each candidate with an equal share of the remaining time, so that an unresponsive
/// candidate cannot use up the deadline. Returns the last failure if all of them fail.
fn try_candidates<T>(
    candidates: Vec<T>,
    deadline: &Deadline,
    mut attempt: impl FnMut(T, &Deadline) -> Result<Connection, Failure>,
) -> Result<Connection, Failure> {
    // A rejected login ends the search. A host that is down or does not match
    // `target_session_attrs` is skipped.
    let should_try_next = |failure: &Failure| {
        (failure.is_transient() || matches!(failure, Failure::Timeout))
            && !deadline.remaining().is_zero()
    };
    let mut last_failure = Failure::Unreachable(io::Error::other("the host has no address"));
    let remaining_counts = (1..=candidates.len() as u32).rev();
    for (candidate, remaining_count) in candidates.into_iter().zip(remaining_counts) {
        match attempt(
            candidate,
            &deadline.shortened_to(deadline.remaining() / remaining_count),
        ) {
            Err(failure) if should_try_next(&failure) => last_failure = failure,
            result => return result,
        }
    }
    Err(last_failure)
}

fn resolve_addresses(host: &Host, deadline: &Deadline) -> Result<Vec<SockAddr>, Failure> {
    let (name, port) = (host.address.clone(), host.port);
    if name.starts_with('/') {
        let socket = SockAddr::unix(format!("{name}/.s.PGSQL.{port}"));
        return Ok(vec![socket.map_err(Failure::Unreachable)?]);
    }
    if let Ok(address) = name.parse::<IpAddr>() {
        return Ok(vec![SocketAddr::new(address, port).into()]);
    }
    // `getaddrinfo` has no timeout, so it runs on a thread that can be abandoned.
    let (sender, receiver) = mpsc::channel();
    let resolve = move || drop(sender.send((name, port).to_socket_addrs()));
    let spawn_result = thread::Builder::new().spawn(resolve);
    spawn_result.map_err(Failure::Unreachable)?;
    let addresses = deadline.receive(&receiver)?;
    let addresses =
        addresses.unwrap_or_else(|| Err(io::Error::other("the host name was not resolved")));
    let addresses = addresses.map_err(Failure::Unreachable)?;
    Ok(addresses.map(SockAddr::from).collect())
}

/// Logs in with the first TLS mode. `sslmode=allow` and `sslmode=prefer` fall back to the other
/// mode if the server may require it.
fn negotiate_tls(
    settings: &Settings,
    host: &Host,
    address: &SockAddr,
    deadline: &Deadline,
) -> Result<Connection, Failure> {
    let try_mode = |mode| log_in(settings, host, address, mode, deadline);
    let (first_mode, fallback_mode) = if address.is_unix() {
        (SslMode::Disable, None)
    } else {
        settings.tls.get_modes()
    };
    match (try_mode(first_mode), fallback_mode) {
        (Err(failure), Some(fallback_mode)) if failure.may_depend_on_tls() => {
            match try_mode(fallback_mode) {
                Err(fallback_failure) if fallback_failure.may_depend_on_tls() => Err(failure),
                result => result,
            }
        }
        (result, _) => result,
    }
}

fn log_in(
    settings: &Settings,
    host: &Host,
    address: &SockAddr,
    mode: SslMode,
    deadline: &Deadline,
) -> Result<Connection, Failure> {
    let mut login = settings.build_login(host);
    login.ssl_mode(mode);
    let socket = create_socket(settings, address).map_err(Failure::Unreachable)?;
    let socket = Socket::connect(socket, address, deadline)?;
    if mode == SslMode::Disable {
        let session = socket.block_on(login.connect_raw(socket.clone(), NoTls), deadline)?;
        let (client, protocol) = session.map_err(Failure::from_login_error)?;
        return Ok(Connection::new(socket, client, protocol));
    }
    let mut connector = settings.tls.build_connector()?;
    let Ok(tls) = MakeTlsConnect::<Socket>::make_tls_connect(&mut connector, &host.name);
    let session = socket.block_on(login.connect_raw(socket.clone(), tls), deadline)?;
    let (client, protocol) = session.map_err(Failure::from_login_error)?;
    Ok(Connection::new(socket, client, protocol))
}

fn create_socket(settings: &Settings, address: &SockAddr) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(address.domain(), Type::STREAM, None)?;
    if !address.is_unix() {
        socket.set_tcp_nodelay(true)?;
        if let Some(keepalive) = &settings.keepalive {
            socket.set_tcp_keepalive(keepalive)?;
        }
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(settings.tcp_user_timeout)?;
    }
    Ok(socket)
}

fn check_session_attributes(
    settings: &Settings,
    connection: &mut Connection,
    deadline: &Deadline,
) -> Result<(), Failure> {
    let Some(condition) = settings.session_condition else {
        return Ok(());
    };
    match connection.query(&format!("select where {condition}"), &[], deadline)?[..] {
        [] => Err(Failure::Unreachable(io::Error::other(
            "the server does not match target_session_attrs",
        ))),
        _ => Ok(()),
    }
}
