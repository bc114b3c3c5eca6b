//! Cancellation, startup, and the exit of the client, the proxy or the server.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;

#[test]
fn a_cancelled_call_is_in_doubt_immediately_and_its_late_response_is_stored() {
    let scratch = set_up_shop();
    let mut connection = Connection::open_with_arguments(&scratch, &["--wait", "600", "j.jsonl"]);
    connection.assert_reaches_server(&build_refund(1));
    connection.assert_reaches_server(&build_cancellation(1));
    connection.assert_refused(&build_refund(2), "outcome-unknown");
    connection.assert_reaches_client(&build_response(&json!(1), build_refund_result("re_1")));
    connection.assert_replayed(&build_refund(3), "re_1");
    assert_eq!(read_statuses(&scratch), "started unknown succeeded");
}

#[test]
fn a_cancelled_concurrent_call_gets_no_response_and_does_not_affect_the_first_call() {
    let scratch = set_up_shop();
    let mut connection = Connection::open(&scratch);
    connection.assert_reaches_server(&build_refund(1));
    connection.client.send_message(build_refund(2));
    connection.assert_reaches_server(&build_cancellation(2));
    connection.assert_reaches_client(&build_response(&json!(1), build_refund_result("re_1")));
    connection.server.close();
    connection.client.assert_end_of_file();
    assert_eq!(read_statuses(&scratch), "started succeeded");
}

#[test]
fn a_call_that_is_cancelled_before_it_is_forwarded_never_runs_and_is_released() {
    let scratch = set_up_shop();
    let mut connection = Connection::open(&scratch);
    let journal_lock = lock_journal(&scratch);
    connection.client.send_message(build_refund(1));
    connection.assert_reaches_server(&build_cancellation(1));
    journal_lock.unlock().unwrap();
    wait_until(|| read_statuses(&scratch) == "started not-applied");
    connection.assert_round_trip(&build_refund(2), build_refund_result("re_1"));
}

