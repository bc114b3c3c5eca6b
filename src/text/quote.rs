//! Quoting and redaction of untrusted text for messages, tables and shell commands.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;

/// Displays text in double quotes, with control and invisible characters escaped.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let escaped_text = self.0.escape_debug().to_string();
        write!(f, "\"{}\"", escaped_text.replace("\\'", "'"))
    }
}

/// Returns `text`, quoted if it is empty, starts with a quote, has surrounding whitespace or
/// contains a non-printable character.
pub fn quote_if_ambiguous(text: &str) -> Cow<'_, str> {
    let is_unambiguous = !text.is_empty() && text.trim() == text && !text.starts_with('"');
    if is_unambiguous && is_printable(text) {
        Cow::Borrowed(text)
    } else {
        Cow::Owned(Quoted(text).to_string())
    }
}

/// Displays a path or a URL with any password redacted.
#[derive(Clone, Copy)]
pub struct DisplayPath<'a>(pub &'a Path);

impl fmt::Display for DisplayPath<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&quote_if_ambiguous(&redact_password(
            &self.0.to_string_lossy(),
        )))
    }
}

/// Removes every part of `name` that could belong to a password. This also handles a malformed or
/// truncated URL, and a parameter list such as `host=… password=…`.
pub fn redact_password(name: &str) -> Cow<'_, str> {
    let password_offset = find_password_parameter(name);
    let is_url = |(scheme, rest): &(&str, &str)| {
        let has_userinfo = scheme.contains('@') || (!rest.starts_with('/') && rest.contains('@'));
        let may_be_userinfo = has_userinfo && !scheme.contains('/');
        !may_be_userinfo && password_offset.is_none_or(|offset| offset > scheme.len())
    };
    match name.split_once(":/").filter(is_url) {
        Some((scheme, rest)) => {
            // Path normalization collapses the `//` after the scheme into `/`.
            let (separator, rest) = rest
                .strip_prefix('/')
                .map_or((":/", rest), |rest| ("://", rest));
            match strip_url_credentials(rest) {
                Some(address) => format!("{scheme}{separator}{address}").into(),
                None => name.into(),
            }
        }
        None => redact_schemeless_name(name, password_offset),
    }
}

/// Returns the byte offset of the value of the first parameter whose name ends in `password`,
/// `passwd` or `pwd`, ignoring case.
pub(crate) fn find_password_parameter(text: &str) -> Option<usize> {
    let ends_with_password_key = |prefix: &str| {
        let prefix = prefix.trim_end().as_bytes();
        ["password", "passwd", "pwd"].into_iter().any(|word| {
            let start = prefix.len().saturating_sub(word.len());
            prefix[start..].eq_ignore_ascii_case(word.as_bytes())
        })
    };
    let mut equals_offsets = text.match_indices('=').map(|(offset, _)| offset);
    equals_offsets
        .find(|&offset| ends_with_password_key(&text[..offset]))
        .map(|offset| offset + 1)
}

/// Returns the displayable part of `rest`, the URL after its scheme. Returns `None` if `rest` needs
/// no redaction.
fn strip_url_credentials(rest: &str) -> Option<&str> {
    let (userinfo, after_userinfo) = rest.rsplit_once('@').unwrap_or(("", rest));
    let address = after_userinfo.split('?').next().unwrap_or_default();
    let mut hosts = address.split('/').next().unwrap_or_default().split(',');
    let has_invalid_port = hosts.any(|host| {
        let port = host
            .rsplit(']')
            .next()
            .and_then(|suffix| suffix.split_once(':'));
        port.is_some_and(|(_, port)| !port.bytes().all(|byte| byte.is_ascii_digit()))
    });
    if find_password_parameter(rest).is_none() && !userinfo.contains(':') && !has_invalid_port {
        return None;
    }
    // If the last `@` is inside a parameter, the text after it is part of a value and not a host.
    let is_at_sign_in_parameter =
        userinfo.contains('?') || find_password_parameter(userinfo).is_some();
    if has_invalid_port || is_at_sign_in_parameter || find_password_parameter(address).is_some() {
        Some("…")
    } else {
        Some(address)
    }
}

/// Redacts `user:password@host/database`, or a parameter list.
fn redact_schemeless_name(name: &str, password_offset: Option<usize>) -> Cow<'_, str> {
    let userinfo = name.rsplit_once('@').and_then(|(userinfo, address)| {
        let (user, _) = userinfo.split_once(':')?;
        // A file path may contain both `:` and `@`, but a user name contains no `/`.
        (!user.contains('/')).then_some((user, address))
    });
    match (userinfo, password_offset) {
        (None, None) => name.into(),
        (Some((user, address)), None) => format!("{user}:…@{address}").into(),
        (Some((user, _)), Some(offset)) if user.len() < offset => format!("{user}:…").into(),
        (_, Some(offset)) => format!("{}…", &name[..offset]).into(),
    }
}

