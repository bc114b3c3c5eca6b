//! The state of the search: the journal, the workers and the pending lookup.

use crate::decision::RecordFields;
use crate::model::Author;
use crate::{Attempt, Status};

/// The age of a record saturates here, because the rules treat all older records alike.
const MAX_AGE_TICKS: u8 = 3;

/// The optional field of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ExtraField {
    None,
    /// The key of this generation.
    Key(u64),
    /// The key of this generation, and a deadline one tick after the claim.
    KeyAndDeadline(u64),
    LivedOn,
    PlaceholderNote,
}

/// One line of the journal: the fields of a record that vary in the search.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    pub status: Status,
    pub attempt: Attempt,
    pub records_seen: Option<u64>,
    pub author: Author,
    pub is_overrule: bool,
    pub is_decline: bool,
    pub extra_field: ExtraField,
    pub age_ticks: u8,
}

impl Line {
    pub fn new(status: Status, attempt: Attempt, extra_field: ExtraField) -> Self {
        let mut line = Self {
            status,
            attempt,
            records_seen: None,
            author: Author::Worker,
            is_overrule: false,
            is_decline: false,
            extra_field,
            age_ticks: 0,
        };
        if status != Status::Unknown && !line.has_deadline() {
            line.age_ticks = MAX_AGE_TICKS;
        }
        line
    }

    pub fn from_fields(status: Status, fields: &RecordFields, extra_field: ExtraField) -> Self {
        Self {
            records_seen: fields.records_seen,
            author: fields.author,
            is_overrule: fields.is_overrule || fields.is_decline,
            is_decline: fields.is_decline,
            ..Self::new(status, fields.attempt, extra_field)
        }
    }

    pub fn has_deadline(self) -> bool {
        matches!(self.extra_field, ExtraField::KeyAndDeadline(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    /// The action runs, and its deadline is this many ticks away.
    BeforeDeadline(u8),
    /// The action runs without a deadline, or its guard has tried to store an overrun.
    Running,
    /// The gate has reported, and a process of its command is still running.
    Orphaned,
    /// The worker stopped sending this many ticks ago.
    Stopped(u8),
}

impl Phase {
    /// The worker has stopped, and none of its requests is in flight.
    pub const DRAINED: Self = Self::Stopped(2);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Worker {
    pub attempt: Attempt,
    /// The number of repeats before the worker's claim. Each repeat permits one more effect.
    pub repeat_count: usize,
    pub key_generation: Option<u64>,
    pub has_effect: bool,
    pub phase: Phase,
    /// The worker's process exists and has not reported. A frozen worker has stopped sending, and
    /// can still report.
    pub can_report: bool,
}

impl Worker {
    pub fn can_take_effect(self) -> bool {
        !self.has_effect && self.phase != Phase::DRAINED
    }

    pub fn is_running(self) -> bool {
        matches!(self.phase, Phase::BeforeDeadline(_) | Phase::Running)
    }
}

/// A lookup whose result is not yet stored. The lookup read the provider's state at its start,
/// which is the stalest result that is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lookup {
    pub attempt: Attempt,
    pub records_seen: u64,
    pub is_found: bool,
    pub age_ticks: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    pub journal: Vec<Line>,
    pub workers: Vec<Worker>,
    pub lookup: Option<Lookup>,
    pub is_merged: bool,
}

impl State {
    fn count_repeats(&self) -> usize {
        let is_repeat = |line: &&Line| line.author == Author::Repeat && line.is_overrule;
        self.journal.iter().filter(is_repeat).count()
    }

    /// Returns the workers that were started since the last repeat and have had their effect.
    pub fn find_workers_with_effect(&self) -> impl Iterator<Item = &Worker> {
        let repeat_count = self.count_repeats();
        self.workers
            .iter()
            .filter(move |worker| worker.has_effect && worker.repeat_count == repeat_count)
    }

    pub fn has_effect(&self) -> bool {
        self.find_workers_with_effect().next().is_some()
    }

    pub fn has_request_in_flight(&self) -> bool {
        self.workers.iter().any(|worker| worker.can_take_effect())
    }

    /// Returns the key generation of the last claim, if that claim has a key.
    pub fn get_last_key_generation(&self) -> Option<u64> {
        let mut lines = self.journal.iter();
        match lines
            .rfind(|line| line.status == Status::Started)?
            .extra_field
        {
            ExtraField::Key(generation) | ExtraField::KeyAndDeadline(generation) => {
                Some(generation)
            }
            _ => None,
        }
    }

    pub fn with_line(&self, new_line: Line) -> Self {
        let mut next = self.clone();
        // Only a deadline, and the age of an `unknown` that is the last record, can affect a release.
        for line in &mut next.journal {
            if !line.has_deadline() || new_line.status == Status::Started {
                line.age_ticks = MAX_AGE_TICKS;
            }
        }
        next.journal.push(new_line);
        next
    }

    pub fn with_unknown(&self, attempt: Attempt, extra_field: ExtraField) -> Self {
        self.with_line(Line::new(Status::Unknown, attempt, extra_field))
    }

    pub fn with_claim(&self, attempt: Attempt, extra_field: ExtraField) -> Self {
        let claim = Line::new(Status::Started, attempt, extra_field);
        let mut next = self.with_line(claim);
        next.workers.push(Worker {
            attempt,
            repeat_count: self.count_repeats(),
            key_generation: next.get_last_key_generation(),
            has_effect: false,
            phase: match claim.has_deadline() {
                true => Phase::BeforeDeadline(1),
                false => Phase::Running,
            },
            can_report: true,
        });
        next
    }

    /// Removes the data that can no longer affect a transition, so that equivalent states are equal.
    pub fn into_normal_form(mut self) -> Self {
        let repeat_count = self.count_repeats();
        for worker in &mut self.workers {
            if worker.has_effect && !worker.can_report {
                (worker.phase, worker.attempt) = (Phase::DRAINED, Attempt::FIRST);
            }
        }
        self.workers.retain(|worker| {
            worker.phase != Phase::DRAINED
                || worker.can_report
                || (worker.has_effect && worker.repeat_count == repeat_count)
        });
        self
    }

    pub fn advance_clock(&self) -> Self {
        let mut next = self.clone();
        for line in &mut next.journal {
            line.age_ticks = MAX_AGE_TICKS.min(line.age_ticks + 1);
        }
        for worker in &mut next.workers {
            worker.phase = match worker.phase {
                // A guard that passes its deadline without trying to store an overrun is frozen.
                Phase::BeforeDeadline(0) => Phase::Stopped(1),
                Phase::BeforeDeadline(tick_count) => Phase::BeforeDeadline(tick_count - 1),
                Phase::Stopped(age_ticks @ 0..2) => Phase::Stopped(age_ticks + 1),
                phase => phase,
            };
        }
        next.lookup = self
            .lookup
            .filter(|lookup| lookup.age_ticks == 0)
            .map(|lookup| Lookup {
                age_ticks: 1,
                ..lookup
            });
        next
    }
}
