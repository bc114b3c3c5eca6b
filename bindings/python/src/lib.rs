//! Exposes the library and its binding runtime to Python. Values are passed as JSON text.

mod completion_queue;
mod errors;
mod guard;
mod handle;
mod interpreter;
mod plain_json;
mod sweep;
mod template;
mod values;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use idempotency_check::judge;
    use pyo3::prelude::*;

    #[pymodule_export]
    const MAY_HAVE_RUN: &str = idempotency_check::Guard::MAY_HAVE_RUN;
    #[pymodule_export]
    const GUARD_FAILED_ADVICE: &str = idempotency_check::Guard::NOT_CLEARED;
    #[pymodule_export]
    const RUN: u8 = crate::guard::RUN;
    #[pymodule_export]
    const LOOK_UP: u8 = crate::guard::LOOK_UP;
    #[pymodule_export]
    const PAUSE: u8 = crate::guard::PAUSE;
    #[pymodule_export]
    const STOP: u8 = crate::guard::STOP;
    #[pymodule_export]
    use super::{
        completion_queue::CompletionQueue,
        guard::Guard,
        handle::Handle,
        interpreter::{acquire_fork_pause, flush_before_exit, release_fork_pause},
        plain_json::encode_plain_json,
        sweep::{Doubt, list_unfinished},
        template::{Template, compute_hash_suffix, validate_namespace},
        values::{ClaimOptions, Envelope, Lookup, Outcome, Receipt, Stored, validate_seconds},
    };

    /// Imports the exception class now, so that no `fork` can happen during that import.
    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        module.py().get_type::<crate::errors::JournalError>();
        Ok(())
    }

    #[pyfunction]
    fn is_judged_field(name: &str) -> bool {
        judge::is_judged_field(name)
    }
}
