//! Classifies an action's result as a success or an unknown outcome.
//!
//! The caller defines a success with a [`Criterion`]. Failure indicators can only veto a success.
//! [`result`] and [`text`] accept any result without an indicator, so they suit only an action that
//! reports every failure as an error. Classification takes time linear in the size of the result.

mod command;
mod criterion;
mod exception;
mod exemption;
mod field_indicators;
mod field_kind;
mod function;
mod inconclusive;
mod indicator;
mod non_json_fields;
mod pattern;
mod programs;
mod resending;
mod scanner;
mod text;
mod text_indicators;
mod words;

pub use command::{CommandEnd, CommandOutput};
pub use criterion::Criterion;
#[doc(hidden)]
pub use exception::{ErrorDescription, classify_exception};
#[doc(hidden)]
pub use function::{PredicateResult, classify_function_result};
pub use inconclusive::is_inconclusive;
pub use indicator::Sign;
pub use pattern::Pattern;
pub use programs::LenientProgram;
#[doc(hidden)]
pub use resending::ResendingProgram;

use crate::json::Json;
use crate::model::Outcome;

/// Returns a success, unless `result` has a failure indicator such as `"ok": false` or
/// `"status": "pending"`.
pub fn result(result: &Json) -> Outcome {
    text(result.as_str())
}

/// Like [`result`], for a text result. Text that contains JSON is classified as that JSON value.
pub fn text(result: &str) -> Outcome {
    Criterion::default().judge(result)
}

/// Whether a field called `name` can be a failure indicator. To classify an object that cannot be
/// serialized as JSON, a caller needs to read only these fields.
pub fn is_judged_field(name: &str) -> bool {
    field_kind::FieldKind::from_name(name).is_some()
}
