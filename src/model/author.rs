//! The writer of a record, as its `by` field names it.

use super::stored_text::{BY_HOOK, BY_LOOKUP, BY_OVERRUN, BY_RATE_LIMIT, BY_REPEAT};
use crate::json::JsonRef;

/// Every author but `Worker` is stored as a `by`. A `succeeded` or an `unknown` with a `by` is not
/// the worker's report, and a release with a `by` keeps the idempotency key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Author {
    /// The attempt's own worker.
    #[default]
    Worker,
    /// Any name that is not reserved.
    Operator,
    Lookup,
    /// The hook, for a tool call that ran without a claim.
    Hook,
    /// A caller with `repeat_after`.
    Repeat,
    /// The worker, for a release after HTTP 429.
    RateLimit,
    /// A guard whose action is still running after its deadline.
    Overrun,
}

impl Author {
    const RESERVED_NAMES: [(Self, &str); 5] = [
        (Self::Lookup, BY_LOOKUP),
        (Self::Hook, BY_HOOK),
        (Self::Repeat, BY_REPEAT),
        (Self::RateLimit, BY_RATE_LIMIT),
        (Self::Overrun, BY_OVERRUN),
    ];

    pub fn from_name(name: &str) -> Self {
        let mut entries = Self::RESERVED_NAMES.into_iter();
        let entry = entries.find(|(_, reserved_name)| *reserved_name == name);
        entry.map_or(Self::Operator, |(author, _)| author)
    }

    pub fn from_json(by: JsonRef) -> Self {
        match by.string() {
            Some(name) => Self::from_name(&name),
            None if by.is_null() => Self::Worker,
            None => Self::Operator,
        }
    }

    pub fn is_worker(self) -> bool {
        matches!(self, Self::Worker | Self::RateLimit)
    }

    /// Returns `None` for a worker and an operator.
    pub fn to_reserved_name(self) -> Option<&'static str> {
        let mut entries = Self::RESERVED_NAMES.into_iter();
        entries.find_map(|(author, name)| (author == self).then_some(name))
    }
}