fn is_printable(text: &str) -> bool {
    if text.is_ascii() {
        return !text.bytes().any(|byte| byte.is_ascii_control());
    }
    let escaped_printable_count = text.matches(['"', '\'', '\\']).count();
    text.escape_debug().count() == text.chars().count() + escaped_printable_count
}

/// Quotes `word` so that a shell parses it as exactly one literal argument.
#[cfg(feature = "cli")]
pub fn quote_for_shell(word: impl AsRef<std::ffi::OsStr>) -> String {
    let word = word.as_ref();
    let is_shell_safe =
        |character: char| character.is_ascii_alphanumeric() || "-_./:@+,".contains(character);
    match word.to_str() {
        Some(text) if !text.is_empty() && text.chars().all(is_shell_safe) => text.to_owned(),
        Some(text) if is_printable(text) => format!("'{}'", text.replace('\'', r"'\''")),
        // Quotes are also escaped in octal, so a shell that lacks `$'…'` still parses the result as
        // one literal word.
        _ => {
            let escape = |&byte: &u8| match char::from(byte) {
                character if is_shell_safe(character) => character.to_string(),
                _ => format!("\\{byte:03o}"),
            };
            let escaped_word: String = word.as_encoded_bytes().iter().map(escape).collect();
            format!("$'{escaped_word}'")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ambiguous_text_is_quoted() {
        for plain_text in ["invoice-1:send", "it's a \"b\"", "請求書", "किताब"] {
            assert_eq!(quote_if_ambiguous(plain_text), plain_text);
        }
        assert_eq!(quote_if_ambiguous("a\n\u{1b}[2J"), r#""a\n\u{1b}[2J""#);
        assert_eq!(quote_if_ambiguous("it's\u{202e}"), r#""it's\u{202e}""#);
        assert_eq!(quote_if_ambiguous("a "), r#""a ""#);
        assert_eq!(quote_if_ambiguous(""), r#""""#);
    }

    #[test]
    fn redaction_removes_every_possible_password() {
        for plain_word in [
            "a@b:c/d.jsonl",
            "backups/12:00@db/j.jsonl",
            "postgres://u@[::1]:5432,h/d?sslmode=require",
        ] {
            assert_eq!(redact_password(plain_word), plain_word);
        }
        for (name, expected) in [
            ("postgres://u:secret@h:1/d?a=b", "postgres://h:1/d"),
            (
                "postgresql+psycopg://u:se@c/r://et@h/d",
                "postgresql+psycopg://h/d",
            ),
            ("postgres://h/d?password=sec&ret", "postgres://h/d"),
            ("postgres://h/d?password=sec@ret", "postgres://…"),
            ("postgres://h/d&password=secret", "postgres://…"),
            ("postgres://u:sec?ret@h/d", "postgres://…"),
            ("/app/postgres:/u:secret@h/d", "/app/postgres:/h/d"),
            ("postgres://u:secret", "postgres://…"),
            ("host=h password=sec://ret", "host=h password=…"),
            ("postgres://h/d?PASSWORD=secret", "postgres://h/d"),
            ("postgres://h/d&password=sec@ret", "postgres://…"),
            ("Host=h;Password=s:ec@ret", "Host=h;Password=…"),
            ("Server=h;Pwd=secret", "Server=h;Pwd=…"),
            ("host = h password = secret", "host = h password =…"),
            ("user:se/c@ret@h/d", "user:…@h/d"),
            ("user:secret@h:/d", "user:…@h:/d"),
            ("user:/secret@h/d", "user:…@h/d"),
            ("user:sec:/ret@h/d", "user:…@h/d"),
            ("user:secret@h/d?password=secret", "user:…"),
        ] {
            assert_eq!(redact_password(name), expected);
        }
    }

    #[test]
    #[cfg(feature = "cli")]
    fn shell_quoting_escapes_metacharacters() {
        assert_eq!(quote_for_shell("invoice-1:send"), "invoice-1:send");
        assert_eq!(quote_for_shell("a'; $(b)"), r"'a'\''; $(b)'");
        assert_eq!(quote_for_shell("a'\n"), r"$'a\047\012'");
    }
}
