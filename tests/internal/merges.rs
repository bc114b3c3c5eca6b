//! A model check of merges: two branches of a journal are extended by the rules, and then merged in
//! every order.

use std::collections::HashSet;

use super::rules_model::{Line, Rules, get_current_attempt};
use crate::decision::Reporter;
use crate::{Decision, Reason, Status};

struct Model {
    rules: Rules,
    /// False for the records of a program that writes no `records_seen`.
    writes_records_seen: bool,
    allows_overrules: bool,
}

impl Model {
    fn new() -> Self {
        Self {
            rules: Rules::new(),
            writes_records_seen: true,
            allows_overrules: true,
        }
    }

    fn without_records_seen() -> Self {
        Self {
            writes_records_seen: false,
            allows_overrules: false,
            ..Self::new()
        }
    }

    fn get_decision(&self, lines: &[Line]) -> Decision {
        self.rules.get_answer(lines).decision
    }

    /// Returns every journal that extends `lines` by up to `max_steps` claims, reports and overrules.
    fn list_extensions(&self, lines: &[Line], max_steps: usize) -> HashSet<Vec<Line>> {
        let mut extensions = HashSet::from([lines.to_vec()]);
        if max_steps == 0 {
            return extensions;
        }
        let (rules, worker) = (&self.rules, Reporter::Worker(&self.rules.envelope));
        let mut next_lines = Vec::from_iter(rules.try_claim(lines));
        for attempt in 1..=get_current_attempt(lines) {
            for status in [Status::Unknown, Status::NotApplied, Status::Succeeded] {
                next_lines.extend(rules.try_report(lines, worker, status, attempt));
                if self.allows_overrules && status != Status::Unknown {
                    next_lines.extend(rules.try_overrule(lines, status, attempt));
                }
            }
        }
        for mut line in next_lines {
            line.records_seen.take_if(|_| !self.writes_records_seen);
            extensions.extend(self.list_extensions(&[lines, &[line]].concat(), max_steps - 1));
        }
        extensions
    }

    /// Calls `visit` with each common base, and the lines that two branches have added to that base.
    fn for_each_fork(&self, mut visit: impl FnMut(&[Line], [&[Line]; 2])) {
        for base in self.list_extensions(&[], 2) {
            let branches = Vec::from_iter(self.list_extensions(&base, 3));
            for (index, left) in branches.iter().enumerate() {
                for right in &branches[index..] {
                    visit(&base, [&left[base.len()..], &right[base.len()..]]);
                }
            }
        }
    }

    /// Returns the number of merges in which a branch is in doubt or has succeeded, and how many of
    /// those merges answer `execute`.
    fn count_wrong_executes(&self) -> (usize, usize) {
        let (mut merge_count, mut wrong_count) = (0, 0);
        let is_executable = |lines: &[Line]| self.get_decision(lines) == Decision::Execute;
        self.for_each_fork(|base, branches| {
            let forbids_execution =
                |branch: &[Line]| !branch.is_empty() && !is_executable(&[base, branch].concat());
            if branches.into_iter().any(forbids_execution) {
                let all_lines = [base, branches[0], branches[1]].concat();
                let mut merges = list_permutations(&all_lines, base.len());
                merges.extend(list_concatenations(base, branches));
                merge_count += merges.len();
                wrong_count += merges.iter().filter(|lines| is_executable(lines)).count();
            }
        });
        (merge_count, wrong_count)
    }
}

/// Returns every order of `lines` that keeps the first `fixed_count` lines, and the reverse of each.
fn list_permutations(lines: &[Line], fixed_count: usize) -> HashSet<Vec<Line>> {
    if fixed_count == lines.len() {
        return HashSet::from([lines.to_vec(), lines.iter().rev().copied().collect()]);
    }
    let is_first_occurrence = |&index: &usize| !lines[fixed_count..index].contains(&lines[index]);
    let fix_next_line = |index| {
        let mut lines = lines.to_vec();
        lines.swap(fixed_count, index);
        list_permutations(&lines, fixed_count + 1)
    };
    (fixed_count..lines.len())
        .filter(is_first_occurrence)
        .flat_map(fix_next_line)
        .collect()
}

/// Returns the two merges that `cat` produces, which repeat `base`.
fn list_concatenations(base: &[Line], [left, right]: [&[Line]; 2]) -> [Vec<Line>; 2] {
    [
        [base, left, base, right].concat(),
        [base, right, base, left].concat(),
    ]
}

/// Returns the merges that preserve the order within each branch, as git does.
fn list_interleavings(base: &[Line], [left, right]: [&[Line]; 2]) -> Vec<Vec<Line>> {
    let ([left_head, left_tail @ ..], [right_head, right_tail @ ..]) = (left, right) else {
        return vec![[base, left, right].concat()];
    };
    let mut merges = list_interleavings(&[base, &[*left_head]].concat(), [left_tail, right]);
    merges.extend(list_interleavings(
        &[base, &[*right_head]].concat(),
        [left, right_tail],
    ));
    merges
}

