//! Redaction preserves a record's meaning to the rules, for every record that the reader accepts.

use fastrand::Rng;

use super::samples;
use crate::json::Parser;
use crate::model::RecordRef;
use crate::{Envelope, Record, decide};

const SECRET: &str = "s3cret";

/// A generated record has at most one entry of each list.
#[rustfmt::skip]
const FIELD_CHOICES: [&[&str]; 9] = [
    &[r#""status":"started""#, r#""status":"ok""#, r#""status":"not_applied""#, r#""status":"failed""#,
      r#""status":null"#, r#""status":7"#],
    &[r#""state":"done""#, r#""state":"pending""#, r#""state":null"#, r#""outcome":true"#],
    &[r#""receipt":"s3cret""#, r#""receipt":{"id":"s3cret"}"#, r#""receipt":{"error":"s3cret"}"#,
      r#""r\u0065ceipt" : {"status":"s3cret"}"#, r#""receipt":["s3cret"]"#, r#""receipt":null"#],
    &[r#""attempt":1"#, r#""attempt":"2""#, r#""attempt":null"#],
    &[r#""note":"s3cret""#, r#""note":1,"note":{"a":"s3cret"}"#],
    &[r#""payload":{"to":"s3cret"}"#],
    &[r#""error":"x""#, r#""ok":true"#, r#""\ud800":1"#, r#""redacted":false"#, r#""by":"ada""#],
    &[r#""records_seen":1"#, r#""records_seen":2,"overrule":true"#],
    &[r#""action":"charge""#, r#""action":"refund""#],
];

fn generate_record(rng: &mut Rng) -> Option<String> {
    let mut fields = Vec::new();
    for choices in FIELD_CHOICES {
        fields.extend(rng.choice(choices).copied().filter(|_| rng.u8(..5) < 3));
    }
    rng.shuffle(&mut fields);
    let id = rng.choice(["pay", "pay", "pay", "PAY"]).unwrap();
    let amount = rng.choice([100, 100, 100, 200]).unwrap();
    let separator = rng.choice([",", " ,\n "]).unwrap();
    let text = samples::build_record(id, &fields.join(separator));
    let text = text.replace(
        &samples::get_payload_hash(100),
        &samples::get_payload_hash(amount),
    );
    let record = Record::parse(&text).ok()?;
    if rng.bool() {
        return Some(text);
    }
    let status = record.as_json().field("status");
    let status = status.or_else(|| {
        record
            .as_json()
            .field("state")
            .or(record.as_json().field("outcome"))
    });
    let status = status
        .filter(|status| status.is_string())
        .map(|status| status.plain().into_owned());
    let (hash, attempt) = (samples::get_payload_hash(amount), record.attempt());
    let checksum = crc32fast::hash(
        format!("{id}\n{hash}\n{}\n{attempt}", status.unwrap_or_default()).as_bytes(),
    );
    Some(text.replacen('{', &format!(r#"{{"record_crc32":"{checksum:08x}","#), 1))
}

fn redact_record(text: &str) -> Option<String> {
    let record = Parser::parse_complete(text, RecordRef::parse).unwrap();
    record.to_redacted_text().unwrap()
}

#[test]
fn redaction_removes_every_secret_and_changes_no_decision() {
    let rng = &mut Rng::with_seed(16);
    let envelope = Envelope::parse(&samples::build_envelope("pay", 100)).unwrap();
    let envelope = envelope.with_action("charge");
    let mut reasons = std::collections::HashSet::new();
    for _ in 0..20_000 {
        let original_texts =
            Vec::from_iter((0..rng.usize(1..5)).filter_map(|_| generate_record(rng)));
        let redacted_texts = Vec::from_iter(
            original_texts
                .iter()
                .map(|text| redact_record(text).unwrap()),
        );
        let [original, redacted] = [&original_texts, &redacted_texts]
            .map(|texts| Vec::from_iter(texts.iter().map(|text| Record::parse(text).unwrap())));
        for ((original, redacted), text) in original.iter().zip(&redacted).zip(&redacted_texts) {
            assert_eq!(
                format!("{:?}", original.metadata),
                format!("{:?}", redacted.metadata),
                "{text}"
            );
            assert!(redacted.is_redacted() && !text.contains(SECRET), "{text}");
            assert_eq!(redact_record(text), None);
        }
        let [original, redacted] = [original, redacted].map(|records| decide(&envelope, records));
        assert_eq!(
            (original.reason, original.attempt),
            (redacted.reason, redacted.attempt),
            "{original_texts:?}"
        );
        reasons.insert(redacted.reason.word());
    }
    assert_eq!(reasons.len(), 8, "{reasons:?}");
}
