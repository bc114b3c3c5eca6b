//! The identity of the worker that made a claim.

use std::fmt;
use std::time::SystemTime;

use crate::json::{Json, JsonRef, Object};

/// The `worker` field of a claim. `Display` prints `user@host:pid`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Worker {
    /// The login name.
    pub user: String,
    /// The hostname.
    pub host: String,
    /// The process id, or `None` if the attempt is not tied to a single process.
    pub pid: Option<u32>,
    /// The boot id, pid namespace and start time, which distinguish the process from others with
    /// the same `pid`.
    pub(crate) instance: Option<String>,
    /// True if a guard runs the action. Other code in the same process then does not act as this
    /// worker.
    pub(crate) is_guard: bool,
    /// A random value that lets a guard distinguish its claim from a concurrent call's claim in the
    /// same process.
    pub(crate) token: Option<String>,
    /// The name of the marker that the processes of the gate's command inherit.
    pub(crate) marker: Option<String>,
    /// The name of the marker that the processes of the proxy's server inherit. That server also
    /// handles other calls.
    pub(crate) server_marker: Option<String>,
    /// The timestamp of the claim. This value is not serialized in the `worker` field.
    pub(crate) claimed_at: Option<SystemTime>,
}

impl Worker {
    /// Parses leniently, because a third-party writer may store a different shape in `worker`.
    /// Missing fields get default values.
    pub(crate) fn from_json(json: JsonRef, claimed_at: Option<SystemTime>) -> Self {
        let mut worker = Self {
            claimed_at,
            ..Self::default()
        };
        for (key, value) in json.fields() {
            match &*key {
                "user" => worker.user = value.plain().into(),
                "host" => worker.host = value.plain().into(),
                "pid" => worker.pid = value.as_str().parse().ok(),
                "instance" => worker.instance = Some(value.plain().into()),
                "guard" => worker.is_guard = value.is_true(),
                "marker" => worker.marker = value.string().map(Into::into),
                "server_marker" => worker.server_marker = value.string().map(Into::into),
                "token" => worker.token = value.string().map(Into::into),
                _ => {}
            }
        }
        worker
    }

    /// Whether the `worker` field `stored` belongs to a tool call, which has no `pid`.
    pub(crate) fn is_tool_call(stored: &Json) -> bool {
        !stored.as_json_ref().contains_key("pid")
    }

    pub(crate) fn to_json(&self) -> Json {
        Object::default()
            .with_value("user", &*self.user)
            .with_value("host", &*self.host)
            .with_value("pid", self.pid)
            .with_value("instance", self.instance.as_deref())
            .with_value("guard", self.is_guard.then_some(true))
            .with_value("marker", self.marker.as_deref())
            .with_value("server_marker", self.server_marker.as_deref())
            .with_value("token", self.token.as_deref())
            .finish()
    }
}

impl fmt::Display for Worker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}@{}", self.user, self.host)?;
        self.pid.map_or(Ok(()), |pid| write!(f, ":{pid}"))
    }
}
