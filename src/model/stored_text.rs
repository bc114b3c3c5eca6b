//! String constants that journals store and later versions parse. These values must never change.

/// The note of the `unknown` that a repair stores in place of a lost record.
pub const PLACEHOLDER_NOTE: &str = "stands for a record that was lost or cut short";
/// In older journals, the note that marks a partial receipt.
pub const PARTIAL_RECEIPT_NOTE: &str = "the receipt does not turn back into the function's result";
/// In older journals, the note that marks a receipt as a command's output.
pub const OUTPUT_RECEIPT_NOTE: &str = "the output of gate.sh, byte for byte";
/// The `payload_hash` of a placeholder record whose real hash was lost.
pub const LOST_HASH: &str = "lost";

/// The `by` of a record that was written from a lookup's result.
pub const BY_LOOKUP: &str = "lookup";
/// The `by` of the outcome of a tool call that ran without a claim.
pub const BY_HOOK: &str = "hook";
/// The `by` of the overrule that lets an action be repeated, and of the `unknown` for a repeat that
/// cannot run.
pub const BY_REPEAT: &str = "repeat-after";
/// The `by` of a worker's release after HTTP 429. Any `by` keeps the idempotency key.
pub const BY_RATE_LIMIT: &str = "rate-limit";
/// The `by` of the `unknown` for an action that is still running after its deadline.
pub const BY_OVERRUN: &str = "overrun";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_text_is_unchanged() {
        assert_eq!(
            [PLACEHOLDER_NOTE, PARTIAL_RECEIPT_NOTE, OUTPUT_RECEIPT_NOTE],
            [
                "stands for a record that was lost or cut short",
                "the receipt does not turn back into the function's result",
                "the output of gate.sh, byte for byte",
            ]
        );
        assert_eq!(
            [LOST_HASH, BY_LOOKUP, BY_HOOK, BY_REPEAT, BY_RATE_LIMIT],
            ["lost", "lookup", "hook", "repeat-after", "rate-limit"]
        );
        assert_eq!(BY_OVERRUN, "overrun");
    }
}
