//! A tool's response, split into the parts that a rule classifies.

use std::iter;

use crate::json::JsonRef;
use crate::judge::{self, Criterion};
use crate::model::strip_metadata;
use crate::{Json, Outcome, Receipt, ReceiptForm};

/// A wrapper is a string that contains JSON, or an object whose only field is `result`.
const MAX_WRAPPER_DEPTH: usize = 8;
/// The JSON-RPC code of a timeout in the TypeScript SDK, and of any failed request in `mcp-remote`.
const NO_RESPONSE_CODE: &str = "-32001";

/// A tool's result, or the error that was returned instead.
#[derive(Clone, Debug)]
pub struct Response {
    /// The complete response. It is stored as the receipt, for any outcome.
    pub whole: Json,
    /// The tool's own output, without the fields of the protocol or the harness.
    pub parts: Vec<Part>,
    /// How the call ended, according to the protocol or the harness.
    pub ending: Ending,
    /// The response is a command's output, from a harness that may omit the exit code.
    pub(super) lacks_exit_code: bool,
}

/// How a call ended. A variant's text becomes the note of the `unknown` outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The tool returned, so its output determines the outcome.
    Returned,
    /// The call is not a success, but the tool's output may prove that the call had no effect.
    Failed(&'static str),
    /// The call was interrupted or may still be running, so its output proves nothing.
    Unfinished(&'static str),
}

/// One item of a tool's output.
#[derive(Clone, Debug)]
pub enum Part {
    /// Structured content, or text as a JSON string.
    Value(Json),
    /// Plain text, such as the output of a command whose exit code is unknown. The text can show
    /// a failure, but being valid JSON does not make it a success.
    Prose(String),
}

impl Response {
    /// Creates a response. `Ending::Returned` becomes `Ending::Failed` if a field of `whole`, such
    /// as `isError`, reports a failure.
    pub fn new(whole: Json, parts: Vec<Part>, mut ending: Ending) -> Self {
        // If `whole` is the tool's own output, the rule classifies its fields, and may exempt them.
        let is_whole = |part: &Part| matches!(part, Part::Value(value) if *value == whole);
        if ending == Ending::Returned && whole.shows_failure() && !parts.iter().any(is_whole) {
            ending = Ending::Failed("the response says that the call failed");
        }
        Self {
            whole,
            parts,
            ending,
            lacks_exit_code: false,
        }
    }

    /// Creates a response from the result of MCP's `tools/call`.
    pub fn of_mcp(result: Json) -> Self {
        let get_field = |key| result.as_json_ref().field(key);
        let blocks = get_field("content").into_iter().flat_map(JsonRef::items);
        let texts = blocks.filter_map(|block| block.field("text"));
        let values = texts.chain(get_field("structuredContent"));
        let parts = values.map(|value| Part::Value(value.to_json())).collect();
        let ending = match get_field("resultType").and_then(JsonRef::string) {
            Some(result_type) if result_type != "complete" => {
                Ending::Unfinished("the result is not the call's final one")
            }
            _ if !result.is_object() => Ending::Unfinished("the result is not an object"),
            _ => Ending::Returned,
        };
        Self::new(result, parts, ending)
    }

    /// Creates a response from an error. `whole` is a string, a JSON-RPC error, or an object that
    /// has one of these in its field `error`.
    pub fn of_error(whole: Json) -> Self {
        let error = whole.field("error").unwrap_or_else(|| whole.clone());
        let ending = match error.field("code") {
            Some(code) if code.as_str() == NO_RESPONSE_CODE => {
                Ending::Unfinished("the server got no answer to the call")
            }
            _ => Ending::Failed("the tool call failed"),
        };
        let values = [error.field("message"), error.field("data"), Some(error)];
        let parts = values.into_iter().flatten().map(Part::Value).collect();
        Self::new(whole, parts, ending)
    }

    /// Creates the response of a call that has no result. `note` gives the reason.
    pub fn unfinished(note: &'static str, whole: Json) -> Self {
        Self::new(whole, Vec::new(), Ending::Unfinished(note))
    }

    /// Whether any layer of any part has the text or the pattern of `criterion`.
    pub(super) fn meets(&self, criterion: &Criterion) -> bool {
        let mut layers = self.parts.iter().flat_map(Part::iter_layers);
        layers.any(|layer| criterion.is_met_by(layer.as_str()))
    }

    /// Whether the call may have taken effect, even if the response matches `not_applied`.
    pub(super) fn is_inconclusive(&self) -> bool {
        let mut layers = self.parts.iter().flat_map(Part::iter_layers);
        matches!(self.ending, Ending::Unfinished(_))
            || layers.any(|layer| judge::is_inconclusive(layer.as_str()))
    }

    /// Returns `outcome`, with this response as its receipt.
    pub(super) fn attach_receipt(&self, outcome: Outcome) -> Outcome {
        let result = strip_metadata(self.whole.as_json_ref());
        match result.and_then(|result| Receipt::parse(result.as_str()).ok()) {
            Some(receipt) => outcome.with_receipt(Some(receipt), ReceiptForm::Value),
            None if outcome.is_success() => outcome.with_note("the response could not be stored"),
            None => outcome,
        }
    }
}

impl Part {
    /// Returns the part's value, and then the value inside each wrapper, outermost first.
    pub(super) fn iter_layers(&self) -> impl Iterator<Item = Json> {
        let value = match self {
            Self::Value(value) => value.clone(),
            Self::Prose(text) => Json::from_value(text.as_str()),
        };
        iter::successors(Some(value), strip_wrapper).take(MAX_WRAPPER_DEPTH + 1)
    }

    pub(super) fn exceeds_wrapper_limit(&self) -> bool {
        self.iter_layers().nth(MAX_WRAPPER_DEPTH).is_some()
    }
}

/// Returns the value inside `wrapper`, or `None` if `wrapper` wraps nothing.
fn strip_wrapper(wrapper: &Json) -> Option<Json> {
    let wrapper = wrapper.as_json_ref();
    match (wrapper.string(), wrapper.fields().as_slice()) {
        (Some(text), _) => Json::parse("a text", text.as_bytes()).ok(),
        (_, [(key, value)]) if key == "result" => Some(value.to_json()),
        _ => None,
    }
}
