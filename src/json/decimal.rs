//! The exact value of a JSON number, independent of its notation.

use std::iter::repeat_n;

use super::value::JsonRef;

/// The maximum number of integer digits that ECMAScript writes without an exponent.
pub const MAX_PLAIN_DIGITS: i64 = 21;

/// A number whose value is ±0.`digits` × 10^`point_position`.
pub struct Decimal<'a> {
    is_negative: bool,
    /// The significant digits, as the slices before and after the decimal point of the source text.
    digits: [&'a str; 2],
    pub point_position: i64,
}

impl<'a> Decimal<'a> {
    /// `text` must be a well-formed JSON number.
    pub fn parse(text: &'a str) -> Self {
        let unsigned_text = text.trim_start_matches('-');
        let (integer, rest) = split_digits(unsigned_text);
        let (fraction, rest) = split_digits(rest.trim_start_matches('.'));
        let has_negative_exponent = rest.contains('-');
        let saturated_exponent = if has_negative_exponent {
            i32::MIN
        } else {
            i32::MAX
        };
        let exponent = rest
            .get(1..)
            .map_or(0, |digits| digits.parse().unwrap_or(saturated_exponent));

        let mut digits = [integer, fraction.trim_end_matches('0')];
        let mut point_position = integer.len() as i64;
        if integer == "0" {
            let significant_digits = digits[1].trim_start_matches('0');
            point_position = significant_digits.len() as i64 - digits[1].len() as i64;
            digits = ["", significant_digits];
        } else if digits[1].is_empty() {
            digits[0] = integer.trim_end_matches('0');
        }
        point_position += i64::from(exponent);
        let is_zero = digits == ["", ""];
        Self {
            is_negative: !is_zero && unsigned_text.len() < text.len(),
            digits,
            point_position: if is_zero { 0 } else { point_position },
        }
    }

    /// Converts a non-negative integer. Returns `None` on overflow.
    fn to_u64(&self) -> Option<u64> {
        if self.digit_count() == 0 {
            return Some(0);
        }
        let trailing_zeros = u32::try_from(self.point_position - self.digit_count() as i64).ok()?;
        let digits: u64 = self.digits.concat().parse().ok()?;
        digits.checked_mul(10u64.checked_pow(trailing_zeros)?)
    }

    /// Returns the number of significant digits.
    pub fn digit_count(&self) -> usize {
        self.digits[0].len() + self.digits[1].len()
    }

    pub fn is_integer(&self) -> bool {
        self.point_position >= self.digit_count() as i64
    }

    /// Returns the nearest double, or `None` if that double is zero or infinite.
    pub fn to_double(&self) -> Option<serde_json::Number> {
        // Normalize the text first, because `f64::from_str` clamps the exponent of `0.00…01e99999`.
        let mut text = Vec::with_capacity(32);
        self.write_to(&mut text);
        let float_value: f64 = str::from_utf8(&text).ok()?.parse().ok()?;
        serde_json::Number::from_f64(float_value).filter(|_| float_value != 0.0)
    }

    /// Appends the number to `output` in the format of ECMAScript's `Number::toString`.
    pub fn write_to(&self, output: &mut Vec<u8>) {
        if self.digit_count() == 0 {
            return output.push(b'0');
        }
        if self.is_negative {
            output.push(b'-');
        }
        if (-5..=0).contains(&self.point_position) {
            output.extend_from_slice(b"0.");
            output.extend(repeat_n(b'0', -self.point_position as usize));
            self.write_digits(self.digit_count(), output);
        } else if (1..=MAX_PLAIN_DIGITS).contains(&self.point_position) {
            let point_position = self.point_position as usize;
            self.write_digits(point_position, output);
            output.extend(repeat_n(
                b'0',
                point_position.saturating_sub(self.digit_count()),
            ));
        } else {
            self.write_digits(1, output);
            output.extend_from_slice(format!("e{:+}", self.point_position - 1).as_bytes());
        }
    }

    /// Appends the significant digits, with a decimal point after the first `integer_digit_count`
    /// if more digits follow.
    fn write_digits(&self, integer_digit_count: usize, output: &mut Vec<u8>) {
        let start = output.len();
        for part in self.digits {
            output.extend_from_slice(part.as_bytes());
        }
        if integer_digit_count < self.digit_count() {
            output.insert(start + integer_digit_count, b'.');
        }
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

impl JsonRef<'_> {
    /// Parses a non-negative integer in any JSON notation, quoted or not. Returns `None` for any
    /// other value, and `Some(None)` if the integer overflows `u64`.
    #[inline]
    pub fn parse_unsigned_integer(self) -> Option<Option<u64>> {
        if let Ok(number) = self.as_str().parse() {
            return Some(Some(number));
        }
        let text = self.plain();
        let text = JsonRef::parse(&text).ok()?.as_str();
        let is_number = text.starts_with(|character: char| character.is_ascii_digit());
        let number = is_number
            .then(|| Decimal::parse(text))
            .filter(Decimal::is_integer)?;
        Some(number.to_u64())
    }
}
