//! Builds the payload of a command from its arguments and the content of each `--input`.
//!
//! Journals store the payload's hash, so the format must never change.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;
use std::{env, iter};

use idempotency_check::cli::quote::{DisplayPath, quote_for_shell};
use idempotency_check::{Envelope, Error, Input, OperationId, Result};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

/// A longer input is represented in the payload by its hash.
const MAX_INLINE_BYTES: usize = 1 << 20;

/// Returns the command's envelope, and a copy of standard input if that is one of the `inputs`.
pub fn seal_command(
    id: OperationId,
    argv: &[OsString],
    inputs: &[Input],
) -> Result<(Envelope, Option<File>)> {
    let mut payload = Map::new();
    for (index, argument) in argv.iter().enumerate() {
        let text = argument.to_str().ok_or_else(|| {
            Error::invalid_input(
                "argument-not-utf8",
                format_args!(
                    "the argument {} is not UTF-8, so it cannot be part of the payload",
                    quote_for_shell(argument)
                ),
            )
            .with_hint("use --envelope")
        })?;
        payload.insert(index.to_string(), text.into());
    }

    let mut stdin_copy = None;
    for (number, input) in iter::zip(1.., inputs) {
        let content = match input {
            Input::Stdin if stdin_copy.is_some() => Err(Error::invalid_input(
                "stdin-used-twice",
                "--input - was given more than once",
            ))?,
            Input::Stdin => read_content(stdin_copy.insert(copy_stdin()?)),
            // Reading a pipe would consume the data that the command needs.
            Input::File(path) if path.exists() && !path.is_file() => Err(Error::invalid_input(
                "input-not-regular-file",
                format_args!("{input}: --input needs a regular file"),
            )
            .with_hint("for a pipe, use --input -"))?,
            Input::File(path) => File::open(path).and_then(|file| read_content(&file)),
        };
        let content = content.map_err(Error::io("read", input))?;
        payload.insert(format!("input{number}"), content);
    }
    let envelope = Envelope::seal(id, &Value::from(payload).to_string())?;
    Ok((envelope, stdin_copy))
}

/// Returns the text of `file`, or its hash if it is too long or not UTF-8, and rewinds the file.
fn read_content(mut file: &File) -> io::Result<Value> {
    let mut prefix = Vec::new();
    file.take(MAX_INLINE_BYTES as u64 + 1)
        .read_to_end(&mut prefix)?;
    let content = match str::from_utf8(&prefix) {
        Ok(text) if text.len() <= MAX_INLINE_BYTES => text.into(),
        _ => json!({ "sha256": compute_sha256(BufReader::new(prefix.chain(file)))? }),
    };
    file.rewind().map(|()| content)
}

fn compute_sha256(mut reader: impl BufRead) -> io::Result<String> {
    let mut hasher = Sha256::new();
    while let bytes @ [_, ..] = reader.fill_buf()? {
        let length = bytes.len();
        hasher.update(bytes);
        reader.consume(length);
    }
    Ok(hex::encode(hasher.finalize()))
}

/// Copies standard input to an unlinked temporary file. If the command read from a pipe instead, it
/// would act on truncated input after the gate was killed.
fn copy_stdin() -> Result<File> {
    let directory = env::temp_dir();
    let result = copy_stdin_into(&directory);
    result.map_err(Error::io(
        "copy standard input there",
        DisplayPath(&directory),
    ))
}

fn copy_stdin_into(directory: &Path) -> io::Result<File> {
    // `into_file` unlinks the file. Its mode is 0600, which `tempfile_in` does not ensure on Linux.
    let mut file = NamedTempFile::new_in(directory)?.into_file();
    io::copy(&mut io::stdin(), &mut file)?;
    file.rewind().map(|()| file)
}
