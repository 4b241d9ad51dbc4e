"""Running scripts in their own interpreters."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import fastelm

PACKAGE = Path(fastelm.__file__).parent
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and file modes")


def start_script(code, import_path=PACKAGE.parent, *options, **variables):
    """An empty value unsets an environment variable."""
    environment = {name: value for name, value in (os.environ | variables).items() if value}
    environment["PYTHONPATH"] = str(import_path)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-P", *options, "-c", code], env=environment, **pipes)


def wait_for_output(process):
    output, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    return output.split()


def run_script(code, *arguments, **variables):
    return wait_for_output(start_script(code, *arguments, **variables))
