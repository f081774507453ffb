"""Runs Python code in a new interpreter."""

import os
import subprocess
import sys


def run_python(code, *arguments, cwd=None, **environment):
    command = [sys.executable, "-c", code, *arguments]
    process = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()
