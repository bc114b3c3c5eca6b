//! A journal that the proxy of version 0.3.0 wrote keeps its receipts and its in-doubt attempts.

use super::*;
use crate::support::JOURNAL_OF_0_3_0;

fn build_refund_of_charge(charge: &str) -> Value {
    build_call(1, "refund", json!({"charge": charge, "amount": 100}))
}

#[test]
fn each_retry_gets_the_stored_answer_without_its_metadata() {
    assert!(JOURNAL_OF_0_3_0.contains("hunter2"));
    for criterion in [json!(true), json!({"refunded": true})] {
        let scratch = set_up_shop_with_rule(json!({"succeeded": criterion}));
        scratch.write("j.jsonl", JOURNAL_OF_0_3_0);
        let mut connection = Connection::open(&scratch);
        let replay = connection.assert_intercepted(build_refund_of_charge("ch_2"));
        assert_replay(&replay["result"], "re_2");
        let refusal = connection.assert_intercepted(build_refund_of_charge("ch_3"));
        assert_advice(&refusal["result"], "Try later");
        assert!(
            !format!("{replay}{refusal}").contains("hunter2"),
            "{replay}{refusal}"
        );
        assert_eq!(scratch.read("j.jsonl"), JOURNAL_OF_0_3_0);
    }
}
