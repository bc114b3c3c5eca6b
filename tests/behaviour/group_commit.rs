//! Group commit: threads that write to one file through one handle share their syncs.
//!
//! Each test runs itself again as a child process, which has the writer threads. Tests that need
//! `strace` run only with `--ignored`, as in CI.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, process, thread};

use fastrand::Rng;
use idempotency_check::{ClaimOptions, Decision, Journal, pause_for_fork};

use crate::support::{CommandResult, Scratch, parse_envelope};

const THREAD_COUNT: usize = 32;
const JOURNAL: &str = "j.jsonl";

/// In a child process, claims the ids in the file that `IDS` names, and exits. Each granted id is
/// appended to the file `effects`, and each failed id to `errors`. In the parent, does nothing.
fn run_writers_if_child() {
    let Ok(id_file) = env::var("IDS") else {
        return;
    };
    let id_lines = fs::read_to_string(id_file).unwrap();
    let (ids, next_index) = (Vec::from_iter(id_lines.lines()), AtomicUsize::new(0));
    let journal = Journal::open(JOURNAL).unwrap();
    let open_log = |log_name| File::options().append(true).open(log_name).unwrap();
    let claim_ids = || {
        while let Some(id) = ids.get(next_index.fetch_add(1, Relaxed)) {
            let mut options = ClaimOptions::default();
            options.note = id.starts_with("large").then(|| "x".repeat(1 << 20));
            let (log_name, line) = match journal.claim_with(&parse_envelope(id, 100), &options) {
                Ok(answer) if answer.decision == Decision::Execute => ("effects", id.to_string()),
                Ok(_) => continue,
                Err(error) => ("errors", format!("{id} {:?}", error.kind())),
            };
            open_log(log_name)
                .write_all((line + "\n").as_bytes())
                .unwrap();
        }
    };
    thread::scope(|scope| (0..THREAD_COUNT).for_each(|_| drop(scope.spawn(claim_ids))));
    process::exit(0);
}

fn create_scratch() -> Scratch {
    let scratch = Scratch::with_journal(JOURNAL);
    scratch.write("effects", "");
    scratch.write("errors", "");
    scratch
}

fn generate_ids(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("id-{index:05}")).collect()
}

