//! Runs independent jobs on scoped threads.

use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{panic, thread};

const MAX_THREAD_COUNT: usize = 8;

/// Returns the number of threads to use for parsing. The cap bounds memory use on a large machine.
pub fn get_thread_count() -> usize {
    static CORE_COUNT: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
    CORE_COUNT.min(MAX_THREAD_COUNT)
}

/// Calls `run_job` for each job, on up to `thread_count` threads. Returns the results in job order,
/// or the error of the first failed job in that order.
pub fn try_map<J: Sync, T: Send, E: Send>(
    jobs: &[J],
    thread_count: usize,
    run_job: impl Fn(&J) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    let next_index = AtomicUsize::new(0);
    let run_remaining_jobs = || {
        let run_next_job = || {
            let index = next_index.fetch_add(1, Ordering::Relaxed);
            let result = run_job(jobs.get(index)?);
            if result.is_err() {
                next_index.store(jobs.len(), Ordering::Relaxed);
            }
            Some((index, result))
        };
        std::iter::from_fn(run_next_job).collect::<Vec<_>>()
    };
    let mut results = thread::scope(|scope| {
        // A failure to spawn is ignored, because the calling thread also runs jobs until none
        // remain.
        let workers: Vec<_> = (1..thread_count.min(jobs.len()))
            .filter_map(|_| {
                thread::Builder::new()
                    .spawn_scoped(scope, run_remaining_jobs)
                    .ok()
            })
            .collect();
        let mut results = run_remaining_jobs();
        for worker in workers {
            results.extend(
                worker
                    .join()
                    .unwrap_or_else(|payload| panic::resume_unwind(payload)),
            );
        }
        results
    });
    results.sort_unstable_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}
