//! The action name of a guarded call: `NAME`, or `NAME#HASH`.
//!
//! Journals store these names, so a change to the hash or to its input would block every retry.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Result, parse_named};
use crate::json::canonical::Canonical;
use crate::json::{Json, JsonRef};
use crate::model::{Envelope, PayloadHash, Template};
use crate::text::limits;

const HASH_SEPARATOR: char = '#';
const HASH_DIGITS: usize = 16;

/// The `action` that a guarded function stores in its claims. It prevents the function from getting
/// the receipt of another function that uses the same id.
pub struct ActionName<'a> {
    text: Cow<'a, str>,
    is_explicit: bool,
}

/// What can differ between two calls that have the same id and the same payload.
pub struct Discriminators {
    /// For each argument or nested value of a named class: its path, followed by the class name.
    pub class_paths: BTreeSet<Vec<String>>,
    /// The JSON text of each value that is in the id but not in the payload, by path.
    pub id_only_values: BTreeMap<Vec<String>, String>,
}

impl<'a> ActionName<'a> {
    /// `is_explicit` is true if the user gave `name`, and false if the binding derived it.
    pub fn new(name: &'a str, is_explicit: bool) -> Self {
        Self {
            text: name.into(),
            is_explicit,
        }
    }

    /// Whether the user's name contains a hash. [`Self::append_hash`] then does nothing, so a
    /// binding can skip collecting the [`Discriminators`].
    pub fn has_explicit_hash(&self) -> bool {
        self.is_explicit && self.text.contains(HASH_SEPARATOR)
    }

    /// Appends `#HASH`, unless `discriminators` is empty or the name has an explicit hash.
    pub fn append_hash(&mut self, discriminators: &Discriminators) -> Result<()> {
        if !discriminators.is_empty() && !self.has_explicit_hash() {
            let suffix = compute_hash_suffix(discriminators.to_json()?.as_str())?;
            self.text.to_mut().push_str(&suffix);
        }
        Ok(())
    }

    /// Whether `stored` is this name, alone or with any hash that [`Self::append_hash`] can append.
    pub(super) fn matches_with_any_hash(&self, stored: &str) -> bool {
        let is_hash = |text: &str| {
            text.len() == HASH_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        stored.strip_prefix(&*self.text).is_some_and(|suffix| {
            suffix.is_empty() || suffix.strip_prefix(HASH_SEPARATOR).is_some_and(is_hash)
        })
    }
}

impl Discriminators {
    fn is_empty(&self) -> bool {
        self.class_paths.is_empty() && self.id_only_values.is_empty()
    }

    /// Returns `[[CLASS_PATH, ...], [[PATH, VALUE], ...]]`, with both lists sorted by code point.
    fn to_json(&self) -> Result<Json> {
        let encode_path = |path: &Vec<String>| Json::from_value(path.as_slice());
        let mut entries = Vec::new();
        for (path, value) in &self.id_only_values {
            let value = Json::parse("the arguments", value.as_bytes())?;
            entries.push(Json::from_items([encode_path(path), value]));
        }
        Ok(Json::from_items([
            Json::from_items(self.class_paths.iter().map(encode_path)),
            Json::from_items(entries),
        ]))
    }
}

/// Returns `#` and a short hash of `json`. The canonical form is hashed, so `1` and `1.0` agree.
pub fn compute_hash_suffix(json: &str) -> Result<String> {
    let canonical_form = parse_named("the arguments", json.as_bytes(), limits::ENVELOPE, |text| {
        Canonical::from_json_in(text, JsonRef::parse(text)?)
    })?;
    let hash = PayloadHash::of(&canonical_form).to_string();
    Ok(format!("{HASH_SEPARATOR}{hash:.HASH_DIGITS$}"))
}

/// Builds the envelope of a call. `template` renders the id from `arguments`, which are also the
/// payload unless `payload` is given. Both are JSON text.
pub fn seal_call(
    template: &Template,
    arguments: &str,
    payload: Option<&str>,
    action: &ActionName,
) -> Result<Envelope> {
    let mut envelope = template.seal(&Json::parse("the arguments", arguments.as_bytes())?)?;
    if let Some(payload) = payload {
        envelope = Envelope::seal(envelope.id().clone(), payload)?;
    }
    Ok(if action.is_explicit {
        envelope.with_chosen_action(&action.text)
    } else {
        envelope.with_action(&action.text)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_hash_is_unchanged_and_an_explicit_hash_replaces_it() {
        let discriminators = Discriminators {
            class_paths: [vec!["command".into(), "Charge".into()]].into(),
            id_only_values: [(vec!["org".into()], r#""acme""#.into())].into(),
        };
        for (name, is_explicit, expected) in [
            ("apply", false, "apply#6ecc4a682e914876"),
            ("apply", true, "apply#6ecc4a682e914876"),
            ("apply#1a", true, "apply#1a"),
        ] {
            let mut action = ActionName::new(name, is_explicit);
            action.append_hash(&discriminators).unwrap();
            assert_eq!(action.text, expected);
        }
    }
}
