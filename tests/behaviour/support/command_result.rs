//! The exit code and output of a process, with chainable assertions.

use std::process::Output;

use serde_json::Value;

#[derive(Debug)]
pub struct CommandResult {
    /// The exit code, or `None` if a signal killed the process.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for CommandResult {
    fn from(output: Output) -> Self {
        let decode_utf8 = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: decode_utf8(output.stdout),
            stderr: decode_utf8(output.stderr),
        }
    }
}

impl CommandResult {
    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        self
    }

    /// Asserts exit 2, empty standard output, and `message` in standard error. Use this method only
    /// for usage errors, which have no code.
    #[track_caller]
    pub fn assert_usage_error(self, message: &str) -> Self {
        assert!(
            self.stdout.is_empty() && self.stderr.contains(message),
            "expected {message:?} in {self:?}"
        );
        self.assert_exit_code(2)
    }

    /// Asserts exit 2, empty standard output, and an error with this stable code.
    #[track_caller]
    pub fn assert_error_code(self, code: &str) -> Self {
        // Text for a model has the code in parentheses.
        let forms = [format!(" [{code}]"), format!("Not run ({code})")];
        assert!(
            self.stdout.is_empty() && forms.iter().any(|form| self.stderr.contains(form)),
            "expected the error code {code} in {self:?}"
        );
        self.assert_exit_code(2)
    }

    /// Asserts that standard error contains `text`, such as a position or a value.
    #[track_caller]
    pub fn assert_stderr_contains(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} in {self:?}");
        self
    }

    /// Asserts the exit `code` and the answer's `reason`, and returns the answer.
    #[track_caller]
    pub fn assert_answer(self, code: i32, reason: &str) -> Value {
        let answer = self.assert_exit_code(code).parse_json();
        assert_eq!(answer["reason"], reason, "{answer}");
        answer
    }

    /// Parses standard output, which must be exactly one line.
    pub fn parse_json(&self) -> Value {
        assert_eq!(self.stdout.lines().count(), 1, "{self:?}");
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn parse_json_lines(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn parse_json_lines_without(&self, fields: &[&str]) -> Vec<Value> {
        let mut rows = self.parse_json_lines();
        for row in &mut rows {
            row.as_object_mut()
                .unwrap()
                .retain(|name, _| !fields.contains(&name.as_str()));
        }
        rows
    }
}

/// Asserts that the `message` field of `answer` contains `text`.
#[track_caller]
pub fn assert_message_contains(answer: &Value, text: &str) {
    let message = answer["message"].as_str().unwrap();
    assert!(message.contains(text), "expected {text:?} in {answer}");
}
