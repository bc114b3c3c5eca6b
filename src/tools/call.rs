//! One call of a guarded tool, and the ids and action names under which a journal may store it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem;

use super::rule::Rule;
use super::{name, normal_form};
use crate::{Answer, Decision, Envelope, Journal, Json, OperationId, Result};

/// One call of a guarded tool. [`Rule::seal`] creates it.
#[derive(Debug)]
pub struct ToolCall<'a> {
    rule: &'a Rule,
    envelope: Envelope,
    /// The id that version 0.2.0 stored, whose hashes cover the arguments without normalization.
    /// `None` if that id equals the id of `envelope`.
    exact_id: Option<OperationId>,
    stem: Option<u64>,
}

impl Rule {
    /// Builds the call that has these `arguments`. If this fails, give the model the text of
    /// [`Self::correction`].
    pub fn seal(&self, arguments: &Json) -> Result<ToolCall<'_>> {
        let envelope = self.template.seal(arguments)?;
        let mut envelope = match &self.explicit_action {
            Some(action) => envelope.with_chosen_action(action),
            None => envelope.with_action(&name::derive_action(self.name())),
        };
        let (id, last_hash_range) = self.template.render_id(arguments, normal_form::normalize)?;
        let stem = last_hash_range.map(|range| {
            let prefix_and_suffix = (id.as_str().get(..range.start), id.as_str().get(range.end..));
            BuildHasherDefault::<DefaultHasher>::new().hash_one((self.name(), prefix_and_suffix))
        });
        let exact_id = (id != envelope.id).then(|| mem::replace(&mut envelope.id, id));
        Ok(ToolCall {
            rule: self,
            envelope,
            exact_id,
            stem,
        })
    }
}

impl<'a> ToolCall<'a> {
    /// The rule that guards the call.
    pub fn rule(&self) -> &'a Rule {
        self.rule
    }

    /// The call's id and payload. For a claim or an outcome, use [`Self::envelope_in`].
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// A hash that is equal for calls of one tool whose ids differ only in their last hash.
    /// `None` if the id contains no hash.
    pub fn stem(&self) -> Option<u64> {
        self.stem
    }

    /// Returns the envelope, with the action name that `journal` has stored for the operation.
    pub fn envelope_in(&self, journal: &Journal) -> Result<Envelope> {
        self.apply_stored_action(journal, self.envelope.clone())
    }

    /// Returns the answer that blocks the call, if the id that version 0.2.0 gave to the call has
    /// a record that is not released.
    ///
    /// No call is claimed under that id, even after a release. A call with another representation
    /// of the same arguments could not detect such a claim, and would run too.
    pub fn answer_under_exact_id(&self, journal: &Journal) -> Result<Option<Answer>> {
        let Some(exact_id) = self.exact_id.clone() else {
            return Ok(None);
        };
        let mut envelope = self.envelope.clone();
        envelope.id = exact_id;
        // A journal that may not answer `execute`, such as a standby, fails for an unknown id. Such
        // a journal can still serve the records of the normalized id.
        self.find_blocking_answer(journal, envelope)
            .or_else(|error| match self.stored_answer(journal) {
                Ok(Some(answer)) => Ok(Some(answer)),
                Ok(None) | Err(_) => Err(error),
            })
    }

    /// Returns the answer that a claim would get, or `None` for `execute`. Nothing is claimed.
    pub fn stored_answer(&self, journal: &Journal) -> Result<Option<Answer>> {
        self.find_blocking_answer(journal, self.envelope.clone())
    }

    fn find_blocking_answer(
        &self,
        journal: &Journal,
        envelope: Envelope,
    ) -> Result<Option<Answer>> {
        let envelope = self.apply_stored_action(journal, envelope)?;
        let answer = journal.check(&envelope)?;
        let may_run = answer.decision == Decision::Execute
            || journal.is_repeat_due(&envelope, self.rule.repeat_after)?;
        Ok((!may_run).then_some(answer))
    }

    /// Version 0.2.0 stored the tool's name, exactly as the rule has it, as the action. That action
    /// matches `server.tool` only if the name is already normalized. For any other name, `envelope`
    /// takes the stored action.
    fn apply_stored_action(&self, journal: &Journal, envelope: Envelope) -> Result<Envelope> {
        let (_, tool) = name::split_mcp_name(self.rule.name()).unwrap_or_default();
        if self.rule.explicit_action.is_some() || tool == name::normalize_name(tool) {
            return Ok(envelope);
        }
        Ok(match journal.check(&envelope)?.recorded_action {
            Some(action) if action == tool => envelope.with_action(tool),
            _ => envelope,
        })
    }
}
