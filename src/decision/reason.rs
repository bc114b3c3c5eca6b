//! The four decisions, and the reasons for them.

/// Whether an action may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The action has not run, or is known to have had no effect.
    Execute,
    /// The action has succeeded. Use the stored receipt.
    ReuseReceipt,
    /// The action may have run. Check the provider, then resolve the operation.
    Reconcile,
    /// The envelope is invalid, or its payload or id conflicts with the journal.
    Block,
}

impl Decision {
    /// The value of `decision` in an answer's JSON.
    pub fn word(self) -> &'static str {
        match self {
            Self::Execute => "execute",
            Self::ReuseReceipt => "reuse-receipt",
            Self::Reconcile => "reconcile",
            Self::Block => "block",
        }
    }
}

/// The rules of the decision table, in order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The envelope's `payload_hash` is not the hash of its payload.
    InvalidPayloadHash,
    /// The operation belongs to another function or tool.
    OtherAction,
    /// The operation succeeded with the same payload.
    AlreadySucceeded,
    /// The operation succeeded, or is in doubt, with another payload.
    PayloadConflict,
    /// The operation is in doubt, and its last record is a claim.
    NoOutcome,
    /// The operation is in doubt, and its last record is not a claim.
    OutcomeUnknown,
    /// The journal has the operation under an id that differs only in case, white space or Unicode form.
    SimilarOperationId,
    /// The operation has no records, and its id contains an invisible character.
    InvisibleCharacters,
    /// The operation's last attempt had no effect.
    NotApplied,
    /// The operation has no records.
    NewOperation,
}

impl Reason {
    /// The value of `reason` in an answer's JSON.
    pub fn word(self) -> &'static str {
        self.get_decision_and_word().1
    }

    pub(super) fn to_decision(self) -> Decision {
        self.get_decision_and_word().0
    }

    fn get_decision_and_word(self) -> (Decision, &'static str) {
        match self {
            Self::InvalidPayloadHash => (Decision::Block, "invalid-payload-hash"),
            Self::OtherAction => (Decision::Block, "other-action"),
            Self::AlreadySucceeded => (Decision::ReuseReceipt, "already-succeeded"),
            Self::PayloadConflict => (Decision::Block, "payload-conflict"),
            Self::NoOutcome => (Decision::Reconcile, "no-outcome"),
            Self::OutcomeUnknown => (Decision::Reconcile, "outcome-unknown"),
            Self::SimilarOperationId => (Decision::Block, "similar-operation-id"),
            Self::InvisibleCharacters => (Decision::Block, "invisible-characters"),
            Self::NotApplied => (Decision::Execute, "not-applied"),
            Self::NewOperation => (Decision::Execute, "new-operation"),
        }
    }
}
