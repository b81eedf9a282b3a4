"""`looptally measure` around a real Claude Code. Its summary must equal what the script served, however that ends."""

import json
import shlex
import signal
import subprocess

import psutil
import pytest

from looptally.claude_code.variables import essential_variables
from tests.recorder.expectations import token_totals
from tests.recorder.machine import ALLOWING
from tests.recorder.scripts import Fail, Reply, agent, bash, use
from tests.recorder.sink import Sink
from tests.support.server import eventually
from tests.system.real_client.machine import LOOPTALLY, MODEL, cost_of

pytestmark = pytest.mark.real_client

SESSION = "11111111-2222-4333-8444-555555555555"
MEASURE = (*LOOPTALLY, "measure", "--summary", "summary.json", "--")


def client(script, *arguments):
    return ["claude", "-p", f"CANARY [[{script}]]", "--model", MODEL, *arguments, *ALLOWING]


def start(machine, *command):
    return subprocess.Popen(command, env=machine.env, cwd=machine.work, stdin=subprocess.DEVNULL)


def summary_equal_to_the_ledger(machine, requests, *, but=None):
    text = (machine.work / "summary.json").read_text()
    summary, served = json.loads(text), [each for each in machine.api.requests if each["script"] != but]
    assert summary["totals"]["requests"] == len(served) == requests
    assert summary["totals"]["tokens"] == token_totals([each["usage"] for each in served])
    assert float(summary["totals"]["cost"]["usd"]) == pytest.approx(cost_of(served), abs=1e-6)
    assert "CANARY" not in text
    return summary


def transcripts_are_flushed(machine):
    written = b"".join(path.read_bytes() for path in machine.claude_folder.glob("projects/**/*.jsonl"))
    return all(f'"id":"{each["message_id"]}"'.encode() in written for each in machine.api.requests)


def failures(summary):
    return [tuple(each.values()) for each in summary["failures"]]


def test_a_script_with_two_clients_is_exact_and_leaves_out_the_users_other_session(machine):
    machine.api.scripts = {
        "one": [use(bash("exit 3", "error")), use(agent("sub")), Reply("Done.")],
        "sub": [Reply("Below.")],
        "two": [use(bash("rm file", "denied")), use(bash("touch seen")), Reply("Done.")],
        "other": [use(bash("touch busy; until [ -e seen ]; do sleep 0.1; done")), Reply("Done.")],
    }
    with start(machine, *client("other")):
        eventually((machine.work / "busy").exists, 60)
        script = f"{shlex.join(client('one'))} & {shlex.join(client('two'))}; wait; exit 9"
        assert machine.output(*MEASURE, "sh", "-c", script, exit_code=9) == "Done.\nDone.\n"

    summary = summary_equal_to_the_ledger(machine, requests=7, but="other")
    assert (summary["totals"]["bound"], summary["missing"], len(summary["sessions"])) == ("observed", {}, 2)
    assert failures(summary) == [("tool", "Bash", "failure", 1), ("tool", "Bash", "denied", 1)]
    assert sum(float(each["usd"]) for each in summary["causes"]) == pytest.approx(
        float(summary["totals"]["cost"]["usd"])
    )


@pytest.mark.parametrize(("ending", "bound"), [("SIGTERM", "observed"), ("SIGKILL", "lower")])
def test_a_client_that_is_ended_during_a_tool_call_is_counted(machine, ending, bound):
    machine.api.scripts = {
        "main": [use(agent("sub")), use(bash("touch busy; sleep 60", "killed"))],
        "sub": [use(bash("echo below")), Reply("Below.")],
    }
    # It sends nothing before it ends, so after SIGKILL not even its session is known from telemetry.
    machine.env |= {"OTEL_LOGS_EXPORT_INTERVAL": "600000", "OTEL_TRACES_EXPORT_INTERVAL": "600000"}
    with start(machine, *MEASURE, *client("main")) as measure:
        eventually((machine.work / "busy").exists, 60)
        eventually(lambda: transcripts_are_flushed(machine))
        (claude,) = psutil.Process(measure.pid).children()
        (measure if ending == "SIGTERM" else claude).send_signal(signal.Signals[ending])

    summary = summary_equal_to_the_ledger(machine, requests=4)
    assert measure.returncode == summary["exit_code"] == 128 + signal.Signals[ending]
    assert summary["totals"]["bound"] == bound
    assert ("turn", None, "interrupted" if ending == "SIGTERM" else "unknown", 1) in failures(summary)


def test_a_client_that_claude_starts_is_counted_from_its_transcript(machine):
    machine.api.scripts = {
        "outer": [use(bash(shlex.join(client("inner")))), Reply("Done.")],
        "inner": [use(bash("echo below")), Reply("Below.")],
    }
    machine.output(*MEASURE, *client("outer"))

    summary = summary_equal_to_the_ledger(machine, requests=4)
    assert (summary["totals"]["bound"], summary["totals"]["gaps"]) == ("lower", {"history_only": 2})


def test_a_nested_client_that_keeps_no_transcript_marks_the_total(machine):
    machine.api.scripts = {
        "outer": [use(bash(shlex.join(client("inner", "--no-session-persistence")))), Reply("Done.")],
        "inner": [Reply("Below.", delay=0.1)],  # no real API answers at once
    }
    machine.output(*MEASURE, *client("outer"))

    summary = summary_equal_to_the_ledger(machine, requests=2, but="inner")
    assert (summary["totals"]["bound"], summary["missing"]) == ("lower", {"silent_sessions": 1})


def test_on_a_connected_machine_only_the_new_turn_of_a_resumed_session_counts(machine):
    machine.configure({"env": essential_variables(Sink().start().url)})
    machine.api.scripts = {name: [use(bash("echo hello")), Reply("Done.")] for name in ("direct", "wrapped")}
    machine.output(*MEASURE, *client("direct", "--session-id", SESSION))
    assert summary_equal_to_the_ledger(machine, requests=2)["totals"]["bound"] == "observed"

    # Here the settings file beats the variables, and the transcript stands in.
    machine.output(*MEASURE, "env", *client("wrapped", "--resume", SESSION))
    assert summary_equal_to_the_ledger(machine, requests=2, but="direct")["totals"]["bound"] == "lower"


def test_a_fatal_request_and_a_stop_by_max_turns_are_told_apart(machine):
    machine.api.scripts = {"bad": [Fail(400, "CANARY", sticky=True)], "long": [use(bash("true")), use(bash("true"))]}
    script = f"{shlex.join(client('bad'))}; {shlex.join(client('long', '--max-turns', '1'))}"
    machine.output(*LOOPTALLY, "measure", "--summary", "summary.md", "sh", "-c", script, exit_code=1)

    text = (machine.work / "summary.md").read_text()
    assert "What failed\n\n1 turn ended by an API error\n\n1 turn stopped by the client\n" in text
    assert f"to {MODEL} failed: HTTP 400\n" in text
    assert "CANARY" not in text
