//! The constructors that read a value from an [`Input`]. They are here so that `model` does no I/O.

use super::input::Input;
use crate::error::{Error, ParseError, Result};
use crate::json::canonical::Canonical;
use crate::json::{Json, JsonRef};
use crate::model::{Envelope, OperationId, Receipt};
use crate::text::limits;

impl Envelope {
    /// Like [`Self::seal`], but reads the payload from a file.
    pub fn seal_file(id: OperationId, payload: &Input) -> Result<Self> {
        payload.parse(limits::ENVELOPE, |text| Self::from_payload_text(id, text))
    }

    /// Like [`Self::parse`], but reads the envelope from a file.
    pub fn read(input: &Input) -> Result<Self> {
        input.parse(limits::ENVELOPE, Self::from_envelope_text)
    }

    /// Reads only the `payload` field of an envelope. The other fields may be missing.
    pub fn read_payload(input: &Input) -> Result<Canonical> {
        input.parse(limits::ENVELOPE, Self::parse_payload_field)
    }
}

impl Receipt {
    /// Like [`Self::parse`], but reads the receipt from a file.
    pub fn read(input: &Input) -> Result<Self> {
        input.parse(limits::RECEIPT, Self::from_json)
    }

    /// Like [`Self::text`], but reads the text from a file, without changing any byte.
    pub fn read_text(input: &Input) -> Result<Self> {
        let text = String::from_utf8(input.read(limits::RECEIPT)?);
        Self::text(&text.map_err(|_| Error::in_file(input)(ParseError::NotUtf8))?)
    }
}

impl OperationId {
    /// Reads a file with one id on each line, and skips blank lines.
    ///
    /// Fails if an id contains an invisible character, or if the file contains no id. Accepting
    /// such a list would silently omit the intended operations.
    pub fn read_list(input: &Input) -> Result<Vec<Self>, Error> {
        let text = input.parse(limits::ENVELOPE, |text| Ok(text.to_owned()))?;
        let lines = (1..).zip(text.lines().flat_map(|line| line.split('\r')));
        let mut ids = Vec::new();
        for (line_number, line) in lines.filter(|(_, line)| !line.trim().is_empty()) {
            let id =
                Self::new(line).map_err(Error::in_file(format_args!("{input}:{line_number}")))?;
            if let Some((column, character)) = id.find_invisible_character() {
                let code_point = u32::from(character);
                let message =
                    format_args!("the id contains the invisible character U+{code_point:04X}");
                return Err(Error::invalid_input("invisible-character", message)
                    .with_hint("remove the character, or pass this id separately")
                    .with_context(format_args!("{input}:{line_number}:{column}")));
            }
            ids.push(id);
        }
        if ids.is_empty() {
            return Err(
                Error::invalid_input("id-list-empty", "the file contains no id")
                    .with_hint("write one id on each line")
                    .with_context(input),
            );
        }
        Ok(ids)
    }
}

impl Json {
    /// Reads a hand-written JSON file. A duplicate key is an error.
    pub fn read(input: &Input) -> Result<Self> {
        input.parse(limits::ENVELOPE, |text| {
            let json = JsonRef::parse(text)?;
            Canonical::from_json_in(text, json).map(|_| json.to_json())
        })
    }
}
