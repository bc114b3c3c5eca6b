//! Classifies the return value of a guarded function, for language bindings.

use super::criterion::Criterion;
use crate::json::Object;
use crate::model::Outcome;

/// What the user's `succeeded` predicate returned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PredicateResult {
    /// The boolean true. Only this value replaces the failure indicators.
    True,
    /// Any other value that the language treats as true, with its text if it is a string.
    Truthy(Option<String>),
    /// Any value that the language treats as false.
    Falsy,
}

/// Returns a success or an `unknown`, without a receipt.
///
/// `predicate` is `None` if the user accepts any result without a failure indicator. `views` are
/// the representations of the result, as JSON text. An indicator in any view vetoes the success.
pub fn classify_function_result(
    predicate: Option<PredicateResult>,
    views: impl IntoIterator<Item = impl AsRef<str>>,
) -> Outcome {
    let criterion = Criterion::default();
    match predicate {
        Some(PredicateResult::True) => return Outcome::succeeded(),
        Some(PredicateResult::Falsy) => {
            return Outcome::unknown("`succeeded` did not accept its result");
        }
        // A predicate that returns a field's value, such as "declined", has omitted the comparison.
        // Classify that value as a `state` field.
        Some(PredicateResult::Truthy(Some(text))) => {
            let state_object = Object::default().with_value("state", text).finish();
            if criterion
                .find_failure_reason(state_object.as_str())
                .is_some()
            {
                return Outcome::unknown("`succeeded` returned a string that indicates a failure");
            }
        }
        Some(PredicateResult::Truthy(None)) | None => {}
    }
    let mut views = views.into_iter();
    let failure_reason = views.find_map(|view| criterion.find_failure_reason(view.as_ref()));
    failure_reason.map_or_else(Outcome::succeeded, Outcome::unknown)
}
