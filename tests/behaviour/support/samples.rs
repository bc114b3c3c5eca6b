//! Sample envelopes, records and journals, built without the code under test.

use serde_json::json;
use sha2::{Digest, Sha256};

/// Version 0.3.0 wrote this journal through the gate, the hook and the proxy. Never edit the file.
pub const JOURNAL_OF_0_3_0: &str = include_str!("release-0.3.0.jsonl");

/// The time that `Scratch::backdate` sets.
pub const OLD_TIMESTAMP: &str = "2001-09-09T01:46:40Z";

/// Computes the hash of the payload `{"amount": amount}`.
pub fn get_payload_hash(amount: u32) -> String {
    hex::encode(Sha256::digest(format!(r#"{{"amount":{amount}}}"#)))
}

pub fn build_envelope(id: &str, amount: u32) -> String {
    json!({"operation_id": id, "payload_hash": get_payload_hash(amount), "payload": {"amount": amount}})
        .to_string()
}

/// Builds a record for the payload with amount 100. `extra_fields` is JSON text without braces.
pub fn build_record(id: &str, extra_fields: &str) -> String {
    format!(
        r#"{{"operation_id":{},"payload_hash":"{}",{extra_fields}}}"#,
        json!(id),
        get_payload_hash(100)
    )
}

/// Like [`build_record`], for a whole line whose `at` is [`OLD_TIMESTAMP`].
pub fn build_old_record(id: &str, extra_fields: &str) -> String {
    build_record(id, &format!(r#"{extra_fields},"at":"{OLD_TIMESTAMP}""#)) + "\n"
}

/// Lists journals in every accepted layout. In each, `pay` succeeded with the receipt `{"id":7}`.
pub fn list_record_shapes() -> Vec<String> {
    let unrelated_record = build_record(
        "é€😀",
        r#""receipt":[-1.5e+3,{"operation_id":"a"},{"operation_id":"b"}]"#,
    );
    let success = build_record("pay", r#""status":"succeeded","receipt":{"id":7}"#);
    let indented_record = success.replace(",\"", ",\n  \"").replace(":{", ":\n{");
    vec![
        success.clone(),
        format!("[{unrelated_record},{unrelated_record},{success}]"),
        format!("\u{feff} [\r\n  {unrelated_record} ,\r\n  {indented_record}\r\n]\r\n"),
        format!(
            r#"{{"n":1234,"receipts":[{success},{unrelated_record}],"journal_format":1.0,"z":["operation_id"]}}"#
        ),
        format!("{{\"journal_format\":1}}\n{unrelated_record}\n{unrelated_record}\n{success}\n"),
        format!("\u{feff}\n\n{unrelated_record}\r\n\r\n{success}"),
        format!("{unrelated_record}\r{{\"journal_format\":1}}\r{success}\r"),
        format!("{indented_record}\n{unrelated_record}{unrelated_record}"),
        success
            .replace("operation_id", r"oper\u0061tion_id")
            .replace("\"pay\"", r#""p\u0061y""#),
        success.replacen('{', r#"{"receipts":[],"#, 1),
        success.replace(
            &get_payload_hash(100),
            &format!(" SHA256:{} ", get_payload_hash(100).to_uppercase()),
        ),
    ]
}
