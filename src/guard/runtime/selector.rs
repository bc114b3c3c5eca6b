//! Selects the operations of one guarded function, for a sweep that has none of its arguments.

use std::time::SystemTime;

use super::action_name::ActionName;
use crate::error::Result;
use crate::journal::{Filter, Journal};
use crate::json::{Json, Object};
use crate::model::{IdPattern, OperationId, Template};

/// Matches an operation by its action name and its id.
///
/// A lookup for another function's operation would find nothing and release it. So an id
/// that another namespace can have built is never selected.
pub struct OperationSelector<'a> {
    action: ActionName<'a>,
    /// The namespace with its slash, or an empty string.
    id_prefix: String,
    /// Matches the part of an id after `id_prefix`.
    id_pattern: IdPattern,
    /// The patterns of other functions, which take precedence over `id_pattern`.
    excluded_patterns: Vec<IdPattern>,
}

/// An item of [`OperationSelector::list_unfinished`].
pub struct UnfinishedOperation {
    /// The whole id, with its namespace.
    pub id: OperationId,
    /// False if a lookup has released the operation, which awaits a retry.
    pub is_in_doubt: bool,
    /// The deadline of the in-doubt attempt.
    pub deadline: Option<SystemTime>,
}

impl<'a> OperationSelector<'a> {
    /// `known_arguments` is a JSON object of the arguments that every selected call shares, such as
    /// the receiver of a method.
    pub fn new(template: &Template, known_arguments: &str, action: ActionName<'a>) -> Result<Self> {
        let known_arguments = Json::parse("the arguments", known_arguments.as_bytes())?;
        let (id_prefix, id_pattern) = template.to_prefix_and_pattern(&known_arguments)?;
        Ok(Self {
            action,
            id_prefix,
            id_pattern,
            excluded_patterns: Vec::new(),
        })
    }

    /// `template` belongs to another function with the same action name and namespace. An id that
    /// both templates can build stays selected only if this selector's template is more specific.
    pub fn exclude_template(&mut self, template: &Template) -> Result<()> {
        let (_, pattern) = template.to_prefix_and_pattern(&Object::default().finish())?;
        if pattern.count_literal_bytes() >= self.id_pattern.count_literal_bytes() {
            self.excluded_patterns.push(pattern);
        }
        Ok(())
    }

    /// Returns the function's unfinished operations, in order of id.
    pub fn list_unfinished(&self, journal: &Journal) -> Result<Vec<UnfinishedOperation>> {
        let filter = Filter {
            unfinished: true,
            ..Filter::default()
        };
        let rows = journal.list(&filter, |id, operation| {
            self.matches(id.as_str(), operation.action()?)
                .then(|| UnfinishedOperation {
                    id: id.clone(),
                    is_in_doubt: operation.is_in_doubt(),
                    deadline: operation.deadline(),
                })
        })?;
        Ok(rows.into_iter().flatten().collect())
    }

    fn matches(&self, id: &str, action: &str) -> bool {
        self.action.matches_with_any_hash(action)
            && id.strip_prefix(&self.id_prefix).is_some_and(|local_id| {
                let matches_id = |pattern: &IdPattern| pattern.matches_text(local_id);
                matches_id(&self.id_pattern)
                    && !self.excluded_patterns.iter().any(matches_id)
                    && !self.may_have_namespace(local_id)
            })
    }

    /// Whether the template also builds `local_id` with a namespace. For `{order}:pay`, the id
    /// `staging/7:pay` can be order `staging/7`, or order `7` in the namespace `staging`.
    fn may_have_namespace(&self, local_id: &str) -> bool {
        let mut slashes = local_id.match_indices('/');
        slashes.any(|(index, _)| index > 0 && self.id_pattern.matches_text(&local_id[index + 1..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_selector<'a>(
        template: &str,
        namespace: Option<&str>,
        known_arguments: &str,
        action: &'a str,
    ) -> OperationSelector<'a> {
        let mut template = Template::new(template, Vec::new()).unwrap();
        if let Some(namespace) = namespace {
            template = template.with_namespace(&namespace.parse().unwrap());
        }
        OperationSelector::new(&template, known_arguments, ActionName::new(action, true)).unwrap()
    }

    #[test]
    fn an_id_is_selected_only_if_no_other_namespace_can_have_built_it() {
        for (template, namespace, id, expected) in [
            ("{n}:pay", None, "7:pay", true),
            ("{n}:pay", None, "7:refund", false),
            ("{n}:pay", None, "eu/7:pay", false),
            ("{n}:pay", None, "/7:pay", true),
            ("{n}:pay", Some("eu"), "eu/7:pay", true),
            ("{n}:pay", Some("eu"), "7:pay", false),
            ("{n}:pay", Some("eu"), "eu-2/7:pay", false),
            ("{n}:pay", Some("eu"), "eu/test/7:pay", false),
            ("{n}:pay", Some("eu/test"), "eu/test/7:pay", true),
            ("pay-{n}", None, "pay-2027/7", true),
            ("pay-{n}", None, "pay-service/pay-7", false),
            ("{org}/pay-{n}", None, "acme/pay-7", true),
            ("{org}/pay-{n}", None, "eu/acme/pay-7", false),
            ("pay*{n}", None, "pay*7", true),
            ("pay*{n}", None, "pay-7", false),
            ("{{pay}}", None, "{pay}", true),
        ] {
            let selector = build_selector(template, namespace, "{}", "pay");
            let actual = selector.matches(id, "pay");
            assert_eq!(actual, expected, "{template} in {namespace:?}: {id}");
        }
    }

    #[test]
    fn a_known_argument_is_not_a_wildcard() {
        let known_arguments = r#"{"self": {"org": "acme"}}"#;
        for template in ["{self.org}:pay-{n}", "{self.org:hash}:pay-{n}"] {
            let selector = build_selector(template, None, known_arguments, "pay");
            for (org, expected) in [("acme", true), ("globex", false)] {
                let arguments = format!(r#"{{"self": {{"org": "{org}"}}, "n": 7}}"#);
                let arguments = Json::parse("the arguments", arguments.as_bytes()).unwrap();
                let template = Template::new(template, Vec::new()).unwrap();
                let envelope = template.seal(&arguments).unwrap();
                assert_eq!(selector.matches(envelope.id().as_str(), "pay"), expected);
            }
        }
    }

    #[test]
    fn the_action_name_must_be_equal_except_for_a_derived_hash() {
        for (action, stored, expected) in [
            ("pay", "pay", true),
            ("pay", "pay#6ecc4a682e914876", true),
            ("pay", "pay#v2", false),
            ("pay", "payout", false),
            ("pay", "Card.pay", false),
            ("Card.pay", "pay", false),
            ("pay#v2", "pay#v2", true),
            ("pay#v2", "pay", false),
        ] {
            let selector = build_selector("{n}:pay", None, "{}", action);
            let actual = selector.matches("7:pay", stored);
            assert_eq!(actual, expected, "{action} and {stored}");
        }
    }
}
