//! Batches the concurrent writes of one process, so that one call can send them all.
//!
//! The first call to wait becomes the leader, and calls that arrive during its wait become its
//! followers. A follower locks the mutex once and is woken once. There is no background thread,
//! which a fork would lose.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

/// How many leaders can write concurrently before the next one waits. With two, one blocked leader
/// delays no other call.
const MAX_WRITERS_WITHOUT_WAIT: u32 = 2;
/// A leader waits at most this long for each leader that is writing. A high-latency server
/// therefore gets several concurrent commits, and the batches grow as the pool is exhausted.
const WAIT_PER_WRITER: Duration = Duration::from_millis(1);
const MAX_WAIT: Duration = Duration::from_millis(50);

/// Planning the group commit costs the server as much as inserting about 25 records. Therefore,
/// for `BURST_WINDOW` after a batch with this many followers, a leader also keeps waiting while new
/// calls arrive.
const BURST_FOLLOWER_COUNT: usize = 8;
const BURST_WINDOW: Duration = Duration::from_millis(10);
const MAX_ARRIVAL_GAP: Duration = Duration::from_micros(250);
const TARGET_FOLLOWER_COUNT: usize = 40;

pub struct Queue<Request, Reply> {
    state: Mutex<State<Request, Reply>>,
    writer_finished: Condvar,
}

struct State<Request, Reply> {
    writer_count: u32,
    last_burst_time: Option<Instant>,
    /// The followers of the waiting leader, or `None` if no leader is waiting.
    followers: Option<Vec<Follower<Request, Reply>>>,
}

type StateGuard<'a, Request, Reply> = MutexGuard<'a, State<Request, Reply>>;

pub struct Follower<Request, Reply> {
    /// Upgrading fails once the follower has timed out or been interrupted.
    pub request: Weak<Request>,
    pub reply_sender: SyncSender<Reply>,
}

pub enum Role<'a, Request, Reply> {
    /// The call must now send its own request and those of the followers.
    Leader(
        WriterGuard<'a, Request, Reply>,
        Vec<Follower<Request, Reply>>,
    ),
    Follower(Receiver<Reply>),
}

/// Counts a leader in `writer_count` until it is dropped.
pub struct WriterGuard<'a, Request, Reply>(&'a Queue<Request, Reply>);

impl<Request, Reply> Queue<Request, Reply> {
    pub fn join(&self, request: &Arc<Request>) -> Role<'_, Request, Reply> {
        let mut state = self.lock();
        if let Some(followers) = &mut state.followers {
            let (reply_sender, reply_receiver) = sync_channel(1);
            let request = Arc::downgrade(request);
            followers.push(Follower {
                request,
                reply_sender,
            });
            return Role::Follower(reply_receiver);
        }
        state.followers = Some(Vec::new());
        let mut state = self.wait_for_burst(self.wait_for_writers(state));
        state.writer_count += 1;
        let followers = state.followers.take().unwrap_or_default();
        if followers.len() >= BURST_FOLLOWER_COUNT {
            state.last_burst_time = Some(Instant::now());
        }
        Role::Leader(WriterGuard(self), followers)
    }

    fn wait_for_writers<'a>(
        &self,
        state: StateGuard<'a, Request, Reply>,
    ) -> StateGuard<'a, Request, Reply> {
        let timeout = (WAIT_PER_WRITER * state.writer_count).min(MAX_WAIT);
        let is_busy = |state: &mut State<_, _>| state.writer_count >= MAX_WRITERS_WITHOUT_WAIT;
        let wait_result = self
            .writer_finished
            .wait_timeout_while(state, timeout, is_busy);
        wait_result.unwrap_or_else(PoisonError::into_inner).0
    }

    fn wait_for_burst<'a>(
        &'a self,
        mut state: StateGuard<'a, Request, Reply>,
    ) -> StateGuard<'a, Request, Reply> {
        let count_followers = |state: &State<_, _>| state.followers.as_ref().map_or(0, Vec::len);
        let mut may_grow = state
            .last_burst_time
            .is_some_and(|time| time.elapsed() < BURST_WINDOW);
        while may_grow && count_followers(&state) < TARGET_FOLLOWER_COUNT {
            let previous_count = count_followers(&state);
            drop(state);
            thread::sleep(MAX_ARRIVAL_GAP);
            state = self.lock();
            may_grow = count_followers(&state) > previous_count;
        }
        state
    }

    fn lock(&self) -> StateGuard<'_, Request, Reply> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<Request, Reply> Default for Queue<Request, Reply> {
    fn default() -> Self {
        Self {
            state: Mutex::new(State {
                writer_count: 0,
                last_burst_time: None,
                followers: None,
            }),
            writer_finished: Condvar::new(),
        }
    }
}

impl<Request, Reply> Drop for WriterGuard<'_, Request, Reply> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.writer_count -= 1;
        if state.followers.is_some() {
            self.0.writer_finished.notify_one();
        }
    }
}
