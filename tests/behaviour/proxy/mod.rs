//! The MCP proxy. Each test acts as both the client and the server, so it sees every forwarded call.

mod calls;
mod check;
mod cooldown;
mod criterion;
mod interim_results;
mod messages;
mod metadata;
mod rule_keys;
mod shutdown;
mod tool_list;
mod upgrade;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{CommandResult, Scratch, TIMEOUT, wait_until};

const RELEASE_COMMAND: &str = "resolve ch_1:refund j.jsonl not-applied --attempt 1 --note n";
const GATE_BINARY: &str = env!("CARGO_BIN_EXE_idempotency-gate");

fn set_up_shop() -> Scratch {
    set_up_shop_with_rule(json!({}))
}

/// Creates a journal, and the rules of the server `shop`. `rule` overrides keys of the rule for
/// the tool `refund`. The tool `list` is unguarded.
fn set_up_shop_with_rule(mut rule: Value) -> Scratch {
    for (key, default) in [
        ("id", json!("{charge}:refund")),
        ("ignore", json!(["reason"])),
        ("succeeded", json!({"id": "*"})),
    ] {
        rule.as_object_mut().unwrap().entry(key).or_insert(default);
    }
    let scratch = Scratch::with_journal("j.jsonl");
    let rules = json!({"tools": {"mcp__shop__refund": rule}, "unguarded": ["mcp__shop__list"]});
    scratch.write("rules", rules.to_string());
    scratch
}

/// Runs the gate to completion, with an empty standard input.
fn run_gate(scratch: &Scratch, arguments: &[&str]) -> CommandResult {
    scratch
        .build_command(GATE_BINARY, arguments)
        .output()
        .unwrap()
        .into()
}

/// Returns a handle that holds the journal's exclusive lock.
fn lock_journal(scratch: &Scratch) -> File {
    let journal = File::open(scratch.path("j.jsonl")).unwrap();
    journal.lock().unwrap();
    journal
}

/// The client's or the server's end of the connection.
struct Peer {
    output: Option<Box<dyn Write>>,
    lines: Receiver<Vec<u8>>,
}

impl Peer {
    fn new(input: impl Read + Send + 'static, output: impl Write + 'static) -> Self {
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let (mut input, mut line) = (BufReader::new(input), Vec::new());
            while input.read_until(b'\n', &mut line).unwrap() > 0 {
                let _ = sender.send(std::mem::take(&mut line));
            }
        });
        let output = Some(Box::new(output) as _);
        Self { output, lines }
    }

    fn write_bytes(&mut self, bytes: impl AsRef<[u8]>) {
        let output = self.output.as_mut().unwrap();
        output.write_all(bytes.as_ref()).unwrap();
    }

    fn send_message(&mut self, message: impl std::fmt::Display) {
        self.write_bytes(format!("{message}\n"));
    }

    #[track_caller]
    fn receive_line(&self) -> Vec<u8> {
        self.lines.recv_timeout(TIMEOUT).unwrap()
    }

    #[track_caller]
    fn receive_message(&self) -> Value {
        serde_json::from_slice(&self.receive_line()).unwrap()
    }

    /// Closes the peer's output. This makes the server's process exit.
    fn close(&mut self) {
        self.output = None;
    }

    #[track_caller]
    fn assert_end_of_file(&self) {
        let next_line = self.lines.recv_timeout(TIMEOUT).map(String::from_utf8);
        assert_eq!(next_line, Err(RecvTimeoutError::Disconnected));
    }
}

struct Connection {
    proxy: Child,
    client: Peer,
    server: Peer,
}

impl Connection {
    fn open(scratch: &Scratch) -> Self {
        Self::open_with_arguments(scratch, &["j.jsonl"])
    }

    /// Starts a proxy with `arguments`. Its server only connects its standard streams to two FIFOs.
    fn open_with_arguments(scratch: &Scratch, arguments: &[&str]) -> Self {
        static CONNECTION_COUNT: AtomicUsize = AtomicUsize::new(0);
        let number = CONNECTION_COUNT.fetch_add(1, Relaxed);
        let (input, output) = (format!("in-{number}"), format!("out-{number}"));
        scratch
            .run_shell(&format!("mkfifo {input} {output}"))
            .assert_exit_code(0);
        let server_script = format!("exec 3<&0; cat <&3 >{input} & exec cat {output}");

        let mut command =
            scratch.build_command(GATE_BINARY, &["--mcp", "shop", "--rules", "rules"]);
        command
            .args(arguments)
            .args(["--", "sh", "-c", &server_script]);
        let stderr = File::create(scratch.path("stderr")).unwrap();
        let command = command.stdin(Stdio::piped()).stderr(stderr);
        let mut proxy = command.spawn().unwrap();
        let client = Peer::new(proxy.stdout.take().unwrap(), proxy.stdin.take().unwrap());
        let input = File::open(scratch.path(&input)).unwrap();
        let server = Peer::new(input, File::create(scratch.path(&output)).unwrap());
        Self {
            proxy,
            client,
            server,
        }
    }

