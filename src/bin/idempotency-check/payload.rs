//! `--id` and the payload options, which replace the ENVELOPE operand.

use clap::ValueHint;
use idempotency_check::cli::operands::ensure_stdin_used_once;
use idempotency_check::{Envelope, Input, OperationId, Result};
use serde_json::Value;

#[derive(clap::Args)]
pub struct PayloadArgs {
    /// The operation's id, instead of ENVELOPE; the payload is null unless you give one
    #[arg(long, value_name = "ID")]
    pub id: Option<OperationId>,
    /// With --id: the payload
    #[arg(
        long,
        value_name = "JSON",
        group = "payload_source",
        requires = "id",
        allow_negative_numbers = true
    )]
    payload: Option<String>,
    /// With --id: a JSON file that holds the payload; - for standard input
    #[arg(long, value_name = "FILE", group = "payload_source", requires = "id", value_hint = ValueHint::FilePath)]
    payload_file: Option<Input>,
    /// With --id: a field of the payload, as a string; repeatable
    #[arg(long, value_name = "NAME=VALUE", group = "payload_source", requires = "id", value_parser = parse_payload_field)]
    arg: Vec<String>,
}

impl PayloadArgs {
    pub fn has_payload(&self) -> bool {
        self.payload.is_some() || self.payload_file.is_some() || !self.arg.is_empty()
    }

    /// Builds the envelope from these options or, without `--id`, reads it from `envelope_input`.
    ///
    /// `other_input` is the subcommand's second input. At most one input can be standard input.
    pub fn load_envelope(
        &self,
        envelope_input: &Input,
        other_input: Option<&Input>,
    ) -> Result<Envelope> {
        let input = self.payload_file.as_ref().unwrap_or(envelope_input);
        ensure_stdin_used_once([Some(input), other_input])?;
        let Some(id) = self.id.clone() else {
            return Envelope::read(envelope_input);
        };
        match (&self.payload_file, &self.payload, &self.arg[..]) {
            (Some(file), ..) => Envelope::seal_file(id, file),
            (_, Some(json), _) => {
                Envelope::seal(id, json).map_err(|error| error.with_context("invalid --payload"))
            }
            (.., []) => Envelope::seal(id, "null"),
            (.., fields) => Envelope::seal(id, &format!("{{{}}}", fields.join(","))),
        }
    }
}

/// Converts `NAME=VALUE` into the JSON object member `"NAME":"VALUE"`.
fn parse_payload_field(text: &str) -> Result<String, &'static str> {
    let parts = text.split_once('=').filter(|(name, _)| !name.is_empty());
    let (name, value) = parts.ok_or("expected NAME=VALUE, as in invoice=1042")?;
    Ok(format!("{}:{}", Value::from(name), Value::from(value)))
}
