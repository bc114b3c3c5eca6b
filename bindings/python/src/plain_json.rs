//! The fast path for encoding JSON. Most arguments and results consist of built-in JSON types, and
//! need no traversal in Python.

use std::io::Write;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};

/// A deeper value, such as a cyclic list, falls back to the encoder in Python.
const MAX_DEPTH: usize = 32;

/// Returns `None` unless `json.loads` would restore an equal value with the same types.
#[pyfunction]
pub fn encode_plain_json(value: &Bound<PyAny>) -> Option<String> {
    let mut output = Vec::with_capacity(128);
    write_value(&mut output, value, 0)?;
    String::from_utf8(output).ok()
}

fn write_value(output: &mut Vec<u8>, value: &Bound<PyAny>, depth: usize) -> Option<()> {
    if let Ok(string) = value.cast_exact::<PyString>() {
        write_string(output, string)
    } else if let Ok(number) = value.cast_exact::<PyInt>() {
        write!(output, "{}", number.extract::<i64>().ok()?).ok()
    } else if let Ok(boolean) = value.cast_exact::<PyBool>() {
        write!(output, "{}", boolean.is_true()).ok()
    } else if value.is_none() {
        output.write_all(b"null").ok()
    } else if let Ok(number) = value.cast_exact::<PyFloat>() {
        // `repr` gives the same digits as `json.dumps`, on which stored payload hashes depend.
        let digits = number.repr().ok().filter(|_| number.value().is_finite())?;
        output.write_all(digits.to_str().ok()?.as_bytes()).ok()
    } else if depth == MAX_DEPTH {
        None
    } else if let Ok(object) = value.cast_exact::<PyDict>() {
        write_sequence(output, *b"{}", object.iter(), |output, (key, item)| {
            write_string(output, key.cast_exact().ok()?)?;
            output.push(b':');
            write_value(output, &item, depth + 1)
        })
    } else {
        let items = value.cast_exact::<PyList>().ok()?.iter();
        write_sequence(output, *b"[]", items, |output, item| {
            write_value(output, &item, depth + 1)
        })
    }
}

/// Returns `None` if `string` contains a lone surrogate.
fn write_string(output: &mut Vec<u8>, string: &Bound<PyString>) -> Option<()> {
    serde_json::to_writer(output, string.to_str().ok()?).ok()
}

fn write_sequence<T>(
    output: &mut Vec<u8>,
    [open, close]: [u8; 2],
    items: impl Iterator<Item = T>,
    write_item: impl Fn(&mut Vec<u8>, T) -> Option<()>,
) -> Option<()> {
    output.push(open);
    for (index, item) in items.enumerate() {
        if index > 0 {
            output.push(b',');
        }
        write_item(output, item)?;
    }
    output.push(close);
    Some(())
}
