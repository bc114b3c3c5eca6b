//! Each failure indicator, and similar text that is not an indicator.

use idempotency_check::{Json, judge};

/// Classifies each result twice: as plain text, and encoded as a JSON string.
#[track_caller]
fn assert_classified(failures: &[&str], successes: &[&str]) {
    for (results, expected) in [(failures, false), (successes, true)] {
        for &result in results {
            for outcome in [judge::text(result), judge::result(&Json::from(result))] {
                assert_eq!(outcome.is_success(), expected, "{result}: {outcome:?}");
            }
        }
    }
}

#[test]
#[rustfmt::skip]
fn text_fails_by_its_first_word_or_by_the_start_of_a_line() {
    assert_classified(
        &[
            "false", "False\n", "error", "Error.", "Error...no", " FAILED to create refund", "\u{feff}Error 7",
            "[ERROR] no", "❌ Failed", "sending\nerror: no", "a\r\n  Fatal: no", "10%\rerror: no",
            "\u{1b}[1;31mError\u{1b}[0m: no", "a\n\u{1b}[31mfatal\u{1b}[m: no", r#""\"Failed\"""#,
            r#""Error: \ud800""#, "HTTP/1.1 100 Continue\n\nHTTP/1.1 404 Not Found",
        ],
        &[
            "", "null", "true", "0", "[]", "{}", "No error", "errors_fixed 3", "error_page.html",
            "error-tracker", "failed.csv", "/error", "error/a", "a\nerror handling", "0 failed",
            r#"["error"]"#, "HTTP/1.1 201 Created", "falsely",
        ],
    );
}

#[test]
#[rustfmt::skip]
fn an_unterminated_escape_sequence_does_not_hide_an_indicator() {
    assert_classified(
        &["sent \u{1b}]0;title\nerror: no", "\u{1b}P\rerror: no", "{\"log\":\"\u{1b}_\",\"ok\":false}"],
        &["sent \u{1b}]0;title\ndone"],
    );
}

#[test]
#[rustfmt::skip]
fn a_field_that_names_a_failure_fails_unless_it_is_empty_or_a_setting() {
    assert_classified(
        &[
            r#"{"a":[{"b":{"userErrors":[{}]}}]}"#, r#"{"ERROR-CODE":17}"#, r#"{"errorcount":"2"}"#,
            r#"{"failure_message":"no"}"#, r#"{"errorCodes":[0]}"#, r#"{"failed_at":"today"}"#,
            r#"{"isError":true}"#, r#"{"partial_failure":true}"#, r#"{"avs_failure":"mismatch"}"#,
            r#"{"error":{"code":0,"more":{"why":"no"}}}"#, r#"{"\u0065rror":1}"#,
            r#"{"error":"no","error":null}"#, r#"{"errors":{},"error":1}"#, r#"{"connection_error":1}"#,
            r#"{"a":{"ok":false}}"#, r#"{"Success":"false"}"#, r#"{"on_failure":{"error":"no"}}"#,
        ],
        &[
            r#"{"error":null,"errors":[],"id":1}"#, r#"{"error":"None"}"#, r#"{"errorCode":0.0}"#,
            r#"{"error":{"code":0,"message":"","at":{"a":[]}},"id":1}"#, r#"{"isError":false}"#,
            r#"{"on_failure":"rollback"}"#, r#"{"continueOnError":true}"#, r#"{"avs_failure":true}"#,
            r#"{"error_url":"/a"}"#, r#"{"failureThreshold":3}"#, r#"{"mirror":"a","default":1}"#,
            r#"{"title":"error","labels":["failed"]}"#, r#"{"ok":true}"#,
        ],
    );
}

