//! The gate's command-line arguments. clap generates the help and completions from these definitions.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{ArgGroup, CommandFactory, Parser, ValueHint, value_parser};
use idempotency_check::cli::VERSION;
use idempotency_check::cli::exit::Exit;
use idempotency_check::cli::operands::{parse_duration, parse_non_blank, parse_seconds};
use idempotency_check::cli::usage::{print_completions, report_usage};
use idempotency_check::judge::Criterion;
use idempotency_check::{
    ClaimOptions, Error, IdPattern, Input, Location, Namespace, OperationId, Options, Result,
};

const USAGE: &str = "\
idempotency-gate [OPTIONS] --id <ID> <JOURNAL> [--] <COMMAND>...
       idempotency-gate [OPTIONS] --envelope <FILE> <JOURNAL> [--] <COMMAND>...
       idempotency-gate [OPTIONS] --reconcile <IDS> --find <COMMAND> <JOURNAL>
       idempotency-gate [OPTIONS] --mcp <NAME> --rules <RULES> <JOURNAL> [--] <SERVER>...
       idempotency-gate --mcp <NAME> --rules <RULES> --check -- <SERVER>...
       idempotency-gate --completions <SHELL>";

const EXAMPLE_AND_EXIT_CODES: &str = r#"Example:
  idempotency-check init receipts/    # once, by hand
  idempotency-gate --id invoice-1042:send --succeeded-json '{"id": "*"}' \
      --timeout 1m --find './look-up 1042' --absent-after 10m \
      receipts/ ./send-invoice 1042

The command and the lookup get IDEMPOTENCY_OPERATION_ID, IDEMPOTENCY_ATTEMPT and
IDEMPOTENCY_KEY, which is the key to send to the provider.

Exit codes:
   0  the operation has succeeded, now or earlier; with --reconcile, no match is still in doubt
  11  the operation is in doubt, or a repeat is due and cannot run; the message names the next step
  12  not run: the command line or the id conflicts with the journal
  13  the command ran, but the gate could not store its outcome or print its output
  14  the command had no effect or was declined, and may run again
   2  not run: an error"#;

const CRITERION_CHOICES: &str = r#"add one of these before JOURNAL:
  --succeeded-json '{"id": "*"}'   # the output is JSON that matches this pattern
  --succeeded 'HTTP 201'           # the output contains this text
  --succeeded-any                  # only if every failure of the command exits non-zero
  --trust-exit-code                # the same, and failure indicators in the output are ignored"#;

const OPERATION_HEADING: &str = "Operation";
const CRITERION_HEADING: &str = "Success criterion, in addition to exit code 0 (one is required)";
const RECONCILE_HEADING: &str = "Reconciliation";
const PROXY_HEADING: &str = "MCP proxy";

