//! `seal` and `hash`.

use clap::ValueHint;
use idempotency_check::cli::streams::{print_json, print_line, print_text};
use idempotency_check::{Envelope, Input, OperationId, PayloadHash, Result};

#[derive(clap::Args)]
pub struct Seal {
    /// The operation's id, as in invoice-1042:send
    operation_id: OperationId,
    /// A JSON file; - for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    payload: Input,
}

impl Seal {
    pub fn run(self) -> Result<()> {
        let envelope = Envelope::seal_file(self.operation_id, &self.payload)?;
        print_json(&envelope.to_json())
    }
}

#[derive(clap::Args)]
pub struct Hash {
    /// A JSON object with a payload; - for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    envelope: Input,
    /// Print the payload's canonical form, which is the input of the hash
    #[arg(long)]
    canonical: bool,
}

impl Hash {
    pub fn run(self) -> Result<()> {
        let payload = Envelope::read_payload(&self.envelope)?;
        if self.canonical {
            print_text(&String::from_utf8_lossy(&payload.to_vec()))
        } else {
            print_line(PayloadHash::of(&payload))
        }
    }
}
