"""Advice on time: waits for permission, hooks, and work that had to be tried again."""

from collections import defaultdict
from collections.abc import Iterator

from mapping.claude_code.vocabulary import AGENT_TOOLS, EDITING_TOOLS
from mapping.filter.checks import OTHER
from storage.ledger.causes.breakdown import Breakdown
from storage.ledger.causes.signs import FAILURES_IN_A_ROW, LONGEST_WAIT_MINUTES
from storage.reports.advice.evidence import Draft, Evidence, counted, times

_LEAST_PROMPTS = 5
_NEARLY_ALWAYS = 0.9
_SLOW_HOOK_MS = 1000
_LEAST_REPEATS = 3
_EDITS = "edits"


def permission_wait(evidence: Evidence) -> Iterator[Draft]:
    accepted, refused = evidence.signs.under("accepted"), evidence.signs.under("refused")
    kinds: defaultdict[str, list[str]] = defaultdict(list)
    for name in sorted(accepted.keys() | refused.keys()):
        kinds[_what_was_asked(*name.split(" ", 1))].append(name)
    for what, names in kinds.items():
        waits = Breakdown({name: accepted[name] for name in names}).total()
        asked = waits.count + sum(refused[name].count for name in names)
        if what and asked >= _LEAST_PROMPTS and waits.count >= _NEARLY_ALWAYS * asked:
            share = f"all {asked:,}" if waits.count == asked else f"{waits.count:,} of {asked:,}"
            summary = (
                f"Claude waited for permission for {what}, and {share} prompts were accepted."
                f" A wait counts for {LONGEST_WAIT_MINUTES} minutes at most."
            )
            if what == _EDITS:
                action = 'Set "permissions.defaultMode" to "acceptEdits" in settings.json.'
            else:
                action = "Add those that you trust to permissions.allow; /fewer-permission-prompts drafts the list."
            yield Draft("permission_wait", summary, action, [f"accepted {name}" for name in names], ms=waits.ms)


def _what_was_asked(tool: str, command_class: str) -> str:
    if tool in EDITING_TOOLS:
        return _EDITS
    if tool in (*AGENT_TOOLS, OTHER):
        return ""
    if command_class in ("", "other", OTHER):
        return "MCP tools" if tool == "mcp_other" else tool
    return f"{tool} commands of the class {command_class}"


def slow_hook(evidence: Evidence) -> Iterator[Draft]:
    for event, runs in evidence.signs.under("hook").items():
        if runs.count and runs.ms >= _SLOW_HOOK_MS * runs.count:
            hooks = "Hooks" if event == OTHER else f"{event} hooks"
            summary = f"{hooks} ran {times(runs.count)}, for {runs.ms / runs.count / 1000:.1f} s on average."
            action = 'Find them in /hooks: narrow their matcher, or set "async": true where nothing needs their answer.'
            yield Draft("slow_hook", summary, action, [f"hook {event}"], ms=runs.ms)


def retries(evidence: Evidence) -> Iterator[Draft]:
    signs = evidence.signs
    limits = Breakdown({f"limit {kind}": each for kind, each in signs.under("limit").items() if kind != "throttle"})
    retried, failed, limited = signs["retried"], signs["api_error"], limits.total()
    if retried.count + failed.count >= _LEAST_REPEATS:
        outcomes = ((retried.count, "had to be sent again"), (failed.count, "failed for good"))
        happened = " and ".join(f"{counted(count, 'request')} {outcome}" for count, outcome in outcomes if count)
        action = "Start the client with --fallback-model, so that an overloaded model does not hold the turn up."
        summary = f"After errors of the API or the network, {happened}."
        yield Draft("retries", summary, action, ["retried", "api_error"], ms=retried.ms + failed.ms)
    if limited.count >= _LEAST_REPEATS:
        summary = f"A rate or usage limit stopped {counted(limited.count, 'request')}."
        action = "Use Sonnet for routine work, with /model when a session starts; /usage shows how near a limit is."
        yield Draft("retries", summary, action, list(limits), ms=limited.ms or None)
    for tool, runs in signs.under("failing").items():
        if runs.count:
            name = {"mcp_other": "An MCP tool", OTHER: "A tool"}.get(tool, tool)
            summary = f"{name} failed {FAILURES_IN_A_ROW} or more times in a row, which happened {times(runs.count)}."
            action = "When a step keeps failing, press Esc and /rewind to before it, with a hint at the cause."
            yield Draft("retries", summary, action, [f"failing {tool}"], runs.nanodollars)