/// Runs a command unless it has succeeded or is in doubt. A retry prints the stored output.
#[derive(Parser)]
#[command(
    name = "idempotency-gate",
    version = VERSION,
    override_usage = USAGE,
    after_help = EXAMPLE_AND_EXIT_CODES,
    arg_required_else_help = true,
    group = ArgGroup::new("operation").args(["id", "envelope", "reconcile", "mcp"]).required(true),
    group = ArgGroup::new("success").args(["succeeded_json", "succeeded", "succeeded_any", "trust_exit_code"]).conflicts_with("mcp")
)]
pub struct Arguments {
    /// How long to wait for the outcome of a concurrent attempt [default: 0; with --mcp, 30]
    #[arg(long, value_name = "SECONDS", conflicts_with = "reconcile", value_parser = parse_seconds)]
    wait: Option<Duration>,
    /// Store the payload with the claim, so that a conflict can name the fields that differ
    #[arg(long, conflicts_with = "reconcile")]
    keep_payload: bool,
    /// Text to store with the claim
    #[arg(
        long,
        value_name = "TEXT",
        conflicts_with = "reconcile",
        allow_hyphen_values = true
    )]
    note: Option<String>,
    /// How long to wait for the journal's lock [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    lock_timeout: Option<Duration>,
    /// Suppress the "running attempt" and "skipped" messages; unknown outcomes and errors are still reported
    #[arg(long, conflicts_with = "mcp")]
    pub quiet: bool,

    /// The operation's id; the command line is its payload
    #[arg(long, value_name = "ID", help_heading = OPERATION_HEADING, allow_hyphen_values = true)]
    pub id: Option<OperationId>,
    /// A JSON file with operation_id, payload_hash and payload, instead of --id
    #[arg(long, value_name = "FILE", help_heading = OPERATION_HEADING, value_hint = ValueHint::FilePath)]
    pub envelope: Option<Input>,
    /// Add this file's content to the payload; - for standard input, which the command also receives; repeatable
    #[arg(long, value_name = "FILE", help_heading = OPERATION_HEADING, conflicts_with_all = ["envelope", "reconcile", "mcp"], value_hint = ValueHint::FilePath)]
    pub input: Vec<Input>,
    /// Run the command again, with any payload, once the last success is this old, as in 1h
    #[arg(long, value_name = "DURATION", help_heading = OPERATION_HEADING, conflicts_with_all = ["reconcile", "mcp"], value_parser = parse_duration)]
    pub repeat_after: Option<Duration>,
    /// Send TERM to every process of the command this long after the claim, as in 5m, and KILL 5 seconds later; the attempt is then in doubt
    #[arg(long, value_name = "DURATION", help_heading = OPERATION_HEADING, conflicts_with_all = ["reconcile", "mcp"], value_parser = parse_timeout)]
    timeout: Option<Duration>,

    /// The output must be JSON that matches this pattern, as in {"id": "*", "status": "paid"}
    #[arg(long, value_name = "PATTERN", help_heading = CRITERION_HEADING, value_parser = parse_json_criterion)]
    succeeded_json: Option<Criterion>,
    /// The output must contain this text
    #[arg(long, value_name = "TEXT", help_heading = CRITERION_HEADING, allow_hyphen_values = true, value_parser = Criterion::text)]
    succeeded: Option<Criterion>,
    /// Accept any output without a failure indicator; only for a command that exits non-zero on every failure
    #[arg(long, help_heading = CRITERION_HEADING)]
    succeeded_any: bool,
    /// Treat exit code 0 as a success, regardless of the output
    #[arg(long, help_heading = CRITERION_HEADING)]
    trust_exit_code: bool,

    /// Exit codes that prove that the command had no effect, as in 77,78
    #[arg(long, value_name = "CODES", help_heading = RECONCILE_HEADING, conflicts_with_all = ["reconcile", "mcp"], value_delimiter = ',', value_parser = value_parser!(u8).range(1..))]
    pub not_applied_on: Vec<u8>,
    /// Exit codes that prove that the provider finally declined the request; the next attempt gets a new key
    #[arg(long, value_name = "CODES", help_heading = RECONCILE_HEADING, conflicts_with_all = ["reconcile", "mcp"], value_delimiter = ',', value_parser = value_parser!(u8).range(1..))]
    pub declined_on: Vec<u8>,
    /// A shell command that looks up an in-doubt attempt; it prints the result and exits 10 if found, exits 14 if absent, or exits 15 if declined
    #[arg(long, value_name = "COMMAND", help_heading = RECONCILE_HEADING, conflicts_with = "mcp", value_hint = ValueHint::CommandString, value_parser = parse_non_blank)]
    pub find: Option<String>,
    /// Release an attempt if the lookup reports it absent or declined this long after it ended, as in 10m
    #[arg(long, value_name = "DURATION", help_heading = RECONCILE_HEADING, requires = "find", conflicts_with = "mcp", value_parser = parse_duration)]
    pub absent_after: Option<Duration>,
    /// Run no command, and look up every in-doubt operation whose id matches, as in 'invoice-*:send'
    #[arg(long, value_name = "IDS", help_heading = RECONCILE_HEADING, requires = "find", conflicts_with = "command", allow_hyphen_values = true, value_parser = parse_reconcile_pattern)]
    pub reconcile: Option<IdPattern>,

    /// Proxy a stdio MCP server, and guard its tools, which RULES names as mcp__NAME__TOOL
    #[arg(long, value_name = "NAME", help_heading = PROXY_HEADING, requires = "rules", value_parser = parse_non_blank)]
    pub mcp: Option<String>,
    /// A JSON file that lists the guarded and the unguarded tools
    #[arg(long, value_name = "RULES", help_heading = PROXY_HEADING, conflicts_with_all = ["id", "envelope", "reconcile"], value_hint = ValueHint::FilePath)]
    pub rules: Option<PathBuf>,
    /// Put NAME/ before every id that RULES builds. Adding or changing a namespace makes every id new
    #[arg(long, value_name = "NAME", help_heading = PROXY_HEADING, conflicts_with_all = ["id", "envelope", "reconcile"])]
    pub namespace: Option<Namespace>,
    /// List the server's tools and the rule for each, without calling any; needs no journal
    #[arg(long, help_heading = PROXY_HEADING, conflicts_with_all = ["id", "envelope", "reconcile"])]
    pub check: bool,

    /// The journal's path or PostgreSQL URL
    #[arg(value_hint = ValueHint::AnyPath)]
    pub journal: Location,
    /// The program and its arguments; they are not interpreted by a shell
    #[arg(required_unless_present_any = ["reconcile", "check"], trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
    /// The argument that clap parsed as `journal`, if `--` came directly before it. The user may
    /// then have omitted the journal.
    #[arg(skip)]
    pub journal_after_separator: Option<OsString>,
}

