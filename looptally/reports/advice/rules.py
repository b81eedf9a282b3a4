"""The rules of advice: on the prompt cache, on what the context holds, and on time spent waiting."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from looptally.reports.advice.evidence import DAY, Draft, Evidence, about, counted, times
from mapping.canonical import rfc3339
from mapping.claude_code.vocabulary import AGENT_TOOLS, EDITING_TOOLS, QUESTION_TOOLS
from mapping.filter.checks import MAX_TIME, OTHER
from storage.causes.breakdown import Breakdown
from storage.causes.context import LARGE_RESULT_TOKENS
from storage.causes.indicators import FAILURES_IN_A_ROW, LONG_CONTEXT_TOKENS, LONGEST_WAIT_MINUTES
from storage.ledger.counts import Bin, percentile
from storage.reports.carrying import CarriedResult, Descendants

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


def cache_lifetime(evidence: Evidence) -> Iterator[Draft]:
    for role, who in _WHO.items():
        lifetime = _lifetime_in_use(evidence, role)
        sign = f"lifetime {role} {lifetime}"
        replay = evidence.signs[sign]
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
        yield Draft("cache_lifetime", summary, action, [sign], replay.nanodollars, saving=replay.nanodollars)


def _lifetime_in_use(evidence: Evidence, role: str) -> str | None:
    """Whoever has changed the setting already must not be told to."""
    days = {day: own for day, signs in evidence.days.items() if (own := signs.under("lifetime", role))}
    lately = [own for day, own in days.items() if day > max(days) - _LATELY]
    return max(("5m", "1h"), key=lambda lifetime: sum(own[lifetime].tokens for own in lately)) if lately else None


def idle_rebuild(evidence: Evidence) -> Iterator[Draft]:
    sign = "rebuild idle main"
    if (rebuilds := evidence.signs[sign]).count:
        summary = (
            f"A large conversation was taken up {times(rebuilds.count)} after its cache had expired,"
            f" and {about(rebuilds.tokens / rebuilds.count)}{' on average' * (rebuilds.count > 1)} were written again."
        )
        action = "Before a break, run /compact while the cache is warm. After one, /clear if the task is new."
        if in_a_turn := evidence.signs["expired_in_a_turn main"].count:
            summary += (
                f" {times(in_a_turn).capitalize()} the pause was in mid-turn, while a tool ran or waited for you."
            )
        if in_a_turn * 2 > rebuilds.count:
            action = "Add the commands that you trust to permissions.allow, so that a turn goes on while you are away."
        yield Draft("idle_rebuild", summary, action, [sign], rebuilds.nanodollars)


def cache_broken(evidence: Evidence) -> Iterator[Draft]:
    for reason, change in _CHANGES.items():
        if (rebuilds := evidence.signs.under("rebuild", reason).total()).count:
            summary = (
                f"{change.happened} {times(rebuilds.count)} in mid-session while the cache was warm,"
                f" so {about(rebuilds.tokens)}{' in all' * (rebuilds.count > 1)} were written again."
            )
            signs = [f"rebuild {reason} {role}" for role in _WHO]
            yield Draft("cache_broken", summary, change.action, signs, rebuilds.nanodollars)


# The client alone starts with about 20,000 tokens.
_HEAVY_START = 30_000
_LEAST_STARTS = 3
_GROWTH = 1.25
_MOST_PROJECTS = 3
_LEAST_LONG_REQUESTS = 10
_MOST_THREADS_SEARCHED = 20
_MCP_TOOL = "mcp_other"
# Their results are reports, plans and instructions: what was asked for, and nothing to filter.
_WANTED_WHOLE = {*AGENT_TOOLS, *QUESTION_TOOLS, "Skill", "TaskOutput"}


class _Starts(NamedTuple):
    role: str
    project: str


def start_context(evidence: Evidence) -> Iterator[Draft]:
    sizes: defaultdict[_Starts, dict[int, Breakdown]] = defaultdict(dict)  # the bins of each day
    for day, signs in evidence.days.items():
        for name, amount in signs.under("start_size").items():
            role, bin, project = name.split(" ", 2)
            sizes[_Starts(role, project)].setdefault(day, Breakdown())[bin] = amount
    costs = {starts: evidence.signs[f"start {starts.role} {starts.project}"].nanodollars for starts in sizes}
    found = 0
    for starts in sorted(costs, key=lambda starts: (-costs[starts], starts)):
        if found < _MOST_PROJECTS and (summary := _heavy_start(starts, sizes[starts])):
            found += 1
            action = "Run /context to see what that is: disable unused servers in /mcp, and keep CLAUDE.md short."
            yield Draft("start_context", summary, action, [f"start {starts.role} {starts.project}"], costs[starts])


def _heavy_start(starts: _Starts, days: Mapping[int, Breakdown]) -> str | None:
    whole = Breakdown.sum_of(days.values())
    who = f"{'Sessions' if starts.role == 'main' else 'Subagents'}{f' in {starts.project}' * bool(starts.project)}"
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


def _largest_change(days: Mapping[int, Breakdown], whole: Breakdown) -> _SizeChange | None:
    """The day that best parts small starts from large ones, if their medians differ enough."""
    before, after = Breakdown(), Breakdown.sum_of([whole])
    best, best_score = None, 0.0
    for day, bins in days.items():
        early, late = before.total().count, after.total().count
        if min(early, late) >= _LEAST_STARTS:
            # Bins are logarithms, so one huge start does not decide.
            score = early * late * (_mean_bin(after) - _mean_bin(before)) ** 2
            if score > best_score:
                best, best_score = _SizeChange(day, _median(before), _median(after)), score
        before.add(bins)
        after.add(bins, -1)
    return best if best and max(best.before, best.after) >= _GROWTH * min(best.before, best.after) else None


def _median(bins: Breakdown) -> int:
    return percentile((Bin(amount.count, amount.tokens) for amount in bins.values()), 50) or 0


def _mean_bin(bins: Breakdown) -> float:
    return sum(int(bin) * amount.count for bin, amount in bins.items()) / bins.total().count


def long_context(evidence: Evidence) -> Iterator[Draft]:
    sign = "long main"
    if (long := evidence.signs[sign]).count >= _LEAST_LONG_REQUESTS:
        summary = (
            f"{long.count:,} requests had a context of over {about(LONG_CONTEXT_TOKENS)}"
            f" ({about(long.tokens / long.count)} on average), and reading it was most of their cost."
        )
        action = "Run /clear between tasks, or have the client compact sooner with CLAUDE_CODE_AUTO_COMPACT_WINDOW."
        yield Draft("long_context", summary, action, [sign], long.nanodollars)


def large_result(evidence: Evidence) -> Iterator[Draft]:
    by_tool = {tool: amount for tool, amount in evidence.signs.under("large").items() if tool not in _WANTED_WHOLE}
    for tools, action in (
        ({_MCP_TOOL}, "Lower MAX_MCP_OUTPUT_TOKENS from its 25,000, or use a command-line tool in the server's place."),
        (
            by_tool.keys() - {_MCP_TOOL},
            "Have a subagent read large files and long output, so that only its answer stays.",
        ),
    ):
        large = Breakdown({tool: by_tool[tool] for tool in tools if tool in by_tool}).total()
        draft = Draft("large_result", "", action, [f"large {tool}" for tool in sorted(tools)], large.nanodollars)
        if large.count and (costliest := _costliest_results(evidence, draft, tools)):
            top = costliest[0]
            tool = "an MCP tool" if top.entered.result.tool == _MCP_TOOL else top.entered.result.tool
            draft.summary = (
                f"{counted(large.count, 'tool result')} of over {about(LARGE_RESULT_TOKENS)} stayed in the context."
                f" The costliest, {about(top.entered.tokens)} from {tool}, took ${top.nanodollars / 1e9:,.2f} to carry."
            )
            draft.loops = [result.loop for result in costliest if result.loop is not None]
            yield draft


def _costliest_results(evidence: Evidence, draft: Draft, tools: set[str]) -> list[CarriedResult]:
    selection = evidence.selection
    threads: Counter[tuple[str, int]] = Counter()
    for piece, nanodollars in evidence.weighed_pieces(draft):
        threads[piece.realm, piece.thread] += nanodollars
    found: list[CarriedResult] = []
    for (realm, thread), of_all_its_results in threads.most_common(_MOST_THREADS_SEARCHED):
        if len(found) > 2 and found[2].nanodollars >= of_all_its_results:
            break
        later = Descendants(evidence.view.tx, realm, {thread: selection.start}, min(selection.end - 1, MAX_TIME))
        rows = [row for row in later.rows if row.thread == thread and _has_large_arrival(row.signs)]
        found += [
            result
            for result in later.results_entered_in(rows)
            if result.entered.tokens >= LARGE_RESULT_TOKENS and result.entered.result.tool in tools
        ]
        found.sort(key=lambda result: (-result.nanodollars, result.time))
    return found


def _has_large_arrival(signs: bytes) -> bool:
    return Breakdown.unpacked(signs).under("large").total().count > 0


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
