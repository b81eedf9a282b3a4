"""Runs a Python module in new network, mount and PID namespaces, with an empty environment.

A client can reach nothing but that module's own servers there, and no process outlives it.
"""

import os
import subprocess
import sys
import tempfile

from looptally.claude_code.settings import MANAGED_FOLDER
from tests.support.namespaces import bring_loopback_up, isolated
from tests.support.paths import ROOT

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_INSIDE = "REAL_CLIENT_IS_ISOLATED"
_TIMEOUT_SECONDS = 300


def is_inside():
    return _INSIDE in os.environ


def run_inside(module, *arguments):
    """Return the ended process, with all that it printed as `stdout`. Only variables named TESTED_* are passed in."""
    tested = {name: value for name, value in os.environ.items() if name.startswith("TESTED_")}
    with tempfile.TemporaryDirectory() as home:
        return subprocess.run(
            isolated(sys.executable, "-m", module, *arguments),
            cwd=ROOT,
            env={"PATH": SYSTEM_PATH, "HOME": home, "LANG": "C.UTF-8", _INSIDE: "1", **tested},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=_TIMEOUT_SECONDS,
        )


def prepare_namespaces():
    """Bring loopback up, and hide the machine's managed settings. It fails outside the namespaces."""
    bring_loopback_up()
    if MANAGED_FOLDER.exists():
        mount_empty(MANAGED_FOLDER)


def mount_empty(folder):
    assert is_inside()
    subprocess.run(["mount", "-t", "tmpfs", "empty", folder], check=True)
