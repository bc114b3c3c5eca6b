//! A file or standard input that is read into memory, up to a size limit.

use std::ffi::OsString;
use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::PathBuf;

use crate::error::{Error, ParseErrorAt, Result, parse_named};
use crate::text::limits::Limit;
use crate::text::quote::DisplayPath;

/// The source of a text. It converts from a command-line argument, where `-` means standard input.
#[derive(Clone, PartialEq, Eq)]
pub enum Input {
    /// Standard input.
    Stdin,
    /// The file at this path.
    File(PathBuf),
}

impl Input {
    pub(crate) fn open(&self) -> Result<File> {
        let open_result = match self {
            Self::Stdin => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            Self::File(path) => File::open(path),
        };
        open_result.map_err(Error::io("open", self))
    }

    pub(crate) fn parse<T>(
        &self,
        limit: Limit,
        parse: impl FnOnce(&str) -> Result<T, ParseErrorAt>,
    ) -> Result<T> {
        parse_named(self, &self.read(limit)?, limit, parse)
    }

    pub(crate) fn read(&self, limit: Limit) -> Result<Vec<u8>> {
        let file = self.open()?;
        let size = file.metadata().map_err(Error::io("read", self))?.len();
        limit.ensure_within(size).map_err(Error::in_file(self))?;

        let mut bytes = Vec::new();
        bytes
            .try_reserve_exact(size as usize + 1)
            .map_err(io::Error::from)
            .and_then(|()| file.take(limit.bytes as u64 + 1).read_to_end(&mut bytes))
            .map_err(Error::io("read", self))?;
        limit
            .ensure_within(bytes.len() as u64)
            .map_err(Error::in_file(self))?;
        Ok(bytes)
    }
}

impl From<OsString> for Input {
    fn from(argument: OsString) -> Self {
        if argument == "-" {
            Self::Stdin
        } else {
            Self::File(argument.into())
        }
    }
}

/// Uses `Display`, which redacts the password if the path is a URL.
impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Input({self})")
    }
}

impl Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stdin => f.write_str("standard input"),
            Self::File(path) => DisplayPath(path).fmt(f),
        }
    }
}