    #[track_caller]
    fn assert_reaches_server(&mut self, message: &Value) {
        self.client.send_message(message);
        assert_eq!(&self.server.receive_message(), message);
    }

    #[track_caller]
    fn assert_reaches_client(&mut self, message: &Value) {
        self.server.send_message(message);
        assert_eq!(&self.client.receive_message(), message);
    }

    /// Asserts that `request` reaches the server, and that `result` then reaches the client.
    #[track_caller]
    fn assert_round_trip(&mut self, request: &Value, result: Value) {
        self.assert_reaches_server(request);
        self.assert_reaches_client(&build_response(&request["id"], result));
    }

    #[track_caller]
    fn list_tools(&mut self, tools: Value) {
        self.assert_round_trip(
            &build_request(0, "tools/list", json!({})),
            json!({"tools": tools}),
        );
    }

    /// Asserts that `request` does not reach the server, and returns the proxy's response.
    #[track_caller]
    fn assert_intercepted(&mut self, request: impl std::fmt::Display) -> Value {
        self.client.send_message(request);
        let response = self.client.receive_message();
        self.assert_nothing_forwarded();
        response
    }

    #[track_caller]
    fn assert_refused(&mut self, request: &Value, expected_text: &str) {
        let response = self.assert_intercepted(request);
        assert_eq!(response["id"], request["id"]);
        assert_advice(&response["result"], expected_text);
    }

    #[track_caller]
    fn assert_replayed(&mut self, request: &Value, refund_id: &str) {
        let response = self.assert_intercepted(request);
        assert_eq!(response["id"], request["id"]);
        assert_replay(&response["result"], refund_id);
    }

    /// Sends a sentinel, and asserts that the sentinel is the server's next message.
    #[track_caller]
    fn assert_nothing_forwarded(&mut self) {
        self.assert_reaches_server(&json!({"jsonrpc": "2.0", "method": "notifications/last"}));
    }

    fn wait_for_exit(&mut self) -> Option<i32> {
        self.proxy.wait().unwrap().code()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.client.close();
        self.server.close();
        if thread::panicking() {
            let _ = self.proxy.kill();
        }
        self.wait_for_exit();
    }
}

fn build_request(id: u32, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

fn build_response(id: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

fn build_call(id: u32, tool: &str, arguments: Value) -> Value {
    let params = json!({"name": tool, "arguments": arguments});
    build_request(id, "tools/call", params)
}

/// Each request has a different `reason`, which the rule ignores.
fn build_refund(id: u32) -> Value {
    let arguments = json!({"charge": "ch_1", "amount": 100, "reason": id});
    build_call(id, "refund", arguments)
}

fn with_param(mut request: Value, key: &str, value: Value) -> Value {
    request["params"][key] = value;
    request
}

fn build_cancellation(id: u32) -> Value {
    json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
}

fn build_text_result(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

fn build_refund_result(id: &str) -> Value {
    build_text_result(&json!({"id": id}).to_string())
}

#[track_caller]
fn assert_advice(result: &Value, expected_text: &str) {
    let text = result["content"][0]["text"].as_str().unwrap_or_default();
    assert!(
        result["isError"] == true && text.contains(expected_text),
        "{result}"
    );
    assert!(!text.contains("resolve"), "{text}");
}

#[track_caller]
fn assert_replay(result: &Value, refund_id: &str) {
    assert_eq!(
        result["content"][0],
        build_refund_result(refund_id)["content"][0],
        "{result}"
    );
    let notice = result["content"][1]["text"].as_str().unwrap();
    assert!(notice.starts_with("Not run again") && result["isError"] != true);
}

fn build_error_result(text: &str) -> Value {
    json!({"content": build_text_result(text)["content"], "isError": true})
}

fn read_history(scratch: &Scratch) -> Vec<Value> {
    let history = scratch.run_line("history ch_1:refund j.jsonl --json");
    history.parse_json_lines()
}

fn read_statuses(scratch: &Scratch) -> String {
    let get_status = |record: &Value| record["status"].as_str().unwrap().to_owned();
    Vec::from_iter(read_history(scratch).iter().map(get_status)).join(" ")
}
