"""`looptally measure` around stand-ins for a client. tests/system/real_client has the real one."""

import json
import os
import select
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from tests.support import otlp
from tests.support.client_commands import managed, own_process, project, write_json  # noqa: F401
from tests.support.stores import totals

pytestmark = pytest.mark.posix

# It sends one request's event with the present time, as a client would.
SENDER = """
import os, sys, time, urllib.request
body = sys.argv[1].replace("NOW", str(time.time_ns())).encode()
url = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + "/v1/logs"
urllib.request.urlopen(urllib.request.Request(url, body, {"content-type": "application/json"}))
"""
# It loses its parent, then registers as a client does, and runs until a file says that it may end.
LINGERER = """
import json, os, pathlib, time
if not os.fork():
    os.closerange(0, 3)
    time.sleep(0.5)
    record = {"pid": os.getpid(), "sessionId": "0b6f3a52-7c1e-4d0a-9a41-5d2f8e6c1b90", "startedAt": time.time() * 1000}
    pathlib.Path(os.environ["CLAUDE_CONFIG_DIR"], "sessions", "1.json").write_text(json.dumps(record))
    deadline = time.monotonic() + 60
    while not os.path.exists("end") and time.monotonic() < deadline:
        time.sleep(0.05)
"""
# It notes each signal until its input ends.
LISTENER = """
import os, select, signal, sys
for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"):
    signal.signal(signal.Signals[name], lambda number, _: os.write(1, b"got %d\\n" % number))
print("ready", flush=True)
# Python runs no handler for a signal that comes just before a blocking read.
while not select.select([sys.stdin], [], [], 0.05)[0]:
    pass
sys.exit(5)
"""


def python(code, *arguments):
    return [sys.executable, "-c", code, *arguments]


def spending(usd, exit_code=0):
    values = {"model": "claude-opus-5", "request_id": f"req_{usd}", "cost_usd": usd} | otlp.USAGE
    values |= {"prompt.id": f"prompt-{usd}", "query_source": "sdk"}
    return python(
        f"{SENDER}sys.exit({exit_code})",
        json.dumps(otlp.logs(otlp.event("api_request", 0, **values) | {"timeUnixNano": "NOW"})),
    )


@pytest.fixture
def command(own_process, tmp_path, monkeypatch):  # noqa: F811
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    yield [*own_process, "measure"]
    assert list((tmp_path / "temporary").iterdir()) == []


@pytest.fixture
def measure(command):
    return lambda *arguments, **how: subprocess.run([*command, *arguments], capture_output=True, text=True, **how)


def test_input_output_arguments_and_the_exit_code_are_the_commands_own(measure):
    echo = python("import sys; print(sys.stdin.read(), sys.argv[1:]); sys.exit(3)", "--summary", "--", "-h", "$HOME")
    done = measure(*echo, input="typed")
    assert (done.returncode, done.stdout) == (3, "typed ['--summary', '--', '-h', '$HOME']\n")
    assert "No session was seen" in done.stderr


@pytest.mark.parametrize(("program", "code"), [("no-such-program", 127), ("/", 126)])
def test_a_command_that_cannot_start_ends_as_in_a_shell(measure, program, code):
    done = measure("--", program)
    assert done.returncode == code
    assert done.stderr.startswith(f"looptally: cannot start {program} (")
    assert "cost" not in done.stderr


