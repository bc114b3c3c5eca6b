//! Runs the `--find` command, and converts its exit code and output into a [`Lookup`].

use std::fs::File;
use std::io;
use std::time::Duration;

use idempotency_check::cli::exit::Exit;
use idempotency_check::judge::{CommandEnd, CommandOutput, Criterion};
use idempotency_check::{Error, Lookup};

use super::child::{AttemptContext, Child, ChildConfig};
use super::program::Program;
use crate::arguments::Arguments;

// None of these codes is 0 or 1, which a faulty script could return by accident.
const EXIT_FOUND: i32 = Exit::ReuseReceipt as i32;
const EXIT_ABSENT: i32 = Exit::NotApplied as i32;
const EXIT_DECLINED: i32 = Exit::Declined as i32;

pub struct LookupCommand {
    program: Program,
    absent_after: Option<Duration>,
    criterion: Option<Criterion>,
}

/// A lookup that left its attempt in doubt.
pub struct InconclusiveLookup {
    /// A complete sentence.
    pub reason: String,
    /// The same lookup may give another result later.
    pub is_transient: bool,
}

impl LookupCommand {
    /// Returns `None` if `--find` was not given.
    pub fn from_arguments(arguments: &Arguments) -> Option<Self> {
        Some(Self {
            program: Program::from_shell_code(arguments.find.as_ref()?),
            absent_after: arguments.absent_after,
            criterion: arguments.get_output_criterion(),
        })
    }

    pub fn look_up_attempt(&self, context: &AttemptContext) -> Result<Lookup, InconclusiveLookup> {
        let build_failure = |reason| InconclusiveLookup {
            reason,
            is_transient: true,
        };
        let require_delay = |finding| {
            self.absent_after.ok_or_else(|| InconclusiveLookup {
                reason: format!(
                    "The lookup reported the action as {finding}, but a release requires --absent-after."
                ),
                is_transient: false,
            })
        };
        let (command_end, output) = self
            .run_program(context)
            .map_err(|error| build_failure(format!("The lookup failed: {}.", error.message())))?;
        match command_end {
            CommandEnd::Exited(EXIT_FOUND) => Ok(Lookup::Found(output.judge_as_found())),
            CommandEnd::Exited(EXIT_ABSENT) => {
                require_delay("absent").map(|after| Lookup::Absent { after })
            }
            CommandEnd::Exited(EXIT_DECLINED) => {
                require_delay("declined").map(|after| Lookup::Declined { after })
            }
            CommandEnd::Exited(code) => Err(build_failure(format!(
                "The lookup exited with {code}, which is not {EXIT_FOUND} (found), {EXIT_ABSENT} \
                 (absent) or {EXIT_DECLINED} (declined)."
            ))),
            CommandEnd::Killed(signal) | CommandEnd::Interrupted(signal) => Err(build_failure(
                format!("The lookup was stopped by {signal}."),
            )),
        }
    }

    fn run_program(&self, context: &AttemptContext) -> Result<(CommandEnd, CommandOutput), Error> {
        let null_device = File::open("/dev/null").map_err(Error::io("open", "/dev/null"))?;
        let config = ChildConfig {
            program: &self.program,
            context,
            marker_variable: None,
            stdin: Some(&null_device),
        };
        let output = CommandOutput::new(self.criterion.clone());
        let mut child = Child::spawn(config, None, output, io::sink())?;
        let result = child.wait();
        child.close();
        let (output, _) = result.output.map_err(Error::io("read", "its output"))?;
        Ok((result.command_end, output))
    }
}
