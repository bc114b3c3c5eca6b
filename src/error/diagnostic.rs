//! The error type, its categories and its constructors.

use std::fmt::{self, Display};
use std::io;
use std::sync::Arc;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure that prevents an answer. The action must not run.
///
/// `Display` prints `MESSAGE [CODE]`, followed by a `hint:` line if the error has a hint. The
/// [code](Self::code) is stable. The wording of the message and the hint may change.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    code: &'static str,
    message: String,
    hint: Option<String>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The category of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument, or the content of a file, is malformed or too large.
    Invalid,
    /// The journal is missing or retired, or its name cannot be used.
    Unusable,
    /// The decision rules reject the outcome, or the operation is not in the journal.
    Refused,
    /// The lock timeout expired.
    LockTimeout,
    /// The record may or may not be in the journal. Retrying the call is safe.
    MayBeStored,
    /// A system call failed.
    Io(io::ErrorKind),
}

impl ErrorKind {
    fn default_code(self) -> &'static str {
        match self {
            Self::Invalid => "invalid-input",
            Self::Unusable => "unusable",
            Self::Refused => "refused",
            Self::LockTimeout => "lock-timeout",
            Self::MayBeStored => "may-be-stored",
            Self::Io(_) => "io",
        }
    }
}

impl Error {
    /// Creates an error with the default code for `kind`, and no hint.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self(Box::new(Details {
            kind,
            code: kind.default_code(),
            message: message.to_string(),
            hint: None,
            source: None,
        }))
    }

    /// The error's category.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// A stable identifier of the failure, such as `journal-missing`.
    pub fn code(&self) -> &'static str {
        self.0.code
    }

    /// Describes the failure, with the file, the position and the values. The remedy is in
    /// [`Self::hint`].
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The remedy, addressed to an operator. Do not show the hint to a language model.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// For `map_err`: converts an I/O error into "`file`: cannot `action`: cause".
    pub fn io(action: &'static str, file: impl Display) -> impl FnOnce(io::Error) -> Self {
        move |cause| {
            let message = format_args!("{file}: cannot {action}: {cause}");
            let error = Self::new(ErrorKind::Io(cause.kind()), message);
            error
                .with_optional_hint(get_io_hint(cause.kind()))
                .with_source(cause)
        }
    }

    /// Marks an error that occurred after a write, such as a failure to print the answer.
    pub fn may_be_stored(self) -> Self {
        self.after_write("may-be-stored", "the record may have been stored")
            .with_hint("do not run the action; check the operation's history")
    }

    /// Marks an error that occurred after a migration had finished.
    pub fn after_migration(self) -> Self {
        self.after_write("migration-finished", "the records were migrated")
            .with_hint("use the new journal, and do not migrate again")
    }
}

/// Constructors for the programs and the bindings, which are separate crates.
#[doc(hidden)]
impl Error {
    pub fn invalid_input(code: &'static str, message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message).with_code(code)
    }

    #[must_use]
    pub fn with_code(mut self, code: &'static str) -> Self {
        self.0.code = code;
        self
    }

    /// Appends `hint`, as a new line if the error already has a hint.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Display) -> Self {
        self.0.hint = Some(match self.0.hint.take() {
            Some(existing) => format!("{existing}\n{hint}"),
            None => hint.to_string(),
        });
        self
    }

    /// Prefixes the message with "`context`: ". The code, the hint and the source are unchanged.
    #[must_use]
    pub fn with_context(mut self, context: impl Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }
}

impl Error {
    pub(crate) fn with_optional_hint(self, hint: Option<impl Display>) -> Self {
        hint.into_iter().fold(self, Self::with_hint)
    }

    pub(crate) fn with_source(
        mut self,
        source: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        self.0.source = Some(Arc::new(source));
        self
    }

    /// Changes the kind to [`ErrorKind::MayBeStored`], and appends `consequence` to the message.
    pub(crate) fn after_write(mut self, code: &'static str, consequence: &str) -> Self {
        self.0.kind = ErrorKind::MayBeStored;
        self.0.message = format!("{}; {consequence}", self.0.message);
        self.with_code(code)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} [{}]", self.message(), self.code())?;
        self.hint()
            .map_or(Ok(()), |hint| write!(f, "\nhint: {hint}"))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

fn get_io_hint(kind: io::ErrorKind) -> Option<&'static str> {
    use io::ErrorKind::*;
    Some(match kind {
        NotFound | NotADirectory | InvalidFilename => "check the path",
        IsADirectory => "expected a file; ENVELOPE comes first, then JOURNAL",
        PermissionDenied | ReadOnlyFilesystem => {
            "check the owner and mode of the file and its directory"
        }
        StorageFull | QuotaExceeded | FileTooLarge => "free some disk space, then retry",
        OutOfMemory => "raise the memory limit, or reduce the input",
        BrokenPipe => "keep the reading end of the pipe open",
        _ => return None,
    })
}
