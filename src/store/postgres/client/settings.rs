//! Interprets the connection parameters. No type here implements `Debug`, because the settings
//! contain a password.

use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{Uid, User};
use socket2::TcpKeepalive;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslNegotiation};

use super::failure::Failure;
use super::parameters::{Environment, Parameters, parse_number};
use super::password_file;
use super::tls::Tls;

/// The default socket directories of common libpq builds.
const SOCKET_DIRECTORIES: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// The values of `target_session_attrs`, each with the SQL condition that a session must satisfy.
const SESSION_KINDS: [(&str, Option<&str>); 5] = [
    ("any", None),
    (
        "read-write",
        Some("current_setting('transaction_read_only') = 'off'"),
    ),
    (
        "read-only",
        Some("current_setting('transaction_read_only') = 'on'"),
    ),
    ("primary", Some("not pg_is_in_recovery()")),
    ("standby", Some("pg_is_in_recovery()")),
];

pub struct Settings {
    pub hosts: Vec<Host>,
    pub tls: Tls,
    pub connect_timeout: Option<Duration>,
    pub keepalive: Option<TcpKeepalive>,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub tcp_user_timeout: Option<Duration>,
    pub session_condition: Option<&'static str>,
    login: Config,
    password_file: Option<PathBuf>,
}

pub struct Host {
    /// The name to match against the server's certificate and the password file.
    pub name: String,
    /// A hostname, an IP address, or the directory of a Unix socket.
    pub address: String,
    pub port: u16,
}

impl Settings {
    pub fn read(url: &str, environment: Environment) -> Result<Self, Failure> {
        let parameters = Parameters::read(url, environment)?;
        parameters.parse_choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
        let is_positive = |count: &u64| *count > 0;
        let connect_timeout = parameters
            .parse_number("connect_timeout")?
            .filter(is_positive);
        // Unlike in libpq, `tcp_user_timeout` defaults to 10,000 ms, so that a call has time to
        // reconnect after a network partition.
        let tcp_user_timeout = parameters
            .parse_number("tcp_user_timeout")?
            .or(Some(10_000));
        let session_kind = parameters.parse_choice("target_session_attrs", &SESSION_KINDS)?;
        Ok(Self {
            hosts: parse_hosts(&parameters)?,
            tls: Tls::read(&parameters)?,
            connect_timeout: connect_timeout.map(Duration::from_secs),
            keepalive: parse_keepalive(&parameters)?,
            tcp_user_timeout: tcp_user_timeout
                .filter(is_positive)
                .map(Duration::from_millis),
            session_condition: session_kind.flatten(),
            login: build_login_config(&parameters)?,
            password_file: parameters.find_file("passfile", ".pgpass"),
        })
    }

    /// Returns the login configuration for `host`. The password file is read for each connection,
    /// so that a password can be rotated.
    pub fn build_login(&self, host: &Host) -> Config {
        let mut login = self.login.clone();
        if let (None, Some(file)) = (login.get_password(), &self.password_file) {
            let name = if host.name == get_default_host() {
                "localhost"
            } else {
                &host.name
            };
            let [dbname, user] =
                [login.get_dbname(), login.get_user()].map(Option::unwrap_or_default);
            let expected_fields = [name, &host.port.to_string(), dbname, user];
            if let Some(password) = password_file::find_password(file, expected_fields) {
                login.password(password);
            }
        }
        login
    }
}

fn get_default_host() -> &'static str {
    let [preferred, fallback] = SOCKET_DIRECTORIES;
    if Path::new(preferred).is_dir() {
        preferred
    } else {
        fallback
    }
}

fn parse_hosts(parameters: &Parameters) -> Result<Vec<Host>, Failure> {
    let split_list = |name| {
        Vec::from_iter(
            parameters
                .get(name)
                .into_iter()
                .flat_map(|value| value.split(',')),
        )
    };
    let (names, addresses, mut ports) = (
        split_list("host"),
        split_list("hostaddr"),
        split_list("port"),
    );
    let host_count = names.len().max(addresses.len()).max(1);
    if let [port] = ports[..] {
        ports = vec![port; host_count];
    }
    let lists = [names, addresses, ports];
    if lists
        .iter()
        .any(|list| !list.is_empty() && list.len() != host_count)
    {
        let problem = "host, hostaddr and port must list the same number of servers";
        return Err(Failure::Settings(problem.into()));
    }
    let build_host = |index: usize| {
        let get_entry = |list: &Vec<_>| {
            list.get(index)
                .copied()
                .filter(|entry: &&str| !entry.is_empty())
        };
        let [name, address, port] = lists.each_ref().map(get_entry);
        let name = name.or(address).unwrap_or_else(|| get_default_host());
        Ok(Host {
            name: name.into(),
            address: address.unwrap_or(name).into(),
            port: port.map_or(Ok(5432), |port| parse_number("port", port))?,
        })
    };
    (0..host_count).map(build_host).collect()
}

