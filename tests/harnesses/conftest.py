import subprocess
from pathlib import Path

import harnesses
import pytest
from support import BINARY


@pytest.fixture(autouse=True)
def empty_journal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("effects").touch()
    subprocess.run([BINARY, "init", "receipts/"], check=True)


@pytest.fixture(params=harnesses.HARNESSES)
def harness(request):
    return request.param
