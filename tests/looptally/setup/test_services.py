"""The service, under a stand-in for each manager. tests/system/deploy/try_service.py runs it under the real systemd."""

import json
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.request import urlopen
from xml.etree import ElementTree

import pytest

from looptally.cli import doctor
from looptally.setup import plan
from looptally.setup.services import LaunchdService, ScheduledTask, SystemdService
from tests.support.server import COMMAND, eventually
from tests.support.transcripts import TranscriptFile, response, user

pytestmark = pytest.mark.posix


def is_ready(port):
    with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/readyz", timeout=5):
        return True
    return False


@pytest.fixture
def use(monkeypatch):
    def choose(kind):
        for module in (plan, doctor):
            monkeypatch.setattr(module, "local_service", kind)
        return kind()

    return choose


@pytest.mark.parametrize("kind", [SystemdService, LaunchdService])
def test_the_service_follows_transcripts_with_the_remembered_choices(
    kind, use, manager, set_up, looptally, claude, ports, monkeypatch
):
    def served():
        with urlopen(f"http://127.0.0.1:{ports[0]}/api/v1/usage?project=shop", timeout=30) as reply:
            return json.load(reply)["totals"]["requests"]

    service = use(kind)
    assert "Running." in set_up("--yes").out
    TranscriptFile(claude).add(user(), response(1))
    eventually(lambda: served() == 1, 60)
    assert f"service ({service.file}) is running looptally" in looptally("doctor").out
    monkeypatch.setattr(doctor, "own_version", lambda: "99.0.0")
    assert "but 99.0.0 is installed.\n         Run `looptally setup`" in looptally("doctor").out

    assert looptally("setup", "--undo", "--yes").code == 0
    assert not service.file.exists()
    assert not service.is_running()


def test_a_refusal_is_told_the_rest_is_done_and_no_service_takes_it_back(use, manager, programs, set_up, looptally):
    service = use(SystemdService)
    (programs / "refuse").touch()
    result = set_up("--yes", code=1)
    assert "Failed: `systemctl --user enable looptally.service` failed: Access denied" in result.out
    assert "Connected." in result.out
    assert f"problem  The systemd service ({service.file}) is not running." in looptally("doctor").out

    set_up("--yes", "--no-service")
    assert "Left out." in set_up("--yes").out
    assert not service.file.exists()


def test_a_service_that_never_answers_is_a_failure(use, manager, set_up, monkeypatch):
    monkeypatch.setattr(type(use(SystemdService)), "restart", lambda self: None)
    monkeypatch.setattr(plan, "service_step", partial(plan.service_step, ready_seconds=0.1))
    assert "does not answer at http://127.0.0.1:" in set_up("--yes", code=1).out


def test_a_receiver_that_runs_in_a_terminal_keeps_its_ports(use, manager, looptally, server, monkeypatch):
    monkeypatch.setattr(type(use(SystemdService)), "restart", lambda self: None)
    result = looptally("setup", "--yes", "--http-port", server.http_port, "--grpc-port", server.grpc_port)
    assert (result.code, "Stop the `looptally serve` that you started" in result.out) == (0, True)


def test_a_unit_of_the_users_own_is_left_alone(use, manager, set_up, looptally):
    unit = use(SystemdService).file
    unit.parent.mkdir(parents=True)
    unit.write_text("[Service]\nExecStart=%h/.local/bin/looptally serve\n")
    before = unit.read_bytes()
    assert "is your own, and it stays" in set_up("--yes").out
    looptally("setup", "--undo", "--yes")
    assert unit.read_bytes() == before


def test_the_receiver_runs_with_no_output_streams_as_under_pythonw(ports):
    command = [*COMMAND, "serve", "--history", "--http-port", str(ports[0]), "--grpc-port", str(ports[1])]
    with subprocess.Popen(["/bin/sh", "-c", 'exec "$@" >&- 2>&-', "sh", *command]) as receiver:
        try:
            eventually(lambda: is_ready(ports[0]), 60)
        finally:
            receiver.terminate()
    assert receiver.returncode == 0


def test_a_unit_takes_no_path_for_syntax():
    unit = SystemdService().definition(['a "b"\n%h ${HOME} \\'], Path("/a $b/50%.toml"))
    assert ' "a \\x22b\\x22\\x0a%%h $${HOME} \\x5c"\n' in unit
    assert '\nEnvironment="LOOPTALLY_CONFIG=/a $b/50%%.toml"\n' in unit


def test_a_scheduled_task_starts_at_this_users_login_with_no_window_and_no_time_limit(manager, monkeypatch):
    monkeypatch.setenv("USERDOMAIN", "R&D")
    monkeypatch.setenv("LOGNAME", "me")
    service = ScheduledTask()
    service.install(["serve", "--claude-dir", r"C:\a & b\.claude"], Path("config.toml"))
    task = ElementTree.parse(service.file)

    assert service.is_installed()
    assert task.findtext(".//{*}LogonTrigger/{*}UserId") == r"R&D\me"
    assert task.findtext(".//{*}Command").endswith("pythonw.exe")
    assert task.findtext(".//{*}Arguments") == r'-P -m looptally serve --claude-dir "C:\a & b\.claude"'
    assert task.findtext(".//{*}ExecutionTimeLimit") == "PT0S"
    assert task.findtext(".//{*}Priority") == "5"
    service.remove()
    assert not service.file.exists()
    assert [call[0] for call in manager()] == ["/End", "/Create", "/Run", "/Query", "/End", "/Delete"]
