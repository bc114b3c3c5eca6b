//! Counts the changes of an operation's idempotency key.
//!
//! `docs/formats.md` states the rule. The rule must never change, because every version must derive
//! the same key from the same records.

use std::collections::{BTreeMap, BTreeSet};

use super::state::Event;
use crate::model::{Attempt, Author, PayloadHash, Record};

/// The generation of each payload's key. The collections are keyed by the normalized payload hash.
#[derive(Clone, Debug, Default)]
pub struct KeyGenerations {
    /// Each `not-applied` overrule changes the key of every payload. A decline is such an overrule.
    overrule_count: u64,
    /// Concatenating two copies of a journal can repeat an overrule, which must count only once.
    last_overruled_attempt: Option<Attempt>,
    /// For each payload, the number of workers' releases that changed its key.
    release_counts: BTreeMap<String, u64>,
    /// The payloads whose current key the provider may have accepted. Only an overrule changes
    /// such a key, so that the provider can deduplicate a retry.
    in_doubt_hashes: BTreeSet<String>,
    /// An in-doubt attempt has lost its hash, so every payload counts as in doubt.
    has_lost_hash: bool,
}

impl KeyGenerations {
    pub fn apply(&mut self, record: &Record, event: Event) {
        let normalize_hash = || record.hash.normalized().into_owned();
        match event {
            Event::Claim | Event::Success | Event::OverruleToSuccess => {}
            Event::OverruleToRelease | Event::StaleOverrule | Event::StaleDecline => {
                if self.last_overruled_attempt < Some(record.attempt()) {
                    self.last_overruled_attempt = Some(record.attempt());
                    self.overrule_count += 1;
                    self.in_doubt_hashes.clear();
                    self.has_lost_hash = false;
                }
            }
            // A worker's release changes the key, because the provider would replay its cached
            // error for the same key.
            Event::Release if record.metadata.author == Author::Worker => {
                let hash = normalize_hash();
                if !self.in_doubt_hashes.contains(&hash) && !self.has_lost_hash {
                    *self.release_counts.entry(hash).or_default() += 1;
                }
            }
            Event::Release
            | Event::UnknownOutcome
            | Event::VetoedSuccess
            | Event::Overrun
            | Event::BlockedRepeat => {
                self.has_lost_hash |= record.hash.is_lost();
                self.in_doubt_hashes.insert(normalize_hash());
            }
        }
    }

    pub fn get_generation(&self, hash: &PayloadHash) -> u64 {
        self.overrule_count + self.release_counts.get(&*hash.normalized()).unwrap_or(&0)
    }

    /// Whether `attempt` or a later attempt has a `not-applied` overrule.
    pub fn is_overruled(&self, attempt: Attempt) -> bool {
        self.last_overruled_attempt >= Some(attempt)
    }
}
