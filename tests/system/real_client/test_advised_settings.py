"""Each setting that a finding names has, in a real Claude Code, the effect that the finding claims."""

import json
from pathlib import Path

import pytest

from tests.recorder.prompt_cache import PromptCache
from tests.recorder.scripts import Fail, Reply, Tool, agent, bash, use, write
from tests.system.real_client.machine import MODEL

pytestmark = pytest.mark.real_client

SESSION = "11111111-2222-4333-8444-555555555555"
REPORT = "".join(f"Row {number:04} of a long report, which says nothing at all.\n" for number in range(500))
SUMMARY = Reply("<summary>A report was read again and again. Go on with [[work]].</summary>")
DONE = Reply("Done.")


def run(machine, settings, steps, *arguments, prompt="go [[work]]", model=MODEL, **how):
    """Return the requests of one turn under the settings."""
    machine.configure(settings)
    machine.api.cache = machine.api.cache or PromptCache()
    machine.api.scripts["work"], before = list(steps), len(machine.api.requests)
    machine.turn(prompt, "--model", model, *arguments, **how)
    return machine.api.requests[before:]


def size(request):
    return sum(request["usage"][kind] for kind in ("input", "cache_read", "cache_creation"))


def hook(command, **more):
    return [{"hooks": [{"type": "command", "command": command, **more}]}]


def findings(machine):
    machine.looptally("import")
    return json.loads(machine.looptally("why", "--format", "json"))["findings"]


def test_the_advised_window_keeps_every_context_below_it(machine):
    machine.put("report.txt", REPORT)
    reading = [use(*(bash(f"cat report.txt; echo {step} {part}") for part in range(2))) for step in range(13)]
    reading += [use(bash(f"echo {step}")) for step in range(20)]
    without = run(machine, {}, [*reading, DONE], model=f"{MODEL}[1m]")
    (setting,) = [each["setting"] for each in findings(machine) if each["kind"] == "long_context"]
    assert max(map(size, without)) > setting["value"]

    # The hook's output becomes part of the request for a summary, and so picks its script.
    machine.api.scripts["summary"] = [SUMMARY] * 20
    settings = {setting["name"]: setting["value"], "hooks": {"PreCompact": hook("echo [[summary]]")}}
    requests = run(machine, settings, [*reading, DONE], model=f"{MODEL}[1m]")
    assert [each["script"] for each in requests].count("work") == len(without)
    assert setting["value"] - 55_000 < max(map(size, requests)) < setting["value"]


@pytest.mark.parametrize(("name", "governed"), [("promptCacheTtl", "work"), ("subagentPromptCacheTtl", "below")])
def test_a_cache_lifetime_governs_only_its_own_threads(machine, name, governed):
    for lifetime in ("1h", "5m"):
        machine.api.scripts["below"], machine.api.cache = [DONE], None
        # The variable gives every thread an hour, as a subscription does for the main one.
        env = {"ENABLE_PROMPT_CACHING_1H": "1" if lifetime == "5m" else None}
        requests = run(machine, {name: lifetime}, [use(agent("below")), DONE], env=env)
        got = {(each["script"], "1h" if each["usage"]["cache_creation_1h"] else "5m") for each in requests}
        assert {script for script, written_for in got if written_for == lifetime} == {governed}


def test_compact_reads_a_warm_cache_and_leaves_less_to_write_after_a_break(machine):
    machine.put("report.txt", REPORT)
    reading = [use(bash(f"cat report.txt; echo {step}")) for step in range(8)]
    first, *_, last = run(machine, {}, [*reading, DONE], "--session-id", SESSION)
    machine.api.scripts["summary"] = [SUMMARY]
    (compaction,) = run(machine, {}, [], "--resume", SESSION, prompt="/compact [[summary]]")
    assert compaction["usage"]["cache_read"] > 0.9 * size(last)
    machine.api.cache = None  # the break
    (cold,) = run(machine, {}, [DONE], "--resume", SESSION)
    assert size(cold) < size(first) + 12_000 < size(last) / 2


