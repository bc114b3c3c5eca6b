//! Tests of private layers. The library includes them as its unit tests.

mod canonical_form;
mod decision_table;
mod folds;
mod guard_states;
mod interleavings;
mod invariants;
mod lookups;
mod memory_store;
mod merges;
mod reader;
mod redaction;
mod release_policy;
mod retry_queue;
mod rules_model;
#[allow(dead_code, reason = "only the behaviour tests use every sample")]
#[path = "../behaviour/support/samples.rs"]
mod samples;
