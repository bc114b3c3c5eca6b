//! Every rule needs a success criterion, and the proxy stores a success only if a result meets it.

use super::*;
use crate::support::{list_quoted_arguments, list_tool_results};

#[test]
fn a_rule_without_a_criterion_prevents_the_proxy_and_its_server_from_starting() {
    for rule in [
        json!({"id": "b"}),
        json!({"id": "b", "succeeded": null}),
        json!({"id": "b", "not_applied": ["Not allowed"]}),
    ] {
        let scratch = set_up_shop();
        let tools =
            json!({"mcp__shop__pay": {"id": "a", "succeeded": true}, "mcp__shop__refund": rule});
        scratch.write("rules", json!({"tools": tools}).to_string());
        let arguments = [
            "--mcp", "shop", "--rules", "rules", "j.jsonl", "touch", "started",
        ];
        let stderr = scratch
            .assert_unchanged(|| run_gate(&scratch, &arguments))
            .assert_error_code("criterion-missing")
            .assert_stderr_contains("mcp__shop__refund")
            .stderr;
        let choices = [
            r#""succeeded": {"#,
            r#""succeeded": ""#,
            r#""succeeded": true"#,
        ];
        let offsets = choices.map(|choice| stderr.find(choice).expect(&stderr));
        assert!(offsets.is_sorted(), "{stderr}");
    }
}

#[test]
fn a_result_is_a_success_only_if_it_meets_the_criterion() {
    for (criterion, text, expected) in list_tool_results() {
        let scratch = set_up_shop_with_rule(json!({"succeeded": criterion}));
        let mut connection = Connection::open(&scratch);
        connection.assert_round_trip(&build_refund(1), build_text_result(text));
        assert_eq!(
            read_statuses(&scratch),
            format!("started {expected}"),
            "{criterion} {text}"
        );
        let retry = connection.assert_intercepted(build_refund(2));
        assert_eq!(
            retry["result"]["isError"] == true,
            expected == "unknown",
            "{retry}"
        );
    }
}

#[test]
fn a_success_text_that_occurs_in_the_arguments_proves_nothing() {
    for (reason, expected) in list_quoted_arguments() {
        let scratch = set_up_shop_with_rule(json!({"succeeded": "Refund \"made\""}));
        let request = build_call(1, "refund", json!({"charge": "ch_1", "reason": reason}));
        Connection::open(&scratch)
            .assert_round_trip(&request, build_text_result("Note: Refund \"made\""));
        assert_eq!(
            read_statuses(&scratch),
            format!("started {expected}"),
            "{reason}"
        );
    }
}
