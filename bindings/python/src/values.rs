//! Opaque values that Python passes from one call of the library to another.

use std::time::{Duration, SystemTime};

use idempotency_check::judge::{self, PredicateResult};
use idempotency_check::{self as core, ReceiptForm};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyIterator, PyString};

use crate::errors::{to_journal_error, to_value_error};

/// Raises `ValueError` if `seconds` is negative or NaN.
pub fn parse_seconds(parameter: &str, seconds: f64) -> PyResult<Duration> {
    // An infinite timeout is clamped, so that adding it to an `Instant` cannot overflow.
    Duration::try_from_secs_f64(seconds.clamp(f64::MIN, u32::MAX.into())).map_err(|_| {
        PyValueError::new_err(format!(
            "`{parameter}` must be zero or more seconds, not {seconds}"
        ))
    })
}

pub fn parse_optional_seconds(parameter: &str, seconds: Option<f64>) -> PyResult<Option<Duration>> {
    seconds
        .map(|seconds| parse_seconds(parameter, seconds))
        .transpose()
}

pub fn to_unix_seconds(time: SystemTime) -> f64 {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_secs_f64()
}

#[pyfunction]
pub fn validate_seconds(parameter: &str, seconds: f64) -> PyResult<()> {
    parse_seconds(parameter, seconds).map(drop)
}

#[pyclass(frozen, module = "idempotency_check._native")]
pub struct ClaimOptions(pub core::ClaimOptions);

#[pymethods]
impl ClaimOptions {
    #[new]
    fn new(
        wait: f64,
        keep_payload: bool,
        note: Option<String>,
        repeat_after: Option<f64>,
        has_lookup: bool,
        timeout: Option<f64>,
    ) -> PyResult<Self> {
        let mut options = core::ClaimOptions::default();
        options.wait = parse_seconds("wait", wait)?;
        options.keep_payload = keep_payload;
        options.note = note;
        options.repeat_after = parse_optional_seconds("repeat_after", repeat_after)?;
        options.has_lookup = has_lookup;
        options.timeout = parse_optional_seconds("timeout", timeout)?;
        Ok(Self(options))
    }

    fn __getnewargs__(&self) -> (f64, bool, Option<&str>, Option<f64>, bool, Option<f64>) {
        let options = &self.0;
        (
            options.wait.as_secs_f64(),
            options.keep_payload,
            options.note.as_deref(),
            options.repeat_after.map(|interval| interval.as_secs_f64()),
            options.has_lookup,
            options.timeout.map(|timeout| timeout.as_secs_f64()),
        )
    }
}

#[pyclass(frozen)]
pub struct Envelope(pub core::Envelope);

#[pymethods]
impl Envelope {
    #[new]
    fn new(id: &str, payload: &str) -> PyResult<Self> {
        let envelope = id.parse().and_then(|id| core::Envelope::seal(id, payload));
        envelope.map(Self).map_err(to_value_error)
    }
}

#[pyclass(frozen)]
pub struct Receipt(pub core::Receipt);

#[pymethods]
impl Receipt {
    #[new]
    fn new(json: &str) -> PyResult<Self> {
        core::Receipt::parse(json)
            .map(Self)
            .map_err(to_journal_error)
    }
}

#[pyclass(frozen)]
pub struct Outcome(pub core::Outcome);

#[pymethods]
impl Outcome {
    /// Classifies a result by its failure indicators. `views` yields its representations as JSON.
    #[staticmethod]
    fn from_views(views: Bound<PyIterator>) -> PyResult<Self> {
        classify_result(None, views)
    }

    /// Classifies a result by `predicate_value`, which the user's predicate returned for it.
    #[staticmethod]
    fn from_predicate(predicate_value: &Bound<PyAny>, views: Bound<PyIterator>) -> PyResult<Self> {
        let predicate_result = if !predicate_value.is_truthy()? {
            PredicateResult::Falsy
        } else if predicate_value.is_instance_of::<PyBool>() {
            PredicateResult::True
        } else {
            let text = predicate_value.cast::<PyString>().ok();
            PredicateResult::Truthy(text.map(|text| text.to_string_lossy().into()))
        };
        classify_result(Some(predicate_result), views)
    }

    /// `description` is a [`judge::ErrorDescription`] as JSON.
    #[staticmethod]
    fn from_exception(description: &str) -> PyResult<Self> {
        let description = serde_json::from_str(description)
            .map_err(|error| PyValueError::new_err(error.to_string()))?;
        Ok(Self(judge::classify_exception(&description)))
    }

    #[staticmethod]
    fn unknown(note: &str) -> Self {
        Self(core::Outcome::unknown(note))
    }

    #[staticmethod]
    fn not_applied(note: &str) -> Self {
        Self(core::Outcome::not_applied(note))
    }

    #[staticmethod]
    fn not_started(note: &str) -> Self {
        Self(core::Outcome::not_started(note))
    }

    #[getter]
    fn is_success(&self) -> bool {
        self.0.is_success()
    }

    #[getter]
    fn note(&self) -> Option<&str> {
        self.0.note()
    }

    fn with_receipt(&self, receipt: Option<&Receipt>, is_complete: bool) -> Self {
        let form = if is_complete {
            ReceiptForm::Value
        } else {
            ReceiptForm::Partial
        };
        let receipt = receipt.map(|receipt| receipt.0.clone());
        Self(self.0.clone().with_receipt(receipt, form))
    }
}

/// Propagates an exception from `views`, because the missing view may contain a failure indicator.
fn classify_result(
    predicate: Option<PredicateResult>,
    views: Bound<PyIterator>,
) -> PyResult<Outcome> {
    let mut view_error = None;
    let views = views.map_while(|view| {
        let text = view.and_then(|view| view.extract::<String>());
        text.map_err(|error| view_error = Some(error)).ok()
    });
    let outcome = judge::classify_function_result(predicate, views);
    view_error.map_or(Ok(Outcome(outcome)), Err)
}

#[pyclass(frozen)]
pub struct Lookup(pub core::Lookup);

#[pymethods]
impl Lookup {
    #[staticmethod]
    fn found(outcome: &Outcome) -> Self {
        Self(core::Lookup::Found(outcome.0.clone()))
    }

    #[staticmethod]
    fn absent(after: f64) -> PyResult<Self> {
        parse_seconds("after", after).map(|after| Self(core::Lookup::Absent { after }))
    }

    #[staticmethod]
    fn declined(after: f64) -> PyResult<Self> {
        parse_seconds("after", after).map(|after| Self(core::Lookup::Declined { after }))
    }

    #[staticmethod]
    fn unknown() -> Self {
        Self(core::Lookup::Unknown)
    }
}

#[pyclass(frozen)]
pub struct Stored(pub core::Stored);

#[pymethods]
impl Stored {
    #[getter]
    fn record(&self) -> &str {
        self.0.record.as_json().as_str()
    }

    #[getter]
    fn is_success(&self) -> bool {
        self.0.record.status() == core::Status::Succeeded
    }

    #[getter]
    fn duplicate(&self) -> bool {
        self.0.duplicate
    }

    #[getter]
    fn receipt_differs(&self) -> bool {
        self.0.receipt_differs
    }

    #[getter]
    fn receipt_dropped(&self) -> bool {
        self.0.receipt_dropped
    }
}
