//! The state that the proxy's threads share.
//!
//! # Locking
//!
//! No code holds two of the mutexes in [`Proxy`] at once, or holds one of them during I/O. Dropping
//! an [`Event`] can write to the client, so that counts as I/O too.

use std::ffi::OsString;
use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};

use idempotency_check::cli::quote::DisplayPath;
use idempotency_check::tools::Rules;
use idempotency_check::tools::cooldown::{CallNumber, Cooldowns};
use idempotency_check::{
    ClaimOptions, Error, Job, Journal, Location, Namespace, Options, Result, ThreadPool,
};

use super::inbox::Event;
use super::local_tasks::LocalTasks;
use super::routes::{ParkedCall, Routes};
use super::threads::lock_mutex;
use super::tool_list::ToolList;

/// The minimum and maximum number of threads in each pool. `submit_job` relies on the minimum.
const POOL_THREAD_LIMITS: RangeInclusive<usize> = 1..=64;

/// The proxy's command-line settings.
pub struct Config {
    /// The server's name in the rules file.
    pub name: String,
    pub rules: PathBuf,
    pub namespace: Option<Namespace>,
    pub journal: Location,
    pub options: Options,
    pub claim: ClaimOptions,
    /// The server's program, followed by its arguments.
    pub server: Vec<OsString>,
}

pub struct Proxy {
    pub config: Config,
    pub rules: Rules,
    pub tool_list: Mutex<ToolList>,
    pub local_tasks: Mutex<LocalTasks>,
    pub cooldowns: Cooldowns,
    routes: Mutex<Routes>,
    journal: OnceLock<Journal>,
    has_surviving_child: AtomicBool,
    claim_pool: ThreadPool,
    /// Separate from `claim_pool`. In a shared pool, concurrent calls could occupy every thread
    /// while they wait for an outcome that has no thread to store it.
    outcome_pool: ThreadPool,
}

impl Proxy {
    /// Reads and validates the rules. Starts no thread, and does not open the journal.
    pub fn new(config: Config) -> Result<Self> {
        let rules = Rules::read(&config.rules)?.with_namespace(config.namespace.as_ref());
        if rules.of_server(&config.name).next().is_none() {
            let (path, name) = (DisplayPath(&config.rules), &config.name);
            return Err(Error::invalid_input(
                "server-without-rules",
                format_args!(
                    "{path}: no rule names the server {name:?}, so nothing would be guarded"
                ),
            )
            .with_hint(format_args!("name a tool as mcp__{name}__TOOL")));
        }
        rules.ensure_criteria()?;
        if matches!(config.journal, Location::Stdin) {
            return Err(Error::invalid_input(
                "stdin-used-twice",
                "JOURNAL cannot be standard input, which carries the client's messages",
            )
            .with_hint("pass a path or a URL"));
        }
        Ok(Self {
            config,
            rules,
            tool_list: Mutex::default(),
            local_tasks: Mutex::default(),
            cooldowns: Cooldowns::default(),
            routes: Mutex::default(),
            journal: OnceLock::new(),
            has_surviving_child: AtomicBool::new(false),
            claim_pool: ThreadPool::new(POOL_THREAD_LIMITS),
            outcome_pool: ThreadPool::new(POOL_THREAD_LIMITS),
        })
    }

    /// Starts the permanent thread of each pool. Call this once, after `Server::start`.
    pub fn start_pools(&self) -> Result<()> {
        for pool in [&self.claim_pool, &self.outcome_pool] {
            if pool.submit(Box::new(|| {})).is_err() {
                // `submit` does not return the cause, and `pthread_create` fails with EAGAIN.
                let cause = io::Error::from(nix::errno::Errno::EAGAIN);
                return Err(Error::io("start a thread", "the proxy")(cause));
            }
        }
        Ok(())
    }

    /// Opens the journal on first use, so that a missing journal blocks only the guarded tools.
    pub fn open_journal(&self) -> Result<&Journal> {
        if let Some(journal) = self.journal.get() {
            return Ok(journal);
        }
        let journal = Journal::open_with(&self.config.journal, &self.config.options)?;
        Ok(self.journal.get_or_init(|| journal))
    }

    /// Retries the outcomes whose writes failed, and returns how many are still not stored.
    pub fn flush_journal(&self) -> usize {
        self.journal.get().map_or(0, Journal::flush)
    }

    pub fn lock_routes(&self) -> MutexGuard<'_, Routes> {
        lock_mutex(&self.routes)
    }

    /// Runs `job` on a thread that may wait for the journal or for a concurrent call.
    pub fn schedule_claim(&self, job: impl FnOnce() + Send + 'static) {
        submit_job(&self.claim_pool, Box::new(job));
    }

    /// Resumes the calls that a method of [`Routes`] has returned. Unlock the routes first.
    pub fn resume_calls(&self, calls: impl IntoIterator<Item = ParkedCall>) {
        for call in calls {
            submit_job(&self.outcome_pool, call);
        }
    }

    /// Sends `event` to the call `number`, and resumes that call if it is parked.
    pub fn send_event(&self, number: CallNumber, event: Event) {
        // The client gets an unreadable response at once, so a retry may arrive before the call's
        // own thread handles the event.
        if matches!(event, Event::Unreadable(_)) {
            self.cooldowns.observe_unreadable_response(number);
        }
        let delivery = self.lock_routes().deliver_event(number, event);
        match delivery {
            Ok(parked_call) => self.resume_calls(parked_call),
            // The call has ended. Dropping the event writes its line, if any, to the client.
            Err(event) => drop(event),
        }
    }

    /// Stops routing messages to the call `number`. A call invokes this as its last step.
    pub fn end_call(&self, number: CallNumber) {
        self.cooldowns.observe_end(number);
        let parked_call = self.lock_routes().remove_call(number);
        self.resume_calls(parked_call);
    }

    /// Tells every call that the server's output has ended, and blocks until all calls have ended.
    pub fn drain_calls(&self, has_surviving_child: bool) {
        // The flag is stored first, because a call reads it as soon as its inbox disconnects.
        self.has_surviving_child
            .store(has_surviving_child, Ordering::Release);
        let (parked_calls, active_calls) = self.lock_routes().close();
        self.resume_calls(parked_calls);
        if let Some(active_calls) = active_calls {
            active_calls.wait_until_ended();
        }
    }

    /// Whether the server's process has exited while a child of it still runs, as under `npx`.
    pub fn has_surviving_child(&self) -> bool {
        self.has_surviving_child.load(Ordering::Acquire)
    }
}

fn submit_job(pool: &ThreadPool, job: Job) {
    // `submit` fails only in a pool without threads, and the thread from `start_pools` never exits.
    // Never run `job` inline instead: on a reader thread, it could wait for an unread message.
    let _ = pool.submit(job);
}
