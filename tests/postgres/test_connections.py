"""The client connects as libpq does. `can_connect` also runs psql, and asserts that both clients agree."""

import subprocess
import time
from pathlib import Path

import pytest
from helpers import (
    assert_fails,
    build_operation_options,
    get_database_name,
    run_failing,
    run_program,
    start_program,
    wait_for_exit,
)
from servers import PASSWORD, PgBouncer, Server, find_program, replace_port, reserve_port, run_sql, wait_until

from idempotency_check import Journal


def can_connect(url):
    checker_result = wait_for_exit(start_program("list", url))
    psql_result = subprocess.run([find_program("psql"), "-Xw", url, "-c", ""], capture_output=True, check=False)
    assert (checker_result[0] == 0) == (psql_result.returncode == 0), (checker_result, psql_result.stderr)
    return checker_result[0] == 0


def assert_handshake_fails(url, tls_error):
    output = run_failing("list", url)
    assert "[handshake-failed]" in output
    assert tls_error.lower() in output.lower()


def assert_settings_are_invalid(url, parameter):
    output = run_failing("list", url)
    assert "[invalid-connection-settings]" in output
    assert parameter in output


def write_private_file(name, text):
    Path(name).write_text(text)
    Path(name).chmod(0o600)


def run_openssl(arguments):
    subprocess.run(["openssl", *arguments.split()], check=True, capture_output=True)


def create_certificate(name, subject, signer=None, extensions=None, days=2):
    """Writes `name`.crt and `name`.key. With a `signer` and no `extensions`, the certificate is X.509 version 1."""
    request_options = (
        f"req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={subject} -keyout {name}.key"
    )
    if signer is None:
        return run_openssl(f"{request_options} -x509 -days {days} -out {name}.crt")
    run_openssl(f"{request_options} -out request")
    Path("extensions").write_text(extensions or "")
    signing_options = f"-CA {signer}.crt -CAkey {signer}.key {'-extfile extensions' if extensions else ''}"
    return run_openssl(f"x509 -req -in request -days {days} {signing_options} -out {name}.crt")


@pytest.fixture(scope="module")
def scram_server(template_cluster):
    with Server(copy_of=template_cluster) as server:
        run_sql(server.url, f"set password_encryption = 'scram-sha-256'; alter role postgres password '{PASSWORD}'")
        run_program("init", server.url)
        yield server


@pytest.fixture
def restart_with_tls(scram_server):
    def restart(certificate_name, hba_rule="host all all 127.0.0.1/32 scram-sha-256", **settings):
        """Restarts the server, without TLS if `certificate_name` is None. Returns a URL that ends in `host=`."""
        files = {
            "ssl_cert_file": f"{certificate_name}.crt",
            "ssl_key_file": f"{certificate_name}.key",
            "ssl_ca_file": "ca.crt",
        }
        files = {
            setting: scram_server.write_file(file, Path(file).read_text())
            for setting, file in files.items()
            if certificate_name
        }
        settings = {"ssl": bool(certificate_name), "ssl_max_protocol_version": "", **files, **settings}
        scram_server.restart(hba_file=scram_server.write_file("hba", hba_rule), **settings)
        return f"postgresql://postgres:{PASSWORD}@/postgres?hostaddr=127.0.0.1&port={scram_server.port}&host="

    create_certificate("ca", "authority")
    return restart


@pytest.mark.parametrize("version", ["TLSv1.2", "TLSv1.3"])
def test_verify_full_needs_the_right_name_and_authority(restart_with_tls, version):
    create_certificate("other", "other-authority")
    create_certificate("db", "common.test", "ca", "subjectAltName=DNS:db.test")
    url = restart_with_tls("db", ssl_max_protocol_version=version)
    assert can_connect(f"{url}db.test&sslmode=verify-full&sslrootcert=ca.crt&channel_binding=require")
    assert_handshake_fails(f"{url}wrong.test&sslmode=verify-full&sslrootcert=ca.crt", "not valid for name")
    assert not can_connect(f"{url}common.test&sslmode=verify-full&sslrootcert=ca.crt")
    assert can_connect(f"{url}wrong.test&sslmode=verify-ca&sslrootcert=ca.crt")
    for mode in "require", "verify-ca", "verify-full":
        for host in "db.test", "wrong.test":
            assert not can_connect(f"{url}{host}&sslmode={mode}&sslrootcert=other.crt")
    assert not can_connect(f"{url}db.test&sslmode=verify-full")
    assert can_connect(f"{url}db.test&sslmode=require&ssl_min_protocol_version=TLSv1.3") == (version == "TLSv1.3")