def test_a_shorter_memory_file_lightens_every_request(machine):
    steps = [use(bash("echo hello")), DONE]
    memory = machine.put("CLAUDE.md", REPORT)
    heavy = run(machine, {}, steps)
    memory.write_text("Be brief.\n")
    light = run(machine, {}, steps)
    less = [size(before) - size(after) for before, after in zip(heavy, light, strict=True)]
    assert less == [pytest.approx(len(REPORT) / 4, rel=0.05)] * 2


def test_a_fallback_model_takes_over_after_overloads_only_and_is_not_blamed_on_the_user(machine):
    settings = {"fallbackModel": ["sonnet"]}
    assert {each["model"] for each in run(machine, settings, [*[Fail(429)] * 3, DONE])} == {MODEL}
    machine.put("report.txt", REPORT)
    reading = use(*(bash(f"cat report.txt; echo {part}") for part in range(16)))
    run(machine, settings, [reading, DONE], "--session-id", SESSION)
    *_, answered = run(machine, settings, [*[Fail(529)] * 3, DONE], "--resume", SESSION)
    assert ("sonnet" in answered["model"], answered["usage"]["cache_read"]) == (True, 0)
    (finding,) = [each for each in findings(machine) if each["kind"] == "cache_broken"]
    assert (finding["summary"][:20], finding["action"]) == ("The client fell back", "")


def test_accept_edits_lets_edits_and_rm_run_and_an_allow_rule_what_it_matches(machine):
    def effects(permissions):
        old, new, made = machine.put("old.txt", "old"), machine.work / "new.txt", machine.work / "made.txt"
        steps = [write(new, "new"), bash("rm old.txt"), bash("""node -e 'fs.writeFileSync("made.txt", "")'""")]
        run(machine, {"permissions": permissions}, [*map(use, steps), DONE], permissions=())
        done = [new.exists(), not old.exists(), made.exists()]
        new.unlink(missing_ok=True)
        return done

    assert effects({"defaultMode": "default"}) == [False, False, False]
    assert effects({"defaultMode": "acceptEdits"}) == [True, True, False]
    assert effects({"defaultMode": "default", "allow": ["Bash(node *)"]}) == [False, False, True]


def test_an_async_hook_neither_holds_up_nor_blocks_a_tool(machine):
    for is_async in (False, True):
        hooks = {"PreToolUse": hook("sleep 1; touch hook-ended; exit 2", **{"async": is_async})}
        (machine.work / "hook-ended").unlink(missing_ok=True)
        run(machine, {"hooks": hooks}, [use(bash("ls > listed.txt")), DONE])
        assert (machine.work / "listed.txt").exists() == is_async
    assert "hook-ended" not in (machine.work / "listed.txt").read_text()


def test_hooks_that_fail_are_found_and_those_that_block_on_purpose_are_not(machine):
    blocks_once = "[ -e blocked ] && rm blocked || { touch blocked; echo go on >&2; exit 2; }"
    hooks = {"Stop": hook(blocks_once), "PostToolUse": hook("exit 1")}
    for _ in range(3):
        run(machine, {"hooks": hooks}, [use(bash("ls")), DONE, DONE])
    (finding,) = findings(machine)
    assert finding["summary"] == "PostToolUse hooks failed 3 times, and the work went on without them."


def test_the_cap_keeps_a_long_mcp_result_out_of_the_context(machine):
    server = Path(__file__).parents[2] / "recorder/scenarios/mcp_server.js"
    result = json.dumps(REPORT + REPORT[:18_000])
    program = machine.put("mcp.js", server.read_text().replace('"CANARY_mcpresult"', result))
    config = machine.put("mcp.json", {"mcpServers": {"reports": {"command": "node", "args": [str(program)]}}})
    tool = "mcp__reports__CANARY_mcptool"
    for env in (None, {"MAX_MCP_OUTPUT_TOKENS": "8000"}):
        run(machine, {}, [use(Tool(tool, {})), DONE], "--allowedTools", tool, "--mcp-config", config, env=env)
    whole, capped = (each["result_tokens"] for each in machine.api.tool_uses)
    assert capped <= 8500 < 11_000 < whole
