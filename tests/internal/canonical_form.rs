//! Tests the canonical form with known values and with seeded property tests.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::invariants::{self, canonicalize};

#[test]
fn numbers_keep_their_significant_digits() {
    for (text, expected) in [
        ("100.0", "100"),
        ("1e2", "100"),
        ("-0", "0"),
        ("-0.0e-99999999999", "0"),
        ("4.50", "4.5"),
        ("0.000001", "0.000001"),
        ("0.0000001", "1e-7"),
        ("1e20", "100000000000000000000"),
        ("1000000000000000000000", "1e+21"),
        ("-100000000000000000000", "-100000000000000000000"),
        ("9007199254740993", "9007199254740993"),
        ("9007199254740993.000", "9007199254740993"),
        ("123456789012345678901234", "1.23456789012345678901234e+23"),
        ("0.123456789012345678", "0.123456789012345678"),
        ("0.10000000000000001", "0.1"),
        ("0.100000000000000010", "0.1"),
        ("1424953923781206.25", "1424953923781206.25"),
        ("1424953923781206.3", "1424953923781206.2"),
        ("9007199254740992.5", "9007199254740992"),
        ("4.9e-324", "5e-324"),
        ("1.7976931348623157e308", "1.7976931348623157e+308"),
    ] {
        assert_eq!(canonicalize(text).as_deref(), Some(expected), "{text}");
    }
    let long_notation = format!("0.{}15e100001", "0".repeat(100_000));
    assert_eq!(canonicalize(&long_notation).as_deref(), Some("1.5"));
}

#[test]
fn keys_sort_by_utf16_and_no_key_is_special() {
    let sorted_json = "{\"\":0,\"\\u0000\":0,\"a\":0,\"a\\u0000\":0,\"abcdefgh\u{1f600}\":0,\"abcdefgh\u{e000}\":0,\"\u{1f600}\":0,\"\u{ffff}\":0}";
    let reparsed_json = serde_json::from_str::<Value>(sorted_json)
        .unwrap()
        .to_string();
    assert_ne!(reparsed_json, sorted_json);
    assert_eq!(canonicalize(&reparsed_json).as_deref(), Some(sorted_json));

    for key in [
        "$serde_json::private::RawValue",
        "$serde_json::private::Number",
        "__proto__",
    ] {
        let text = format!(r#"{{"{key}":"1"}}"#);
        assert_eq!(canonicalize(&text), Some(text));
    }
    assert_ne!(canonicalize("\"e\u{301}\""), canonicalize("\"é\""));
}

fn generate_string(rng: &mut Rng) -> String {
    let alphabet = [
        'a',
        'b',
        '"',
        '\\',
        '/',
        '\n',
        '\0',
        '\x7f',
        ' ',
        'é',
        '\u{2028}',
        '\u{e000}',
        '\u{1f600}',
    ];
    let prefix = rng.choice(["", "", "", "a shared prefix"]).unwrap();
    prefix
        .chars()
        .chain((0..rng.usize(..5)).map(|_| rng.choice(alphabet).unwrap()))
        .collect()
}

fn generate_value(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 6 } else { 10 }) {
        0 => rng
            .choice([json!(null), json!(true), json!(false)])
            .unwrap(),
        1 => json!(rng.i64(-(1 << 53)..1 << 53) >> rng.u32(..53)),
        2 => json!(f64::from_bits(rng.u64(..))),
        3 => json!(f64::from(rng.i32(..)) / 10f64.powi(rng.i32(0..18))),
        4 | 5 => json!(generate_string(rng)),
        6 => (0..rng.usize(..5))
            .map(|_| generate_value(rng, depth - 1))
            .collect(),
        _ => {
            let fields = (0..rng.usize(..12))
                .map(|_| (generate_string(rng), generate_value(rng, depth - 1)));
            Value::Object(fields.collect::<Map<_, _>>())
        }
    }
}

