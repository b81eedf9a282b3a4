"""The rules of advice: on the prompt cache, on what the context holds, and on time spent waiting."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from statistics import median_low
from typing import NamedTuple

from looptally.reports.advice.evidence import Draft, Observations, Saving, Setting, about, times
from looptally.text import counted
from mapping.canonical import rfc3339
from mapping.claude_code.vocabulary import AGENT_TOOLS, EDITING_TOOLS, MCP_OTHER, QUESTION_TOOLS
from mapping.filter.checks import OTHER
from mapping.model.durations import DAY
from storage.causes.context import LARGE_RESULT_TOKENS
from storage.causes.indicators import (
    FAILURES_IN_A_ROW,
    LONG_CONTEXT_TOKENS,
    LONGEST_WAIT_MINUTES,
    Indicator,
    Indicators,
)
from storage.causes.replay import BEFORE_PAUSES, COMPACTED_BEFORE_PAUSES, WINDOWS
from storage.ledger.counts import Amount

_LATELY = 7 * DAY
_NEAR_THE_BEST = 0.8
_CLIENTS_MARGIN_TOKENS = 35_000  # how far below its window the client compacts
_LEAST_REBUILDS_SPARED = 3
_LEAST_TOKENS_WRITTEN = 200_000
_WHO = {"main": "main conversations", "subagent": "subagents"}
_SETTINGS = {"main": "promptCacheTtl", "subagent": "subagentPromptCacheTtl"}


class _Change(NamedTuple):
    happened: str
    action: str = ""  # none, unless the evidence shows a choice of the user's


_CHANGES = {
    "model": _Change("The model changed between turns", "Choose /model when a session starts, or right after /clear."),
    "fallback": _Change("The client fell back to another model after errors of the API, or returned from it"),
    "model_in_turn": _Change("The model changed in mid-turn, or changed back, as with a fallback, a skill or opusplan"),
    "tool_search": _Change("Claude's own use of ToolSearch changed the list of tools"),
    "tools_changed": _Change("The list of tools changed, for a reason that is not recorded"),
    "system_changed": _Change("The system prompt changed, for a reason that is not recorded"),
    "client_version": _Change(
        "A session went on with another version of the client", "Finish a long session before you restart the client."
    ),
    "speed": _Change("Fast mode was switched", "Choose /fast when a session starts: each speed has its own cache."),
    "effort": _Change("The effort level changed", "Choose /effort when a session starts."),
}


def _set(setting: Setting, remark: str) -> str:
    return f'Set "{setting["name"]}": {json.dumps(setting["value"])} in settings.json. {remark}'


def long_context(observed: Observations) -> Iterator[Draft]:
    replays = {window: observed.indicators[Indicator("compaction", bucket=window)] for window in WINDOWS}
    if (best := max(replay.nanodollars for replay in replays.values())) <= 0:
        return
    # Each compaction loses detail, so a slightly smaller saving is worth a larger window.
    window = max(window for window, replay in replays.items() if replay.nanodollars >= _NEAR_THE_BEST * best)
    long, replay = observed.indicators[Indicator("long")], replays[window]
    setting = Setting(name="autoCompactWindow", value=window)
    remark = (
        f"Compactions lose detail. The client starts them some {about(_CLIENTS_MARGIN_TOKENS)} early, so more often;"
        f" with {window + _CLIENTS_MARGIN_TOKENS} it compacts where the replay did."
    )
    yield Draft(
        "long_context",
        f"{counted(long.count, 'request')} had a context of over {about(LONG_CONTEXT_TOKENS)}.",
        _set(setting, remark),
        [Indicator("compaction", bucket=window)],
        long.nanodollars,
        setting=setting,
        saving=Saving(replay, f"Compact at {about(window)}", f", for {counted(replay.count, 'more compaction')}"),
    )


def cache_lifetime(observed: Observations) -> Iterator[Draft]:
    for role, who in _WHO.items():
        lifetime = _lifetime_in_use(observed, role)
        indicator = Indicator("lifetime", lifetime or "", role)
        replay = observed.indicators[indicator]
        if lifetime == "5m" and replay.count >= _LEAST_REBUILDS_SPARED:
            other, saving = "1h", Saving(replay, f"Cache {who} for an hour", ", dearer writes included")
            summary = f"Their five-minute cache expired {times(replay.count)} in a pause of an hour or less."
        elif lifetime == "1h" and replay.tokens >= _LEAST_TOKENS_WRITTEN:
            other, saving = "5m", Saving(replay, f"Cache {who} for five minutes", ", more rebuilds included")
            summary = f"They pay extra for an hour's cache, and only {counted(replay.count, 'request')} needed it."
        else:
            continue
        setting = Setting(name=_SETTINGS[role], value=other)
        remark = "It needs Claude Code 2.1.242 or later."
        if role == "subagent":
            remark += " It also governs compactions and titles, which the saving leaves out."
        action = _set(setting, remark)
        yield Draft("cache_lifetime", summary, action, [indicator], replay.nanodollars, setting=setting, saving=saving)


def _lifetime_in_use(observed: Observations, role: str) -> str | None:
    """Return the cache lifetime of the latest week, so that a setting that was changed is not advised again."""
    keys = [Indicator("lifetime", lifetime, role) for lifetime in ("5m", "1h")]
    days = {day: own for day, own in observed.days.items() if any(key in own for key in keys)}
    since = max(days, default=0) - _LATELY
    lately = [own for day, own in days.items() if day > since]
    return max(keys, key=lambda key: sum(own.total_of([key]).tokens for own in lately)).subject if lately else None


def idle_rebuild(observed: Observations) -> Iterator[Draft]:
    for trigger, pause in (("idle", "a break"), ("idle_in_turn", "a pause in mid-turn, for a tool or for your answer")):
        indicator = Indicator("rebuild", trigger, "main")
        if not (rebuilds := observed.indicators[indicator]).count:
            continue
        summary = (
            f"{times(rebuilds.count).capitalize()}, a large conversation's cache expired during {pause},"
            f" and {about(rebuilds.tokens / rebuilds.count)} on average were written again."
        )
        draft = Draft("idle_rebuild", summary, "", [indicator], rebuilds.nanodollars)
        replay = observed.indicators[Indicator("compaction", bucket=BEFORE_PAUSES)]
        if trigger == "idle" and replay.nanodollars > 0:
            draft.action = f"With over {about(COMPACTED_BEFORE_PAUSES)}, run /compact before a break. It loses detail."
            draft.setting = Setting(name="/compact", value="before a break")
            draft.saving = Saving(replay, "Compact before breaks", f", for {counted(replay.count, 'more compaction')}")
        yield draft


def cache_broken(observed: Observations) -> Iterator[Draft]:
    for trigger, change in _CHANGES.items():
        keys = [Indicator("rebuild", trigger, role) for role in _WHO]
        if (rebuilds := observed.indicators.total_of(keys)).count:
            summary = (
                f"{change.happened}. That broke a warm cache {times(rebuilds.count)},"
                f" so {about(rebuilds.tokens)} were written again."
            )
            yield Draft("cache_broken", summary, change.action, keys, rebuilds.nanodollars)


_LEAST_STARTS = 3
_GROWTH = 1.25
_DatedStarts = list[tuple[int, Indicator, Amount]]  # in order of their days
# These tools return reports, plans and instructions, which are wanted in full. What an edit adds is its input.
_WANTED_WHOLE = {*AGENT_TOOLS, *QUESTION_TOOLS, *EDITING_TOOLS, "Skill", "TaskOutput", "ToolSearch"}


class _Starts:
    """Some sessions' starts. An amount with no count has the later requests of sessions from an earlier day."""

    def __init__(self, dated: _DatedStarts) -> None:
        self.dated = dated
        self._sizes: defaultdict[str, list[int]] = defaultdict(list)  # by client
        for _, key, amount in dated:
            if amount.count:
                self._sizes[key.detail] += [amount.tokens // amount.count] * amount.count
        self.clients, self.count = set(self._sizes), sum(map(len, self._sizes.values()))
        self.median = self.median_with(self.clients)

    def median_with(self, clients: set[str]) -> int:
        return median_low(chain.from_iterable(self._sizes[client] for client in clients)) if clients else 0


class _History(NamedTuple):
    """The starts of one project and model, divided at the day on which their size changed, if it did."""

    current: _Starts
    earlier: _Starts
    since: int = 0


class _Excess(NamedTuple):
    tokens: int
    over: int
    evidence: str


def start_context(observed: Observations) -> Iterator[Draft]:
    """Models count the same text differently, so starts are compared only within one model."""
    by_model_and_project: defaultdict[str, defaultdict[str, _DatedStarts]] = defaultdict(lambda: defaultdict(list))
    for day, indicators in observed.days.items():
        for key, amount in indicators.items():
            if key.kind == "start":
                by_model_and_project[key.model][key.subject].append((day, key, amount))
    for model, projects in by_model_and_project.items():
        histories = {project: _divided_at_change(own) for project, own in sorted(projects.items())}
        known = {project: own.current for project, own in histories.items() if own.current.count >= _LEAST_STARTS}
        lightest_first = sorted(filter(None, known), key=lambda project: known[project].median)
        for project, current in known.items():
            history = histories[project]
            lighter = next((name for name in lightest_first if known[name].clients & current.clients), None)
            excesses = [_excess(current, history.earlier, f"before {rfc3339(history.since)[:10]}")]
            excesses += [_excess(current, known[lighter], f"in {lighter}")] if project and lighter else []
            if draft := _heavy_start(model, project, history, max(filter(None, excesses), default=None)):
                yield draft


def _heavy_start(model: str, project: str, history: _History, removable: _Excess | None) -> Draft | None:
    current, earlier, since = history
    if not removable and not (since and current.median > earlier.median):
        return None
    evidence = f"before {rfc3339(since)[:10]}, with another client"
    excess = removable or _Excess(current.median - earlier.median, earlier.median, evidence)
    saving, heavy = Amount(), []
    for key, starts in Indicators([(key, amount) for _, key, amount in current.dated]).items():
        if starts.count and (tokens := min(excess.tokens, starts.tokens // starts.count - excess.over)) > 0:
            saving.nanodollars += starts.nanodollars * tokens // 1000
            saving.upside += starts.upside * tokens // 1000
            heavy += [key] if tokens == excess.tokens else []
    summary = (
        f"With {model}, sessions{f' in {project}' if project else ''} start with {about(excess.over + excess.tokens)},"
        f" against {about(excess.over)} {excess.evidence}."
    )
    draft = Draft("start_context", summary, "", heavy, saving.nanodollars + saving.upside // 2)
    if removable:
        draft.action = "Run /context to see what that is: disable unused servers in /mcp, and keep CLAUDE.md short."
        draft.setting = Setting(name="start_tokens", value=excess.over)
        draft.saving = Saving(saving, "Start lighter")
    return draft


def _excess(starts: _Starts, others: _Starts, evidence: str) -> _Excess | None:
    """The client's own prompt is never an excess, so the starts of the clients on both sides have to differ too."""
    clients = starts.clients & others.clients
    if not clients or starts.median < _GROWTH * others.median:
        return None
    medians = [(starts.median, others.median), (starts.median_with(clients), others.median_with(clients))]
    heavy, light = min(medians, key=lambda pair: pair[0] - pair[1])
    return _Excess(heavy - light, light, evidence) if heavy >= _GROWTH * light else None


def _divided_at_change(dated: _DatedStarts) -> _History:
    """Find the day that best separates small starts from large ones, if their medians differ enough."""
    # Buckets are logarithms, so one huge start does not decide.
    count = sum([amount.count for _, _, amount in dated])
    buckets = sum([key.bucket * amount.count for _, key, amount in dated])
    early, early_buckets, previous_day, scores = 0, 0, None, {}
    for day, key, amount in dated:
        if amount.count:
            if day != previous_day and early >= _LEAST_STARTS and (late := count - early) >= _LEAST_STARTS:
                scores[day] = early * late * ((buckets - early_buckets) / late - early_buckets / early) ** 2
            early, early_buckets, previous_day = early + amount.count, early_buckets + key.bucket * amount.count, day
    since = max(scores, key=scores.__getitem__, default=0)
    cut = bisect_left(dated, (since,))
    current, earlier = _Starts(dated[cut:]), _Starts(dated[:cut])
    small, large = sorted((current.median, earlier.median))
    return _History(_Starts(dated), _Starts([])) if large < _GROWTH * small else _History(current, earlier, since)


def large_result(observed: Observations) -> Iterator[Draft]:
    for key, results in observed.indicators.of_kind("large").items():
        if results.count and key.subject not in _WANTED_WHOLE:
            name = {MCP_OTHER: "MCP tools", OTHER: "other tools"}.get(key.subject, key.subject)
            summary = (
                f"Main conversations carried {counted(results.count, 'large result')} of {name},"
                f" with {about(results.tokens / results.count)} on average."
            )
            action = "Have a subagent read large files and long output, so that only its answer stays."
            draft = Draft("large_result", summary, action, [key], results.nanodollars)
            if key.subject == MCP_OTHER:
                draft.setting = Setting(name="MAX_MCP_OUTPUT_TOKENS", value=LARGE_RESULT_TOKENS)
                draft.action = f"Set MAX_MCP_OUTPUT_TOKENS={LARGE_RESULT_TOKENS}, which keeps longer results out."
            yield draft


_LEAST_PROMPTS = 5
_NEARLY_ALWAYS = 0.9
_SLOW_HOOK_MS = 1000
_LEAST_REPEATS = 3
_EDITS = "edits"
_ERRORS = {
    "server_error": "overloads or other errors of the API's servers",
    "model_fallback": "errors that made the client fall back to another model",
    "": "rate limits, network faults or errors of an unknown kind",
}


def permission_wait(observed: Observations) -> Iterator[Draft]:
    by_request: defaultdict[str, Indicators] = defaultdict(Indicators)
    for key, amount in observed.indicators.items():
        if key.kind in ("accepted", "refused"):
            by_request[_what_was_asked(key.subject, key.detail)][key] = amount
    for what, prompts in by_request.items():
        accepted = prompts.of_kind("accepted")
        waits, asked = accepted.total(), prompts.total().count
        if what and asked >= _LEAST_PROMPTS and waits.count >= _NEARLY_ALWAYS * asked:
            share = f"all {asked:,}" if waits.count == asked else f"{waits.count:,} of {asked:,}"
            summary = f"Claude waited for permission for {what}, and {share} prompts were accepted."
            action = "Add those that you trust to permissions.allow, with /permissions. Every match runs unasked."
            draft = Draft("permission_wait", summary, action, list(accepted), ms=waits.ms)
            draft.remark = f"A wait counts for at most {LONGEST_WAIT_MINUTES} minutes."
            if what == _EDITS:
                draft.setting = Setting(name="permissions.defaultMode", value="acceptEdits")
                draft.action = _set(draft.setting, "It also lets rm, mv, cp and sed run unasked in the working folder.")
            yield draft


def _what_was_asked(tool: str, command_class: str) -> str:
    if tool in EDITING_TOOLS:
        return _EDITS
    if tool in (*AGENT_TOOLS, OTHER):
        return ""
    if command_class in ("", "other", OTHER):
        return "MCP tools" if tool == MCP_OTHER else tool
    return f"{tool} commands of the class {command_class}"


def hooks(observed: Observations) -> Iterator[Draft]:
    for key, runs in observed.indicators.items():
        name = "Hooks" if key.subject == OTHER else f"{key.subject} hooks"
        if key.kind == "hook" and runs.count and runs.ms >= _SLOW_HOOK_MS * runs.count:
            summary = f"{name} ran {times(runs.count)}, for {runs.ms / runs.count / 1000:.1f} s on average."
            action = (
                'Find them in /hooks, and set "async": true on those whose answer nothing needs.'
                " Such a hook can no longer block."
            )
            yield Draft("slow_hook", summary, action, [key], ms=runs.ms)
        elif key.kind == "failed_hook" and runs.count >= _LEAST_REPEATS:
            summary = f"{name} failed {times(runs.count)}, and the work went on without them."
            yield Draft("failing_hook", summary, "Find them in /hooks, and repair or remove them.", [key])


def api_errors(observed: Observations) -> Iterator[Draft]:
    errors = Indicators(pair for pair in observed.indicators.items() if pair[0].kind in ("retried", "api_error"))
    for reason, happened in _ERRORS.items():
        own = Indicators(pair for pair in errors.items() if pair[0].subject == reason)
        if own.total().count < _LEAST_REPEATS:
            continue
        failed = own.of_kind("api_error").total().count
        counts = {"had to be sent again": own.total().count - failed, "failed for good": failed}
        told = " and ".join(f"{counted(count, 'request')} {words}" for words, count in counts.items() if count)
        draft = Draft("retries", f"After {happened}, {told}.", "", list(own), ms=own.total().ms)
        if reason == "server_error" and not any(key.subject == "model_fallback" for key in errors):
            failing = max(own, key=lambda key: (own[key].count, key)).model
            draft.setting = Setting(name="fallbackModel", value=["opus" if "sonnet" in failing else "sonnet"])
            draft.action = _set(draft.setting, "That model then finishes the turn, and has to write the cache again.")
        yield draft


def limit_hits(observed: Observations) -> Iterator[Draft]:
    limits = [key for key in observed.indicators.of_kind("limit") if key.subject != "throttle"]
    if (limited := observed.indicators.total_of(limits)).count >= _LEAST_REPEATS:
        summary = f"A rate or usage limit stopped {counted(limited.count, 'request')}. `looptally limits` says more."
        yield Draft("retries", summary, "", limits, ms=limited.ms or None)


def failing_tools(observed: Observations) -> Iterator[Draft]:
    for key, runs in observed.indicators.of_kind("failing").items():
        if runs.count:
            name = {MCP_OTHER: "An MCP tool", OTHER: "A tool"}.get(key.subject, key.subject)
            summary = f"{name} failed {FAILURES_IN_A_ROW} or more times in a row, which happened {times(runs.count)}."
            action = "When a step keeps failing, press Esc and /rewind to before it, with a hint at the cause."
            yield Draft("retries", summary, action, [key], runs.nanodollars)


RULES = (
    *(long_context, cache_lifetime, idle_rebuild, start_context, cache_broken, large_result),
    *(permission_wait, hooks, api_errors, limit_hits, failing_tools),
)
