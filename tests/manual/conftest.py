import os
import shutil
import tempfile

import pytest
from support import POSTGRES_USER, PROJECT, run_postgres_program, start_postgres


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Runs every test in an empty directory, with the release binaries on PATH."""
    target_directory = PROJECT / os.environ.get("CARGO_TARGET_DIR", "target")
    monkeypatch.setenv("PATH", str(target_directory / "release"), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def send_invoice(tmp_path):
    """The script that the manual's examples guard."""
    script = tmp_path / "send-invoice"
    script.write_text("""#!/bin/sh\necho sent >> effects; echo '{"id": "msg_81", "status": "sent"}'\n""")
    script.chmod(0o700)
    return script


@pytest.fixture(scope="module")
def postgres():
    """The libpq variables of a test server, which listens on a socket in a temporary directory."""
    with tempfile.TemporaryDirectory() as directory:
        if POSTGRES_USER:
            shutil.chown(directory, POSTGRES_USER)
        run_postgres_program("initdb", "--no-sync", "--auth=trust", "--username=shop", f"{directory}/data")
        with start_postgres(f"{directory}/data", 5432):
            yield {"PGHOST": directory, "PGPORT": "5432", "PGUSER": "shop", "PGDATABASE": "postgres"}
