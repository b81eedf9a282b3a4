"""The status line and the MCP server, as a real Claude Code runs them."""

import re
import shlex
import time

import pytest

from looptally.claude_code.variables import essential_variables
from tests.recorder.machine import ASKING
from tests.recorder.prompt_cache import PromptCache
from tests.recorder.scripts import Reply, Tool, bash, use
from tests.recorder.usage import tokens_of
from tests.support.server import eventually
from tests.system.real_client.machine import HTTP, LOOPTALLY, MODEL, PRICES, cost_of

pytestmark = pytest.mark.real_client


def of_script(machine, name):
    return [request for request in machine.api.requests if request["script"] == name]


def subscribe(machine, five_hours, week):
    """With a token in place of a key, the client takes the API's headers for a plan's limits."""
    machine.env["CLAUDE_CODE_OAUTH_TOKEN"] = machine.env.pop("ANTHROPIC_API_KEY")
    now, prefix = int(time.time()), "anthropic-ratelimit-unified-"
    figures = {"5h-utilization": five_hours, "5h-reset": now + 7200, "7d-utilization": week, "7d-reset": now + 300_000}
    machine.api.headers = {prefix + name: str(value) for name, value in (figures | {"status": "allowed"}).items()}


def test_a_session_draws_the_status_line_and_claude_learns_what_its_last_turn_cost(machine):
    subscribe(machine, 0.42, 0.18)
    machine.serve()
    # On a busy machine the receiver may miss a run's deadline, so the line is drawn again and again.
    line = {"type": "command", "command": shlex.join([*LOOPTALLY, "statusline"]), "refreshInterval": 1}
    machine.configure({"env": essential_variables(HTTP), "model": MODEL, "statusLine": line})
    machine.output("claude", "mcp", "add", "--scope", "user", "looptally", "--", *LOOPTALLY, "mcp")
    show_last = shlex.join([*LOOPTALLY, "show", "last", "--format", "json"])
    show_last += r""" | sed -n '/"usd"/{s/[^0-9.]//gp;q}'"""
    machine.api.scripts = {
        "first": [Reply("First done.")],
        "second": [use(bash("echo one")), use(bash("echo two")), Reply("Second done.")],
        "asking": [use(Tool("mcp__looptally__loop", {})), use(bash(show_last)), Reply("Asking done.")],
    }
    terminal = machine.open_terminal((*ASKING, "--allowedTools", "Bash,mcp__looptally"))
    terminal.wait_for(r"today \$0\.00")
    terminal.type("one [[first]]")
    terminal.wait_for("First done")
    # The MCP server lives on, and its variables still name the first session.
    terminal.type("/clear")
    eventually(lambda: len(list(machine.home.glob(".cache/looptally/statusline/*.json"))) == 2)
    terminal.type("two [[second]]")
    terminal.wait_for("Second done")

    # Each turn is a session's first, and so also pays for its title.
    assert sorted(request["script"] for request in machine.api.requests[2:]) == ["aux", *["second"] * 3]
    second, today = cost_of(machine.api.requests[2:]), cost_of(machine.api.requests)
    last = of_script(machine, "second")[-1]["usage"]
    context = last["input"] + last["cache_read"] + last["cache_creation"]
    whole = rf"turn .* today \${today:.3f} · context {context:,} .*, then .* 5h 42% to .* week 18%"

    def drawn():
        return [float(usd) for usd in re.findall(r"\$([\d.]+)", terminal.wait_for(whole))]

    assert drawn()[0] == pytest.approx(second, abs=0.0005)
    # The price is exact once both a request's span and its event have come.
    eventually(lambda: drawn()[2] == pytest.approx(context * PRICES["cache_creation"] / 1e6, abs=0.00006))
    eventually(lambda: [each["used_percent"] for each in machine.get("limits")["windows"]] == [42, 18])

    terminal.type("what did that cost? [[asking]]")
    terminal.wait_for("Asking done")
    from_mcp, from_show = list(machine.api.tool_results.values())[-2:]
    assert "**Work:** 4 requests, 2 tool calls" in from_mcp
    assert float(re.search(r"\*\*Cost:\*\* \$([\d.]+)", from_mcp)[1]) == pytest.approx(second, abs=0.0005)
    assert float(from_show.split()[0]) == pytest.approx(second, abs=2e-6)


@pytest.mark.parametrize("source", ["telemetry", "transcript"])
def test_a_skill_pays_for_its_text_and_the_tool_beside_it_does_not(machine, source):
    text = "Check the list, and then check the list again.\n" * 800
    machine.put(".claude/skills/deploy/SKILL.md", f"---\nname: deploy\ndescription: Deploys\n---\n{text}")
    machine.serve("--keep", "skill")
    if source == "telemetry":
        machine.configure({"env": essential_variables(HTTP) | {"OTEL_LOG_TOOL_DETAILS": "1"}})
    machine.api.cache = PromptCache()
    machine.api.scripts = {"go": [use(Tool("Skill", {"skill": "deploy"}), bash("seq 1000")), Reply("Done.")]}
    machine.turn("go on [[go]]", "--model", MODEL)
    if source == "transcript":
        machine.looptally("import", "--keep", "skill")

    tools = {tool["name"]: tool for tool in machine.get("tools")["items"]}

    (skill,) = tools["Skill"]["skills"]
    tokens = tokens_of({"type": "text", "text": text})
    assert (skill["name"], skill["result_tokens"]) == ("deploy", pytest.approx(tokens, rel=0.1))
    assert tools["Bash"]["result_tokens"] == pytest.approx(machine.api.tool_uses[1]["result_tokens"], rel=0.35)
