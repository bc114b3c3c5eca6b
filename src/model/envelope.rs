//! The envelope: an operation id, a payload, and the hash that its sender declares.

use std::borrow::Cow;

use super::action::Action;
use super::hash::PayloadHash;
use super::id::OperationId;
use crate::error::parse_named;
use crate::error::{ParseError, ParseErrorAt, Result};
use crate::json::canonical::Canonical;
use crate::json::{Json, JsonRef, Object, Parser};
use crate::text::limits;

/// An action that is about to run: an operation id, and the payload that defines the action.
#[derive(Clone, Debug)]
pub struct Envelope {
    pub(crate) id: OperationId,
    /// The hash computed from `payload`, which may differ from `declared_hash`.
    pub(crate) hash: PayloadHash,
    pub(crate) declared_hash: PayloadHash,
    pub(crate) payload: Json,
    pub(crate) ignored_fields: Vec<String>,
    pub(crate) action: Option<Action>,
}

impl Envelope {
    /// Builds an envelope from the JSON text `payload`, and computes the payload hash.
    pub fn seal(id: OperationId, payload: &str) -> Result<Self> {
        let seal = |text: &str| Self::from_payload_text(id, text);
        parse_named("payload", payload.as_bytes(), limits::ENVELOPE, seal)
    }

    /// Parses an envelope from JSON text. An incorrect `payload_hash` is not a parse error: the
    /// decision for that envelope is `block`.
    pub fn parse(json: &str) -> Result<Self> {
        parse_named(
            "envelope",
            json.as_bytes(),
            limits::ENVELOPE,
            Self::from_envelope_text,
        )
    }

    /// Sets the name of the calling function or tool. A claim stores the name, and a caller with a
    /// different name is blocked, so two actions that share an id never share a receipt.
    #[must_use]
    pub fn with_action(mut self, action: &str) -> Self {
        let (text, is_explicit) = (action.into(), false);
        self.action = Some(Action { text, is_explicit });
        self
    }

    /// Like [`Self::with_action`], for a name that the user set explicitly. `action` then also
    /// matches a stored name that lacks the `#` hash suffix.
    #[must_use]
    pub fn with_chosen_action(mut self, action: &str) -> Self {
        let (text, is_explicit) = (action.into(), true);
        self.action = Some(Action { text, is_explicit });
        self
    }

    pub(crate) fn action_name(&self) -> Option<&str> {
        self.action.as_ref().map(|action| &*action.text)
    }

    /// Returns a copy with a null payload, which saves memory and suffices to store an outcome.
    pub(crate) fn without_payload(&self) -> Self {
        Self {
            id: self.id.clone(),
            hash: self.hash.clone(),
            declared_hash: self.declared_hash.clone(),
            payload: JsonRef::NULL.to_json(),
            ignored_fields: Vec::new(),
            action: self.action.clone(),
        }
    }

    /// The operation's id.
    pub fn id(&self) -> &OperationId {
        &self.id
    }

    /// The hash computed from the payload, regardless of the declared `payload_hash`.
    pub fn payload_hash(&self) -> &PayloadHash {
        &self.hash
    }

    /// Serializes the envelope in the format that [`Self::parse`] accepts.
    pub fn to_json(&self) -> Json {
        self.to_json_with_payload(self.payload.as_json_ref())
    }

    fn to_json_with_payload(&self, payload: JsonRef) -> Json {
        Object::default()
            .with_value("operation_id", self.id.as_str())
            .with_value("payload_hash", self.declared_hash.to_string())
            .with_json("payload", Some(payload))
            .finish()
    }

    pub(crate) fn from_payload_text(id: OperationId, text: &str) -> Result<Self, ParseErrorAt> {
        let payload = JsonRef::parse(text)?;
        let hash = PayloadHash::of(&Canonical::from_json_in(text, payload)?);
        let envelope = Self {
            id,
            declared_hash: hash.clone(),
            hash,
            payload: payload.compact(),
            ignored_fields: Vec::new(),
            action: None,
        };
        // The serialized envelope and a trailing newline must fit in `limits::ENVELOPE`, or `parse`
        // would reject the output.
        let overhead_bytes =
            envelope.to_json_with_payload(JsonRef::NULL).as_str().len() - "null".len();
        let size_bytes = (overhead_bytes + envelope.payload.as_str().len() + 1) as u64;
        limits::ENVELOPE
            .ensure_within(size_bytes)
            .map_err(|error| error.at(0))?;
        Ok(envelope)
    }