impl Arguments {
    pub fn to_journal_options(&self) -> Options {
        let mut options = Options::default();
        options.lock_timeout = self.lock_timeout.unwrap_or(options.lock_timeout);
        options
    }

    pub fn to_claim_options(&self, default_wait: Duration) -> ClaimOptions {
        let mut options = ClaimOptions::default();
        options.note.clone_from(&self.note);
        options.keep_payload = self.keep_payload;
        options.wait = self.wait.unwrap_or(default_wait);
        options.repeat_after = self.repeat_after;
        options.timeout = self.timeout;
        options
    }

    /// Returns the criterion of `--succeeded` or `--succeeded-json`.
    pub fn get_explicit_criterion(&self) -> Option<&Criterion> {
        self.succeeded.as_ref().or(self.succeeded_json.as_ref())
    }

    /// Returns an error if none of the four success criterion options was given.
    pub fn ensure_criterion(&self) -> Result<()> {
        if self.get_explicit_criterion().is_some() || self.succeeded_any || self.trust_exit_code {
            return Ok(());
        }
        let error = Error::invalid_input("criterion-missing", "no success criterion was given");
        Err(error.with_hint(CRITERION_CHOICES))
    }

    /// Returns the criterion that the output must meet, or `None` with `--trust-exit-code`.
    pub fn get_output_criterion(&self) -> Option<Criterion> {
        let criterion = self.get_explicit_criterion().cloned().unwrap_or_default();
        (!self.trust_exit_code).then_some(criterion)
    }
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    match parse_duration(text)? {
        Duration::ZERO => Err("the timeout must be greater than zero"),
        timeout => Ok(timeout),
    }
}

fn parse_json_criterion(pattern: &str) -> Result<Criterion> {
    Criterion::shape(pattern.parse()?)
}

fn parse_reconcile_pattern(pattern: &str) -> Result<IdPattern> {
    let pattern: IdPattern = pattern.parse()?;
    if pattern.matches_every_id() {
        return Err(Error::invalid_input(
            "pattern-matches-all",
            "the pattern matches every id, and a lookup would report other actions as absent",
        )
        .with_hint("name the ids of one action, as in 'invoice-*:send'"));
    }
    Ok(pattern)
}

#[derive(Parser)]
#[command(name = "idempotency-gate")]
struct CompletionArguments {
    #[arg(long, value_name = "SHELL")]
    completions: clap_complete::Shell,
}

/// Parses `argv`. `Err` holds the exit code after help, the version, a completion script or a usage
/// error was printed.
pub fn parse_arguments(argv: &[OsString]) -> Result<Arguments, Exit> {
    let first_argument = argv.get(1).map(|argument| argument.as_encoded_bytes());
    if first_argument.is_some_and(|argument| argument.starts_with(b"--completions")) {
        let arguments = CompletionArguments::try_parse_from(argv)
            .map_err(|error| report_usage(&error, false))?;
        let result = print_completions(arguments.completions, Arguments::command());
        return Err(result.map_or(Exit::Error, |()| Exit::Success));
    }
    let is_help_only = argv.len() == 2;
    let result = Arguments::try_parse_from(argv).and_then(|mut arguments| {
        ensure_disjoint_exit_codes(&arguments)?;
        if arguments.check {
            arguments.command = extract_server_command(argv, &arguments)?;
        } else if let Some([.., separator, journal]) = argv.strip_suffix(&arguments.command[..])
            && separator == "--"
        {
            arguments.journal_after_separator = Some(journal.clone());
        }
        Ok(arguments)
    });
    result.map_err(|error| report_usage(&error, is_help_only))
}

fn ensure_disjoint_exit_codes(arguments: &Arguments) -> Result<(), clap::Error> {
    let mut declined_codes = arguments.declined_on.iter();
    let Some(code) = declined_codes.find(|code| arguments.not_applied_on.contains(code)) else {
        return Ok(());
    };
    let message = format!("exit code {code} is in both --not-applied-on and --declined-on");
    Err(Arguments::command().error(ErrorKind::ArgumentConflict, message))
}

/// Returns the arguments after `--`. `--check` needs no journal, so clap may have parsed the
/// server's program name as `journal`.
fn extract_server_command(
    argv: &[OsString],
    arguments: &Arguments,
) -> Result<Vec<OsString>, clap::Error> {
    let from_separator = argv.iter().skip_while(|argument| *argument != "--");
    let server_command = Vec::from_iter(from_separator.skip(1).cloned());
    if server_command.is_empty() || server_command.len() < arguments.command.len() {
        let message = "with --check, put -- before the server's command";
        return Err(Arguments::command().error(ErrorKind::MissingRequiredArgument, message));
    }
    Ok(server_command)
}
