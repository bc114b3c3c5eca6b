//! Measures the latency that the MCP proxy adds to a round trip, with a server that responds at once.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::inputs::{self, allocate_index};
use crate::timing::{build_command, get_older_checker, print_row, with_older_build};

const PROXY_COMMAND: &str = "idempotency-gate --mcp stripe --rules rules";
/// A `sed` script that turns a request into its response. The id comes first, and is kept.
const RESPONSE_SCRIPT: &str =
    r#"s/"method".*/"result":{"content":[],"structuredContent":{"id":"re_1"}}}/"#;
const SERVER_COMMAND: [&str; 4] = ["stdbuf", "-oL", "sed", RESPONSE_SCRIPT];
const ROUND_COUNT: usize = 1000;
/// Has about the size of a claim record or a success record.
const DUMMY_RECORD: [u8; 350] = [b'x'; 350];

struct Connection {
    child: Child,
    stdout: BufReader<ChildStdout>,
}

impl Connection {
    fn open(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        Self { child, stdout }
    }

    /// Calls `tool`, and returns the round-trip time.
    fn call_tool(&mut self, tool: &str, payment_index: usize) -> Duration {
        let arguments = json!({"payment_intent": format!("pi_{payment_index}"), "amount": 100});
        let params = json!({"name": tool, "arguments": arguments});
        let request = json!({"id": allocate_index(), "jsonrpc": "2.0", "method": "tools/call", "params": params});
        let (request, mut response) = (format!("{request}\n"), String::new());
        let start = Instant::now();
        let stdin = self.child.stdin.as_mut().unwrap();
        stdin.write_all(request.as_bytes()).unwrap();
        self.stdout.read_line(&mut response).unwrap();
        let elapsed = start.elapsed();
        assert!(
            response.contains("re_1") && !response.contains("isError"),
            "{response}"
        );
        elapsed
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.child.wait().unwrap();
    }
}

/// Starts a proxy and warms it up, because a proxy reads each file of the journal on first use.
fn start_warm_proxy(journal: &str) -> Connection {
    // Version 0.2 forwards every tool without a rule, and does not support the `unguarded` list.
    let mut version = build_command("idempotency-gate --version");
    let version = version.stdout(Stdio::piped()).output().unwrap().stdout;
    let supports_unguarded = !version.starts_with(b"idempotency-gate 0.2.");
    inputs::write_rules(supports_unguarded.then_some("mcp__stripe__add_note"));
    let mut proxy = Connection::open(
        build_command(PROXY_COMMAND)
            .arg(journal)
            .args(SERVER_COMMAND),
    );
    for _ in 0..5000 {
        proxy.call_tool("create_refund", allocate_index());
    }
    proxy
}

fn compare_with_older_proxy(current_proxy: &mut Connection) {
    // Each proxy has its own journal, so that neither has to read the other's writes.
    inputs::create_directory_journal("older/", 100_000);
    let older_proxy = &mut with_older_build(|| start_warm_proxy("older"));
    for (label, tool, is_new) in [
        ("proxy, an unguarded call", "add_note", true),
        ("proxy, a guarded call", "create_refund", true),
        ("proxy, a repeat", "create_refund", false),
    ] {
        let select_payment = || if is_new { allocate_index() } else { 0 };
        let run_round = |_| {
            (
                current_proxy.call_tool(tool, select_payment()),
                older_proxy.call_tool(tool, select_payment()),
            )
        };
        let (current_samples, older_samples) = (0..ROUND_COUNT).map(run_round).unzip();
        print_row(label, "", "OLDER", [current_samples, older_samples]);
    }
}

pub fn measure_proxy() {
    inputs::create_directory_journal("j/", 100_000);
    let mut proxy_connection = start_warm_proxy("j");
    if get_older_checker().is_some() {
        return compare_with_older_proxy(&mut proxy_connection);
    }
    let mut direct_connection =
        Connection::open(build_command(SERVER_COMMAND[0]).args(&SERVER_COMMAND[1..]));
    let mut log = File::create("log").unwrap();
    let mut time_append = || {
        let start = Instant::now();
        log.write_all(&DUMMY_RECORD).unwrap();
        log.sync_data().unwrap();
        start.elapsed()
    };

    // The cases alternate, so that a change in load affects all of them.
    let rounds = Vec::from_iter((0..ROUND_COUNT).map(|_| {
        let payment_index = allocate_index();
        [
            direct_connection.call_tool("add_note", payment_index),
            proxy_connection.call_tool("add_note", payment_index),
            proxy_connection.call_tool("create_refund", payment_index),
            proxy_connection.call_tool("create_refund", payment_index),
            proxy_connection.call_tool("add_note", payment_index) + time_append() + time_append(),
        ]
    }));
    let [no_proxy, unguarded, guarded, repeat, with_appends] =
        std::array::from_fn(|column| Vec::from_iter(rounds.iter().map(|round| round[column])));
    let baseline_name = "an unguarded call and two synced appends";
    print_row(
        "proxy, an unguarded call",
        "",
        "no proxy",
        [unguarded, no_proxy.clone()],
    );
    print_row(
        "proxy, a guarded call",
        "",
        baseline_name,
        [guarded, with_appends],
    );
    print_row("proxy, a repeat", "", "no proxy", [repeat, no_proxy]);
}
