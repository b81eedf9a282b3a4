"""The rules of advice: on the prompt cache, on what the context holds, and on time spent waiting."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from looptally.reports.advice.evidence import EXAMPLES, Draft, Observations, about, counted, times
from mapping.canonical import rfc3339
from mapping.claude_code.vocabulary import AGENT_TOOLS, EDITING_TOOLS, MCP_OTHER, QUESTION_TOOLS
from mapping.filter.checks import MAX_TIME, OTHER
from mapping.model.durations import DAY
from storage.causes.context import LARGE_RESULT_TOKENS
from storage.causes.indicators import (
    FAILURES_IN_A_ROW,
    LONG_CONTEXT_TOKENS,
    LONGEST_WAIT_MINUTES,
    Indicator,
    Indicators,
)
from storage.causes.threads import CarriedResult, ResultCosts
from storage.ledger.counts import percentile

_LATELY = 7 * DAY
_LEAST_REBUILDS_SPARED = 3
_LEAST_TOKENS_WRITTEN = 200_000
_WHO = {"main": "Main conversations", "subagent": "Subagents"}
_SETTINGS = {"main": "promptCacheTtl", "subagent": "subagentPromptCacheTtl"}


class _Change(NamedTuple):
    happened: str
    action: str


_CHANGES = {
    "model": _Change("The model changed", "Choose /model when a session starts, or switch right after /clear."),
    "tools_changed": _Change(
        "The list of tools changed", "Connect or disable servers in /mcp before the first prompt of a session."
    ),
    "system_changed": _Change(
        "The system prompt changed", "Resume a session in the directory where it began, or start a new one."
    ),
    "speed": _Change("Fast mode was switched", "Choose /fast when a session starts: each speed has its own cache."),
    "effort": _Change("The effort level changed", "Choose /effort when a session starts."),
}


def cache_lifetime(observed: Observations) -> Iterator[Draft]:
    for role, who in _WHO.items():
        lifetime = _lifetime_in_use(observed, role)
        indicator = Indicator("lifetime", lifetime or "", role)
        replay = observed.indicators[indicator]
        if lifetime == "5m" and replay.count >= _LEAST_REBUILDS_SPARED:
            other = "1h"
            summary = (
                f"{who} cache for five minutes, and {times(replay.count)} one went on within the hour and rebuilt it."
                " Replayed with an hour's cache and its dearer writes, at the same pauses, they cost less."
            )
        elif lifetime == "1h" and replay.tokens >= _LEAST_TOKENS_WRITTEN:
            other = "5m"
            summary = (
                f"{who} pay the dearer writes of an hour's cache, which {counted(replay.count, 'request')} needed."
                " Replayed with five minutes' cache and those rebuilds, at the same pauses, they cost less."
            )
        else:
            continue
        action = f'Set "{_SETTINGS[role]}": "{other}" in settings.json (Claude Code 2.1.242 or later).'
        yield Draft("cache_lifetime", summary, action, [indicator], replay.nanodollars, saving=replay.nanodollars)


def _lifetime_in_use(observed: Observations, role: str) -> str | None:
    """Return the cache lifetime of the latest week, so that a setting that was changed is not advised again."""
    keys = [Indicator("lifetime", lifetime, role) for lifetime in ("5m", "1h")]
    days = {day: own for day, own in observed.days.items() if any(key in own for key in keys)}
    lately = [own for day, own in days.items() if day > max(days) - _LATELY]
    return max(keys, key=lambda key: sum(own.total_of([key]).tokens for own in lately)).subject if lately else None


def idle_rebuild(observed: Observations) -> Iterator[Draft]:
    indicator = Indicator("rebuild", "idle", "main")
    if (rebuilds := observed.indicators[indicator]).count:
        on_average = " on average" if rebuilds.count > 1 else ""
        summary = (
            f"A large conversation was taken up {times(rebuilds.count)} after its cache had expired,"
            f" and {about(rebuilds.tokens / rebuilds.count)}{on_average} were written again."
        )
        action = "Before a break, run /compact while the cache is warm. After one, /clear if the task is new."
        if in_a_turn := observed.indicators[Indicator("expired_in_a_turn", role="main")].count:
            summary += (
                f" {times(in_a_turn).capitalize()} the pause was in mid-turn, while a tool ran or waited for you."
            )
        if in_a_turn * 2 > rebuilds.count:
            action = "Add the commands that you trust to permissions.allow, so that a turn goes on while you are away."
        yield Draft("idle_rebuild", summary, action, [indicator], rebuilds.nanodollars)


def cache_broken(observed: Observations) -> Iterator[Draft]:
    for reason, change in _CHANGES.items():
        keys = [Indicator("rebuild", reason, role) for role in _WHO]
        if (rebuilds := observed.indicators.total_of(keys)).count:
            in_all = " in all" if rebuilds.count > 1 else ""
            summary = (
                f"{change.happened} {times(rebuilds.count)} in mid-session while the cache was warm,"
                f" so {about(rebuilds.tokens)}{in_all} were written again."
            )
            yield Draft("cache_broken", summary, change.action, keys, rebuilds.nanodollars)


# The client alone starts with about 20,000 tokens.
_HEAVY_START = 30_000
_LEAST_STARTS = 3
_GROWTH = 1.25
_MOST_PROJECTS = 3
_LEAST_LONG_REQUESTS = 10
_MOST_THREADS_SEARCHED = 20
# These tools return reports, plans and instructions, which are wanted in full.
_WANTED_WHOLE = {*AGENT_TOOLS, *QUESTION_TOOLS, "Skill", "TaskOutput"}


def start_context(observed: Observations) -> Iterator[Draft]:
    sizes: defaultdict[Indicator, dict[int, Indicators]] = defaultdict(dict)  # by role and project, and by day
    for day, indicators in observed.days.items():
        for key, amount in indicators.of_kind("start_size").items():
            sizes[Indicator("start", key.subject, key.role)].setdefault(day, Indicators())[key] = amount
    costs = {start: observed.indicators[start].nanodollars for start in sizes}
    found = 0
    for start in sorted(costs, key=lambda start: (-costs[start], start.role, start.subject)):
        if found < _MOST_PROJECTS and (summary := _heavy_start(start, sizes[start])):
            found += 1
            action = "Run /context to see what that is: disable unused servers in /mcp, and keep CLAUDE.md short."
            yield Draft("start_context", summary, action, [start], costs[start])


def _heavy_start(start: Indicator, days: Mapping[int, Indicators]) -> str | None:
    whole = Indicators(pair for sizes in days.values() for pair in sizes.items())
    who = "Sessions" if start.role == "main" else "Subagents"
    if start.subject:
        who += f" in {start.subject}"
    size, growth = _median(whole), ""
    if change := _largest_change(days, whole):
        size = change.after
        if change.after > change.before:
            growth = f" Before {rfc3339(change.day)[:10]} it was {about(change.before)}."
    if whole.total().count < _LEAST_STARTS or size < _HEAVY_START:
        return None
    return f"{who} start with {about(size)} (the median), which every one of their requests pays for.{growth}"


class _SizeChange(NamedTuple):
    day: int
    before: int
    after: int


def _largest_change(days: Mapping[int, Indicators], whole: Indicators) -> _SizeChange | None:
    """Find the day that best separates small starts from large ones, if their medians differ enough."""
    before, after = Indicators(), Indicators(whole.items())
    best, best_score = None, 0.0
    for day, sizes in days.items():
        early, late = before.total().count, after.total().count
        if min(early, late) >= _LEAST_STARTS:
            # Buckets are logarithms, so one huge start does not decide.
            score = early * late * (_mean_bucket(after) - _mean_bucket(before)) ** 2
            if score > best_score:
                best, best_score = _SizeChange(day, _median(before), _median(after)), score
        before.add(sizes.items())
        after.subtract(sizes.items())
    return best if best and max(best.before, best.after) >= _GROWTH * min(best.before, best.after) else None


def _median(sizes: Indicators) -> int:
    return percentile({round(each.tokens / each.count): each.count for each in sizes.values() if each.count}, 50) or 0


def _mean_bucket(sizes: Indicators) -> float:
    return sum(key.bucket * amount.count for key, amount in sizes.items()) / sizes.total().count


def long_context(observed: Observations) -> Iterator[Draft]:
    indicator = Indicator("long", role="main")
    if (long := observed.indicators[indicator]).count >= _LEAST_LONG_REQUESTS:
        summary = (
            f"{long.count:,} requests had a context of over {about(LONG_CONTEXT_TOKENS)}"
            f" ({about(long.tokens / long.count)} on average), and reading it was most of their cost."
        )
        action = "Run /clear between tasks, or have the client compact sooner with CLAUDE_CODE_AUTO_COMPACT_WINDOW."
        yield Draft("long_context", summary, action, [indicator], long.nanodollars)


def large_result(observed: Observations) -> Iterator[Draft]:
    with_large_results = {key.subject for key in observed.indicators.of_kind("large")} - _WANTED_WHOLE
    for tools, action in (
        ({MCP_OTHER}, "Lower MAX_MCP_OUTPUT_TOKENS from its 25,000, or use a command-line tool in the server's place."),
        (
            with_large_results - {MCP_OTHER},
            "Have a subagent read large files and long output, so that only its answer stays.",
        ),
    ):
        keys = [Indicator("large", tool) for tool in sorted(tools)]
        large = observed.indicators.total_of(keys)
        draft = Draft("large_result", "", action, keys, large.nanodollars)
        if large.count and (costliest := _costliest_results(observed, draft, tools)):
            top = costliest[0]
            tool = "an MCP tool" if top.entered.result.tool == MCP_OTHER else top.entered.result.tool
            draft.summary = (
                f"{counted(large.count, 'tool result')} of over {about(LARGE_RESULT_TOKENS)} stayed in the context."
                f" The costliest, {about(top.entered.tokens)} from {tool}, took ${top.nanodollars / 1e9:,.2f} to carry."
            )
            draft.loops = [result.loop for result in costliest if result.loop is not None]
            yield draft


def _costliest_results(observed: Observations, draft: Draft, tools: set[str]) -> list[CarriedResult]:
    selection = observed.selection
    threads: Counter[tuple[str, int]] = Counter()
    for part, nanodollars in observed.weighed_parts(draft):
        threads[part.realm, part.thread] += nanodollars
    found: list[CarriedResult] = []
    for (realm, thread), thread_cost in threads.most_common(_MOST_THREADS_SEARCHED):
        # No result of this thread or a cheaper one can be among the examples.
        if len(found) >= EXAMPLES and found[EXAMPLES - 1].nanodollars >= thread_cost:
            break
        later = ResultCosts(observed.context.tx, realm, {thread: selection.start}, min(selection.end - 1, MAX_TIME))
        rows = [row for row in later.rows if row.thread == thread and _has_large_arrival(row.indicators)]
        found += [
            result
            for result in later.results_entered_in(rows)
            if result.entered.tokens >= LARGE_RESULT_TOKENS and result.entered.result.tool in tools
        ]
        found.sort(key=lambda result: (-result.nanodollars, result.time))
    return found


def _has_large_arrival(packed: str | None) -> bool:
    return any(key.kind == "large" and amount.count for key, amount in Indicators.pairs(packed))


_LEAST_PROMPTS = 5
_NEARLY_ALWAYS = 0.9
_SLOW_HOOK_MS = 1000
_LEAST_REPEATS = 3
_EDITS = "edits"


def permission_wait(observed: Observations) -> Iterator[Draft]:
    by_request: defaultdict[str, Indicators] = defaultdict(Indicators)
    for key, amount in observed.indicators.items():
        if key.kind in ("accepted", "refused"):
            by_request[_what_was_asked(key.subject, key.command_class)][key] = amount
    for what, prompts in by_request.items():
        accepted = prompts.of_kind("accepted")
        waits, asked = accepted.total(), prompts.total().count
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
            yield Draft("permission_wait", summary, action, list(accepted), ms=waits.ms)


def _what_was_asked(tool: str, command_class: str) -> str:
    if tool in EDITING_TOOLS:
        return _EDITS
    if tool in (*AGENT_TOOLS, OTHER):
        return ""
    if command_class in ("", "other", OTHER):
        return "MCP tools" if tool == MCP_OTHER else tool
    return f"{tool} commands of the class {command_class}"


def slow_hook(observed: Observations) -> Iterator[Draft]:
    for key, runs in observed.indicators.of_kind("hook").items():
        if runs.count and runs.ms >= _SLOW_HOOK_MS * runs.count:
            hooks = "Hooks" if key.subject == OTHER else f"{key.subject} hooks"
            summary = f"{hooks} ran {times(runs.count)}, for {runs.ms / runs.count / 1000:.1f} s on average."
            action = 'Find them in /hooks: narrow their matcher, or set "async": true where nothing needs their answer.'
            yield Draft("slow_hook", summary, action, [key], ms=runs.ms)


def retries(observed: Observations) -> Iterator[Draft]:
    indicators, errors = observed.indicators, [Indicator("retried"), Indicator("api_error")]
    limits = [key for key in indicators.of_kind("limit") if key.subject != "throttle"]
    retried, failed = (indicators[key] for key in errors)
    limited = indicators.total_of(limits)
    if retried.count + failed.count >= _LEAST_REPEATS:
        outcomes = ((retried.count, "had to be sent again"), (failed.count, "failed for good"))
        happened = " and ".join(f"{counted(count, 'request')} {outcome}" for count, outcome in outcomes if count)
        action = "Start the client with --fallback-model, so that an overloaded model does not hold the turn up."
        summary = f"After errors of the API or the network, {happened}."
        yield Draft("retries", summary, action, errors, ms=retried.ms + failed.ms)
    if limited.count >= _LEAST_REPEATS:
        summary = f"A rate or usage limit stopped {counted(limited.count, 'request')}."
        action = "Use Sonnet for routine work, with /model when a session starts; /usage shows how near a limit is."
        yield Draft("retries", summary, action, limits, ms=limited.ms or None)
    for key, runs in indicators.of_kind("failing").items():
        if runs.count:
            name = {MCP_OTHER: "An MCP tool", OTHER: "A tool"}.get(key.subject, key.subject)
            summary = f"{name} failed {FAILURES_IN_A_ROW} or more times in a row, which happened {times(runs.count)}."
            action = "When a step keeps failing, press Esc and /rewind to before it, with a hint at the cause."
            yield Draft("retries", summary, action, [key], runs.nanodollars)


RULES = (
    cache_lifetime,
    idle_rebuild,
    cache_broken,
    start_context,
    long_context,
    large_result,
    permission_wait,
    slow_hook,
    retries,
)