fn contains_success(lines: &[Line]) -> bool {
    lines.iter().any(|line| line.status == Status::Succeeded)
}

fn contains_overrule(lines: &[Line]) -> bool {
    lines.iter().any(|line| line.is_overrule)
}

#[test]
fn no_merge_order_loses_an_in_doubt_attempt_or_a_success() {
    let (merge_count, wrong_count) = Model::new().count_wrong_executes();
    assert!(
        merge_count > 100_000 && wrong_count == 0,
        "{wrong_count} of {merge_count}"
    );
    println!("{merge_count} merges");
}

#[test]
fn without_records_seen_some_merges_answer_a_wrong_execute() {
    let (_, wrong_count) = Model::without_records_seen().count_wrong_executes();
    assert_ne!(wrong_count, 0);
}

#[test]
fn no_merge_produces_a_success_that_neither_branch_has() {
    let (model, mut overruled_count) = (Model::new(), 0);
    let has_succeeded = |lines: &[Line]| model.get_decision(lines) == Decision::ReuseReceipt;
    model.for_each_fork(|base, branches| {
        if branches
            .iter()
            .any(|branch| has_succeeded(&[base, branch].concat()))
        {
            return;
        }
        let mut merges = list_interleavings(base, branches);
        merges.extend(list_concatenations(base, branches));
        for lines in merges {
            assert!(!has_succeeded(&lines), "{lines:?}");
            overruled_count += usize::from(contains_overrule(&lines));
        }
    });
    assert!(overruled_count > 1000, "{overruled_count}");
}

#[test]
fn after_a_merge_a_worker_cannot_release_another_claim_but_one_resolve_can() {
    let model = Model::new();
    let rules = &model.rules;
    let worker = Reporter::Worker(&rules.envelope);
    let operator = Reporter::Operator(&rules.envelope.id);
    let is_claim = |line: &Line| line.status == Status::Started;
    let has_open_claim = |branch: &[Line]| {
        let last_claim_index = branch.iter().rposition(is_claim);
        last_claim_index.is_some_and(|index| {
            branch[index..]
                .iter()
                .all(|line| line.status != Status::NotApplied)
        })
    };
    let mut overlap_count = 0;
    model.for_each_fork(|base, branches| {
        for lines in list_interleavings(base, branches) {
            if model.get_decision(&lines) != Decision::Reconcile {
                continue;
            }
            let current_attempt = get_current_attempt(&lines);
            let release = rules.try_report(&lines, operator, Status::NotApplied, current_attempt);
            let resolved_lines = [&lines[..], &[release.unwrap()]].concat();
            assert_eq!(
                model.get_decision(&resolved_lines),
                Decision::Execute,
                "{lines:?}"
            );
            if branches.iter().all(|branch| branch.iter().any(is_claim))
                && branches.into_iter().any(has_open_claim)
            {
                overlap_count += 1;
                let try_release =
                    |attempt| rules.try_report(&lines, worker, Status::NotApplied, attempt);
                assert_eq!(
                    (1..=current_attempt).find_map(try_release),
                    None,
                    "{lines:?}"
                );
            }
        }
    });
    assert!(overlap_count > 100);
}

#[test]
fn every_history_written_without_records_seen_keeps_its_answer() {
    let model = Model::without_records_seen();
    let journals = model.list_extensions(&[], 8);
    for lines in &journals {
        let expected = match lines.last().map(|line| line.status) {
            None => Reason::NewOperation,
            _ if contains_success(lines) => Reason::AlreadySucceeded,
            Some(Status::NotApplied) => Reason::NotApplied,
            Some(Status::Started) => Reason::NoOutcome,
            Some(_) => Reason::OutcomeUnknown,
        };
        assert_eq!(model.rules.get_answer(lines).reason, expected, "{lines:?}");
        // Without a merge no attempts overlap, so every release of such a program is accepted.
        let histories = model.rules.build_histories(lines);
        let state = histories.get_state(&model.rules.envelope.id);
        assert!(!state.has_overlapping_attempts);
    }
    assert!(journals.len() > 1000);
}

#[test]
fn in_every_history_the_last_overrule_applies_until_the_next_success() {
    let model = Model::new();
    let journals = model.list_extensions(&[], 7);
    for lines in &journals {
        let last_overrule_index = lines.iter().rposition(|line| line.is_overrule).unwrap_or(0);
        let expected = match lines.last().map(|line| line.status) {
            _ if contains_success(&lines[last_overrule_index..]) => Decision::ReuseReceipt,
            None | Some(Status::NotApplied) => Decision::Execute,
            Some(_) => Decision::Reconcile,
        };
        assert_eq!(model.get_decision(lines), expected, "{lines:?}");
        for earlier_attempt in 1..get_current_attempt(lines) {
            for status in [Status::NotApplied, Status::Succeeded] {
                let overrule = model.rules.try_overrule(lines, status, earlier_attempt);
                assert_eq!(overrule, None);
            }
        }
    }
    let overruled_journals = journals.iter().filter(|lines| contains_overrule(lines));
    assert!(overruled_journals.count() > 1000);
}
