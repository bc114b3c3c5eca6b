//! The sample envelopes as library values.

use idempotency_check::Envelope;

use super::samples::build_envelope;

/// Returns the envelope of operation `id` with the payload `{"amount": amount}`.
pub fn parse_envelope(id: &str, amount: u32) -> Envelope {
    Envelope::parse(&build_envelope(id, amount)).unwrap()
}

/// Returns the envelope that every scratch directory has in its file `e`.
pub fn parse_pay_envelope() -> Envelope {
    parse_envelope("pay", 100)
}