/// Builds a command that runs the current test as a child process that claims `ids`. `prefix` is
/// shell text that precedes the program.
fn build_child_command(scratch: &Scratch, prefix: &str, ids: &[String]) -> Command {
    static ID_FILE_COUNT: AtomicUsize = AtomicUsize::new(0);
    let id_file = format!("ids-{}", ID_FILE_COUNT.fetch_add(1, Relaxed));
    scratch.write(&id_file, ids.join("\n"));
    let script = format!(r#"{prefix} "$0" --include-ignored --exact "$1""#);
    let mut command = scratch.build_command("sh", &["-c", &script]);
    command.arg(env::current_exe().unwrap());
    command.arg(thread::current().name().unwrap());
    command.env("IDS", id_file);
    command
}

/// Builds a shell prefix that delays each sync by `milliseconds`, so that other threads queue
/// during it.
fn build_slow_sync_prefix(milliseconds: u32) -> String {
    let delay = format!("inject=fdatasync:delay_enter={milliseconds}000");
    format!("strace -f -qq -o trace -s 60 -e trace=write,fdatasync -e {delay}")
}

fn wait_for_success(child: Child) {
    CommandResult::from(child.wait_with_output().unwrap()).assert_exit_code(0);
}

fn read_sorted_lines(scratch: &Scratch, name: &str) -> Vec<String> {
    let mut lines = Vec::from_iter(scratch.read(name).lines().map(String::from));
    lines.sort();
    lines
}

fn list_stored_ids(scratch: &Scratch) -> Vec<String> {
    let rows = scratch
        .run(&["list", JOURNAL, "--json"])
        .assert_exit_code(0)
        .parse_json_lines();
    let ids = rows.iter().map(|row| row["operation_id"].as_str().unwrap());
    let mut ids = Vec::from_iter(ids.map(String::from));
    ids.sort();
    ids
}

fn wait_for_effects(scratch: &Scratch, count: usize) {
    let start = Instant::now();
    while scratch.read("effects").lines().count() < count {
        assert!(
            start.elapsed() < Duration::from_secs(120),
            "timed out waiting for {count} effects"
        );
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn processes_that_claim_the_same_ids_in_different_orders_cause_each_effect_once() {
    run_writers_if_child();
    let (scratch, ids) = (create_scratch(), generate_ids(300));
    let children = [1, 2, 3, 4].map(|seed| {
        let mut shuffled_ids = ids.clone();
        Rng::with_seed(seed).shuffle(&mut shuffled_ids);
        // Adjacent copies of an id are claimed concurrently, so they are queued together.
        let tripled_ids = shuffled_ids.into_iter().flat_map(|id| vec![id; 3]);
        let mut command = build_child_command(&scratch, "exec", &Vec::from_iter(tripled_ids));
        command.spawn().unwrap()
    });
    children.into_iter().for_each(wait_for_success);
    assert_eq!(scratch.read("errors"), "");
    assert_eq!(read_sorted_lines(&scratch, "effects"), ids);
    assert_eq!(scratch.read(JOURNAL).lines().count(), 1 + ids.len());
}

#[test]
fn a_kill_among_many_writers_loses_no_acknowledged_claim_and_repeats_no_effect() {
    run_writers_if_child();
    let kill_count: usize = env::var("KILLS").map_or(20, |kill_count| kill_count.parse().unwrap());
    let mut rng = Rng::with_seed(5);
    for _ in 0..kill_count.div_ceil(10) {
        let (scratch, ids) = (create_scratch(), generate_ids(50_000));
        for _ in 0..10 {
            let original_count = scratch.read("effects").lines().count();
            let mut child = build_child_command(&scratch, "exec", &ids).spawn().unwrap();
            wait_for_effects(&scratch, original_count + rng.usize(1..100));
            child.kill().unwrap();
            assert_eq!(child.wait().unwrap().code(), None);
            // SIGKILL can interrupt a write at a page boundary, which truncates the record.
            scratch
                .run(&["repair", JOURNAL, "--nothing-was-running"])
                .assert_exit_code(0);
        }
        let effects = read_sorted_lines(&scratch, "effects");
        assert!(
            effects.is_sorted_by(|previous, next| previous < next),
            "an effect occurred twice"
        );
        let stored = BTreeSet::from_iter(list_stored_ids(&scratch));
        assert!(effects.iter().all(|id| stored.contains(id)));
        assert_eq!(scratch.read("errors"), "");
    }
}

#[test]
fn a_record_that_exceeds_the_file_size_limit_fails_no_other_call() {
    run_writers_if_child();
    let (scratch, small_ids) = (create_scratch(), generate_ids(400));
    let append_large_id = |chunk: &[String]| [chunk, &[format!("large-{}", chunk[0])]].concat();
    let ids = Vec::from_iter(small_ids.chunks(10).flat_map(append_large_id));
    // The limit is at least 256 KiB, which fits all the small records and no large record.
    let mut command = build_child_command(&scratch, "trap '' XFSZ; ulimit -f 512; exec", &ids);
    wait_for_success(command.spawn().unwrap());
    assert_eq!(read_sorted_lines(&scratch, "effects"), small_ids);
    assert_eq!(list_stored_ids(&scratch), small_ids);
    let errors = read_sorted_lines(&scratch, "errors");
    assert_eq!(errors.len(), 40);
    assert!(errors.iter().all(|line| line.ends_with("Io(FileTooLarge)")));
}

#[test]
fn pause_for_fork_leaves_the_file_unlocked_and_the_writers_resume() {
    let scratch = create_scratch();
    // The test runs in a child process, because a pause would also block the other tests.
    if env::var_os("IDS").is_none() {
        return wait_for_success(build_child_command(&scratch, "exec", &[]).spawn().unwrap());
    }
    let journal = Journal::open(scratch.path(JOURNAL)).unwrap();
    let (claim_count, is_done) = (AtomicUsize::new(0), AtomicBool::new(false));
    let claim_ids = || {
        while !is_done.load(Relaxed) {
            let id = claim_count.fetch_add(1, Relaxed).to_string();
            let answer = journal.claim(&parse_envelope(&id, 100)).unwrap();
            assert_eq!(answer.decision, Decision::Execute);
        }
    };
    let file = File::open(scratch.path(JOURNAL)).unwrap();
    let is_unlocked_during_pause = |_| {
        thread::sleep(Duration::from_millis(10));
        let _pause = pause_for_fork();
        file.try_lock().is_ok() && file.unlock().is_ok()
    };
    let was_always_unlocked = thread::scope(|scope| {
        (0..8).for_each(|_| drop(scope.spawn(claim_ids)));
        let was_always_unlocked = (0..20).all(is_unlocked_during_pause);
        is_done.store(true, Relaxed);
        was_always_unlocked
    });
    assert!(was_always_unlocked);
    assert_eq!(list_stored_ids(&scratch).len(), claim_count.into_inner());
}

#[test]
#[ignore = "needs strace"]
fn every_effect_follows_a_sync_that_began_after_its_record_and_syncs_are_shared() {
    run_writers_if_child();
    let (scratch, ids) = (create_scratch(), generate_ids(200));
    wait_for_success(
        build_child_command(&scratch, &build_slow_sync_prefix(20), &ids)
            .spawn()
            .unwrap(),
    );

    // For each id, the number of syncs that had started when its record was written.
    let mut syncs_before_write = HashMap::new();
    let (mut started_syncs, mut finished_syncs, mut effect_count) = (0, 0, 0);
    let trace = scratch.read("trace");
    for line in trace.lines() {
        started_syncs += usize::from(line.contains("fdatasync("));
        finished_syncs += usize::from(line.contains("fdatasync") && line.contains("= 0"));
        let Some(id) = line.find("id-").map(|offset| &line[offset..offset + 8]) else {
            continue;
        };
        if line.contains("operation_id") {
            syncs_before_write.insert(id, started_syncs);
        } else {
            assert!(
                finished_syncs > syncs_before_write[id],
                "{id} was answered before its sync"
            );
            effect_count += 1;
        }
    }
    assert_eq!(effect_count, ids.len());
    assert!(started_syncs < ids.len(), "{started_syncs} syncs");
}

#[test]
#[ignore = "needs strace"]
fn a_failed_sync_rolls_back_its_whole_group_and_the_handle_stays_usable() {
    run_writers_if_child();
    let (scratch, ids) = (create_scratch(), generate_ids(300));
    let doubled_ids = Vec::from_iter(ids.iter().flat_map(|id| [id.clone(), id.clone()]));
    // The first sync of each thread fails.
    let failing_sync_prefix = format!("{}:error=EIO:when=1", build_slow_sync_prefix(20));
    wait_for_success(
        build_child_command(&scratch, &failing_sync_prefix, &doubled_ids)
            .spawn()
            .unwrap(),
    );

    let (effects, errors) = (
        read_sorted_lines(&scratch, "effects"),
        scratch.read("errors"),
    );
    assert!(!effects.is_empty() && !errors.is_empty());
    assert!(errors.lines().all(|line| line.ends_with(" MayBeStored")));
    assert_eq!(list_stored_ids(&scratch), effects);
}

#[test]
#[ignore = "needs strace"]
fn a_queue_that_is_never_empty_does_not_starve_another_process() {
    run_writers_if_child();
    let scratch = create_scratch();
    // With `-D`, strace detaches, so `child` is the writer process itself.
    let strace_prefix = format!("exec {} -D --seccomp-bpf", build_slow_sync_prefix(200));
    let mut child = build_child_command(&scratch, &strace_prefix, &generate_ids(99_000))
        .spawn()
        .unwrap();
    wait_for_effects(&scratch, THREAD_COUNT);
    let claim = |index| {
        scratch.run_line(&format!(
            "claim --id other-{index} {JOURNAL} --lock-timeout 5"
        ))
    };
    let exit_codes = [1, 2, 3, 4, 5].map(|index| claim(index).code);
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().code(), None);
    assert_eq!(exit_codes, [Some(0); 5]);
}
