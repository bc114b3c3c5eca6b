//! The rule that guards one tool.

use std::fmt::Display;
use std::time::Duration;

use super::dry_run::DryRun;
use super::name;
use super::outcome_criteria::OutcomeCriteria;
use super::raw_rule::{RawRule, add_key_context, get_optional_key};
use super::response::Response;
use crate::model::parse_duration;
use crate::{ClaimOptions, Error, Json, OperationId, Outcome, Result, Template};

/// Gemini CLI adds this argument to every tool, to order its calls. Every rule ignores it.
const HARNESS_ARGUMENT: &str = "wait_for_previous";

const CRITERION_CHOICES: &str = r#"The user must add one of these lines to the rule:
  "succeeded": {"id": "*", "status": "paid"},   (the response matches this pattern)
  "succeeded": "Email sent",                    (the response contains this text)
  "succeeded": true,                            (only if the tool reports every failure as an error)"#;

/// The rule that guards one tool: its id template, its outcome criteria and its options.
#[derive(Debug)]
pub struct Rule {
    name: String,
    pub(super) template: Template,
    /// The value of the key `action`.
    pub(super) explicit_action: Option<String>,
    /// The paths of the arguments that `id`, `ignore` and `dry_run` name.
    arguments: Vec<String>,
    criteria: OutcomeCriteria,
    dry_run: Option<DryRun>,
    keep_payload: bool,
    pub(super) repeat_after: Option<Duration>,
}

impl Rule {
    /// `source` is the JSON from which `raw_rule` was deserialized.
    pub(super) fn new(name: &str, raw_rule: RawRule, source: &Json) -> Result<Self> {
        name::validate_name(name)
            .map_err(|message| Error::invalid_input("invalid-tool-name", message))?;
        if let Some(action) = &raw_rule.action
            && action.trim().is_empty()
        {
            return Err(Error::invalid_input("action-blank", r#""action" is blank"#)
                .with_hint("fill in the key, or remove it"));
        }
        let ignored_arguments = raw_rule
            .ignore
            .iter()
            .cloned()
            .chain([HARNESS_ARGUMENT.into()]);
        let template = Template::new(&raw_rule.id, ignored_arguments.collect())?;
        let dry_run = get_optional_key(source, "dry_run").map(|pattern| DryRun::new(&pattern));
        let dry_run = dry_run.transpose().map_err(add_key_context("dry_run"))?;
        let criteria = OutcomeCriteria::new(source)?;
        let repeat_after = raw_rule
            .repeat_after
            .as_deref()
            .map(parse_duration)
            .transpose();
        let repeat_after = repeat_after
            .map_err(|message| Error::invalid_input("invalid-duration", message))
            .map_err(add_key_context("repeat_after"))?;

        let ignored_paths = raw_rule.ignore.iter().map(String::as_str);
        let arguments = template
            .paths()
            .chain(ignored_paths.filter(|path| *path != HARNESS_ARGUMENT))
            .chain(dry_run.iter().flat_map(DryRun::iter_paths))
            .map(str::to_owned)
            .collect();
        Ok(Self {
            name: name.into(),
            template,
            explicit_action: raw_rule.action,
            arguments,
            criteria,
            dry_run,
            keep_payload: raw_rule.keep_payload,
            repeat_after,
        })
    }

    /// The tool's name, exactly as written in the rules file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns an error if the rule has no `succeeded`. No call of its tool may start then.
    #[doc(hidden)]
    pub fn ensure_criterion(&self) -> Result<()> {
        if self.criteria.has_success_criterion() {
            return Ok(());
        }
        // The choices are part of the message, because a hook has no output that only the user sees.
        Err(Error::invalid_input(
            "criterion-missing",
            format_args!(
                "the rule {:?} has no success criterion. {CRITERION_CHOICES}",
                self.name
            ),
        ))
    }

    /// The arguments that the rule names. A nested argument is a dotted path, such as `order.id`.
    pub fn arguments(&self) -> &[String] {
        &self.arguments
    }

    /// Whether a call with these `arguments` has no effect. `schema_has_path` returns whether the
    /// tool's schema has an argument, or `None` if that is unknown.
    pub fn is_dry_run(
        &self,
        arguments: &Json,
        schema_has_path: impl Fn(&str) -> Option<bool>,
    ) -> bool {
        let dry_run = self.dry_run.as_ref();
        dry_run.is_some_and(|dry_run| dry_run.matches(arguments, schema_has_path))
    }

    /// Returns `options`, with the rule's `keep_payload` and `repeat_after` applied.
    pub fn claim_options(&self, mut options: ClaimOptions) -> ClaimOptions {
        options.keep_payload |= self.keep_payload;
        options.repeat_after = self.repeat_after;
        options
    }

    /// Returns the outcome that `response` proves for a call with these `arguments`. The receipt
    /// of the outcome is the response.
    pub fn judge(&self, arguments: &Json, response: &Response) -> Outcome {
        response.attach_receipt(self.criteria.classify_response(arguments, response))
    }

    /// Returns a warning that tells an operator how to extend the rule, if `outcome` is `unknown`
    /// although `response` may be a success.
    pub fn hint(&self, id: &OperationId, response: &Response, outcome: &Outcome) -> Option<String> {
        let note = outcome.note()?;
        let suggestion = self.criteria.suggest_criterion(response, outcome)?;
        Some(format!(
            "operation {id} is in doubt: {note}. If such a response is a success, give the rule \
             {:?} {suggestion}",
            self.name
        ))
    }

    /// Returns the advice for an LLM whose arguments were rejected before any claim.
    pub fn correction(&self, problem: impl Display) -> String {
        format!(
            "Not run: {:?} is guarded, and its arguments are invalid: {problem}. Nothing was \
             sent. Correct the arguments, and call the tool again.",
            self.name
        )
    }

    /// Prefixes the message of `error` with the name of the guarded tool.
    pub fn explain(&self, error: Error) -> Error {
        error.with_context(format_args!("the tool {:?} is guarded", self.name))
    }
}
