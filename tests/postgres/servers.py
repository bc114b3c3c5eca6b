"""PostgreSQL and PgBouncer servers for tests and benchmarks, each with a temporary directory and a reserved port.

As a script, this file starts a server and runs a command with the server's URL in IDEMPOTENCY_TEST_POSTGRES:

    python3 tests/postgres/servers.py cargo test --features postgres
"""

from __future__ import annotations

import contextlib
import itertools
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing_extensions import Self


PASSWORD = "hunter2-secret"
# Neither PostgreSQL nor PgBouncer runs as root.
SERVER_USER = "postgres" if os.geteuid() == 0 else None
TMPFS_DIRECTORY = "/dev/shm"
_database_numbers = itertools.count(1)
_port_reservations: list[socket.socket] = []


def find_program(name: str) -> str:
    """Returns the path of `name`. Debian installs the server's programs outside PATH."""
    debian_directories = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, debian_directories), "/usr/sbin"]))
    if path is None:
        raise SystemExit(f"{name} is not installed; `.ci/run postgres` installs it")
    return path


def reserve_port() -> int:
    """Returns a free TCP port below the ephemeral range, so that no client takes it while a server restarts.

    This process stays bound to the UDP port of the same number, so that no other test process picks the port.
    """
    while True:
        port = random.SystemRandom().randrange(20000, 30000)
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            with socket.socket() as probe:
                for endpoint in reservation, probe:
                    endpoint.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
        else:
            _port_reservations.append(reservation)
            return port


def wait_until(condition: Callable[[], object], interval_seconds: float = 0.02) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the condition was still false after 120 s")
        time.sleep(interval_seconds)


