//! A prefix for the ids that a template builds.

use std::str::FromStr;

use super::id::OperationId;
use crate::error::{Error, Result};
use crate::text::quote::Quoted;

/// A name such as `billing-prod`, which [`Template::with_namespace`](crate::Template::with_namespace)
/// puts before every id.
#[derive(Clone, Debug)]
pub struct Namespace(OperationId);

impl Namespace {
    pub(super) fn to_id_prefix(&self) -> String {
        format!("{}/", self.0.as_str())
    }
}

impl FromStr for Namespace {
    type Err = Error;

    /// A name that is empty or has stray characters would make every id new, so it is an error.
    fn from_str(name: &str) -> Result<Self> {
        let has_stray_character = name.ends_with('/')
            || name.contains(|character: char| character.is_whitespace() || character == '*');
        let id = OperationId::new(name).ok();
        id.filter(|id| !has_stray_character && id.find_invisible_character().is_none())
            .map(Self)
            .ok_or_else(|| {
                let message = format!("the namespace {} is invalid", Quoted(name));
                Error::invalid_input("invalid-namespace", message).with_hint(
                    "use a name such as billing-prod, without white space, * or a trailing /",
                )
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_stray_characters_is_refused() {
        for name in ["", " ", "prod\n", "prod/", "a b", "prod*", "\u{feff}prod"] {
            let error = name.parse::<Namespace>().unwrap_err();
            assert_eq!(error.code(), "invalid-namespace", "{name:?}");
        }
        let namespace: Namespace = "eu/billing-prod".parse().unwrap();
        assert_eq!(namespace.to_id_prefix(), "eu/billing-prod/");
    }
}
