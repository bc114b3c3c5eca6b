//! Attempt numbers.

use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

use crate::error::{Error, ParseError};
use crate::json::JsonRef;

/// An attempt number. The first attempt is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attempt(NonZeroU64);

impl Attempt {
    pub(crate) const FIRST: Self = Self(NonZeroU64::MIN);

    /// Parses a record's `attempt` field. Returns `None` unless the value is a positive integer,
    /// quoted or not. A value above `u64::MAX` is an error, because clamping the value could
    /// release the wrong attempt.
    #[inline]
    pub(crate) fn from_json(json: JsonRef) -> Result<Option<Self>, ParseError> {
        match json.parse_unsigned_integer() {
            Some(None) => Err(ParseError::AttemptTooLarge),
            number => Ok(number.flatten().and_then(NonZeroU64::new).map(Self)),
        }
    }

    pub(crate) fn next(self) -> Result<Self, ParseError> {
        self.0
            .checked_add(1)
            .map(Self)
            .ok_or(ParseError::AttemptTooLarge)
    }

    /// Returns the attempt number as an integer.
    pub fn get(self) -> u64 {
        self.0.get()
    }
}

impl FromStr for Attempt {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self).map_err(|_| {
            Error::invalid_input(
                "invalid-attempt",
                "expected a positive integer as the attempt",
            )
        })
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_attempt(text: &str) -> Result<Option<u64>, ParseError> {
        Attempt::from_json(JsonRef::parse(text).unwrap()).map(|attempt| attempt.map(Attempt::get))
    }

    #[test]
    fn only_a_positive_integer_is_an_attempt_number() {
        for text in [
            "20",
            "20.0",
            "2e1",
            "0.2E+2",
            "200e-1",
            "\"20\"",
            "\" 20.0\"",
        ] {
            assert_eq!(parse_attempt(text), Ok(Some(20)), "{text}");
        }
        for text in [
            "0",
            "-2",
            "2.5",
            "0e9",
            "\"two\"",
            "null",
            "true",
            "[2]",
            "1e-99999999999",
        ] {
            assert_eq!(parse_attempt(text), Ok(None), "{text}");
        }
        for text in ["18446744073709551616", "1e20", "1e400", "1e99999999999"] {
            assert_eq!(
                parse_attempt(text),
                Err(ParseError::AttemptTooLarge),
                "{text}"
            );
        }
    }
}
