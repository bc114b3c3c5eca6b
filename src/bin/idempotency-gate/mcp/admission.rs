//! Decides which of the client's messages need a claim, and hands each to its guarded call.

use std::sync::Arc;

use idempotency_check::tools::{self, Rule};
use idempotency_check::{Error, Json, Result};

use super::call::start_call;
use super::inbox::Event;
use super::log::log_message;
use super::message::Message;
use super::proxy::Proxy;
use super::request::{Request, UserInput};
use super::responder::Responder;
use super::routes::Admission;
use super::server::ServerInput;
use super::threads::lock_mutex;
use super::tool_list::{Tool, ToolPolicy};

/// A `tools/call` request whose tool has a rule, and that is not a dry run.
pub struct GuardedCall {
    rule: &'static Rule,
    tool: Option<Arc<Tool>>,
    arguments: Json,
}

impl GuardedCall {
    /// Returns `None` if `message` needs no claim, and an error if it must not be forwarded.
    pub fn from_message(proxy: &'static Proxy, message: &Message) -> Result<Option<Self>> {
        if !message.has_method("tools/call") {
            return Ok(None);
        }
        let Some(tool_name) = message.get_param("name").and_then(|name| name.string()) else {
            return Err(Error::invalid_input(
                "tool-name-missing",
                "the tools/call request has no tool name",
            ));
        };
        let server_name = &proxy.config.name;
        let tool = lock_mutex(&proxy.tool_list).get(&tool_name);
        let rule = match ToolPolicy::new(&proxy.rules, server_name, &tool_name, tool.as_deref()) {
            ToolPolicy::Guarded(rule) => rule,
            ToolPolicy::Unguarded | ToolPolicy::ReadOnly => return Ok(None),
            ToolPolicy::Refused => {
                return Err(report_missing_rule(&tools::full_name(
                    server_name,
                    &tool_name,
                )));
            }
        };
        let arguments = match message.get_param("arguments") {
            Some(arguments) => arguments,
            None => Json::parse("the arguments", b"{}")?,
        };
        if rule.is_dry_run(&arguments, |path| {
            tool.as_ref()?.input_schema.has_path(path)
        }) {
            return Ok(None);
        }
        Ok(Some(Self {
            rule,
            tool,
            arguments,
        }))
    }

    /// Starts a new call, or sends the request to the call that it continues. A request whose
    /// arguments yield no operation id is refused at once.
    pub fn admit(
        self,
        proxy: &'static Proxy,
        message: &Message,
        line: Vec<u8>,
        server_input: &ServerInput,
    ) -> Result<()> {
        let responder = Responder::new(message, &proxy.local_tasks)?;
        let schema = self.tool.as_ref().map(|tool| &tool.input_schema);
        let schema_violations = schema.and_then(|schema| schema.find_violations(&self.arguments));
        let call = match self.rule.seal(&self.arguments) {
            Ok(call) => call,
            Err(error) => {
                let problem = schema_violations.unwrap_or_else(|| error.message().into());
                responder.send_refusal(&self.rule.correction(problem));
                return Ok(());
            }
        };
        let id = responder.request_id();
        let request = Request {
            responder,
            call,
            arguments: self.arguments,
            tool: self.tool,
            schema_violations,
            user_input: UserInput::from_request(message),
            line,
            server_input: server_input.clone(),
        };
        let admission = proxy.lock_routes().admit_request(&request)?;
        let cooldowns = &proxy.cooldowns;
        match admission {
            Admission::NewCall(inbox) => {
                cooldowns.observe_request(inbox.call_number, id.as_str(), &request.call);
                start_call(proxy, inbox, request);
            }
            Admission::Continuation(number) => {
                cooldowns.observe_continuation(number, id.as_str());
                proxy.send_event(number, Event::Continued(request.into()));
            }
        }
        Ok(())
    }
}

/// Logs the fix for an operator, and returns the error for the model, which must not learn the fix.
fn report_missing_rule(full_name: &str) -> Error {
    log_message(format_args!(
        "refused {full_name:?}; add a rule for the tool, or list it in \"unguarded\" if it may run \
         twice (see --check)"
    ));
    Error::invalid_input(
        "rule-missing",
        format_args!("the tool {full_name:?} has no rule"),
    )
}
