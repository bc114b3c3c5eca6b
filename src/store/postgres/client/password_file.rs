//! libpq's password file: lines of `host:port:database:user:password`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Returns the password of the first line that matches `expected_fields`. Like libpq, this ignores
/// a file that is missing or accessible to other users.
pub fn find_password(path: &Path, expected_fields: [&str; 4]) -> Option<String> {
    let metadata = path.metadata().ok()?;
    let is_private = metadata.is_file() && metadata.permissions().mode() & 0o077 == 0;
    let text = fs::read(is_private.then_some(path)?).ok()?;
    let text = String::from_utf8_lossy(&text);
    text.lines()
        .find_map(|line| match_line(line, expected_fields))
}

fn match_line(mut line: &str, expected_fields: [&str; 4]) -> Option<String> {
    for expected in expected_fields {
        line = match (line.strip_prefix("*:"), split_first_field(line)) {
            (Some(rest), _) => rest,
            (None, (field, rest)) => rest.filter(|_| field == expected)?,
        };
    }
    Some(split_first_field(line).0)
}

/// Returns the first field of `line` without its backslash escapes, and the text after its colon.
fn split_first_field(line: &str) -> (String, Option<&str>) {
    let (mut field, mut rest) = (String::new(), line.chars());
    loop {
        match rest.next() {
            None => return (field, None),
            Some(':') => return (field, Some(rest.as_str())),
            Some('\\') => field.push(rest.next().unwrap_or('\\')),
            Some(other) => field.push(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_matches_field_by_field() {
        for (line, password) in [
            (r"\:\:1:5432:shop:app:secret", Some("secret")),
            (r"*:*:*:*:a\:b\\c:more", Some(r"a:b\c")),
            (r"*:*:*:app:ends in \", Some(r"ends in \")),
            (r"\*:*:*:*:secret", None),
            ("*:5433:*:*:secret", None),
            ("*:*:*:app", None),
            ("#*:*:*:*:secret", None),
        ] {
            let actual = match_line(line, ["::1", "5432", "shop", "app"]);
            assert_eq!(actual.as_deref(), password, "{line}");
        }
    }
}
