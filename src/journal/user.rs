//! The name of the current user, for the `worker` of a claim and the `by` of an operator's record.

use std::{env, fs};

use nix::unistd::Uid;

use crate::model::Author;

/// Returns the default `by`. Under `sudo`, that is the invoking user and not root. A reserved name
/// gets a prefix, so that the rules do not misread the record.
pub fn get_operator_name() -> String {
    match get_nonempty_variable("SUDO_USER").unwrap_or_else(get_login_name) {
        name if Author::from_name(&name) != Author::Operator => format!("user {name}"),
        name => name,
    }
}

/// Falls back to the uid, because a container often has neither `USER` nor `LOGNAME`, and may have
/// no account for its user.
pub fn get_login_name() -> String {
    get_nonempty_variable("USER")
        .or_else(|| get_nonempty_variable("LOGNAME"))
        .or_else(read_account_name)
        .unwrap_or_else(|| format!("uid {}", Uid::current()))
}

fn get_nonempty_variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Reads `/etc/passwd` directly, because the name service (NSS) may open a network connection.
fn read_account_name() -> Option<String> {
    let accounts = fs::read_to_string("/etc/passwd").ok()?;
    let uid = Uid::current().to_string();
    let account = accounts
        .lines()
        .find(|line| line.split(':').nth(2) == Some(&uid))?;
    account.split(':').next().map(str::to_owned)
}
