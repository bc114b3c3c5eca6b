"""Runs a script in a forked process, as `python SCRIPT ARGUMENT... > OUTPUT` would."""

import os
import runpy
import sys
from contextlib import redirect_stdout


def run_script(command, environment, output_path):
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = command
    sys.path[:0] = environment["PYTHONPATH"].split(os.pathsep)
    with open(output_path, "w", buffering=1) as file, redirect_stdout(file):
        runpy.run_path(command[0], run_name="__main__")
