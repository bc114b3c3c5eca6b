//! `idempotency-gate`: runs a command, or an MCP server's tools, under the library's guard.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod arguments;
mod command;
mod mcp;

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use self::arguments::Arguments;

/// The default of `--wait` with `--mcp`. Models often send concurrent calls for one operation, and
/// a refused call would only be retried.
const DEFAULT_MCP_WAIT: Duration = Duration::from_secs(30);

fn main() -> ExitCode {
    let start_time = SystemTime::now();
    let argv = Vec::from_iter(std::env::args_os());
    if matches!(&argv[..], [_, flag] if flag == command::DRAIN_FLAG) {
        return command::drain_stdin().into();
    }
    match arguments::parse_arguments(&argv) {
        Ok(arguments) => dispatch_mode(&arguments, start_time),
        Err(exit) => exit.into(),
    }
}

fn dispatch_mode(arguments: &Arguments, start_time: SystemTime) -> ExitCode {
    let proxy = arguments.mcp.as_ref().zip(arguments.rules.as_ref());
    match (proxy, &arguments.reconcile) {
        (Some((name, rules)), _) if arguments.check => {
            mcp::check_rules(name, rules, &arguments.command)
        }
        (Some((name, rules)), _) => mcp::run_proxy(mcp::Config {
            name: name.clone(),
            rules: rules.clone(),
            namespace: arguments.namespace.clone(),
            journal: arguments.journal.clone(),
            options: arguments.to_journal_options(),
            claim: arguments.to_claim_options(DEFAULT_MCP_WAIT),
            server: arguments.command.clone(),
        }),
        (None, Some(pattern)) => {
            command::reconcile_operations(pattern, arguments, start_time).into()
        }
        (None, None) => command::run_command(arguments).into(),
    }
}
