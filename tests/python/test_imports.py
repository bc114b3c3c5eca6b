"""A child that is forked during an import hangs on that module's lock, so no call may import a module."""

import ast
import subprocess
from pathlib import Path

from helpers import build_python_command

import idempotency_check

FORK_DURING_WARNING = """
import signal

class SlowFinder:
    def find_spec(self, name, path, target=None):
        if os.getpid() == parent_pid:
            may_fork.set()
            has_forked.wait()

def warn_of_failure(invoice):
    journal.guard("pay-{invoice}", succeeded=True)(lambda invoice: {"ok": False})(invoice)
    may_fork.set()

parent_pid, may_fork, has_forked = os.getpid(), threading.Event(), threading.Event()
sys.meta_path.insert(0, SlowFinder())
threading.Thread(target=warn_of_failure, args=[1]).start()
may_fork.wait()
if os.fork() == 0:
    signal.alarm(30)
    warn_of_failure(2)
    os._exit(0)
has_forked.set()
print(os.wait()[1])
"""


def test_a_child_that_is_forked_during_the_first_warning_does_not_hang(journal):
    assert subprocess.check_output(build_python_command(FORK_DURING_WARNING), timeout=120) == b"0\n"
    assert [row["status"] for row in journal.operations()] == ["unknown"] * 2


def test_no_function_has_an_import_statement():
    paths = list(Path(idempotency_check.__file__).parent.glob("*.py"))
    lazy_imports = [
        f"{path.name}:{node.lineno}"
        for path in paths
        for function in ast.walk(ast.parse(path.read_text()))
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert paths and lazy_imports == []
