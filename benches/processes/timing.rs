//! Times whole processes, and prints a row of the results table.

use std::cell::Cell;
use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// The minimum duration of one comparison.
const MIN_TOTAL_TIME: Duration = Duration::from_secs(1);
/// The minimum duration of one command's batch of runs, so that a short command runs several times
/// with warm processor caches.
const MIN_BATCH_TIME: Duration = Duration::from_millis(10);
const MIN_SAMPLE_COUNT: usize = 5;

/// Does the untimed setup of one run, and returns the command to time.
pub type CommandFactory<'a> = &'a dyn Fn() -> Command;
/// The name of a baseline, and its command.
pub type Baseline<'a> = (&'a str, CommandFactory<'a>);

pub const NO_OP_BASELINE: Baseline = ("`/bin/true`", &|| build_command("/bin/true"));

thread_local! {
    static USES_OLDER_BUILD: Cell<bool> = const { Cell::new(false) };
}

/// Returns `$OLDER`, the path of another build's `idempotency-check`. That build's gate must be in
/// the same directory.
pub fn get_older_checker() -> Option<PathBuf> {
    env::var_os("OLDER").map(PathBuf::from)
}

/// Calls `callback`, during which [`build_command`] selects the programs of the older build.
pub fn with_older_build<T>(callback: impl FnOnce() -> T) -> T {
    USES_OLDER_BUILD.set(true);
    let result = callback();
    USES_OLDER_BUILD.set(false);
    result
}

/// Splits `command_line` at spaces, and resolves the product's programs to the build under test.
pub fn build_command(command_line: &str) -> Command {
    let current_checker = PathBuf::from(env!("CARGO_BIN_EXE_idempotency-check"));
    let older_checker = get_older_checker().filter(|_| USES_OLDER_BUILD.get());
    let checker = older_checker.unwrap_or(current_checker);
    let mut argv = command_line.split(' ');
    let mut command = Command::new(match argv.next().unwrap() {
        "idempotency-check" => checker,
        "idempotency-gate" => checker.with_file_name("idempotency-gate"),
        program => program.into(),
    });
    // Cargo sets `LD_LIBRARY_PATH`, and every process would search its directories for libc.
    command
        .args(argv)
        .env_remove("LD_LIBRARY_PATH")
        .stdout(Stdio::null());
    command
}

pub fn build_checker(arguments: impl AsRef<str>) -> Command {
    build_command(&format!("idempotency-check {}", arguments.as_ref()))
}

pub fn build_sqlite_command(database: &str, statement: &str) -> Command {
    let mut command = build_command("/usr/bin/sqlite3 -cmd");
    command.args([".timeout 60000", database, statement]);
    command
}

/// Runs `command` and returns its duration. The exit code of any decision is accepted. An error
/// panics, because its duration would be meaningless.
pub fn run_command(mut command: Command) -> Duration {
    let start = Instant::now();
    let status = command
        .status()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let elapsed = start.elapsed();
    assert!(
        matches!(status.code(), Some(0 | 10..=12)),
        "{command:?}: {status}"
    );
    elapsed
}

/// Compares `subject` with the same command of the older build if `$OLDER` is set, and otherwise
/// with `baseline`.
pub fn run_benchmark(label: &str, subject: CommandFactory, baseline: Baseline) {
    match get_older_checker() {
        Some(_) => compare_commands(label, subject, ("OLDER", &|| with_older_build(subject))),
        None => compare_commands(label, subject, baseline),
    }
}

/// Times both commands and prints a row. They alternate, so that a change in load affects both.
pub fn compare_commands(label: &str, subject: CommandFactory, (baseline_name, baseline): Baseline) {
    let peak_mib = measure_peak_mib(&subject());
    run_command(baseline());
    let start = Instant::now();
    let mut samples = [Vec::new(), Vec::new()];
    while samples
        .iter()
        .any(|durations| durations.len() < MIN_SAMPLE_COUNT)
        || start.elapsed() < MIN_TOTAL_TIME
    {
        for (durations, prepare_command) in samples.iter_mut().zip([subject, baseline]) {
            let batch_start = Instant::now();
            while batch_start.elapsed() < MIN_BATCH_TIME {
                durations.push(run_command(prepare_command()));
            }
        }
    }
    let peak_memory = peak_mib.map_or(String::new(), |mib| format!("{mib:.1} MiB"));
    print_row(label, &peak_memory, baseline_name, samples);
}

pub fn print_header(title: &str) {
    println!(
        "\n### {title}\n\n| Work | Time | Peak memory | Baseline | Its time | Speed |\n|---|--:|--:|---|--:|--:|"
    );
}

/// Prints the medians of `samples`, which holds the subject's durations and then the baseline's.
pub fn print_row(label: &str, peak_memory: &str, baseline_name: &str, samples: [Vec<Duration>; 2]) {
    let [subject_ms, baseline_ms] = samples.map(|mut durations| {
        durations.sort();
        durations[durations.len() / 2].as_secs_f64() * 1000.0
    });
    println!(
        "| {label} | {} ms | {peak_memory} | {baseline_name} | {} ms | {}× |",
        format_number(subject_ms),
        format_number(baseline_ms),
        format_number(baseline_ms / subject_ms)
    );
}

fn format_number(number: f64) -> String {
    let decimal_places = match number {
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{number:.decimal_places$}")
}

/// Measures the peak memory of `subject`, without its standard input and environment. Returns
/// `None` if the command fails without them.
fn measure_peak_mib(subject: &Command) -> Option<f64> {
    let mut gnu_time = build_command("/usr/bin/time --quiet --format=%M --output=peak");
    gnu_time.arg(subject.get_program()).args(subject.get_args());
    let status = gnu_time
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .unwrap();
    let peak_kib: f64 = std::fs::read_to_string("peak")
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    (status.code() != Some(2)).then_some(peak_kib / 1024.0)
}
