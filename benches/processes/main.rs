//! Times every command as a whole process, and compares it with a baseline. See `docs/performance.md`.
//!
//! The arguments name sections; without any, all run. `--quick` makes the large inputs smaller.

mod callers;
mod inputs;
mod proxy;
mod timing;

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use inputs::{allocate_index, format_id, format_with_commas, scale_size, write_envelope};
use timing::{
    Baseline, NO_OP_BASELINE, build_checker, build_command, build_sqlite_command, compare_commands,
    get_older_checker, print_header, run_benchmark, run_command, with_older_build,
};

const SECTIONS: [(&str, fn()); 10] = [
    ("start", measure_startup),
    ("callers", callers::measure_integrations),
    ("proxy", proxy::measure_proxy),
    ("pollers", callers::measure_writes_during_polling),
    ("payloads", measure_payloads),
    ("files", measure_file_journals),
    ("shapes", measure_journal_shapes),
    ("folders", measure_directory_journals),
    ("redaction", measure_redaction),
    ("break-even", measure_break_even),
];

fn main() {
    // `cargo test --all-targets` runs this too, without `--bench`.
    if !env::args().any(|argument| argument == "--bench") {
        return;
    }
    let selected_sections = Vec::from_iter(
        env::args()
            .skip(1)
            .filter(|argument| !argument.starts_with('-')),
    );
    let base_directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    env::set_current_dir(&base_directory).unwrap();
    if get_older_checker().is_none() {
        run_command(build_command(
            "npm install --silent --prefix . canonicalize@4.0.0",
        ));
    }
    fs::write("checker.mjs", include_str!("checker.mjs")).unwrap();

    for (name, run_section) in SECTIONS {
        if selected_sections.is_empty() || selected_sections.iter().any(|selected| selected == name)
        {
            let scratch = tempfile::tempdir_in(&base_directory).unwrap();
            env::set_current_dir(&scratch).unwrap();
            print_header(name);
            run_section();
        }
    }
}

fn build_node_command(operands: &str) -> Command {
    build_command(&format!("node ../checker.mjs {operands}"))
}

/// Returns a `claim` of an operation that `journal` does not hold yet.
fn build_new_claim(journal: &str) -> Command {
    let envelope = write_envelope(allocate_index());
    build_checker(format!("claim {envelope} {journal}"))
}

fn build_sqlite_insert(database: &str, index: usize) -> Command {
    let (id, hash) = (format_id(index), inputs::compute_payload_hash(index));
    build_sqlite_command(
        database,
        &format!("insert into receipts values ('{id}', '{hash}', 'started', 1, datetime(), null)"),
    )
}

fn build_sqlite_select(database: &str) -> Command {
    build_sqlite_command(
        database,
        &format!(
            "select * from receipts where operation_id = '{}'",
            format_id(7)
        ),
    )
}

fn measure_startup() {
    inputs::write_journal("j.json", 10, inputs::build_typical_record);
    let envelope = write_envelope(3);
    let build_check = || build_checker(format!("check {envelope} j.json"));
    run_benchmark(
        "`check`, 10 records",
        &build_check,
        ("Node", &|| {
            build_node_command(&format!("{envelope} j.json"))
        }),
    );
    run_benchmark("`check`, 10 records", &build_check, NO_OP_BASELINE);
    run_benchmark(
        "`hash`",
        &|| build_checker(format!("hash {envelope}")),
        NO_OP_BASELINE,
    );
    run_benchmark(
        "`seal`",
        &|| build_checker(format!("seal id {envelope}")),
        NO_OP_BASELINE,
    );
    run_benchmark(
        "`completions`",
        &|| build_checker("completions bash"),
        NO_OP_BASELINE,
    );
    let build_create_table = || {
        build_sqlite_command(
            &format!("{}.db", allocate_index()),
            "create table receipts (operation_id)",
        )
    };
    for (kind, suffix) in [("file", ".jsonl"), ("directory", "/")] {
        run_benchmark(
            &format!("`init`, {kind}"),
            &|| build_checker(format!("init {}{suffix}", allocate_index())),
            ("SQLite create", &build_create_table),
        );
    }
}

fn measure_payloads() {
    for shape in inputs::PAYLOAD_SHAPES {
        for megabytes in [1, scale_size(10)] {
            inputs::write_payload("e.json", shape, megabytes * 1_000_000);
            let (shape_name, ..) = shape;
            let label = format!("{shape_name}, {megabytes} MB");
            let baseline: Baseline = ("Node", &|| build_node_command("e.json"));
            run_benchmark(
                &format!("`hash`, {label}"),
                &|| build_checker("hash e.json"),
                baseline,
            );
            if (shape_name, megabytes) == ("structured", scale_size(10)) {
                run_benchmark(
                    &format!("`seal`, {label}"),
                    &|| build_checker("seal id e.json"),
                    baseline,
                );
            }
        }
    }
}

