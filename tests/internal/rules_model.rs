//! Runs the pure rules on a compact form of one operation's records, which a search can compare and
//! hash.

use std::cell::RefCell;
use std::collections::HashMap;

use super::samples;
use crate::decision::{Report, Reporter, WriteDecision, decide_outcome};
use crate::{Answer, Envelope, Histories, Outcome, Record, Status, decide};

/// One line of a journal: the fields of a record that vary in a search.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    pub status: Status,
    pub attempt: u64,
    pub records_seen: Option<u64>,
    pub is_overrule: bool,
}

impl Line {
    fn to_record(self) -> Record {
        let (status, records_seen) = (self.status.word(), serde_json::json!(self.records_seen));
        let fields = format!(
            r#""status":"{status}","attempt":{},"records_seen":{records_seen},"overrule":{}"#,
            self.attempt, self.is_overrule
        );
        Record::parse(&samples::build_record("pay", &fields)).unwrap()
    }
}

pub fn get_current_attempt(lines: &[Line]) -> u64 {
    lines.iter().map(|line| line.attempt).max().unwrap_or(1)
}

/// Each `try_` method returns the line that the rules would append, or `None` if they store nothing.
pub struct Rules {
    pub envelope: Envelope,
    record_cache: RefCell<HashMap<Line, Record>>,
}

impl Rules {
    pub fn new() -> Self {
        Self {
            envelope: Envelope::parse(&samples::build_envelope("pay", 100)).unwrap(),
            record_cache: RefCell::default(),
        }
    }

    pub fn build_histories(&self, lines: &[Line]) -> Histories {
        let mut cache = self.record_cache.borrow_mut();
        let get_record = |&line: &Line| {
            cache
                .entry(line)
                .or_insert_with(|| line.to_record())
                .clone()
        };
        lines.iter().map(get_record).into()
    }

    pub fn get_answer(&self, lines: &[Line]) -> Answer {
        decide(&self.envelope, self.build_histories(lines))
    }

    pub fn try_claim(&self, lines: &[Line]) -> Option<Line> {
        Some(Line {
            status: Status::Started,
            attempt: self.get_answer(lines).grant_claim().unwrap()?.get(),
            records_seen: None,
            is_overrule: false,
        })
    }

    pub fn try_report(
        &self,
        lines: &[Line],
        reporter: Reporter,
        status: Status,
        attempt: u64,
    ) -> Option<Line> {
        let outcome = Outcome::parse(status.word(), None).unwrap();
        let attempt = attempt.to_string().parse().unwrap();
        self.try_store(lines, &Report::new(reporter, &outcome, Some(attempt)))
    }

    pub fn try_overrule(&self, lines: &[Line], status: Status, attempt: u64) -> Option<Line> {
        let outcome = Outcome::parse(status.word(), None).unwrap();
        let attempt = attempt.to_string().parse().unwrap();
        let report = Report {
            is_overrule: true,
            ..Report::new(
                Reporter::Operator(&self.envelope.id),
                &outcome,
                Some(attempt),
            )
        };
        self.try_store(lines, &report)
    }

    fn try_store(&self, lines: &[Line], report: &Report) -> Option<Line> {
        let histories = self.build_histories(lines);
        let Ok(WriteDecision::Store(fields)) = decide_outcome(report, &histories, &[]) else {
            return None;
        };
        Some(Line {
            status: report.outcome.status(),
            attempt: fields.attempt.get(),
            records_seen: fields.records_seen,
            is_overrule: fields.is_overrule,
        })
    }
}