#[test]
fn a_server_that_exits_mid_response_leaves_the_call_in_doubt() {
    let scratch = set_up_shop();
    let mut connection = Connection::open(&scratch);
    connection.assert_reaches_server(&build_refund(1));
    connection.server.write_bytes(r#"{"jsonrpc":"2.0","res"#);
    connection.server.close();
    assert_eq!(
        connection.client.receive_line(),
        b"{\"jsonrpc\":\"2.0\",\"res\n"
    );
    assert_advice(
        &connection.client.receive_message()["result"],
        "may have taken effect",
    );
    connection.client.assert_end_of_file();
    assert_eq!(read_statuses(&scratch), "started unknown");
    Connection::open(&scratch).assert_refused(&build_refund(1), "outcome-unknown");
}

#[test]
fn the_outcome_is_stored_after_the_client_has_disconnected() {
    let scratch = set_up_shop();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    scratch.write("call", format!("{}\n", build_refund(1)));
    scratch.write(
        "answer",
        build_response(&json!(1), build_refund_result("re_1")).to_string(),
    );
    // The server responds only after its input has reached end of file.
    let server_script = "cat > effects; echo noise; cat answer";
    let arguments = [
        "--mcp",
        "shop",
        "--rules",
        "rules",
        "j.jsonl",
        "sh",
        "-c",
        server_script,
    ];
    let mut proxy = scratch.build_command(GATE_BINARY, &arguments);
    let proxy = proxy.stdin(File::open(scratch.path("call")).unwrap());
    assert!(proxy.stdout(writer).status().unwrap().success());
    assert_eq!(scratch.read("effects"), scratch.read("call"));
    assert_eq!(read_statuses(&scratch), "started succeeded");
}

#[test]
fn a_signal_stops_the_server_and_leaves_the_call_in_doubt() {
    for (signal, expected_code, expected_statuses) in [
        (Signal::SIGTERM, Some(143), "started unknown"),
        (Signal::SIGKILL, None, "started"),
    ] {
        let scratch = set_up_shop();
        let mut connection = Connection::open(&scratch);
        connection.assert_reaches_server(&build_refund(1));
        kill(Pid::from_raw(connection.proxy.id() as i32), signal).unwrap();
        assert_eq!(connection.wait_for_exit(), expected_code);
        assert_eq!(read_statuses(&scratch), expected_statuses);
        let mut next_connection =
            Connection::open_with_arguments(&scratch, &["--wait", "600", "j.jsonl"]);
        next_connection.assert_refused(&build_refund(1), "may have taken effect");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_call_cannot_be_released_while_the_server_of_its_killed_proxy_is_running() {
    let scratch = set_up_shop();
    let mut connection = Connection::open(&scratch);
    connection.assert_reaches_server(&build_refund(1));
    connection.proxy.kill().unwrap();
    assert_eq!(connection.wait_for_exit(), None);
    let try_release = || scratch.run_line(RELEASE_COMMAND);
    try_release().assert_error_code("server-alive");
    connection.server.close();
    wait_until(|| try_release().code == Some(0));
}

#[test]
#[cfg(target_os = "linux")]
fn cancelled_calls_leak_no_thread_and_only_the_latest_accept_a_late_response() {
    const CALL_COUNT: u32 = 300;
    let scratch = set_up_shop();
    let mut connection = Connection::open(&scratch);
    let build_refund_call = |id, charge_number: u32| {
        build_call(
            id,
            "refund",
            json!({"charge": format!("ch_{charge_number}")}),
        )
    };
    for id in 1..=CALL_COUNT {
        connection.assert_reaches_server(&build_refund_call(id, id));
        connection.assert_reaches_server(&build_cancellation(id));
    }
    let count_threads = || {
        std::fs::read_dir(format!("/proc/{}/task", connection.proxy.id()))
            .unwrap()
            .count()
    };
    wait_until(|| count_threads() <= 8);

    for id in [1, CALL_COUNT] {
        connection.assert_reaches_client(&build_response(&json!(id), build_refund_result("re_1")));
    }
    connection.assert_refused(&build_refund_call(1001, 1), "outcome-unknown");
    connection.assert_replayed(&build_refund_call(1002, CALL_COUNT), "re_1");
}

#[test]
#[cfg(target_os = "linux")]
fn a_call_cannot_be_released_while_the_child_of_an_exited_wrapper_is_running() {
    let scratch = set_up_shop();
    scratch.write("call", format!("{}\n", build_refund(1)));
    scratch.run_shell("mkfifo work").assert_exit_code(0);
    let server_script = "read call; cat work 2>/dev/null &";
    let mut proxy = scratch.build_command(
        GATE_BINARY,
        &["--mcp", "shop", "--rules", "rules", "j.jsonl"],
    );
    let proxy = proxy.args(["sh", "-c", server_script]);
    let result = CommandResult::from(
        proxy
            .stdin(File::open(scratch.path("call")).unwrap())
            .output()
            .unwrap(),
    );
    let fifo = File::create(scratch.path("work")).unwrap();
    assert_advice(&result.parse_json()["result"], "may have taken effect");

    let try_release = || scratch.run_line(RELEASE_COMMAND);
    try_release().assert_error_code("server-alive");
    drop(fifo);
    wait_until(|| try_release().code == Some(0));
}

#[test]
#[cfg(target_os = "linux")]
fn the_proxy_reaps_an_adopted_child() {
    let scratch = set_up_shop();
    scratch.run_shell("mkfifo work").assert_exit_code(0);
    let script =
        r#"cat work & echo $!; exec "$0" --mcp shop --rules rules j.jsonl sh -c 'echo up; cat'"#;
    let mut proxy = scratch.build_command("sh", &["-c", script, GATE_BINARY]);
    let mut proxy = proxy.stdin(Stdio::piped()).spawn().unwrap();
    let mut client = Peer::new(proxy.stdout.take().unwrap(), proxy.stdin.take().unwrap());
    let child_proc_path = format!("/proc/{}", client.receive_message());
    assert_eq!(client.receive_line(), b"up\n");
    scratch.write("work", "");
    wait_until(|| !std::path::Path::new(&child_proc_path).exists());
    client.close();
    assert!(proxy.wait().unwrap().success());
}

#[test]
fn the_proxy_exits_with_the_servers_code_even_if_a_child_keeps_the_output_open() {
    let scratch = set_up_shop();
    // The background child exits when the proxy exits.
    let server_script = "exec 3<&0; cat <&3 2>/dev/null & echo final line; echo log >&2; exit 7";
    let arguments = [
        "--mcp",
        "shop",
        "--rules",
        "rules",
        "j.jsonl",
        "sh",
        "-c",
        server_script,
    ];
    let mut proxy = scratch.build_command(GATE_BINARY, &arguments);
    let mut proxy = proxy.stdin(Stdio::piped()).spawn().unwrap();
    let _client_stdin = proxy.stdin.take();
    let result = CommandResult::from(proxy.wait_with_output().unwrap()).assert_exit_code(7);
    assert_eq!(
        (&*result.stdout, &*result.stderr),
        ("final line\n", "log\n")
    );
}

#[test]
fn the_proxy_does_not_start_with_an_unusable_configuration() {
    let scratch = set_up_shop();
    scratch.write(
        "other",
        r#"{"tools": {"mcp__shop_eu__refund": {"id": "a", "succeeded": true}}}"#,
    );
    for (line, code, expected_value) in [
        (
            "--mcp shops --rules rules j.jsonl touch",
            "server-without-rules",
            r#""shops""#,
        ),
        (
            "--mcp shop --rules other j.jsonl touch",
            "server-without-rules",
            r#""shop""#,
        ),
        ("--mcp shop --rules missing j.jsonl touch", "io", "missing:"),
        (
            "--mcp shop --rules rules - touch",
            "stdin-used-twice",
            "JOURNAL",
        ),
        (
            "--mcp shop --rules rules j.jsonl ./missing",
            "io",
            "./missing:",
        ),
    ] {
        let arguments = Vec::from_iter(line.split(' ').chain(["started"]));
        scratch
            .assert_unchanged(|| run_gate(&scratch, &arguments))
            .assert_error_code(code)
            .assert_stderr_contains(expected_value);
    }
}