fn measure_file_journals() {
    for record_count in [1000, scale_size(1_000_000)] {
        let formatted_count = format_with_commas(record_count);
        let database = format!("{record_count}.db");
        inputs::create_database(&database, record_count);
        inputs::write_journal("node.json", record_count, inputs::build_typical_record);
        let envelope = write_envelope(7);
        let node_baseline: Baseline = ("Node check", &|| {
            build_node_command(&format!("{envelope} node.json"))
        });
        for (kind, journal) in [("JSON Lines", "j.jsonl"), ("JSON", "j.json")] {
            inputs::write_journal(journal, record_count, inputs::build_typical_record);
            let label = format!("{kind}, {formatted_count}");
            measure_queries(&label, journal, node_baseline);
            measure_listings(&label, journal, node_baseline);
            measure_monitors(&label, journal);
            measure_writes(&label, journal, &database);
        }
    }
}

fn measure_journal_shapes() {
    for (name, record_count, transform_record) in inputs::JOURNAL_SHAPES {
        for journal in ["j.json", "j.jsonl"] {
            inputs::write_journal(journal, scale_size(record_count), |index| {
                transform_record(index, inputs::build_typical_record(index))
            });
        }
        let envelope = write_envelope(7);
        let node_baseline: Baseline = ("Node check", &|| {
            build_node_command(&format!("{envelope} j.json"))
        });
        let label = format!(
            "{name}, {} MB",
            fs::metadata("j.jsonl").unwrap().len() / 1_000_000
        );
        run_benchmark(
            &format!("`check`, {label}"),
            &|| build_checker(format!("check {envelope} j.jsonl")),
            node_baseline,
        );
        run_benchmark(
            &format!("`list --unresolved`, {label}"),
            &|| build_checker("list j.jsonl --unresolved"),
            node_baseline,
        );
        measure_migration(&label, "j.jsonl", "new/", node_baseline);
    }
}

fn measure_directory_journals() {
    let record_count = scale_size(1_000_000);
    let formatted_count = format_with_commas(record_count);
    let label = &format!("directory, {formatted_count}");
    inputs::create_directory_journal("j/", record_count);
    inputs::create_database("db", record_count);
    measure_queries(label, "j", ("SQLite lookup", &|| build_sqlite_select("db")));
    measure_writes(label, "j", "db");
    measure_workers("j", "db");

    let envelope = write_envelope(7);
    inputs::write_journal("node.json", record_count, inputs::build_typical_record);
    inputs::write_journal("j.jsonl", record_count, inputs::build_typical_record);
    let node_baseline: Baseline = ("Node check", &|| {
        build_node_command(&format!("{envelope} node.json"))
    });
    measure_listings(label, "j", node_baseline);
    measure_monitors(label, "j");
    measure_migration(
        &format!("{formatted_count}, JSON Lines to directory"),
        "j.jsonl",
        "new/",
        node_baseline,
    );
    measure_migration(
        &format!("{formatted_count}, directory to JSON Lines"),
        "j",
        "new.jsonl",
        node_baseline,
    );

    inputs::create_directory_journal("large/", 10 * record_count);
    run_benchmark(
        &format!(
            "`check`, directory, {}",
            format_with_commas(10 * record_count)
        ),
        &|| build_checker(format!("check {envelope} large")),
        NO_OP_BASELINE,
    );
}

fn measure_break_even() {
    for record_count in [100, 1000, 10_000, 100_000] {
        let formatted_count = format_with_commas(record_count);
        inputs::create_directory_journal(&format!("{record_count}/"), record_count);
        inputs::write_journal("j.jsonl", record_count, inputs::build_typical_record);
        run_benchmark(
            &format!("`claim`, directory, {formatted_count}"),
            &|| build_new_claim(&record_count.to_string()),
            ("JSON Lines", &|| build_new_claim("j.jsonl")),
        );
    }
}

fn measure_queries(label: &str, journal: &str, baseline: Baseline) {
    let envelope = write_envelope(7);
    run_benchmark(
        &format!("`check`, {label}"),
        &|| build_checker(format!("check {envelope} {journal}")),
        baseline,
    );
    run_benchmark(
        &format!("`history`, {label}"),
        &|| build_checker(format!("history {} {journal}", format_id(7))),
        baseline,
    );
}

fn measure_listings(label: &str, journal: &str, baseline: Baseline) {
    for options in ["", " --json", " --unresolved"] {
        run_benchmark(
            &format!("`list{options}`, {label}"),
            &|| build_checker(format!("list {journal}{options}")),
            baseline,
        );
    }
}

