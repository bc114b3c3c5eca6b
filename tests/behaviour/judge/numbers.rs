//! A success text does not match inside a longer number.

use idempotency_check::Json;
use idempotency_check::judge::{CommandEnd, CommandOutput, Criterion};

#[test]
#[rustfmt::skip]
fn the_expected_text_does_not_match_inside_a_longer_number() {
    for (text, result, expected) in [
        ("INSERT 0 1", "INSERT 0 1\n", true),
        ("INSERT 0 1", "INSERT 0 12\n", false),
        ("INSERT 0 1", "INSERT 0 12\nINSERT 0 1\n", true),
        ("INSERT 0 1", "INSERT 0 \u{1b}[1m1\u{1b}[0m2", false),
        ("sent 1", "sent 1.", true),
        ("sent 1", "sent 1, queued 2", true),
        ("sent 1", "sent 1.5", false),
        ("sent 1", "sent 1,000", false),
        ("1 row", "1 row", true),
        ("1 row", "batch-1 row", true),
        ("1 row", "11 rows", false),
        ("1 row", "0.1 row", false),
        ("1 row", "-1 row", false),
        ("1 row", "changed -1 row", false),
        ("re_", "re_12", true),
    ] {
        let criterion = Criterion::text(text).unwrap();
        for result in [result, Json::from(result).as_str()] {
            assert_eq!(criterion.judge(result).is_success(), expected, "{text} in {result}");
        }
    }
}

/// Classifies an output that exceeds the 16 MiB limit at the last byte of `first_chunk`.
fn is_success_across_chunks(text: &str, first_chunk: &str, second_chunk: &str) -> bool {
    let mut output = CommandOutput::new(Some(Criterion::text(text).unwrap()));
    output.push(&vec![b' '; (16 << 20) + 1 - first_chunk.len()]);
    output.push(first_chunk.as_bytes());
    output.push(second_chunk.as_bytes());
    output.judge(CommandEnd::Exited(0), &[]).is_success()
}

#[test]
fn a_number_continues_across_the_chunk_boundary_of_a_long_output() {
    for (first_chunk, second_chunk, expected) in [
        ("INSERT 0 1", "2\n", false),
        ("INSERT 0 1.", "5\n", false),
        ("INSERT 0 1", "", true),
        ("\nINSERT 0 1\n", "done", true),
        ("INSERT", " 0 1\n", true),
    ] {
        let is_success = is_success_across_chunks("INSERT 0 1", first_chunk, second_chunk);
        assert_eq!(is_success, expected, "{first_chunk:?} {second_chunk:?}");
    }
}

#[test]
fn a_number_whose_first_digit_is_discarded_with_a_long_line_does_not_match() {
    // A line longer than 1 MiB is discarded up to 1 MiB before the overlap, which is 9 bytes here.
    let padding = " ".repeat((1 << 20) + 9 - "1 row".len());
    for (number, expected) in [("21", false), (" 1", true)] {
        let is_success = is_success_across_chunks("1 row", &format!("{number} row{padding}"), "");
        assert_eq!(is_success, expected, "{number}");
    }
}
