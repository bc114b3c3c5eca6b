//! The steps of a sweep that use the journal. Each blocks the calling thread, without the GIL.

use std::time::SystemTime;

use idempotency_check::runtime::{ActionName, OperationSelector};
use idempotency_check::{self as core, Settlement};
use pyo3::prelude::*;

use crate::errors::to_value_error;
use crate::handle::{Handle, parse_id};
use crate::interpreter::run_without_gil;
use crate::template::Template;
use crate::values::{Lookup, Stored, to_unix_seconds};

/// Returns the id of each unfinished operation of one guarded function, whether it is in doubt, and
/// its deadline as a Unix time. See [`OperationSelector`].
#[pyfunction]
pub fn list_unfinished(
    py: Python,
    handle: &Handle,
    template: &Template,
    known_arguments: &str,
    action_name: &str,
    other_templates: Vec<PyRef<Template>>,
) -> PyResult<Vec<(String, bool, Option<f64>)>> {
    let action = ActionName::new(action_name, false);
    let mut selector = OperationSelector::new(&template.template, known_arguments, action)
        .map_err(to_value_error)?;
    for other in other_templates {
        selector
            .exclude_template(&other.template)
            .map_err(to_value_error)?;
    }
    let operations = handle.run_with_journal(py, |journal| selector.list_unfinished(journal))?;
    let rows = operations.into_iter().map(|operation| {
        let deadline = operation.deadline.map(to_unix_seconds);
        (
            operation.id.as_str().into(),
            operation.is_in_doubt,
            deadline,
        )
    });
    Ok(rows.collect())
}

#[pyclass(frozen)]
pub struct Doubt(core::Doubt);

#[pymethods]
impl Doubt {
    /// Takes the snapshot for a lookup that starts afterwards. Returns `None` if the operation is
    /// not in doubt, or if its worker is alive.
    #[staticmethod]
    fn read(py: Python, handle: &Handle, id: &str) -> PyResult<Option<Self>> {
        let id = parse_id(id)?;
        let doubt = handle.run_with_journal(py, |journal| journal.doubt(&id, SystemTime::now()))?;
        Ok(doubt.map(Self))
    }

    #[getter]
    fn attempt(&self) -> u64 {
        self.0.attempt().get()
    }

    #[getter]
    fn key(&self) -> Option<&str> {
        self.0.key().map(|key| key.as_str())
    }

    /// Returns `None` if the operation stays in doubt.
    fn settle(&self, py: Python, lookup: &Lookup) -> PyResult<Option<Stored>> {
        let settlement = run_without_gil(py, || self.0.clone().settle(lookup.0.clone()))?;
        Ok(match settlement {
            Settlement::Succeeded(stored) | Settlement::Released(stored) => Some(Stored(stored)),
            Settlement::InDoubt(_) => None,
        })
    }
}
