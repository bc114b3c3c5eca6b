//! The MCP proxy: it relays messages between a client and a stdio server, and guards the server's
//! tools.
//!
//! # Threads
//!
//! - One thread reads the client's messages (`from_client`), and admits guarded calls (`admission`).
//! - The main thread reads the server's messages (`from_server`).
//! - Two thread pools claim each guarded call (`claim`) and store its outcome (`call`). A call that
//!   waits for the journal or for a concurrent call therefore delays no other message.
//!
//! The two readers find a message's call in `routes`, and send it an `Event`. `proxy` has the
//! shared state and the locking rules. The policy is in the library: `Guard` decides whether a call
//! runs, `Rule` classifies its response, and `Cooldowns` blocks reworded retries.

mod admission;
mod call;
mod check;
mod claim;
mod client;
mod framing;
mod from_client;
mod from_server;
mod inbox;
mod local_tasks;
mod log;
mod message;
mod proxy;
mod replay;
mod request;
mod responder;
mod routes;
mod schema;
mod server;
mod threads;
mod tool_list;

use std::process::ExitCode;

use idempotency_check::cli::exit::Exit;
use idempotency_check::cli::messages::format_count;
use idempotency_check::{Claimant, Marker, Result};

pub use self::check::check_rules;
use self::log::log_message;
pub use self::proxy::Config;
use self::proxy::Proxy;
use self::server::Server;
use self::threads::spawn_thread;

/// Runs the proxy. Returns the server's exit code, after the server has exited and every guarded
/// call has ended.
pub fn run_proxy(config: Config) -> ExitCode {
    try_run_proxy(config).unwrap_or_else(|error| {
        log_message(error);
        Exit::Error.into()
    })
}

fn try_run_proxy(mut config: Config) -> Result<ExitCode> {
    let marker = Marker::random();
    config.claim.claimant = Claimant::Proxy(marker.clone());
    // The proxy is leaked, because detached threads use it until the process exits.
    let proxy: &'static Proxy = Box::leak(Box::new(Proxy::new(config)?));
    // No thread may start before `Server::start` has reset the marker's rlimit and blocked signals.
    let (server, server_input, mut server_output) = Server::start(&proxy.config.server, &marker)?;
    proxy.start_pools()?;

    // This thread is never joined, because the client's pipe may stay open after the server exits.
    spawn_thread(move || from_client::relay_messages(proxy, server_input))?;
    from_server::relay_messages(proxy, &mut server_output);
    let has_surviving_child = server_output.has_surviving_child;
    drop(server_output);

    proxy.drain_calls(has_surviving_child);
    let unstored_count = proxy.flush_journal();
    if unstored_count > 0 {
        let outcomes = format_count(unstored_count as u64, "outcome");
        log_message(format_args!(
            "{outcomes} could not be stored; see `idempotency-check list --unresolved`"
        ));
    }
    client::close_output();
    server.wait_for_exit()
}
