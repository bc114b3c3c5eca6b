//! `init` and `migrate`.

use std::path::PathBuf;

use idempotency_check::cli::messages::format_count;
use idempotency_check::cli::quote::DisplayPath;
use idempotency_check::cli::streams::print_line;
use idempotency_check::{Error, Journal, Location, Options, Result};

#[derive(clap::Args)]
pub struct ServerArgs {
    /// For PostgreSQL: from now on, check neither fsync nor whether the server was promoted
    #[arg(long)]
    trust_server: bool,
}

impl ServerArgs {
    /// Returns `options` with `--trust-server` applied, or an error if `journal` cannot use the flag.
    pub fn apply_to_options(&self, mut options: Options, journal: &Location) -> Result<Options> {
        options.trust_server = self.trust_server;
        if self.trust_server && !matches!(journal, Location::Url(_)) {
            return Err(Error::invalid_input(
                "database-option",
                format_args!("{journal}: --trust-server applies only to a database"),
            ));
        }
        Ok(options)
    }
}

#[derive(clap::Args)]
pub struct Init {
    /// NAME.jsonl for JSON Lines, NAME.json for one JSON document, postgresql://… for a database,
    /// any other name for a directory
    journal: PathBuf,
    #[command(flatten)]
    server_args: ServerArgs,
}

impl Init {
    pub fn run(self, options: &Options) -> Result<()> {
        let options = self
            .server_args
            .apply_to_options(*options, &Location::of(&self.journal))?;
        let summary = if Journal::init(&self.journal, &options)? {
            "created"
        } else {
            "already a valid journal; unchanged"
        };
        print_line(format_args!("{}: {summary}", DisplayPath(&self.journal)))
    }
}

#[derive(clap::Args)]
pub struct Migrate {
    /// The journal in use; it is renamed to FROM.migrated
    from: PathBuf,
    /// The new journal, named as for init
    to: PathBuf,
    #[command(flatten)]
    server_args: ServerArgs,
}

impl Migrate {
    pub fn run(self, options: &Options) -> Result<()> {
        let options = self
            .server_args
            .apply_to_options(*options, &Location::of(&self.to))?;
        let record_count = Journal::migrate(&self.from, &self.to, &options)?;
        let (path, records) = (DisplayPath(&self.to), format_count(record_count, "record"));
        print_line(format_args!("{path}: created with {records}")).map_err(Error::after_migration)
    }
}