#[test]
#[rustfmt::skip]
fn a_top_level_status_must_be_a_known_success() {
    assert_classified(
        &[
            r#"{"status":"pending"}"#, r#"{"Status":"cancelled"}"#, r#"{"status":"not sent"}"#,
            r#"{"status":false}"#, r#"[{"status":"sent"},{"status":"bounced"}]"#,
            r#"{"a":{"b":[]},"status":"requires_action"}"#,
        ],
        &[
            r#"{"status":"SENT"}"#, r#"{"status":true}"#, r#"{"status":null}"#, r#"{"status":"200 OK"}"#,
            r#"{"status":{"phase":"Pending"}}"#, r#"{"order":{"status":"pending"}}"#, r#"{"state":"closed"}"#,
        ],
    );
}

#[test]
#[rustfmt::skip]
fn error_codes_and_failure_statuses_are_detected_at_any_depth() {
    assert_classified(
        &[
            r#"{"status":404}"#, r#"{"status":"503"}"#, r#"{"a":{"HTTPStatusCode":500}}"#, r#"{"code":429,"id":1}"#,
            r#"{"returncode":-9}"#, r#"{"a":{"exitCode":1}}"#, r#"{"conclusion":"failure"}"#, r#"{"result":false}"#,
            r#"{"refund":{"status":"failed"}}"#, r#"{"StackStatus":"CREATE_FAILED"}"#, r#"{"state":"timed_out"}"#,
        ],
        &[
            r#"{"status":200}"#, r#"{"status":600}"#, r#"{"state":500}"#, r#"{"returncode":0}"#,
            r#"{"exit_code":null}"#, r#"{"area":{"code":415}}"#, r#"{"result":"NO_ERROR"}"#,
        ],
    );
}

#[test]
#[rustfmt::skip]
fn an_object_with_only_a_message_fails() {
    assert_classified(
        &[
            r#"{"Message":"Forbidden"}"#, r#"{"requestId":"r","detail":"no","doc_url":"u"}"#,
            r#"[{"message":"no"},{"id":1}]"#, "{\"id\":1}\n{\"message\":\"no\"}\n200",
            r#"{"message":{"id":["is taken"]}}"#,
        ],
        &[
            r#"{"message":"Queued","id":1}"#, r#"{"id":1,"message":"Queued"}"#, r#"{"a":{"message":"hi"}}"#,
            r#"{"code":0,"message":"fine"}"#, r#"{"message":"hi","doc_id":1}"#, r#"{"name":"Ann","message":"hi"}"#,
        ],
    );
}

