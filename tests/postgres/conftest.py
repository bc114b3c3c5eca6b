import os

import pytest
from helpers import run_program
from servers import Server

from idempotency_check import _action


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    """Removes PG* variables and the user's HOME, so that no local setting directs a test to another server."""
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def reset_guard_registry(monkeypatch):
    """Tests in different files guard functions with the same name and id template, which is otherwise an error."""
    monkeypatch.setattr(_action, "_source_file_by_action", {})


@pytest.fixture(scope="session")
def template_cluster():
    """A stopped cluster for `copy_of`. Copying it is much faster than `initdb`."""
    with Server() as running_server:
        running_server.stop("fast")
        yield running_server


@pytest.fixture(scope="session")
def server(template_cluster):
    """A server that tests share. A test that stops or reconfigures its server must use `private_server`."""
    with Server(copy_of=template_cluster) as running_server:
        yield running_server


@pytest.fixture
def private_server(template_cluster):
    with Server(copy_of=template_cluster) as running_server:
        run_program("init", running_server.url)
        yield running_server


@pytest.fixture
def url(server):
    """The URL of an empty journal on the shared server."""
    database_url = server.create_database()
    run_program("init", database_url)
    return database_url
