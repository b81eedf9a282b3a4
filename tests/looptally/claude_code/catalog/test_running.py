import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from looptally.claude_code.running import running_sessions
from tests.support.client_commands import write_json

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a process's start in ticks")


@pytest.fixture
def process():
    with subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as child:
        yield child


def is_running(claude, process, started=0.0, **fields):
    record = {"pid": process.pid, "sessionId": "s1", "startedAt": int((time.time() + started) * 1000)}
    write_json(claude / "sessions" / f"{process.pid}.json", record | fields)
    return list(running_sessions(claude).values()) == ["s1"]


def test_a_session_runs_until_its_process_is_gone(claude, process):
    assert is_running(claude, process)
    process.kill()
    while psutil.Process(process.pid).status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.01)
    assert not is_running(claude, process)
    process.wait()
    assert not is_running(claude, process)


@pytest.mark.parametrize("started", [-30, 3600])
def test_a_pid_that_another_process_has_is_not_the_session(claude, process, started):
    assert not is_running(claude, process, started)


@on_linux
def test_the_start_in_ticks_decides_where_the_record_has_it(claude, process):
    ticks = int(Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[19])
    assert is_running(claude, process, started=-3600, procStart=str(ticks))
    assert not is_running(claude, process, procStart=str(ticks - 1))


def test_bad_records_are_passed_over(claude, process):
    for number, record in enumerate(
        [[], {"pid": "x"}, {"pid": -1, "sessionId": "a"}, {"pid": 10**18, "sessionId": "b"}]
    ):
        write_json(claude / "sessions" / f"bad{number}.json", record)
    (claude / "sessions" / "cut.json").write_text('{"pid": ')
    assert is_running(claude, process)
