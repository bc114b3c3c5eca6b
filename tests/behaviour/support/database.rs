//! Databases on the scratch PostgreSQL server whose URL is in `IDEMPOTENCY_TEST_POSTGRES`.

use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{env, thread};

use super::command_result::CommandResult;

/// One journal name for each file format: a JSON document, JSON Lines and a directory.
pub const FILE_JOURNALS: [&str; 3] = ["j.json", "j.jsonl", "j/"];

/// The test name filters that `.ci/stages/database` passes to `cargo test`, one on each line.
const DATABASE_TEST_FILTERS: &str = include_str!("database-filters.txt");

/// Creates a database and returns its URL, or `None` without a server or the `postgres` feature.
pub fn create_database() -> Option<&'static str> {
    static DATABASE_COUNT: AtomicU32 = AtomicU32::new(0);
    assert_selected_by_database_stage();
    let server_url = env::var("IDEMPOTENCY_TEST_POSTGRES").ok();
    let server_url = server_url.filter(|_| cfg!(feature = "postgres"))?;
    let index = DATABASE_COUNT.fetch_add(1, Relaxed);
    let name = format!("test_{}_{index}", process::id());
    run_sql(&server_url, &format!("create database {name}"));
    Some(format!("{}/{name}", server_url.rsplit_once('/')?.0).leak())
}

/// Fails the current test if CI would never run it with a server. The check needs no server, so a
/// plain `cargo test` reports the omission.
fn assert_selected_by_database_stage() {
    // The test runner names each thread after its test.
    let test_thread = thread::current();
    let test_name = test_thread.name().unwrap_or_default();
    let mut filters = DATABASE_TEST_FILTERS.lines();
    assert!(
        filters.any(|filter| test_name.contains(filter)),
        "{test_name:?} uses a database, but matches no line of database-filters.txt; \
         end the test's name with _in_every_store"
    );
}

/// Yields the URL of a new database if there is a server, and otherwise [`FILE_JOURNALS`], so that the runs
/// with and without a server share no case. End the calling test's name with `_in_every_store`.
pub fn list_journal_kinds() -> impl Iterator<Item = &'static str> {
    create_database()
        .map_or(FILE_JOURNALS.to_vec(), |url| vec![url])
        .into_iter()
}

pub fn is_database(journal: &str) -> bool {
    journal.starts_with("postgresql://")
}

/// Runs `statements` with `psql`, and returns the rows that it prints.
#[track_caller]
pub fn run_sql(url: &str, statements: &str) -> String {
    let output = Command::new("psql")
        .args(["-XAtq", url, "-c", statements])
        .output();
    CommandResult::from(output.expect("psql is not installed"))
        .assert_exit_code(0)
        .stdout
}

/// Reports that this machine cannot run the current test. Panics in CI, where every test must run.
#[cfg(feature = "postgres")]
pub fn report_skipped_test(reason: &str) {
    use std::io::Write;

    assert!(env::var_os("CI").is_none(), "cannot run: {reason}");
    // The test runner would capture and hide the output of `eprintln!`.
    let mut stderr = std::io::stderr();
    writeln!(stderr, "skipped: {reason}").unwrap();
}
