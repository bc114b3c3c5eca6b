//! Tracks the attempts that a lookup released after their deadline. Their workers may have been
//! frozen or cut off from the journal, and can still store an overrun or a report.

use std::collections::{BTreeMap, BTreeSet};

use super::state::Event;
use super::termination::TerminationEvidence;
use crate::model::{Attempt, Author, IdempotencyKey, Record};

#[derive(Clone, Debug, Default)]
pub struct ExpiredAttempts {
    /// The key of each expired attempt whose worker has not reported.
    keys: BTreeMap<Attempt, Option<IdempotencyKey>>,
    /// The attempts in `keys` whose key the provider has declined. Their requests have no effect.
    declined_attempts: BTreeSet<Attempt>,
    /// The attempts in `keys` that have an overrun since the last release.
    overruns: BTreeSet<Attempt>,
    /// Since the last release, an expired attempt has had an unknown outcome after a later claim.
    /// The worker of that later claim cannot know whether the expired attempt had an effect.
    pub has_late_record: bool,
}

impl ExpiredAttempts {
    /// Updates the attempts with `record`. `termination` is the evidence for `last_claim`.
    ///
    /// Returns true if `record` is of an earlier attempt, and leaves that evidence valid.
    pub fn apply(
        &mut self,
        record: &Record,
        event: Event,
        last_claim: &Record,
        termination: TerminationEvidence,
    ) -> bool {
        let (attempt, author) = (record.attempt(), record.metadata.author);
        if event.is_release() {
            self.overruns.clear();
            self.has_late_record = false;
            if author == Author::Lookup && termination == TerminationEvidence::Unreported {
                self.keys.insert(last_claim.attempt(), last_claim.key());
            } else if author.is_worker() {
                self.keys.remove(&attempt);
            }
            if record.metadata.is_decline && attempt == last_claim.attempt() {
                let declined_key = last_claim.key();
                let entries = self.keys.iter().filter(|(_, key)| **key == declined_key);
                self.declined_attempts
                    .extend(entries.map(|(attempt, _)| attempt));
            }
        }
        if !matches!(event, Event::Overrun | Event::UnknownOutcome) || !self.contains(attempt) {
            return false;
        }
        let is_earlier_attempt = attempt < last_claim.attempt();
        self.has_late_record |= is_earlier_attempt;
        if event == Event::Overrun {
            self.overruns.insert(attempt);
            return is_earlier_attempt;
        }
        self.overruns.remove(&attempt);
        // A lookup searches by the key of `last_claim`, and would miss a request with another key.
        let has_same_key = self.keys.remove(&attempt) == Some(last_claim.key());
        let is_declined = self.declined_attempts.remove(&attempt);
        let is_report = TerminationEvidence::from_unknown(record) == TerminationEvidence::Reported;
        is_earlier_attempt && (has_same_key || is_declined) && is_report
    }

    pub fn contains(&self, attempt: Attempt) -> bool {
        self.keys.contains_key(&attempt)
    }

    pub fn has_overrun(&self, attempt: Attempt) -> bool {
        self.overruns.contains(&attempt)
    }

    pub fn has_any_overrun(&self) -> bool {
        !self.overruns.is_empty()
    }
}
