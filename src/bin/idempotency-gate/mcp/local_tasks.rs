//! The tasks (MCP 2025-11-25) that hold a replay or a refusal. The server never sees these tasks.

use std::collections::VecDeque;
use std::process;
use std::time::SystemTime;

use serde_json::{Value, json};

use super::message::{ErrorCode, Message, format_error, format_result, prepend_field};

/// Older tasks are evicted. Each task starts as `completed`, so a client fetches its result at once.
const MAX_TASKS: usize = 256;

#[derive(Default)]
pub struct LocalTasks {
    /// Oldest first.
    tasks: VecDeque<Task>,
    created_count: u64,
}

struct Task {
    id: String,
    state: Value,
    result: String,
}

impl LocalTasks {
    /// Stores `result` in a new task. Returns the `tools/call` result that announces the task.
    pub fn create_task(&mut self, result: &str) -> String {
        let id = format!("idempotency-gate-{}-{}", process::id(), self.created_count);
        self.created_count += 1;
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        // A refusal is `completed` too, because clients do not fetch the result of a failed task.
        let state = json!({
            "taskId": id, "status": "completed", "createdAt": now, "lastUpdatedAt": now, "ttl": null,
        });
        let announcement = json!({"task": state}).to_string();
        let metadata = json!({"io.modelcontextprotocol/related-task": {"taskId": id}});
        let result = prepend_field(result, "_meta", metadata);
        if self.tasks.len() == MAX_TASKS {
            self.tasks.pop_front();
        }
        self.tasks.push_back(Task { id, state, result });
        announcement
    }

    /// Returns the response to `request`, or `None` if `request` does not concern a local task.
    pub fn build_response(&self, request: &Message) -> Option<String> {
        let task_method = request.method.as_ref()?.strip_prefix("tasks/")?;
        let task_id = request.get_param("taskId")?.string()?;
        let task = self.tasks.iter().find(|task| task.id == task_id)?;
        let id = request.id.as_ref()?;
        Some(match task_method {
            "get" => format_result(id, &task.state),
            "result" => format_result(id, &task.result),
            _ => format_error(Some(id), ErrorCode::InvalidParams, "the task has completed"),
        })
    }
}
