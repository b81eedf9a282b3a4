import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.client_commands import closed_endpoint, looptally, managed, project  # noqa: F401
from tests.support.server import free_ports


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    """The only folder on PATH, so that no test reaches the machine's own service manager."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder))
    return folder


@pytest.fixture
def manager(programs):
    """Put the stand-in on PATH under every manager's name. Return a function that lists the calls it got."""
    script = Path(__file__).with_name("stand_in_manager.py").read_text()
    for name in ("systemctl", "launchctl", "schtasks"):
        (programs / name).write_text(f"#!{sys.executable} -S\n{script}")
        (programs / name).chmod(0o755)
    yield lambda: [json.loads(line) for line in (programs / "calls").read_text().splitlines()]
    with suppress(OSError):
        os.kill(int((programs / "pid").read_text()), signal.SIGKILL)


@pytest.fixture
def ports():
    return free_ports()


@pytest.fixture
def set_up(looptally, ports):  # noqa: F811
    def run(*options, typed="", code=0):
        result = looptally("setup", "--http-port", ports[0], "--grpc-port", ports[1], *options, typed=typed)
        assert result.code == code, result.out + result.err
        return result

    return run