def test_sslrootcert_system_uses_the_system_trust_store(restart_with_tls, monkeypatch):
    create_certificate("db", "db.test", "ca", "subjectAltName=DNS:db.test")
    url = restart_with_tls("db")
    assert_handshake_fails(f"{url}db.test&sslrootcert=system", "UnknownIssuer")
    monkeypatch.setenv("SSL_CERT_FILE", "ca.crt")
    run_program("list", f"{url}db.test&sslrootcert=system")
    run_failing("list", f"{url}wrong.test&sslrootcert=system")


def test_a_self_signed_certificate_is_verified_only_if_a_root_certificate_is_set(restart_with_tls):
    create_certificate("db", "db.test")
    url = restart_with_tls("db")
    assert can_connect(f"{url}wrong.test&sslmode=require")
    assert can_connect(f"{url}db.test&sslmode=verify-full&sslrootcert=db.crt")
    assert not can_connect(f"{url}wrong.test&sslmode=verify-full&sslrootcert=db.crt")
    Path(".postgresql").mkdir()
    Path("ca.crt").rename(".postgresql/root.crt")
    assert_handshake_fails(f"{url}db.test&sslmode=require", "certificate")


def test_a_version_1_certificate_is_accepted_and_an_expired_one_is_rejected(restart_with_tls):
    create_certificate("old", "db.test", "ca")
    assert can_connect(f"{restart_with_tls('old')}db.test&sslmode=require")
    create_certificate("expired", "db.test", "ca", "subjectAltName=DNS:db.test", days=0)
    creation_time = time.monotonic()
    url = restart_with_tls("expired")
    wait_until(lambda: time.monotonic() > creation_time + 1.1)
    for root in "ca", "expired":
        assert_handshake_fails(f"{url}db.test&sslmode=verify-ca&sslrootcert={root}.crt", "expired")


def test_a_revoked_certificate_is_rejected(restart_with_tls):
    create_certificate("db", "db.test", "ca", "subjectAltName=DNS:db.test")
    url = f"{restart_with_tls('db')}wrong.test&sslmode=verify-ca&sslrootcert=ca.crt&sslcrl=list.crl"
    Path("index").touch()
    Path("number").write_text("01")
    Path("ca.conf").write_text("[ca]\ndefault_ca=test\n[test]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256")
    ca_options = "ca -config ca.conf -cert ca.crt -keyfile ca.key"
    run_openssl(f"{ca_options} -gencrl -crldays 1 -out list.crl")
    assert can_connect(url)
    run_openssl(f"{ca_options} -revoke db.crt")
    run_openssl(f"{ca_options} -gencrl -crldays 1 -out list.crl")
    assert not can_connect(url)


def test_a_client_certificate_authenticates_the_client(restart_with_tls):
    create_certificate("db", "db.test")
    create_certificate("client", "postgres", "ca", "extendedKeyUsage=clientAuth")
    url = f"{restart_with_tls('db', 'hostssl all all 127.0.0.1/32 cert')}db.test&sslmode=require"
    assert can_connect(f"{url}&sslcert=client.crt&sslkey=client.key")
    assert not can_connect(url)
    run_failing("list", f"{url}&sslcert=client.crt&sslkey=client.key&sslcertmode=disable")


@pytest.mark.parametrize(
    ("certificate_name", "connection_type", "expected_modes"),
    [
        (None, "host", ["disable", "allow", "prefer"]),
        ("db", "hostnossl", ["disable", "allow", "prefer"]),
        ("db", "hostssl", ["allow", "prefer", "require"]),
    ],
)
def test_each_sslmode_without_verification_connects_like_psql(
    restart_with_tls, certificate_name, connection_type, expected_modes
):
    create_certificate("db", "db.test")
    url = restart_with_tls(certificate_name, f"{connection_type} all all 127.0.0.1/32 scram-sha-256")
    modes = ["disable", "allow", "prefer", "require"]
    assert [mode for mode in modes if can_connect(f"{url}db.test&sslmode={mode}")] == expected_modes


