//! The name of the calling function or tool, and its comparison with stored names.

/// An action name such as `Refund.run`, optionally followed by `#` and a hash.
#[derive(Clone, Debug)]
pub struct Action {
    pub text: Box<str>,
    /// True if the user set the name explicitly. The name then also matches a stored name that has
    /// no hash suffix.
    pub is_explicit: bool,
}

impl Action {
    /// Whether the `action` field `stored` of a record identifies this action.
    pub fn matches_stored(&self, stored: &str) -> bool {
        let (name, hash) = split_hash_suffix(&self.text);
        let (stored_name, stored_hash) = split_hash_suffix(stored);
        // A stored name may lack the class or server prefix. A tool name may itself contain dots,
        // so the prefix may end at the first dot or at the last.
        let name_splits = [name.split_once('.'), name.rsplit_once('.')];
        let mut name_splits = name_splits.into_iter().flatten().map(|(_, suffix)| suffix);
        let names_agree = stored_name == name || name_splits.any(|suffix| suffix == stored_name);
        names_agree && (stored_hash == hash || (self.is_explicit && stored_hash.is_none()))
    }
}

fn split_hash_suffix(action: &str) -> (&str, Option<&str>) {
    match action.split_once('#') {
        Some((name, hash)) => (name, Some(hash)),
        None => (action, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_name_matches_without_the_class_or_server_prefix() {
        for (requested, is_explicit, stored, expected) in [
            ("Refund.run", false, "Refund.run", true),
            ("Refund.run", false, "run", true),
            ("Refund.run", false, "Charge.run", false),
            ("Refund.run", false, "un", false),
            ("run", false, "Refund.run", false),
            ("disk.files.delete", false, "files.delete", true),
            ("Refund.run#1a", false, "run#1a", true),
            ("Refund.run#1a", false, "run#2b", false),
            ("Refund.run#1a", false, "run", false),
            ("pay#1a", true, "pay", true),
            ("pay#1a", true, "pay#2b", false),
            ("pay", true, "pay#1a", false),
        ] {
            let text = requested.into();
            let action = Action { text, is_explicit };
            assert_eq!(
                action.matches_stored(stored),
                expected,
                "{requested} and {stored}"
            );
        }
    }
}