def run_sql(url: str, statements: str) -> str:
    command = [find_program("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", url]
    return subprocess.run(command, input=statements, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


@contextlib.contextmanager
def hold_transaction(url: str, statements: str, final_statement: str = "rollback") -> Iterator[None]:
    """Runs `statements` in an open transaction of another client, which holds their locks until the block exits."""
    command = [find_program("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", "-o", os.devnull, url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:
        assert client.stdin and client.stdout
        print(f"begin; {statements};\n\\echo ready", file=client.stdin, flush=True)
        assert client.stdout.readline() == "ready\n"
        yield
        print(f"{final_statement};", file=client.stdin, flush=True)


def build_multi_host_url(url: str, *port_options: int) -> str:
    """Returns a URL for the database of `url` that connects to whichever of `ports` is the primary."""
    hosts = ",".join(f"127.0.0.1:{port}" for port in port_options)
    return f"{url.split('@')[0]}@{hosts}/{url.rsplit('/', 1)[1]}?target_session_attrs=primary"


def replace_port(url: str, port: int) -> str:
    url_before_port, port_and_path = url.rsplit(":", 1)
    return f"{url_before_port}:{port}/{port_and_path.split('/', 1)[1]}"


class Service:
    def __init__(self, on_disk: bool = False) -> None:
        # tmpfs is preferred, because a database has hundreds of files, which are slow to sync and to remove.
        use_tmpfs = not on_disk and os.path.isdir(TMPFS_DIRECTORY) and shutil.disk_usage(TMPFS_DIRECTORY).free > 2 << 30
        self.directory = Path(tempfile.mkdtemp(prefix="idempotency-", dir=TMPFS_DIRECTORY if use_tmpfs else None))
        self.port = reserve_port()
        self._chown_to_server_user(self.directory)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.directory)

    def stop(self) -> None:
        raise NotImplementedError

    def write_file(self, name: str, text: str) -> Path:
        path = self.directory / name
        path.write_text(text)
        path.chmod(0o600)
        self._chown_to_server_user(path)
        return path

    def _chown_to_server_user(self, path: Path) -> None:
        if SERVER_USER:
            shutil.chown(path, SERVER_USER)

    def _spawn(self, name: str, *arguments: object) -> subprocess.Popen[bytes]:
        command = [find_program(name), *map(str, arguments)]
        null_streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        return subprocess.Popen(command, user=SERVER_USER, cwd=self.directory, **null_streams)

    def _run(self, name: str, *arguments: object) -> None:
        if self._spawn(name, *arguments).wait():
            log = self.directory / "log"
            raise RuntimeError(f"{name} failed\n{log.read_text()[-2000:] if log.exists() else ''}")


class Server(Service):
    """A running cluster: a new one, a standby of `standby_of`, or a copy of the stopped cluster `copy_of`."""

    def __init__(
        self, standby_of: Server | None = None, copy_of: Server | None = None, on_disk: bool = False, **settings: object
    ) -> None:
        super().__init__(on_disk)
        self.data_directory = self.directory / "data"
        self.url = f"postgresql://postgres:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        if standby_of:
            self._run(
                "pg_basebackup", "-D", self.data_directory, "-d", standby_of.url, "-R", "--no-sync", "--checkpoint=fast"
            )
        elif copy_of:
            self._run("cp", "-Rp", copy_of.data_directory, self.data_directory)
        else:
            wal_options = [] if on_disk else ["--wal-segsize=1"]
            # SCRAM is slow in an unoptimized build, so only test_connections.py uses it.
            login_options = ["-U", "postgres", "-A", "password", "--pwfile", self.write_file("password", PASSWORD)]
            self._run(
                "initdb",
                "-D",
                self.data_directory,
                "-E",
                "UTF8",
                "--no-locale",
                "--no-sync",
                *login_options,
                *wal_options,
            )
        self.configure(port=self.port, listen_addresses="127.0.0.1", unix_socket_directories=self.directory)
        if not on_disk:
            self.configure(shared_buffers="16MB")
        self.configure(**{"max_connections": 300, **settings})
        self.start()

    def configure(self, **settings: object) -> None:
        """Appends `settings` to postgresql.conf. They take effect at the next start."""
        with (self.data_directory / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def start(self) -> None:
        self._run("pg_ctl", "-D", self.data_directory, "-l", self.directory / "log", "-t", 120, "start")

    def stop(self, mode: str = "immediate") -> None:
        if (self.data_directory / "postmaster.pid").exists():
            self._run("pg_ctl", "-D", self.data_directory, "-m", mode, "stop")

    def restart(self, mode: str = "fast", **settings: object) -> None:
        self.stop(mode)
        self.configure(**settings)
        self.start()

    def promote(self) -> None:
        self._run("pg_ctl", "-D", self.data_directory, "promote")

    def upgrade_from(self, old_server: Server) -> None:
        """Runs pg_upgrade, and takes over the data and the port of the stopped `old_server`."""
        self.stop("fast")
        bin_directory = Path(find_program("pg_ctl")).resolve().parent
        self.configure(hba_file=self.write_file("hba", "local all all trust\nhost all all 127.0.0.1/32 password"))
        old_server.configure(hba_file=self.directory / "hba")
        port_options = ["-p", old_server.port, "-P", self.port]
        self._run(
            "pg_upgrade",
            "-b",
            bin_directory,
            "-B",
            bin_directory,
            "-d",
            old_server.data_directory,
            "-D",
            self.data_directory,
            "-U",
            "postgres",
            *port_options,
        )
        self.port, self.url = old_server.port, old_server.url
        self.configure(port=old_server.port)
        self.start()

    def read_checkpoint_location(self) -> str:
        control_data = subprocess.check_output(
            [find_program("pg_controldata"), self.data_directory], text=True, env={"LC_ALL": "C"}
        )
        return control_data.split("Latest checkpoint location:")[1].split()[0]

    def create_database(self, options: str = "") -> str:
        """Returns the URL of a new, empty database."""
        name = f"shop{next(_database_numbers)}"
        run_sql(self.url, f"create database {name} {options}")
        return f"{self.url.rsplit('/', 1)[0]}/{name}"


class PgBouncer(Service):
    """A pooler in transaction mode, whose clients share `pool_size` server connections."""

    def __init__(self, server: Server, pool_size: int = 4) -> None:
        super().__init__()
        auth_file = self.write_file("users", f'"postgres" "{PASSWORD}"\n')
        settings = f"""
[databases]
* = host=127.0.0.1 port={server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {self.port}
unix_socket_dir =
auth_type = plain
auth_file = {auth_file}
pool_mode = transaction
default_pool_size = {pool_size}
max_client_conn = 500
logfile = {self.directory}/log
"""
        self.process = self._spawn("pgbouncer", "--quiet", self.write_file("pgbouncer.ini", settings))
        wait_until(self._is_listening)

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


if __name__ == "__main__":
    with Server() as server:
        exit_code = subprocess.call(sys.argv[1:], env={**os.environ, "IDEMPOTENCY_TEST_POSTGRES": server.url})
    sys.exit(exit_code)
