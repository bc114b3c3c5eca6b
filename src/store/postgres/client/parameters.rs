//! libpq's connection parameters, from the URL, the service file and the `PG*` variables, in that
//! order of precedence.
//!
//! No error message contains a value from the URL, or a parameter name that may be part of a
//! password that was not percent-encoded.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::failure::Failure;
use crate::text::quote::{DisplayPath, Quoted, find_password_parameter};

/// Returns the value of an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The supported parameters, each with its environment variable.
const SUPPORTED: [(&str, Option<&str>); 28] = [
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("service", Some("PGSERVICE")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// Each of these parameters requests a security feature that is not implemented, so ignoring it
/// would be unsafe.
const REJECTED: [(&str, Option<&str>); 5] = [
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("requiressl", Some("PGREQUIRESSL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslpassword", None),
];

/// Parameters that are accepted but have no effect. The last three occur in Supabase's URLs.
const IGNORED: [&str; 7] = [
    "client_encoding",
    "load_balance_hosts",
    "sslcompression",
    "sslsni",
    "connection_limit",
    "pgbouncer",
    "supa",
];

pub struct Parameters {
    values: BTreeMap<String, String>,
    home: Option<PathBuf>,
}

impl Parameters {
    pub fn read(url: &str, environment: Environment) -> Result<Self, Failure> {
        let mut parameters = Self {
            values: parse_url(url)?,
            home: environment("HOME").map(PathBuf::from),
        };
        let service = parameters.get("service").map(str::to_owned);
        if let Some(service) = service.or_else(|| environment("PGSERVICE")) {
            parameters.apply_defaults(parameters.read_service_file(&service, environment)?);
        }
        let variables = SUPPORTED.iter().chain(&REJECTED);
        parameters.apply_defaults(
            variables.filter_map(|&(name, variable)| Some((name.into(), environment(variable?)?))),
        );

        match REJECTED
            .iter()
            .find(|(name, _)| parameters.get(name).is_some())
        {
            Some((name, _)) => Err(Failure::Settings(format!("{name} is not supported"))),
            None => Ok(parameters),
        }
    }

    /// Returns the value of `name`. An empty value counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        let value = self.values.get(name)?;
        (!value.is_empty()).then_some(value)
    }

    pub fn parse_number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Failure> {
        self.get(name)
            .map(|text| parse_number(name, text))
            .transpose()
    }

    /// Maps the value of `name` through `choices`. Fails if the value is not among them.
    pub fn parse_choice<T: Copy>(
        &self,
        name: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, Failure> {
        let parse_value = |value| match choices.iter().find(|(keyword, _)| *keyword == value) {
            Some(&(_, choice)) => Ok(choice),
            None => {
                let keywords =
                    Vec::from_iter(choices.iter().map(|(keyword, _)| *keyword)).join(", ");
                Err(Failure::Settings(format!(
                    "{name} must be one of {keywords}"
                )))
            }
        };
        self.get(name).map(parse_value).transpose()
    }

    /// Returns the path in parameter `name`, or else `default_path` in the home directory if that
    /// file exists.
    pub fn find_file(&self, name: &str, default_path: &str) -> Option<PathBuf> {
        let find_default =
            || Some(self.home.as_ref()?.join(default_path)).filter(|path| path.exists());
        self.get(name).map(PathBuf::from).or_else(find_default)
    }

    fn apply_defaults(&mut self, defaults: impl IntoIterator<Item = (String, String)>) {
        for (name, value) in defaults {
            self.values.entry(name).or_insert(value);
        }
    }

    fn read_service_file(
        &self,
        service: &str,
        environment: Environment,
    ) -> Result<Vec<(String, String)>, Failure> {
        let user_file = environment("PGSERVICEFILE").map(PathBuf::from);
        let user_file = user_file.or_else(|| Some(self.home.as_ref()?.join(".pg_service.conf")));
        let system_file = environment("PGSYSCONFDIR")
            .map(|directory| Path::new(&directory).join("pg_service.conf"));
        let heading = format!("[{service}]");
        for path in user_file.into_iter().chain(system_file) {
            let text = fs::read_to_string(&path).unwrap_or_default();
            let mut lines = (1..).zip(text.lines().map(str::trim));
            if lines.any(|(_, line)| line == heading) {
                return lines
                    .take_while(|(_, line)| !line.starts_with('['))
                    .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
                    .map(|(line_number, line)| match line.split_once('=') {
                        Some((name, value)) if is_known(name) => Ok((name.into(), value.into())),
                        _ => Err(Failure::Settings(format!(
                            "{}:{line_number}: not a connection parameter, as in host=db.example.com",
                            DisplayPath(&path)
                        ))),
                    })
                    .collect();
            }
        }
        let problem = format!("no service file defines the service {}", Quoted(service));
        Err(Failure::Settings(problem))
    }
}

pub fn parse_number<T: FromStr>(name: &str, text: &str) -> Result<T, Failure> {
    let to_failure = |_| Failure::Settings(format!("{name} must be a whole number in its range"));
    text.trim().parse().map_err(to_failure)
}

fn is_known(name: &str) -> bool {
    IGNORED.contains(&name)
        || SUPPORTED
            .iter()
            .chain(&REJECTED)
            .any(|(known_name, _)| *known_name == name)
}

/// Parses `scheme://[user[:password]@][host][:port][,…][/dbname][?name=value[&…]]`. A general URL
/// parser accepts neither several hosts nor a user without a host.
fn parse_url(url: &str) -> Result<BTreeMap<String, String>, Failure> {
    let (_, rest) = split_or_empty(url, "://");
    let (userinfo, rest) = match rest.split_once('@') {
        Some((userinfo, rest)) if !userinfo.contains('/') => (userinfo, rest),
        _ => ("", rest),
    };
    let (hosts_and_dbname, query) = split_or_empty(rest, "?");
    // Without this check, the end of a password would be parsed as a host and sent to a DNS server.
    if hosts_and_dbname.contains('@') {
        return Err(build_malformed_url_failure(
            "the URL has an @ after its host begins",
        ));
    }
    let (user, password) = split_or_empty(userinfo, ":");
    let (hosts, dbname) = split_or_empty(hosts_and_dbname, "/");
    let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(split_host).unzip();

    let mut values = BTreeMap::new();
    for (name, value) in [
        ("user", user),
        ("password", password),
        ("host", &hosts.join(",")),
        ("port", &ports.join(",")),
        ("dbname", dbname),
    ] {
        if !value.is_empty() {
            values.insert(name.to_owned(), percent_decode(value)?);
        }
    }
    // A password with an unescaped `/` or `?` either ends at a later `@`, or is parsed as a
    // non-numeric port.
    let is_number = |port: &&str| port.bytes().all(|byte| byte.is_ascii_digit());
    let mut may_be_in_password = !ports.iter().all(is_number);
    let pairs = Vec::from_iter(query.split('&'));
    for (index, pair) in pairs
        .iter()
        .enumerate()
        .filter(|(_, pair)| !pair.is_empty())
    {
        let build_unknown_parameter_failure = || {
            build_malformed_url_failure(&format!("parameter {} of the URL is unknown", index + 1))
        };
        let (name, value) = pair
            .split_once('=')
            .ok_or_else(build_unknown_parameter_failure)?;
        let precedes_at_sign = || pairs.iter().skip(index).any(|pair| pair.contains('@'));
        match (name, percent_decode(value)?) {
            // `ssl=true` is JDBC's syntax, which libpq also accepts.
            ("ssl", value) if value == "true" => values.insert("sslmode".into(), "require".into()),
            (name, value) if is_known(name) => values.insert(name.into(), value),
            _ if may_be_in_password || precedes_at_sign() => {
                return Err(build_unknown_parameter_failure());
            }
            _ => {
                let name = Quoted(name);
                let problem = format!("the URL's parameter {name} is not supported; remove it");
                return Err(Failure::Settings(problem));
            }
        };
        may_be_in_password |= find_password_parameter(pair).is_some();
    }
    reject_misplaced_password(&values)?;
    Ok(values)
}

/// Rejects a password inside another parameter's value. The server would log that value and return
/// it in an error, as in "database … does not exist".
fn reject_misplaced_password(values: &BTreeMap<String, String>) -> Result<(), Failure> {
    let mut other_parameters = values
        .iter()
        .filter(|(name, _)| !name.ends_with("password"));
    match other_parameters.find(|(_, value)| find_password_parameter(value).is_some()) {
        Some((name, _)) => Err(Failure::Settings(format!(
            "the URL's {name} appears to contain a password; put ? before the first parameter, and & before each later one"
        ))),
        None => Ok(()),
    }
}

fn split_or_empty<'a>(text: &'a str, separator: &str) -> (&'a str, &'a str) {
    text.split_once(separator).unwrap_or((text, ""))
}

fn split_host(text: &str) -> (&str, &str) {
    match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, port)) => (address, port.strip_prefix(':').unwrap_or(port)),
        None => split_or_empty(text, ":"),
    }
}

fn percent_decode(text: &str) -> Result<String, Failure> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if text.split('%').skip(1).all(is_escape) && !decoded.contains('\0') => {
            Ok(decoded.into())
        }
        _ => Err(build_malformed_url_failure(
            "the URL has a % that encodes no character",
        )),
    }
}

fn build_malformed_url_failure(problem: &str) -> Failure {
    Failure::Settings(format!(
        "{problem}; in a name or a password, write @ as %40, / as %2F, & as %26 and % as %25"
    ))
}