def test_a_script_gets_no_process_token_since_its_clients_would_share_it(measure, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team.id=blue,agent_harness.source.instance.id=inherited")
    assert measure(*python("import os; print(os.environ['OTEL_RESOURCE_ATTRIBUTES'])")).stdout == "team.id=blue\n"


def test_the_most_frequent_failure_comes_first(measure):
    failed = {"model": "claude-opus-5", "prompt.id": "prompt-1", "query_source": "sdk"}
    events = [
        otlp.event("api_error", number, status_code=status, request_id=f"req_{number}", **failed)
        | {"timeUnixNano": "NOW"}
        for number, status in enumerate([400, 529, 500, 529, 500, 529])
    ]
    measure("--summary=summary.json", *python(SENDER, json.dumps(otlp.logs(*events))))
    failures = json.loads(Path("summary.json").read_text())["failures"]
    requests = [(each["reason"], each["count"]) for each in failures if each["kind"] == "request"]
    assert requests == [("HTTP 529", 3), ("HTTP 500", 2), ("HTTP 400", 1)]


def test_each_run_counts_alone_and_adds_to_the_summary_and_to_the_store(measure, any_db):
    Path("summary.md").write_text("An earlier step")
    for usd in (1.25, 2.5):
        assert (
            f"Claude Code cost ${usd:.2f}\n" in measure("--summary=summary.md", "--db", any_db, *spending(usd)).stderr
        )

    headings = [line for line in Path("summary.md").read_text().splitlines() if line.startswith(("An", "### "))]
    assert headings == ["An earlier step", r"### Claude Code cost \$1.25", r"### Claude Code cost \$2.50"]
    assert float(totals(any_db)["cost"]["usd"]) == 3.75


def test_json_replaces_its_file_and_the_usual_store_is_left_alone(measure, db, monkeypatch):
    monkeypatch.setenv("LOOPTALLY_DB", str(db))
    path = write_json(Path("out/cost.JSON"), {"earlier": True})
    measure("--summary", path, *spending(1.25))

    summary = json.loads(path.read_text())
    assert (float(summary["totals"]["cost"]["usd"]), summary["sessions"]) == (1.25, [otlp.SESSION])
    assert not db.exists()


def test_a_summary_or_store_that_cannot_be_written_is_no_gate_and_loses_no_record(measure, home):
    Path("file").write_text("not a store" * 100)
    done = measure("--summary", "file/summary.md", "--db", "file", *spending(1.25))
    assert done.returncode == 0
    assert "Claude Code cost $1.25" in done.stderr
    assert "warning: file/summary.md was not written" in done.stderr
    assert "warning: the records were not added to --db" in done.stderr
    (spare,) = home.rglob("measured.db")
    assert str(spare) in done.stderr
    assert float(totals(spare)["cost"]["usd"]) == 1.25


def test_with_no_room_for_its_store_it_still_runs_the_command(measure):
    import resource

    def allow_only_tiny_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = measure(*python("print('ran'); exit(3)"), preexec_fn=allow_only_tiny_files, env=environment)
    assert (done.returncode, done.stdout) == (3, "ran\n")
    assert "warning: the command is not measured" in done.stderr


def test_a_refused_export_marks_the_total(measure):
    measure("--summary", "summary.json", *python(SENDER, "{"))
    assert json.loads(Path("summary.json").read_text())["missing"] == {"refused_exports": 1}


def test_a_process_that_may_yet_start_a_client_marks_the_total(measure):
    measure("--summary", "summary.json", "/bin/sh", "-c", "/bin/sleep 60 >/dev/null 2>&1 & echo $! > pid")
    os.kill(int(Path("pid").read_text()), signal.SIGKILL)

    summary = json.loads(Path("summary.json").read_text())
    assert (summary["totals"]["bound"], summary["missing"]) == ("lower", {"running_processes": 1})


def test_a_turn_that_stops_between_two_exports_marks_the_total(measure):
    done = measure(*spending(1.25, exit_code=137))
    assert "Claude Code cost ≥$1.25\n" in done.stderr
    assert "1 turn with no end seen" in done.stderr


def test_a_client_that_outlives_the_command_marks_the_total(measure, claude):
    (claude / "sessions").mkdir(parents=True)
    measure("--summary", "summary.json", *python(LINGERER))
    Path("end").touch()

    summary = json.loads(Path("summary.json").read_text())
    assert (summary["totals"]["bound"], summary["missing"]) == ("lower", {"silent_sessions": 1, "running_clients": 1})


def test_signals_reach_the_command_which_decides_when_to_end(command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A test runner in the background may have had some of them ignored.
    reset = ["/usr/bin/env", "--default-signal"] if sys.platform == "linux" else []
    with subprocess.Popen([*reset, *command, *python(LISTENER)], start_new_session=True, **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
            process.send_signal(number)
            assert process.stdout.readline() == f"got {number.value}\n"
        assert "exit code 5" in process.communicate()[1]
    assert process.returncode == 5


def test_a_signal_that_was_ignored_stays_so(measure):
    asking = python("import signal; print(signal.getsignal(signal.SIGHUP) is signal.SIG_IGN)")
    assert measure(*asking, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)).stdout == "True\n"


def test_an_interrupt_in_a_terminals_foreground_is_not_sent_a_second_time(command):
    import termios

    ours, theirs = os.openpty()
    # Ctrl+C would otherwise also throw away what is being written.
    modes = termios.tcgetattr(theirs)
    modes[3] |= termios.NOFLSH
    termios.tcsetattr(theirs, termios.TCSANOW, modes)

    def take_the_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.login_tty(theirs)

    def wait_for(text):
        while text not in shown:
            assert select.select([ours], [], [], 30)[0], shown
            shown.extend(os.read(ours, 4096))

    shown = bytearray()
    with ExitStack() as opened:
        process = opened.enter_context(subprocess.Popen([*command, *python(LISTENER)], preexec_fn=take_the_terminal))
        opened.callback(process.kill)
        wait_for(b"ready")
        # Held back, its copy could not merge with the terminal's.
        psutil.Process(process.pid).suspend()
        os.write(ours, b"\x03")
        wait_for(b"got 2")
        psutil.Process(process.pid).resume()
        process.terminate()
        wait_for(b"got 15")
        os.write(ours, b"\x04")
        wait_for(b"receiver.")
        process.wait(30)
    os.close(ours)
    os.close(theirs)
    assert (shown.count(b"got 2"), process.returncode) == (1, 5)
