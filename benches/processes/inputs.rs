//! Generates the benchmark's journals, databases and payloads in the current directory.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::timing::{build_command, build_sqlite_command, run_command};

/// With `--quick`, a large input is a fifth of its size.
pub fn scale_size(size: usize) -> usize {
    let is_quick = std::env::args().any(|argument| argument == "--quick");
    if is_quick { size / 5 } else { size }
}

/// Returns, for example, "1,000,000".
pub fn format_with_commas(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", format_with_commas(number / 1000), number % 1000),
    }
}

pub fn format_id(index: usize) -> String {
    format!("invoice-{index:08}:send")
}

pub fn compute_payload_hash(index: usize) -> String {
    hex::encode(Sha256::digest(format!(r#"{{"invoice":{index}}}"#)))
}

/// Writes the envelope of operation `index`, and returns the file's name.
pub fn write_envelope(index: usize) -> String {
    let envelope = json!({"operation_id": format_id(index), "payload_hash": compute_payload_hash(index), "payload": {"invoice": index}});
    let name = format!("envelopes/{index}.json");
    fs::create_dir_all("envelopes").unwrap();
    fs::write(&name, envelope.to_string()).unwrap();
    name
}

/// Writes the file `rules`, which guards refunds. Only the proxy needs an `unguarded_tool` listed.
pub fn write_rules(unguarded_tool: Option<&str>) {
    let refund_rule =
        json!({"id": "{payment_intent}:refund", "ignore": ["reason"], "succeeded": {"id": "*"}});
    let mut rules = json!({"tools": {"mcp__stripe__create_refund": refund_rule}});
    if let Some(tool) = unguarded_tool {
        rules["unguarded"] = json!([tool]);
    }
    fs::write("rules", rules.to_string()).unwrap();
}

/// Returns an operation index that no journal holds yet.
pub fn allocate_index() -> usize {
    static NEXT_INDEX: AtomicUsize = AtomicUsize::new(50_000_000);
    NEXT_INDEX.fetch_add(1, Ordering::Relaxed)
}

/// Formats a record as the product writes it.
fn format_record(id: &str, hash: &str, status: &str, attempt: usize, extra_fields: &str) -> String {
    let checksum = crc32fast::hash(format!("{id}\n{hash}\n{status}\n{attempt}").as_bytes());
    format!(
        r#"{{"operation_id":"{id}","payload_hash":"{hash}","status":"{status}","attempt":{attempt},"at":"2026-09-14T10:00:00Z","record_crc32":"{checksum:08x}",{extra_fields}}}"#
    )
}

const WORKER_FIELD: &str = r#""worker":{"user":"deploy","host":"billing-2","pid":41877,"instance":"5e0c1d7a-93b2/4026531836/8812345"}"#;

/// Returns a record of 330 bytes on average. Each operation has a claim and an outcome, which is a
/// success for all but one operation in 1,000.
pub fn build_typical_record(record_index: usize) -> String {
    build_record_with_id(&format_id(record_index / 2), record_index)
}

fn build_record_with_id(id: &str, record_index: usize) -> String {
    let hash = compute_payload_hash(record_index / 2);
    let receipt = format!(
        r#""receipt":{{"message_id":"msg_{}","to":"billing@example.com","amount_cents":{record_index},"currency":"EUR","delivered":true}}"#,
        &hash[..16]
    );
    match (record_index % 2, record_index % 2000) {
        (0, _) => format_record(id, &hash, "started", 1, WORKER_FIELD),
        (_, 1) => format_record(id, &hash, "unknown", 1, r#""note":"timed out""#),
        _ => format_record(id, &hash, "succeeded", 1, &receipt),
    }
}

/// A name, a record count, and a function that transforms a typical record, given its index.
pub type JournalShape = (&'static str, usize, fn(usize, String) -> String);

pub const JOURNAL_SHAPES: [JournalShape; 4] = [
    ("long receipts", 25_000, |_, record| {
        let lines =
            r#"{"sku":"A-1","text":"Two hours of consulting, at the agreed rate","cents":12900},"#
                .repeat(100);
        record.replace(
            r#""delivered""#,
            &format!(r#""lines":[{lines}0],"delivered""#),
        )
    }),
    ("non-ASCII ids", 400_000, |record_index, _| {
        let prefix = ["請求書の送付", "facture\u{301}e-счёт"][record_index / 2 % 2];
        build_record_with_id(
            &format_id(record_index / 2).replace("invoice", prefix),
            record_index,
        )
    }),
    ("many attempts", 400_000, |record_index, _| {
        let release_fields = format!(r#""records_seen":{record_index}"#);
        let (status, extra_fields) =
            [("started", WORKER_FIELD), ("not-applied", &release_fields)][record_index % 2];
        format_record(
            &format_id(7),
            &compute_payload_hash(7),
            status,
            record_index / 2 + 1,
            extra_fields,
        )
    }),
    ("indented", 400_000, |_, record| {
        format!("{:#}", serde_json::from_str::<Value>(&record).unwrap())
    }),
];

/// Writes one JSON document if `name` ends in `.json`, and otherwise JSON Lines.
pub fn write_journal(name: &str, record_count: usize, build_record: impl Fn(usize) -> String) {
    let (prefix, separator, suffix) = if name.ends_with(".json") {
        ("{\"receipts\":[\n", ",\n", "\n]}\n")
    } else {
        ("", "\n", "\n")
    };
    let mut file = BufWriter::new(File::create(name).unwrap());
    for record_index in 0..record_count {
        write!(
            file,
            "{}{}",
            if record_index == 0 { prefix } else { separator },
            build_record(record_index)
        )
        .unwrap();
    }
    file.write_all(suffix.as_bytes()).unwrap();
    file.into_inner().unwrap().sync_all().unwrap();
}

pub fn create_directory_journal(name: &str, record_count: usize) {
    write_journal("source.jsonl", record_count, build_typical_record);
    run_command(build_command(&format!(
        "idempotency-check migrate source.jsonl {name}"
    )));
    fs::remove_file("source.jsonl.migrated").unwrap();
}

pub fn create_database(name: &str, record_count: usize) {
    run_command(build_sqlite_command(name, &format!(
        "create table receipts (operation_id, payload_hash, status, attempt, at, receipt);
         insert into receipts select printf('invoice-%08d:send', value / 2), hex(randomblob(32)), 'started', 1,
             '2026-09-14T10:00:00Z', hex(randomblob(value % 2 * 60)) from generate_series(0, {record_count} - 1);
         create index by_id on receipts (operation_id);"
    )));
}

/// A name, the brackets that enclose the items, and a function that generates one item.
pub type PayloadShape = (&'static str, [char; 2], fn(&mut Rng) -> String);

pub const PAYLOAD_SHAPES: [PayloadShape; 5] = [
    ("structured", ['[', ']'], |rng| {
        let (id, price, name) = (
            rng.u32(..),
            f64::from(rng.u16(..)) / 100.0,
            generate_word(rng),
        );
        format!(
            r#"{{"id":{id},"name":"{name}","price":{price},"tags":["new","sale"],"address":{{"zip":"1011","city":"Zürich"}},"active":true}}"#
        )
    }),
    ("deep", ['[', ']'], |rng| {
        let innermost_text = generate_word(rng).repeat(rng.usize(..2000));
        format!(
            "{}\"{innermost_text}\"{}",
            r#"{"z":"#.repeat(98),
            r#","a":1}"#.repeat(98)
        )
    }),
    ("wide", ['{', '}'], |rng| {
        format!(r#""account-{}":{}"#, generate_word(rng), rng.u8(..))
    }),
    ("string-heavy", ['[', ']'], |rng| {
        format!(
            "\"{}\"",
            format!(
                r#"Dear {}, \"café\" \u00e9 is ready.\n"#,
                generate_word(rng)
            )
            .repeat(40)
        )
    }),
    ("doubles", ['[', ']'], |rng| rng.f64().to_string()),
];

pub fn write_payload(
    name: &str,
    (_, [open, close], generate_item): PayloadShape,
    min_bytes: usize,
) {
    let (rng, mut items) = (&mut Rng::with_seed(1), String::new());
    while items.len() < min_bytes {
        items.extend([if items.is_empty() { "" } else { "," }, &generate_item(rng)]);
    }
    fs::write(name, format!("{{\"payload\":{open}{items}{close}}}")).unwrap();
}

fn generate_word(rng: &mut Rng) -> String {
    (0..12).map(|_| rng.lowercase()).collect()
}
