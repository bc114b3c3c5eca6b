//! A pool of threads for jobs that block on a journal's lock or on a commit.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// One unit of work for a [`ThreadPool`].
pub type Job = Box<dyn FnOnce() + Send>;

/// Starts threads on demand, and runs jobs in the order of submission. A job may therefore wait
/// for an earlier job.
#[derive(Clone)]
pub struct ThreadPool(Arc<Shared>);

struct Shared {
    thread_limits: RangeInclusive<usize>,
    state: Mutex<State>,
    job_submitted: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<(Job, Sender<()>)>,
    thread_count: usize,
    idle_count: usize,
    /// Each job holds a clone of the sender until it finishes. No message is ever sent.
    completion: Option<(Sender<()>, Receiver<()>)>,
}

impl ThreadPool {
    /// Creates a pool without threads. The pool grows to the upper limit, and idle threads exit
    /// until the lower limit is reached.
    pub fn new(thread_limits: RangeInclusive<usize>) -> Self {
        Self(Arc::new(Shared {
            thread_limits,
            state: Mutex::default(),
            job_submitted: Condvar::new(),
        }))
    }

    /// Queues `job`. Returns the job if the pool has no thread and cannot start one.
    pub fn submit(&self, job: Job) -> Result<(), Job> {
        let mut state = self.lock_state();
        let has_idle_thread = state.idle_count > state.queue.len();
        let may_grow = state.thread_count < *self.0.thread_limits.end();
        if !has_idle_thread && may_grow && self.try_start_thread() {
            state.thread_count += 1;
        }
        if state.thread_count == 0 {
            return Err(job);
        }
        let (completion, _) = state.completion.get_or_insert_with(mpsc::channel);
        let completion = completion.clone();
        state.queue.push_back((job, completion));
        drop(state);
        if has_idle_thread {
            self.0.job_submitted.notify_one();
        }
        Ok(())
    }

    /// Returns a channel that disconnects when the jobs submitted since the last call have finished.
    pub fn take_completion_channel(&self) -> Option<Receiver<()>> {
        let (_, receiver) = self.lock_state().completion.take()?;
        Some(receiver)
    }

    fn try_start_thread(&self) -> bool {
        let pool = self.clone();
        let run_jobs = move || {
            while let Some((job, _completion)) = pool.wait_for_job() {
                job();
            }
        };
        let builder = thread::Builder::new().name("idempotency".into());
        builder.spawn(run_jobs).is_ok()
    }

    /// Returns `None` if the calling thread should exit.
    fn wait_for_job(&self) -> Option<(Job, Sender<()>)> {
        let mut state = self.lock_state();
        loop {
            state.idle_count += 1;
            let is_empty = |state: &mut State| state.queue.is_empty();
            let wait_result =
                self.0
                    .job_submitted
                    .wait_timeout_while(state, IDLE_TIMEOUT, is_empty);
            (state, _) = wait_result.unwrap_or_else(PoisonError::into_inner);
            state.idle_count -= 1;
            if let Some(job) = state.queue.pop_front() {
                return Some(job);
            }
            if state.thread_count > *self.0.thread_limits.start() {
                state.thread_count -= 1;
                return None;
            }
        }
    }

    fn lock_state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