    /// Returns the canonical form of the `payload` field of the envelope `text`.
    pub(crate) fn parse_payload_field(text: &str) -> Result<Canonical, ParseErrorAt> {
        Canonical::from_json_in(text, EnvelopeFields::parse(text)?.require_payload()?)
    }

    pub(crate) fn from_envelope_text(text: &str) -> Result<Self, ParseErrorAt> {
        let mut fields = EnvelopeFields::parse(text)?;
        fields.ignored_keys.sort_unstable();
        fields.ignored_keys.dedup();
        let payload = fields.require_payload()?;
        let hash = PayloadHash::of(&Canonical::from_json_in(text, payload)?);

        let id = fields.require_field(fields.id, "operation_id")?;
        let id = id
            .string_field("operation_id")
            .and_then(|id| OperationId::new(&id))
            .map_err(|error| error.at(id.offset_in(text)))?;
        let declared_hash = fields.hash.and_then(JsonRef::string).ok_or_else(|| {
            ParseError::MissingEnvelopeHash(hash.to_string()).at(fields.start_offset)
        })?;
        Ok(Self {
            id,
            hash,
            declared_hash: PayloadHash::from_declared(declared_hash),
            payload: payload.to_json(),
            ignored_fields: fields
                .ignored_keys
                .into_iter()
                .map(Cow::into_owned)
                .collect(),
            action: None,
        })
    }
}

/// The top-level fields of an envelope, before validation.
#[derive(Default)]
struct EnvelopeFields<'a> {
    start_offset: usize,
    id: Option<JsonRef<'a>>,
    hash: Option<JsonRef<'a>>,
    payload: Option<JsonRef<'a>>,
    ignored_keys: Vec<Cow<'a, str>>,
}

impl<'a> EnvelopeFields<'a> {
    fn parse(text: &'a str) -> Result<Self, ParseErrorAt> {
        Parser::parse_complete(text, |parser| {
            let start_offset = parser.offset();
            if parser.peek() != Some(b'{') {
                return Err(if parser.parse_value()?.is_array() {
                    ParseError::JournalAsEnvelope.at(start_offset)
                } else {
                    ParseError::EnvelopeNotAnObject.at(start_offset)
                });
            }
            let mut fields = Self {
                start_offset,
                ..Self::default()
            };
            parser.parse_object(|key, value| match &*key {
                "operation_id" => value.assign_once(&mut fields.id, &key),
                "payload_hash" => value.assign_once(&mut fields.hash, &key),
                "payload" => value.assign_once(&mut fields.payload, &key),
                _ => {
                    fields.ignored_keys.push(key);
                    value.check_depth(limits::MAX_DEPTH)
                }
            })?;
            if fields.looks_like_journal() {
                return Err(ParseError::JournalAsEnvelope.at(start_offset));
            }
            Ok(fields)
        })
    }

    fn looks_like_journal(&self) -> bool {
        let has_any_key =
            |keys: &[&str]| self.ignored_keys.iter().any(|key| keys.contains(&&**key));
        let is_record =
            self.hash.is_some() && has_any_key(&["status", "state", "outcome", "receipt"]);
        self.payload.is_none() && (is_record || has_any_key(&["receipts", "journal_format"]))
    }

    fn require_payload(&self) -> Result<JsonRef<'a>, ParseErrorAt> {
        self.require_field(self.payload, "payload")
    }

    fn require_field<T>(&self, field: Option<T>, name: &'static str) -> Result<T, ParseErrorAt> {
        field.ok_or_else(|| ParseError::MissingEnvelopeField(name).at(self.start_offset))
    }
}