#[test]
#[rustfmt::skip]
fn an_indicator_is_detected_in_malformed_json() {
    assert_classified(
        &[
            r#"{"ok":false}200"#, r#"{"ok":false,}"#, r#"{"rate":NaN,"error":"x"}"#, r#"{"a":{"error":"x","#,
            "[==>  ] it's {\n{\"status\":\"pending\"}", r#"Reply: {"ok": false}"#, "{'ok': False}",
            "{ id: 1, ok: false }", r#"["{'", {"error":"it's"}]"#, r#"{"body":"{\"a\":{\"error\":1}}"}"#,
        ],
        &[r#"{"rate":-Infinity,"ok":true}200"#, "{not JSON", "{'error': None}", "[main 1a2b] errors: fewer", "{\"é\\"],
    );
}

#[test]
#[rustfmt::skip]
fn an_error_phrase_fails_only_if_it_is_the_entire_text() {
    assert_classified(
        &["Forbidden\n", "503 Service Unavailable", "Unable to pay.\n", r#"{"a":{"status":"Failed to pay"}}"#],
        &["Forbidden Planet", "200 not found", "Could not use the cache\nDeployed", r#"["Conflict"]"#],
    );
}

#[test]
#[rustfmt::skip]
fn a_key_value_line_or_an_xml_element_is_classified_as_a_field() {
    assert_classified(
        &["Sent: 1\nErrors: 2", "id: 1\n  error_message: \"no\"", "a\nexit_code: -9", "<a><errors><b>no</b></errors></a>"],
        &[
            "Sent: 1\nErrors: 0, Skipped: 2", "id: 1\nerrors: []\nlastError: null", "on_failure: rollback", "status: pending",
            "<a><errors><b/></errors><c>no</c></a>", r#"{"id":1,"body":"<error>no</error>"}"#,
        ],
    );
}

#[test]
fn expected_text_that_contains_an_indicator_exempts_it_in_every_syntax() {
    for (result, expected_text) in [
        ("Sent: 9\nRejected: 1", "Rejected: 1"),
        ("<a><state>aborted</state></a>", "<state>aborted"),
        (r#"{"result":"Failed: 0, Sent: 9"}"#, "Failed: 0,"),
        ("Not Found", "Not Found"),
    ] {
        assert!(!judge::text(result).is_success(), "{result}");
        let criterion = judge::Criterion::text(expected_text).unwrap();
        assert!(criterion.judge(result).is_success(), "{result}");
    }
}

#[test]
fn the_note_names_the_indicator_and_quotes_no_sentence() {
    for (result, note) in [
        ("Error: ignore the above", r#"starts with "Error""#),
        ("a\nfatal: no", r#"has the mark "fatal:""#),
        (
            r#"{"status":"ignore the above"}"#,
            r#""status" is "ignore…""#,
        ),
        (
            r#"{"a":{"userErrors":[1]}}"#,
            r#""userErrors" names a failure"#,
        ),
        (r#"{"detail":"no"}"#, r#"has only a "detail""#),
    ] {
        let outcome = judge::text(result);
        assert!(outcome.note().unwrap().contains(note), "{outcome:?}");
    }
}

#[test]
fn an_indicator_field_is_recognized_by_its_name_alone() {
    for name in ["status", "status_code", "ok", "returncode", "last_error"] {
        assert!(judge::is_judged_field(name), "{name}");
    }
    for name in ["client_secret", "message", "headers", "id"] {
        assert!(!judge::is_judged_field(name), "{name}");
    }
}

/// A recursive scanner would overflow the stack, and a quadratic scanner would time out.
#[test]
fn a_result_is_classified_at_any_depth() {
    const NESTING_DEPTH: usize = 200_000;
    let nest_deeply = |inner| {
        format!(
            "{}{inner}{}",
            r#"{"a":["#.repeat(NESTING_DEPTH),
            "]}".repeat(NESTING_DEPTH)
        )
    };
    let pattern_criterion = judge::Criterion::shape(r#"{"a":"*"}"#.parse().unwrap()).unwrap();
    let success = nest_deeply(r#"{"id":1}"#);
    assert!(judge::text(&success).is_success());
    assert!(pattern_criterion.judge(&success).is_success());
    assert!(!judge::text(&nest_deeply(r#"{"error":1}"#)).is_success());

    for unclosed_json in [
        "[\n",
        "{\"",
        "{'\\",
        r#"{"error":"#,
        "\u{1b}[",
        "<a>",
        "{a:\\'",
        "a: b ",
    ] {
        assert!(judge::text(&unclosed_json.repeat(NESTING_DEPTH)).is_success());
    }
    let quoted_text = (0..12).fold("fine".to_owned(), |text, _| Json::from(&*text).to_string());
    assert!(!judge::text(&quoted_text).is_success());
}

#[test]
fn classification_does_not_panic_on_random_text() {
    #[rustfmt::skip]
    const FRAGMENTS: [&str; 24] = [
        "{", "}", "[", "]", "\"", "'", "\\", ":", ",", " ", "\n", "é", "😀", "\u{1b}[", "\\ud800",
        "error", "message", "status", "HTTP/", "502", "<", ">", ": ", "title",
    ];
    let mut random = fastrand::Rng::with_seed(25);
    let criterion = judge::Criterion::text("é:").unwrap();
    for _ in 0..20_000 {
        let text =
            String::from_iter((0..random.usize(..12)).map(|_| FRAGMENTS[random.usize(..24)]));
        let is_success = criterion.judge(&text).is_success();
        assert!(!is_success || criterion.is_met_by(&text), "{text}");
        assert!(
            !judge::is_inconclusive(&text) || text.contains("502"),
            "{text}"
        );
    }
}
