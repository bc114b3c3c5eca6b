//! Receipts, which are stored without rounding and compared in canonical form.

use std::borrow::Cow;

use super::hash;
use super::stored_text::{OUTPUT_RECEIPT_NOTE, PARTIAL_RECEIPT_NOTE};
use crate::error::parse_named;
use crate::error::{Error, ParseError, ParseErrorAt, Result};
use crate::json::canonical::Canonical;
use crate::json::{Json, JsonRef};
use crate::text::limits;

/// The stored result of an action: JSON of at most 16 MiB that has a canonical form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt(Json);

impl Receipt {
    /// Parses a receipt from `json`, which may be any JSON value.
    pub fn parse(json: &str) -> Result<Self> {
        parse_named("receipt", json.as_bytes(), limits::RECEIPT, Self::from_json)
    }

    /// Creates a receipt whose value is the string `text`.
    pub fn text(text: &str) -> Result<Self> {
        let json = Json::from_value(text);
        Self::check_limits(json.as_json_ref()).map_err(Error::in_file("receipt"))?;
        Ok(Self(json))
    }

    pub(crate) fn from_json(text: &str) -> Result<Self, ParseErrorAt> {
        let receipt = JsonRef::parse(text)?;
        Canonical::from_json_in(text, receipt)?;
        Ok(Self(receipt.compact()))
    }

    pub(crate) fn as_json_ref(&self) -> JsonRef<'_> {
        self.0.as_json_ref()
    }

    #[inline]
    pub(crate) fn check_limits(receipt: JsonRef) -> Result<(), ParseError> {
        // A string is measured after unescaping, so that a 16 MiB file fits however many of its
        // characters need escapes.
        let check_size = |text: &str| limits::RECEIPT.ensure_within(text.len() as u64);
        check_size(receipt.as_str())
            .or_else(|error| check_size(&receipt.string().ok_or(error)?))?;
        receipt.check_depth(limits::MAX_DEPTH)
    }
}

/// How a receipt relates to what the action returned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReceiptForm {
    /// The receipt is the complete result.
    #[default]
    Value,
    /// The receipt is the serializable part of the result, and cannot reconstruct the result.
    Partial,
    /// The receipt is a command's output, byte for byte.
    Output,
}

impl ReceiptForm {
    pub(crate) const KEY: &str = "receipt_form";

    /// Returns the value of the `receipt_form` field, which is omitted for the default form.
    pub(crate) fn to_field_value(self) -> Option<&'static str> {
        match self {
            Self::Value => None,
            Self::Partial => Some("partial"),
            Self::Output => Some("output"),
        }
    }

    /// Reads the `receipt_form` field, or the fixed `note` that older journals use instead.
    pub(super) fn from_record(record: JsonRef) -> Self {
        let parse_form = |(key, value): (Cow<str>, JsonRef)| match (&*key, &*value.string()?) {
            (Self::KEY, "partial") | ("note", PARTIAL_RECEIPT_NOTE) => Some(Self::Partial),
            (Self::KEY, "output") | ("note", OUTPUT_RECEIPT_NOTE) => Some(Self::Output),
            _ => None,
        };
        record
            .fields()
            .into_iter()
            .find_map(parse_form)
            .unwrap_or_default()
    }
}

/// A receipt's identity. Two receipts with the same canonical form have equal fingerprints.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fingerprint {
    Canonical([u8; 32]),
    /// The compact text of a receipt that has no canonical form. Only a third-party writer stores
    /// such a receipt.
    Verbatim(Json),
}

impl Fingerprint {
    pub fn from_json(receipt: JsonRef) -> Self {
        match Canonical::from_json(receipt) {
            Ok(canonical) => Self::Canonical(hash::compute_digest(&canonical)),
            Err(_) => Self::Verbatim(receipt.compact()),
        }
    }
}