def test_environment_variables_and_the_password_file_supply_settings(server, url, monkeypatch):
    name = get_database_name(url)
    for variable, value in {
        "PGHOST": "localhost",
        "PGPORT": server.port,
        "PGUSER": "postgres",
        "PGDATABASE": name,
    }.items():
        monkeypatch.setenv(variable, str(value))
    assert not can_connect("postgres://")
    write_private_file(
        ".pgpass", f"# comment\r\nlocalhost:1:*:*:wrong\r\nlocalhost:{server.port}:{name}:postgres:{PASSWORD}\r\n"
    )
    run_program("list", "postgres://")
    monkeypatch.setenv("PGPASSFILE", ".pgpass")
    assert can_connect("postgres://")
    Path(".pgpass").chmod(0o644)
    assert not can_connect("postgres://")
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert can_connect("postgres://")
    assert not can_connect("postgres://postgres:wrong@")
    assert can_connect(f"postgres://127.0.0.1:{reserve_port()},localhost:{server.port}")
    assert can_connect(f"postgres://?host={server.directory}")
    monkeypatch.setenv("PGSSLMODE", "require")
    assert not can_connect("postgres://")


def test_a_service_file_overrides_environment_variables(server, url, monkeypatch):
    settings = f"host=127.0.0.1\nport={server.port}\n# comment\nuser=postgres\npassword={PASSWORD}"
    write_private_file("services", f"[other]\nuser=nobody\n\n[shop]\n{settings}\n[last]\ndbname=none\n")
    monkeypatch.setenv("PGSERVICEFILE", "services")
    monkeypatch.setenv("PGHOST", str(server.directory))
    monkeypatch.setenv("PGPORT", str(server.port))
    monkeypatch.setenv("PGUSER", "nobody")
    assert can_connect(f"postgres:///{get_database_name(url)}?service=shop")
    assert not can_connect("postgres://?service=unknown")


def test_a_password_may_contain_reserved_and_non_ascii_characters(url):
    name = get_database_name(url)
    run_sql(url, f"create role {name} superuser login password 'a@/:?#&%é +'")
    assert can_connect(url.replace(f"postgres:{PASSWORD}", f"{name}:a%40%2F:?#&%25é%20+"))


@pytest.mark.parametrize(
    "url_template",
    ["{url}?PASSWORD={secret}", "{url}&password={secret}", "{url};Password={secret}", "{url}?options=pwd={secret}"],
)
def test_a_misplaced_password_reaches_neither_a_message_nor_the_server(server, url, url_template):
    message = run_failing("list", url_template.format(url=url, secret="misplaced"))
    assert "misplaced" not in message + (server.directory / "log").read_text()


def test_the_error_names_an_unsupported_parameter(url):
    assert_settings_are_invalid(f"{url}?schema=public", '"schema"')


def test_direct_tls_never_falls_back_to_plain_text(url):
    assert_settings_are_invalid(f"{url}?sslnegotiation=direct", "sslmode=require")


def test_a_warning_at_login_or_from_a_trigger_does_not_fail_a_commit(url):
    # The database's default text search configuration is dropped, so each login gets a warning.
    run_sql(
        url,
        f"""
        create text search configuration gone (copy = english);
        alter database {get_database_name(url)} set default_text_search_config = 'public.gone';
        drop text search configuration gone;
        create function audit() returns trigger language plpgsql as $$begin raise warning 'seen'; return new; end$$;
        create trigger audit before insert on idempotency_check.records for each row execute function audit()
    """,
    )
    assert (
        b"WARNING"
        in subprocess.run([find_program("psql"), "-X", url, "-c", ""], capture_output=True, check=True).stderr
    )
    run_program("claim", *build_operation_options("pay"), url, "--lock-timeout", 10)
    assert Journal(url, lock_timeout=10).guard("other", succeeded=True)(lambda: "paid")() == "paid"


def test_a_pooled_session_that_another_client_left_read_only_accepts_writes(server, url):
    with PgBouncer(server, pool_size=1) as bouncer:
        pooled_url = replace_port(url, bouncer.port)

        @Journal(pooled_url).guard("pay", succeeded=True)
        def pay() -> str:
            run_sql(pooled_url, "set default_transaction_read_only = on")
            return "pay_81"

        pay()
        assert Journal(url).history("pay")[-1]["receipt"] == "pay_81"
        run_program("claim", *build_operation_options("new"), pooled_url)
        run_program("repair", pooled_url, "--nothing-was-lost")
        assert run_sql(pooled_url, "show default_transaction_read_only") == "on"


def test_a_database_that_is_configured_as_read_only_rejects_writes(url):
    Journal(url).guard("done", succeeded=True)(lambda: "pay_81")()
    run_sql(url, f"alter database {get_database_name(url)} set default_transaction_read_only = on")
    assert_fails("database-read-only", "claim", *build_operation_options("new"), url)
    assert "pay_81" in run_program("claim", *build_operation_options("done"), url, exit_code=10)


def test_init_rejects_a_database_that_is_not_utf8(server):
    assert_fails("database-not-utf8", "init", server.create_database("encoding LATIN1 template template0"))
