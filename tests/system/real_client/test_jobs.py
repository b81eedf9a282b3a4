"""docs/jobs.md with a real client: the page's example, and each way in which a job ends."""

import json
import os
import re
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from looptally.claude_code.variables import essential_variables
from tests.recorder.machine import ALLOWING
from tests.recorder.scripts import Reply, agent, bash, use
from tests.support.otlp import as_protobuf
from tests.support.paths import DOCS
from tests.support.server import eventually
from tests.system.real_client.machine import HTTP, MODEL, cost_of

pytestmark = pytest.mark.real_client

PARENT = "0123456789abcdef"


def test_the_example_of_the_manual_waits_for_a_background_subagent_and_reads_cost_and_spans(machine):
    _, section = (DOCS / "jobs.md").read_text(encoding="utf-8").split("## Many jobs")
    serve, program = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
    machine.api.scripts = {
        "main": [use(agent("sub", background=True)), Reply("Launched."), Reply("Noted.")],
        "sub": [use(bash("sleep 2")), Reply("Done.")],
    }
    machine.serve(*shlex.split(serve)[2:])
    report = json.loads(machine.output(sys.executable, "-c", program, "go [[main]]", "--model", MODEL, *ALLOWING))

    assert report["outcomes"] == ["finished", "finished"]
    assert float(report["usd"]) == pytest.approx(cost_of(machine.api.requests), abs=1e-5)
    assert all(as_protobuf("traces", request) for request in report["otlp"])
    spans = [span for request in report["otlp"] for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]]
    assert sum(span["name"] == f"chat {MODEL}" for span in spans) == len(machine.api.requests) == 5
    assert machine.get("usage?label=job.id=nightly-42")["totals"]["requests"] == 5


def generated_client(folder, monkeypatch):
    """Return a function that calls an operation of the API by its id."""
    generator = Path(sys.executable).with_name("openapi-python-client")
    options = ["--url", f"{HTTP}/openapi.json", "--meta", "none", "--output-path", folder / "tally_client"]
    tools = {"PATH": str(generator.parent)}
    subprocess.run(
        [generator, "generate", "--fail-on-warning", *options], cwd=folder, env=os.environ | tools, check=True
    )
    monkeypatch.syspath_prepend(folder)
    client = import_module("tally_client").Client(HTTP)
    return lambda name, **given: import_module(f"tally_client.api.default.{name}").sync(client=client, **given)


def test_a_generated_client_tells_the_ends_of_jobs_apart(machine, tmp_path, monkeypatch):
    jobs = ("unsampled", "normal", "turns", "budget", "killed")
    traces = {job: f"{number:032x}" for number, job in enumerate(jobs, 1)}
    machine.api.scripts = {job: [use(bash("true")), Reply("Done.")] for job in jobs}
    machine.api.scripts["killed"] = [use(bash("sleep 600"))]
    machine.env |= essential_variables(HTTP)
    machine.serve()
    ask = generated_client(tmp_path, monkeypatch)

    def tagged(job):
        return {"TRACEPARENT": f"00-{traces[job]}-{PARENT}-{'00' if job == 'unsampled' else '01'}"}

    def loops_of(job, **filters):
        return ask("loops", trace_id=[traces[job]], **filters).items

    for job in ("unsampled", "normal"):
        machine.turn(f"go [[{job}]]", env=tagged(job))
    machine.turn("go [[turns]]", "--max-turns", "1", env=tagged("turns"), exit_code=1)
    machine.turn("go [[budget]]", "--max-budget-usd", "0.0001", env=tagged("budget"), exit_code=1)
    no_root = import_module("tally_client.models").LoopsGapItem.ROOT_MISSING
    command, env = ["claude", "-p", "go [[killed]]", *ALLOWING], machine.env | tagged("killed")
    with subprocess.Popen(command, env=env, cwd=machine.work, stdin=subprocess.DEVNULL) as client:
        try:
            eventually(lambda: loops_of("killed", gap=[no_root]), 60)
        finally:
            client.kill()
    eventually(lambda: loops_of("unsampled", complete=True), 60)

    def seen(job):
        (loop,) = loops_of(job)
        return loop.state, loop.complete, loop.outcome, loop.parent_span_id, loop.totals.requests

    assert {job: seen(job) for job in jobs} == {
        "unsampled": ("ended", True, None, None, 2),
        "normal": ("ended", True, "finished", PARENT, 2),
        "turns": ("ended", True, "stopped", PARENT, 1),
        "budget": ("ended", True, "stopped", PARENT, 1),
        "killed": ("running", False, None, None, 1),
    }
    assert [loop.trace_id for loop in ask("loops", complete=False).items] == [traces["killed"]]
    (normal,) = loops_of("normal")
    assert {span.trace_id for span in ask("loop", id=normal.id).spans} == {traces["normal"]}
