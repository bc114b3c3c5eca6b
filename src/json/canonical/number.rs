//! Canonical numbers: the format of RFC 8785, but without dropping digits that could distinguish
//! two amounts or ids.

use crate::error::ParseError;
use crate::json::decimal::{Decimal, MAX_PLAIN_DIGITS};

/// Distinct decimals with at most this many significant digits never round to the same normal
/// double.
const MAX_EXACT_DIGITS: usize = 15;
/// Every double round-trips with this many significant digits, so a longer number was not printed
/// from a double.
const MAX_ROUND_TRIP_DIGITS: usize = 17;

/// Appends the canonical form of a well-formed JSON number.
#[inline]
pub fn write_number(text: &str, output: &mut Vec<u8>) -> Result<(), ParseError> {
    let is_short = text.len() as i64 <= MAX_PLAIN_DIGITS;
    let is_integer_byte = |byte: u8| byte.is_ascii_digit() || byte == b'-';
    if is_short && text != "-0" && text.bytes().all(is_integer_byte) {
        output.extend_from_slice(text.as_bytes());
        return Ok(());
    }

    let number = Decimal::parse(text);
    let may_round = !number.is_integer() && number.digit_count() <= MAX_ROUND_TRIP_DIGITS;
    let is_near_range_limit = number.point_position.abs() > 300;
    if is_near_range_limit || (may_round && number.digit_count() > MAX_EXACT_DIGITS) {
        let float_value = number.to_double().ok_or(ParseError::NumberOutOfRange)?;
        if may_round {
            // serde_json breaks ties between shortest forms as the RFC does; `Display` does not.
            Decimal::parse(&float_value.to_string()).write_to(output);
            return Ok(());
        }
    }
    number.write_to(output);
    Ok(())
}
