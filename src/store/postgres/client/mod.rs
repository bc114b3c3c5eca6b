//! A blocking PostgreSQL client with libpq's connection behaviour. It is independent of journals.
//!
//! `tokio-postgres` implements the protocol, but no async runtime drives it: the calling thread
//! polls the socket. Therefore a fork cannot break a background thread or an event queue, a caller
//! can be inside its own runtime, and every wait has a deadline.

mod connect;
mod connection;
mod deadline;
mod failure;
mod parameters;
mod password_file;
mod pool;
mod settings;
mod socket;
mod tls;
mod verifier;

pub use connection::{Connection, Parameters};
pub use deadline::Deadline;
pub use failure::Failure;
pub use pool::Pool;
