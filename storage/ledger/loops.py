"""A loop, and the summary of it that is stored for lists."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field

import msgspec

from mapping import keys, record
from storage.ledger.calls import Call, may_be_one
from storage.ledger.dimensions import Dimensions
from storage.ledger.evidence import SOURCE_NAMES, Seen
from storage.ledger.measures import Vector
from storage.ledger.membership import Group
from storage.ledger.nearest import nearest
from storage.ledger.timing import TimeSplit
from storage.ledger.tool_calls import ToolCall

_TURN_SOURCES = (None, "repl_main_thread", "sdk")


class Summary(msgspec.Struct, array_like=True):
    link: int
    kind: str
    command: str | None
    session: str | None
    prompt_line: str | None
    version: str | None
    sources: list[str]
    first_seen: int
    last_seen: int
    interval: tuple[int, int] | None
    time: TimeSplit | None
    answered: bool  # the main thread's last response asked for no more work
    measures: list[int]
    models: list[str]
    tools: dict[str, int]
    context: Dimensions


@dataclass
class Work:
    """The calls and tool calls of one loop, or of no loop."""

    group: Group | None
    calls: list[Call] = field(default_factory=list)
    tools: list[ToolCall] = field(default_factory=list)


@dataclass
class Loop:
    group: Group
    calls: list[Call]
    tools: list[ToolCall]
    summary: Summary
    tags: set[str]  # what the list's filters match


def tag(name: str, value: str) -> str:
    # Stored values hold no control characters, so no value can pass for another tag.
    return f"\x1f{name}={value}\x1f"


def is_turn_call(call: Call) -> bool:
    """A request of the conversation itself: not a subagent's, and not a chore such as making a title."""
    return (
        bool(call.trusted) and keys.AGENT_ID not in call.values and call.values.get(keys.QUERY_SOURCE) in _TURN_SOURCES
    )


def mark_doubtful(calls: list[Call]) -> None:
    """Flag a call that may be the same request as one from a better source, where nothing proves it."""
    if len({frozenset(call.sources) for call in calls}) < 2:
        return
    for call in calls:
        best = min(call.sources)
        if best and call.trusted:
            twin = nearest(calls, call.time, lambda other: min(other.sources) < best and may_be_one(call, other))  # noqa: B023
            call.doubtful = twin is not None


def find_askers(calls: list[Call], tools: list[ToolCall]) -> None:
    """Set each tool call's request: the one its events name, else the last that its agent began before it."""
    by_request = {}
    by_agent: dict[str | None, list[tuple[int, Call]]] = {}
    for call in calls:
        values = call.values
        if keys.REQUEST_ID in values:
            by_request[values[keys.REQUEST_ID]] = call
        if keys.AGENT_ID in values or is_turn_call(call):
            start = call.trusted[0].record.time
            by_agent.setdefault(values.get(keys.AGENT_ID), []).append((start, call))
    for begun in by_agent.values():
        begun.sort(key=lambda pair: pair[0])
    for tool in tools:
        if tool.asked_by and tool.asked_by.trusted:
            continue
        tool.asked_by = by_request.get(tool.value(keys.REQUEST_ID))
        if tool.asked_by is None and tool.observations and (begun := by_agent.get(tool.value(keys.AGENT_ID), [])):
            at = bisect_right(begun, tool.observations[0].record.time, key=lambda pair: pair[0])
            tool.asked_by = begun[max(at - 1, 0)][1]


def summarise(group: Group, work: Work, time: TimeSplit | None, measures: Vector, context: Dimensions) -> Summary:
    members, root = group.members, group.root and group.root.record
    kind, command, prompt_line = _opening(members)
    turn_calls = [call for call in work.calls if is_turn_call(call)]
    last = turn_calls[-1] if turn_calls else None
    return Summary(
        link=group.link,
        kind=kind,
        command=command,
        session=group.session,
        prompt_line=prompt_line,
        version=(root or members[0].record).version,
        sources=[SOURCE_NAMES[source] for source in sorted({seen.source for seen in members})],
        first_seen=members[0].record.time,
        last_seen=max(seen.record.end or seen.record.time for seen in members),
        interval=(root.time, root.end) if root else None,
        time=time,
        answered=last is not None and (last.outcome != "success" or last.values.get(keys.STOP_REASON) == "end_turn"),
        measures=list(measures),
        models=sorted({model for call in work.calls if (model := call.model)}),
        tools=dict(Counter(tool.name for tool in work.tools if not tool.is_lost).most_common()),
        context=context,
    )


def _opening(members: list[Seen]) -> tuple[str, str | None, str | None]:
    """Return the loop's kind, its command, and the id of its opening transcript line."""
    live = history = None
    for seen in members:
        item = seen.record
        if item.end or seen.conflicted:
            continue
        if live is None and item.type == record.USER_PROMPT and keys.DELIVERY not in item.attributes:
            live = item.attributes
        elif history is None and keys.TURN_ID in item.attributes:
            history = item.attributes
    live, history = live or {}, history or {}
    line = live.get(keys.LINE_ID) or history.get(keys.TURN_ID)
    if keys.COMMAND in live or keys.COMMAND_SOURCE in live:
        return "command", live.get(keys.COMMAND), line
    # Only a transcript tells a background notice from a typed prompt.
    kind = history.get(keys.TURN_KIND) or ("prompt" if live else "unknown")
    return kind if kind in ("prompt", "command") else "unknown", None, line
