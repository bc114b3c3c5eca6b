//! Id templates, which build the envelope of a call from its arguments.

use idempotency_check as core;
use idempotency_check::runtime::{self, ActionName, Discriminators};
use pyo3::prelude::*;

use crate::errors::to_value_error;
use crate::values::Envelope;

#[pyclass(frozen, module = "idempotency_check._native")]
pub struct Template {
    source: String,
    namespace: Option<String>,
    pub template: core::Template,
}

#[pymethods]
impl Template {
    #[new]
    fn new(source: String, namespace: Option<String>) -> PyResult<Self> {
        let mut template = core::Template::new(&source, Vec::new()).map_err(to_value_error)?;
        if let Some(namespace) = &namespace {
            template = template.with_namespace(&parse_namespace(namespace)?);
        }
        Ok(Self {
            source,
            namespace,
            template,
        })
    }

    fn __getnewargs__(&self) -> (&str, Option<&str>) {
        (&self.source, self.namespace.as_deref())
    }

    fn get_paths(&self) -> Vec<&str> {
        self.template.paths().collect()
    }

    /// See [`runtime::seal_call`]. `collect_discriminators` returns the fields of
    /// [`Discriminators`] as a tuple, and is called only if the action name can take a hash.
    fn seal_call(
        &self,
        arguments: &str,
        payload: Option<&str>,
        action_name: &str,
        is_explicit: bool,
        collect_discriminators: Option<&Bound<PyAny>>,
    ) -> PyResult<Envelope> {
        let mut action = ActionName::new(action_name, is_explicit);
        if let Some(collect_discriminators) = collect_discriminators
            && !action.has_explicit_hash()
        {
            let (class_paths, id_only_values) = collect_discriminators.call0()?.extract()?;
            let discriminators = Discriminators {
                class_paths,
                id_only_values,
            };
            action
                .append_hash(&discriminators)
                .map_err(to_value_error)?;
        }
        let envelope = runtime::seal_call(&self.template, arguments, payload, &action);
        envelope.map(Envelope).map_err(to_value_error)
    }
}

#[pyfunction]
pub fn compute_hash_suffix(json: &str) -> PyResult<String> {
    runtime::compute_hash_suffix(json).map_err(to_value_error)
}

#[pyfunction]
pub fn validate_namespace(namespace: &str) -> PyResult<()> {
    parse_namespace(namespace).map(drop)
}

fn parse_namespace(namespace: &str) -> PyResult<core::Namespace> {
    namespace.parse().map_err(to_value_error)
}
