//! Cooperation with the interpreter: its GIL, its signal handlers, its forks and its exit.

use std::cell::Cell;

use idempotency_check::{ForkPause, Result, pause_for_fork, runtime};
use pyo3::prelude::*;

use crate::errors::to_journal_error;

thread_local! {
    static FORK_PAUSE: Cell<Option<ForkPause>> = const { Cell::new(None) };
    /// False on the threads that the library starts, which must never wait for the GIL.
    static IS_PYTHON_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Releases the GIL while it waits, because a thread that holds a journal's lock may need the GIL.
#[pyfunction]
pub fn acquire_fork_pause(py: Python) {
    py.detach(|| FORK_PAUSE.set(Some(pause_for_fork())));
}

#[pyfunction]
pub fn release_fork_pause() {
    FORK_PAUSE.set(None);
}

/// See [`runtime::flush_before_exit`].
#[pyfunction]
pub fn flush_before_exit(py: Python) -> PyResult<Vec<(String, usize)>> {
    run_without_gil(py, || Ok(runtime::flush_before_exit(poll_signals)))
}

/// If a signal handler raises during `operation`, its exception replaces the result.
pub fn run_without_gil<T: Send>(
    py: Python,
    operation: impl FnOnce() -> Result<T> + Send,
) -> PyResult<T> {
    IS_PYTHON_THREAD.set(true);
    let result = py.detach(operation);
    PyErr::take(py).map_or_else(|| result.map_err(to_journal_error), Err)
}

/// Runs the pending signal handlers. Returns true if one has raised an exception, which stays set
/// for [`run_without_gil`], or if the interpreter is unavailable.
pub fn poll_signals() -> bool {
    let has_exception = |py: Python| {
        PyErr::occurred(py)
            || py
                .check_signals()
                .map_err(|error| error.restore(py))
                .is_err()
    };
    IS_PYTHON_THREAD.get() && Python::try_attach(has_exception).unwrap_or(true)
}
