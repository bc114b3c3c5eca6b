//! Measures the integrations (`--id`, the gate and the hook), and a writer with concurrent readers.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::json;

use crate::inputs::{self, allocate_index, format_id, write_envelope};
use crate::timing::{
    self, Baseline, NO_OP_BASELINE, build_checker, build_command, compare_commands, run_benchmark,
    run_command,
};

pub fn measure_integrations() {
    inputs::create_directory_journal("j/", 100_000);
    let build_claim = || build_checker(format!("claim {} j", write_envelope(allocate_index())));
    let claim_baseline: Baseline = ("`claim ENVELOPE`", &build_claim);

    let build_claim_by_id = || {
        build_checker(format!(
            "claim --id {} --arg to=a j",
            format_id(allocate_index())
        ))
    };
    run_benchmark("`claim --id`", &build_claim_by_id, claim_baseline);
    let build_gate_command = |index| {
        build_silent_command(&format!(
            "idempotency-gate --trust-exit-code --id {} j /bin/true",
            format_id(index)
        ))
    };
    run_benchmark(
        "a gated `true`",
        &|| build_gate_command(allocate_index()),
        NO_OP_BASELINE,
    );
    let succeeded_index = allocate_index();
    run_command(build_gate_command(succeeded_index));
    run_benchmark(
        "its replay",
        &|| build_gate_command(succeeded_index),
        NO_OP_BASELINE,
    );
    measure_reconcile();

    inputs::write_rules(None);
    let guarded_tool = "mcp__stripe__create_refund";
    run_benchmark(
        "`hook`, another tool",
        &|| build_hook_command("PreToolUse", "Bash", 0, 0),
        NO_OP_BASELINE,
    );
    run_benchmark(
        "`hook`, another tool's 1 MB response",
        &|| build_hook_command("PostToolUse", "Read", 0, 1_000_000),
        NO_OP_BASELINE,
    );
    run_benchmark(
        "`hook`, before a guarded call",
        &|| build_hook_command("PreToolUse", guarded_tool, allocate_index(), 0),
        claim_baseline,
    );
    let prepare_post_hook = || {
        let call_index = allocate_index();
        run_command(build_hook_command(
            "PreToolUse",
            guarded_tool,
            call_index,
            0,
        ));
        build_hook_command("PostToolUse", guarded_tool, call_index, 1000)
    };
    run_benchmark(
        "`hook`, after a guarded call",
        &prepare_post_hook,
        claim_baseline,
    );
}

/// Discards standard error, where the gate prints its progress messages.
fn build_silent_command(command_line: &str) -> Command {
    let mut command = build_command(command_line);
    command.stderr(Stdio::null());
    command
}

/// Each lookup finds its action, so each run needs a new copy of the unresolved journal.
fn measure_reconcile() {
    inputs::write_journal("in-doubt.jsonl", 100_000, inputs::build_typical_record);
    let prepare_reconcile = || {
        fs::copy("in-doubt.jsonl", "copy.jsonl").unwrap();
        run_command(build_command("sync copy.jsonl"));
        let mut gate = build_silent_command(
            "idempotency-gate --succeeded msg_ --reconcile invoice-*:send copy.jsonl --find",
        );
        gate.arg("echo msg_81; exit 10");
        gate
    };
    let build_list = || build_checker("list in-doubt.jsonl --unresolved");
    let label = "`--reconcile`, 50 in-doubt operations, JSON Lines, 100,000";
    compare_commands(
        label,
        &prepare_reconcile,
        ("`list --unresolved`", &build_list),
    );
}

fn build_hook_command(
    event_name: &str,
    tool: &str,
    call_index: usize,
    response_bytes: usize,
) -> Command {
    let result = json!({"id": "re_1", "log": "one line\n".repeat(response_bytes / 11)});
    let event = json!({
        "session_id": "413466b0-4994-4c6b-a8d4-12fc736b7591", "cwd": "/srv/shop", "hook_event_name": event_name,
        "tool_name": tool, "tool_input": {"payment_intent": format!("pi_{call_index}"), "amount": 100, "reason": "duplicate"},
        "tool_use_id": format!("call_{call_index}"), "tool_response": [{"type": "text", "text": result.to_string()}],
    });
    let event_path = format!("event-{}", allocate_index());
    fs::write(&event_path, event.to_string()).unwrap();
    let mut hook = build_checker("hook rules j");
    hook.stdin(File::open(&event_path).unwrap());
    fs::remove_file(event_path).unwrap();
    hook
}

pub fn measure_writes_during_polling() {
    inputs::write_journal("j.jsonl", 100_000, inputs::build_typical_record);
    let build_record = || {
        build_checker(format!(
            "record {} j.jsonl unknown",
            write_envelope(allocate_index())
        ))
    };
    let collect_samples = || Vec::from_iter((0..25).map(|_| run_command(build_record())));
    let (envelope, is_finished) = (write_envelope(7), AtomicBool::new(false));
    let idle_samples = collect_samples();
    let contended_samples = thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !is_finished.load(Relaxed) {
                    run_command(build_checker(format!("check {envelope} j.jsonl")));
                }
            });
        }
        let contended_samples = collect_samples();
        is_finished.store(true, Relaxed);
        contended_samples
    });
    timing::print_row(
        "`record` beside four `check` loops, JSON Lines, 100,000",
        "",
        "alone",
        [contended_samples, idle_samples],
    );
}
