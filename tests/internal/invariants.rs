//! Properties that must hold for arbitrary bytes. The seeded tests and the fuzz targets both check them.

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::json::JsonRef;
use crate::json::canonical::Canonical;
use crate::model::RecordRef;
use crate::store::scan::{Shape, Source, WindowSizes, scan};
use crate::store::{Options, ProgressMeter};

pub fn canonicalize(text: &str) -> Option<String> {
    let canonical_form = Canonical::from_json(JsonRef::parse(text).ok()?).ok()?;
    Some(String::from_utf8(canonical_form.to_vec()).unwrap())
}

/// Checks that canonicalization is idempotent, ignores white space, and preserves the value that
/// another implementation of RFC 8785 computes.
pub fn check_canonicalizer(bytes: &[u8]) {
    let Ok(text) = str::from_utf8(bytes) else {
        return;
    };
    assert_eq!(
        JsonRef::parse(text).is_ok(),
        serde_json::from_str::<IgnoredAny>(text).is_ok()
    );
    let Some(canonical_text) = canonicalize(text) else {
        return;
    };
    assert_eq!(
        canonicalize(&canonical_text).as_ref(),
        Some(&canonical_text)
    );
    assert_eq!(
        canonicalize(JsonRef::parse(text).unwrap().to_json().indented().as_str()).as_ref(),
        Some(&canonical_text)
    );

    let canonicalize_with_reference = |text| {
        serde_json_canonicalizer::to_string(&serde_json::from_str::<Value>(text).unwrap()).unwrap()
    };
    let reference_text = canonicalize_with_reference(text);
    assert_eq!(canonicalize_with_reference(&canonical_text), reference_text);
    assert_eq!(
        canonicalize(&reference_text).as_ref(),
        Some(&reference_text)
    );
}

fn read_records(
    mut bytes: &[u8],
    window_sizes: WindowSizes,
) -> Result<(Shape, Vec<String>), String> {
    let all_bytes = bytes;
    let source = Source {
        reader: &mut bytes,
        name: "j",
        limit: None,
        truncated_tail: &mut None,
        checksum: None,
        size: 0,
        meter: ProgressMeter::new(&Options::default(), 0),
        window_sizes,
    };
    let mut records = Vec::new();
    let copy_text = |record: &RecordRef| Ok(Some(record.text.as_str().to_owned()));
    let scan_result = scan(source, None, copy_text, |range, text| {
        assert_eq!(
            &all_bytes[range.start as usize..range.end as usize],
            text.as_bytes()
        );
        records.push(text);
        Ok(())
    });
    scan_result
        .map(|scan_result| (scan_result.shape, records))
        .map_err(|error| error.to_string())
}

/// Checks that the reader accepts only JSON, finds every record, does not depend on `window_sizes`,
/// and finds a new record that is inserted at the offset that it returned.
pub fn check_reader(bytes: &[u8], window_sizes: WindowSizes) {
    let single_window = read_records(
        bytes,
        WindowSizes {
            small: bytes.len() + 1,
            large: 0,
            large_after: u64::MAX,
        },
    );
    match (&single_window, read_records(bytes, window_sizes)) {
        (Ok(single_window), Ok(many_windows)) => assert_eq!(*single_window, many_windows),
        // A first record whose id comes after a long `receipts` field may be rejected with a small
        // window, but is never misread.
        (Ok((Shape::Lines, records)), Err(_)) if starts_with_receipts_field(records) => {}
        (single_window, many_windows) => assert!(
            single_window.is_err() && many_windows.is_err(),
            "{single_window:?} {many_windows:?}"
        ),
    }
    let Ok((shape, mut records)) = single_window else {
        return;
    };

    let text = str::from_utf8(bytes).unwrap();
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let create_deserializer = || serde_json::Deserializer::from_str(text);
    assert!(
        create_deserializer()
            .into_iter::<IgnoredAny>()
            .all(|value| value.is_ok())
    );
    // `serde_json::Value` rejects some valid JSON, such as 1e999.
    if let Ok(values) = create_deserializer()
        .into_iter()
        .collect::<Result<Vec<Value>, _>>()
    {
        let expected = match (&shape, &values[..]) {
            (Shape::Lines, lines) => lines
                .iter()
                .filter(|line| line.get("operation_id").is_some())
                .collect(),
            (_, [Value::Array(items)]) => Vec::from_iter(items),
            (_, [wrapper]) => Vec::from_iter(wrapper["receipts"].as_array().unwrap()),
            _ => panic!("a document is one value"),
        };
        let actual: Vec<Value> = records
            .iter()
            .map(|text| serde_json::from_str(text).unwrap())
            .collect();
        assert_eq!(Vec::from_iter(&actual), expected);
    }

    let new_record = r#"{"operation_id":"new","payload_hash":"","status":"started"}"#;
    let (offset, addition) = match shape {
        Shape::Lines => (bytes.len(), format!("\n{new_record}")),
        Shape::Document(insertion) => (
            insertion.offset as usize,
            format!("{}{new_record}{}", insertion.prefix, insertion.suffix),
        ),
    };
    let extended_bytes = [&bytes[..offset], addition.as_bytes(), &bytes[offset..]].concat();
    records.push(new_record.to_owned());
    assert_eq!(
        read_records(&extended_bytes, WindowSizes::DEFAULT)
            .unwrap()
            .1,
        records
    );
}

fn starts_with_receipts_field(records: &[String]) -> bool {
    let fields = records
        .first()
        .map(|record| JsonRef::parse(record).unwrap().fields());
    fields
        .unwrap_or_default()
        .iter()
        .any(|(key, _)| key == "receipts")
}

/// Applies up to three random edits to `original`, biased towards JSON's syntax characters.
pub fn mutate_bytes(rng: &mut fastrand::Rng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.usize(1..4) {
        let index = rng.usize(..=bytes.len());
        let end = (index + rng.usize(..12)).min(bytes.len());
        match rng.u8(..8) {
            0 => bytes.truncate(index),
            1 | 2 => drop(bytes.drain(index..end)),
            3 => drop(bytes.splice(index..index, bytes[index..end].to_vec())),
            _ => bytes.insert(
                index,
                *rng.choice(b"{}[],:\"\\ \n\r0019-.eE+u\0\xc3\xff").unwrap(),
            ),
        }
    }
    bytes
}
