//! Removes the record fields that can contain personal data.

use super::checksum;
use super::fields::RecordRef;
use super::status::Status;
use crate::error::ParseError;
use crate::json::JsonRef;
use crate::text::limits;

const ERASED_KEYS: [&str; 3] = ["receipt", "payload", "note"];
/// The name of the field that marks a record as redacted.
pub const REDACTED_KEY: &str = "redacted";

impl RecordRef<'_> {
    /// Returns the redacted record, which has the same effect on decisions as the original. Returns
    /// `None` if redaction does not change the text.
    pub fn to_redacted_text(&self) -> Result<Option<String>, ParseError> {
        let status = self.get_implicit_status();
        let is_replaced = |key: &str| {
            key == REDACTED_KEY || (status.is_some() && ["status", checksum::KEY].contains(&key))
        };
        let mut text = String::from("{");
        for (key, member) in self.text.members() {
            if !ERASED_KEYS.contains(&&*key) && !is_replaced(&key) {
                text.extend([member, ","]);
            }
        }
        if let Some(status) = status {
            text += &self.format_status_members(status);
        }
        text.extend(["\"", REDACTED_KEY, "\":true}"]);
        limits::RECORD.ensure_within(text.len() as u64)?;
        Ok((text != self.text.as_str()).then_some(text))
    }

    /// Returns the status to write explicitly if the record has no status string. Such a record is
    /// valid only because of the receipt that redaction erases.
    fn get_implicit_status(&self) -> Option<Status> {
        let has_status_string = self.status_fields().any(JsonRef::is_string);
        (!has_status_string).then(|| match self.to_metadata() {
            metadata if metadata.is_vetoed_success => Status::Succeeded,
            metadata => metadata.status,
        })
    }

    fn format_status_members(&self, status: Status) -> String {
        let (metadata, word) = (self.to_metadata(), status.word());
        let mut members = format!(r#""status":"{word}","#);
        if metadata.is_vetoed_success {
            // Preserve the veto, because the failure indicator may be in the erased receipt.
            members += r#""state":"unknown","#;
        }
        if self.has_checksum() {
            let crc32 = checksum::compute_checksum(
                &self.id,
                &self.hash().to_string(),
                word,
                metadata.attempt,
            );
            members += &format!(r#""{}":"{crc32:08x}","#, checksum::KEY);
        }
        members
    }
}