/// An older build may lack these commands, so the baseline is always `list --unresolved`, which
/// reads the same records.
fn measure_monitors(label: &str, journal: &str) {
    let build_list = || build_checker(format!("list {journal} --unresolved"));
    for (name, command_line) in [
        (
            "list --unfinished",
            format!("idempotency-check list {journal} --unfinished"),
        ),
        ("status", format!("idempotency-check status {journal}")),
        (
            "list --id",
            format!("idempotency-check list {journal} --id invoice-000001*"),
        ),
    ] {
        let baseline: Baseline = ("`list --unresolved`", &build_list);
        compare_commands(
            &format!("`{name}`, {label}"),
            &|| build_command(&command_line),
            baseline,
        );
    }
}

fn measure_writes(label: &str, journal: &str, database: &str) {
    let baseline: Baseline = ("SQLite insert", &|| {
        build_sqlite_insert(database, allocate_index())
    });
    let claim_new_operation = || {
        let index = allocate_index();
        run_command(build_checker(format!(
            "claim {} {journal}",
            write_envelope(index)
        )));
        index
    };
    let prepare_record = || {
        build_checker(format!(
            "record envelopes/{}.json {journal} succeeded --receipt-text sent",
            claim_new_operation()
        ))
    };
    let prepare_resolve = || {
        let index = claim_new_operation();
        // The benchmark is the claim's worker, and `resolve` waits for a live worker's report.
        run_command(build_checker(format!(
            "record envelopes/{index}.json {journal} unknown"
        )));
        build_checker(format!(
            "resolve {} {journal} not-applied --attempt 1 --note checked",
            format_id(index)
        ))
    };
    run_benchmark(
        &format!("`claim`, {label}"),
        &|| build_new_claim(journal),
        baseline,
    );
    run_benchmark(&format!("`record`, {label}"), &prepare_record, baseline);
    run_benchmark(&format!("`resolve`, {label}"), &prepare_resolve, baseline);
}

fn measure_migration(label: &str, from: &str, to: &str, baseline: Baseline) {
    let undo_migration = || {
        run_command(build_command(&format!("rm -rf {to}")));
        let _ = fs::rename(format!("{from}.migrated"), from);
        run_command(build_command("sync"));
    };
    let prepare_migrate = || {
        undo_migration();
        build_checker(format!("migrate {from} {to}"))
    };
    run_benchmark(&format!("`migrate`, {label}"), &prepare_migrate, baseline);
    undo_migration();
}

fn measure_redaction() {
    let (record_count, journal) = (scale_size(1_000_000), "j");
    let label = format!("directory, {}", format_with_commas(record_count));
    inputs::create_directory_journal(journal, record_count);
    let build_claim = || build_new_claim(journal);
    // The journal has two records for each operation index, starting at 0.
    let build_redact = || {
        build_checker(format!(
            "redact {journal} --id {}",
            format_id(allocate_index() % (record_count / 2))
        ))
    };
    run_benchmark(
        &format!("`redact --id`, {label}"),
        &build_redact,
        ("`claim`", &build_claim),
    );

    let prepare_on_copy = |arguments: &str| {
        run_command(build_command("rm -rf copy copy.migrated new"));
        run_command(build_command(&format!("cp -r {journal} copy")));
        run_command(build_command("sync"));
        build_checker(arguments)
    };
    run_benchmark(
        &format!("`redact --older-than`, {label}"),
        &|| prepare_on_copy("redact copy --older-than 1d"),
        ("`migrate`", &|| prepare_on_copy("migrate copy new/")),
    );
}

fn measure_workers(journal: &str, database: &str) {
    let time_workers = |build_steps: &dyn Fn(usize) -> [Command; 2]| -> Duration {
        let queues =
            [(); 8].map(|()| Vec::from_iter((0..100).flat_map(|_| build_steps(allocate_index()))));
        let start = Instant::now();
        thread::scope(|scope| {
            for queue in queues {
                scope.spawn(|| queue.into_iter().map(run_command).count());
            }
        });
        start.elapsed()
    };
    let build_subject_steps = |index| {
        let envelope = write_envelope(index);
        [
            build_checker(format!("claim {envelope} {journal}")),
            build_checker(format!("record {envelope} {journal} succeeded")),
        ]
    };
    let build_baseline_steps = |index| match get_older_checker() {
        Some(_) => with_older_build(|| build_subject_steps(index)),
        None => [
            build_sqlite_insert(database, index),
            build_sqlite_insert(database, index),
        ],
    };
    let (subject_samples, baseline_samples) = (0..5)
        .map(|_| {
            (
                time_workers(&build_subject_steps),
                time_workers(&build_baseline_steps),
            )
        })
        .unzip();
    timing::print_row(
        "8 workers, 800 × `claim` and `record`",
        "",
        get_older_checker().map_or("SQLite, two inserts", |_| "OLDER"),
        [subject_samples, baseline_samples],
    );
}