/// Serializes `value` with random key order, white space, escapes and number notation.
fn serialize_randomly(rng: &mut Rng, value: &Value) -> String {
    let text = match value {
        Value::Array(items) => format!(
            "[{}]",
            Vec::from_iter(items.iter().map(|item| serialize_randomly(rng, item))).join(",")
        ),
        Value::Object(fields) => {
            let serialize_field = |(key, value): (&String, _)| {
                format!(
                    "{}:{}",
                    serialize_randomly(rng, &json!(key)),
                    serialize_randomly(rng, value)
                )
            };
            let mut fields: Vec<_> = fields.iter().map(serialize_field).collect();
            rng.shuffle(&mut fields);
            format!("{{{}}}", fields.join(","))
        }
        Value::String(text) if rng.bool() => {
            format!(
                "\"{}\"",
                String::from_iter(text.encode_utf16().map(|unit| format!("\\u{unit:04X}")))
            )
        }
        Value::Number(number) if rng.bool() && number.as_f64() != Some(0.0) => {
            let text = number.to_string();
            let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
            let sign = if mantissa.starts_with('-') { "-" } else { "" };
            let (integer_digits, fraction) = mantissa[sign.len()..]
                .split_once('.')
                .unwrap_or((&mantissa[sign.len()..], ""));
            let zero_count = rng.usize(..25);
            let exponent =
                exponent.parse::<i64>().unwrap() + (integer_digits.len() + zero_count) as i64;
            format!(
                "{sign}0.{}{integer_digits}{fraction}000E{exponent:+}",
                "0".repeat(zero_count)
            )
        }
        other => other.to_string(),
    };
    let mut choose_white_space = || rng.choice(["", "", " ", "\r\n\t"]).unwrap();
    format!("{}{text}{}", choose_white_space(), choose_white_space())
}

/// Replaces one leaf of `value` with a slightly different value.
fn mutate_value(rng: &mut Rng, value: &mut Value) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            let index = rng.usize(..items.len());
            mutate_value(rng, &mut items[index]);
        }
        Value::Object(fields) if !fields.is_empty() => {
            let index = rng.usize(..fields.len());
            mutate_value(rng, fields.values_mut().nth(index).unwrap());
        }
        Value::String(text) => text.push('\u{301}'),
        Value::Number(number) => *value = json!(number.as_f64().unwrap().next_up()),
        _ => *value = json!(value.to_string()),
    }
}

#[test]
fn the_canonical_form_depends_only_on_the_value_and_matches_rfc_8785() {
    let rng = &mut Rng::with_seed(8785);
    for _ in 0..3000 {
        let mut value = generate_value(rng, 4);
        let expected = serde_json_canonicalizer::to_string(&value).unwrap();
        assert_eq!(canonicalize(&value.to_string()).as_ref(), Some(&expected));
        let reserialized_json = serialize_randomly(rng, &value);
        assert_eq!(
            canonicalize(&reserialized_json).as_ref(),
            Some(&expected),
            "{reserialized_json}"
        );
        mutate_value(rng, &mut value);
        assert_ne!(canonicalize(&value.to_string()).unwrap(), expected);
    }
}

#[test]
fn objects_with_many_keys_sort_as_in_rfc_8785() {
    let rng = &mut Rng::with_seed(16);
    for key_prefix in ["", "k", "account-é-"] {
        let build_field = |index| {
            (
                format!("{key_prefix}{}", generate_string(rng)),
                json!(index),
            )
        };
        let value = Value::Object((0..2000).map(build_field).collect());
        let expected = serde_json_canonicalizer::to_string(&value).unwrap();
        assert_eq!(
            canonicalize(&serialize_randomly(rng, &value)),
            Some(expected)
        );
    }
}

#[test]
fn long_numbers_that_differ_in_their_last_digit_differ() {
    let rng = &mut Rng::with_seed(53);
    for _ in 0..3000 {
        let digits = String::from_iter((0..rng.usize(16..40)).map(|_| rng.digit(10)));
        for prefix in ["7", "0.7", "-7."] {
            let canonicalize_number =
                |last_digit| canonicalize(&format!("{prefix}{digits}{last_digit}")).unwrap();
            assert_ne!(canonicalize_number(1), canonicalize_number(2));
        }
    }
}

#[test]
fn corrupted_payloads_are_rejected_or_canonicalized_correctly() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..20_000 {
        let value = generate_value(rng, 2);
        let text = serialize_randomly(rng, &value);
        invariants::check_canonicalizer(&invariants::mutate_bytes(rng, text.as_bytes()));
    }
}