fn parse_keepalive(parameters: &Parameters) -> Result<Option<TcpKeepalive>, Failure> {
    let get_positive = |name| {
        Ok::<_, Failure>(
            parameters
                .parse_number(name)?
                .filter(|value: &u32| *value > 0),
        )
    };
    let to_duration = |count: u32| Duration::from_secs(count.into());
    // With the system default of two hours, a NAT router could drop an idle connection while an
    // action runs.
    let idle_seconds = get_positive("keepalives_idle")?.unwrap_or(60);
    let mut keepalive = TcpKeepalive::new().with_time(to_duration(idle_seconds));
    if let Some(interval) = get_positive("keepalives_interval")? {
        keepalive = keepalive.with_interval(to_duration(interval));
    }
    if let Some(count) = get_positive("keepalives_count")? {
        keepalive = keepalive.with_retries(count);
    }
    Ok((parameters.parse_number("keepalives")? != Some(0)).then_some(keepalive))
}

fn build_login_config(parameters: &Parameters) -> Result<Config, Failure> {
    let get_os_user_name = || Some(User::from_uid(Uid::effective()).ok()??.name);
    let user = parameters
        .get("user")
        .map(str::to_owned)
        .or_else(get_os_user_name);
    let user = user.ok_or_else(|| {
        Failure::Settings("no user is set; set one in the URL or in PGUSER".into())
    })?;
    let application = parameters
        .get("application_name")
        .or(parameters.get("fallback_application_name"))
        .unwrap_or(env!("CARGO_PKG_NAME"));
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    let negotiations = [
        ("postgres", SslNegotiation::Postgres),
        ("direct", SslNegotiation::Direct),
    ];

    let mut login = Config::new();
    login.dbname(parameters.get("dbname").unwrap_or(&user));
    login.user(user).application_name(application);
    if let Some(password) = parameters.get("password") {
        login.password(password);
    }
    if let Some(options) = parameters.get("options") {
        login.options(options);
    }
    if let Some(binding) = parameters.parse_choice("channel_binding", &bindings)? {
        login.channel_binding(binding);
    }
    if let Some(negotiation) = parameters.parse_choice("sslnegotiation", &negotiations)? {
        login.ssl_negotiation(negotiation);
    }
    Ok(login)
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::SslMode;

    use super::*;

    /// Parses the settings without connecting. Returns `user:password hosts/dbname`, and whether
    /// TLS is required.
    fn summarize_settings(url: &str, variables: &[(&str, &str)]) -> Result<(String, bool), String> {
        let environment = |name: &str| {
            Some(
                variables
                    .iter()
                    .find(|(variable, _)| *variable == name)?
                    .1
                    .to_owned(),
            )
        };
        let settings = Settings::read(url, &environment).map_err(|failure| failure.to_string())?;
        let login = &settings.login;
        let password = String::from_utf8_lossy(login.get_password().unwrap_or_default());
        let hosts = settings
            .hosts
            .iter()
            .map(|host| format!("{}:{}", host.address, host.port));
        let (user, dbname) = (login.get_user().unwrap(), login.get_dbname().unwrap());
        let summary = format!(
            "{user}:{password} {}/{dbname}",
            Vec::from_iter(hosts).join(",")
        );
        Ok((
            summary,
            settings.tls.get_modes() == (SslMode::Require, None),
        ))
    }

    #[test]
    fn the_urls_of_hosting_services_parse() {
        for (url, expected) in [
            (
                "postgresql://app:p%40ss%2Fw@db.c9akciq32.eu-west-1.rds.amazonaws.com:5432/shop?sslmode=verify-full&sslrootcert=global-bundle.pem",
                "app:p@ss/w db.c9akciq32.eu-west-1.rds.amazonaws.com:5432/shop",
            ),
            (
                "postgresql://owner:npg_x@ep-a-1-pooler.us-east-2.aws.neon.tech/neondb?sslmode=require&channel_binding=require&options=endpoint%3Dep-a-1",
                "owner:npg_x ep-a-1-pooler.us-east-2.aws.neon.tech:5432/neondb",
            ),
            (
                "postgres://postgres.abc:x@aws-0-eu-west-1.pooler.supabase.com:6543/postgres?sslmode=require&supa=base-pooler.x&pgbouncer=true",
                "postgres.abc:x aws-0-eu-west-1.pooler.supabase.com:6543/postgres",
            ),
            (
                "postgres://u3k:p9f@ec2-192-0-2-1.compute-1.amazonaws.com:5432/d8n?ssl=true",
                "u3k:p9f ec2-192-0-2-1.compute-1.amazonaws.com:5432/d8n",
            ),
        ] {
            assert_eq!(summarize_settings(url, &[]), Ok((expected.into(), true)));
        }
    }

    #[test]
    fn the_url_takes_precedence_over_environment_variables() {
        let variables = [
            ("PGHOST", "h"),
            ("PGPORT", "1"),
            ("PGUSER", "u"),
            ("PGPASSWORD", "p"),
        ];
        for (url, expected) in [
            ("postgres://", "u:p h:1/u"),
            ("postgres://a:b?#:@/d", "a:b?#: h:1/d"),
            ("postgres://x/d?user=a@b&password=c+d&", "a@b:c+d x:1/d"),
            ("postgres://[::1]:2,y/d", "u:p ::1:2,y:5432/d"),
            ("postgres://x:2/d?host=y,z&dbname=e", "u:p y:2,z:2/e"),
            ("postgres://%2Frun%2Fpg/d", "u:p /run/pg:1/d"),
            ("postgres://x/d?hostaddr=192.0.2.1", "u:p 192.0.2.1:1/d"),
        ] {
            assert_eq!(
                summarize_settings(url, &variables),
                Ok((expected.into(), false)),
                "{url}"
            );
        }
    }

    #[test]
    fn an_invalid_url_is_rejected_without_revealing_the_password() {
        for (url, expected_message) in [
            ("postgres://u:hunter@2@h/d", "an @ after its host begins"),
            ("postgres://u:hunter/2@h/d", "an @ after its host begins"),
            ("postgres://u:hunter%2@h/d", "a % that encodes no character"),
            (
                "postgres://u:hunter%00@h/d",
                "a % that encodes no character",
            ),
            ("postgres://u:hunter2/d", "port must be a whole number"),
            (
                "postgres://h/d?password=a&hunter=2",
                "parameter 2 of the URL",
            ),
            (
                "postgres://h/d?sslmode=hunter2",
                "sslmode must be one of disable,",
            ),
            (
                "postgres://h/d?sslpassword=hunter2",
                "sslpassword is not supported",
            ),
            (
                "postgres://h/d?gssencmode=require",
                "gssencmode must be one of",
            ),
            ("postgres://u:12/a?hunter=2@h/d", "parameter 1 of the URL"),
            ("postgres://u:a?hunter=2", "parameter 1 of the URL"),
            ("postgres://h/d?hunter2", "parameter 1 of the URL"),
            (
                "postgres://h/d?PASSWORD=hunter2",
                r#""PASSWORD" is not supported"#,
            ),
            (
                "postgres://u:hunter2@h/d?pgBouncer=true",
                r#""pgBouncer" is not supported; remove"#,
            ),
            (
                "postgres://h/d?schema=public&password=hunter2",
                r#""schema" is not supported"#,
            ),
            (
                "postgres://h/d&password=hunter2",
                "dbname appears to contain a password",
            ),
            (
                "postgres://h/d?user=u;Password=hunter2",
                "user appears to contain a password",
            ),
            (
                "postgres://h/d?sslcertmode=require",
                "sslcertmode must be one of disable, allow",
            ),
            (
                "postgres://h/d?sslnegotiation=direct",
                "needs sslmode=require",
            ),
            (
                "postgres://h/d?sslnegotiation=direct&sslmode=allow",
                "needs sslmode=require",
            ),
            ("postgres://a,b,c/d?port=1,2", "the same number of servers"),
            ("postgres://h/d?sslmode=verify-full", "needs sslrootcert"),
            (
                "postgres://h/d?sslmode=require&sslrootcert=system",
                "needs sslmode=verify-full",
            ),
        ] {
            let message = summarize_settings(url, &[("PGUSER", "u")]).unwrap_err();
            assert!(message.contains(expected_message), "{url}: {message}");
            assert!(!message.contains("hunter"), "{message}");
        }
    }
}
