"""The files in deploy/, by each format's own schema."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paths import ROOT

BIN = Path(sys.executable).parent


@pytest.mark.parametrize(
    ("pattern", "validator"),
    [
        ("deploy/*/compose.yaml", "check-jsonschema --builtin-schema vendor.compose-spec"),
        ("deploy/kubernetes/*.yaml", "kubernetes-validate --strict"),
        (".github/workflows/*.yml", "check-jsonschema --builtin-schema vendor.github-workflows"),
    ],
)
def test_the_files_are_valid(pattern, validator):
    program, *options = validator.split()
    files = sorted(ROOT.glob(pattern))
    assert files
    done = subprocess.run([BIN / program, *options, *files], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
