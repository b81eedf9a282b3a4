"""The fold: derives the requests, tool calls and loops (turns) of one unit, which is a set of linked records.

1. `evidence` removes duplicates and finds conflicts.
2. `calls` joins the observations of each request, and `tool_joining` those of each tool call.
3. `membership` puts each observation into a loop.
4. `turns` and `loops` describe each loop, and `measures` says what each part adds to the totals.

The result depends on the set of records alone, never on their order. So a late record is counted by folding its unit
again, and a rebuild gives the same figures.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from operator import attrgetter
from typing import NamedTuple

from mapping.model import record
from mapping.model.durations import MILLISECOND
from storage.ledger import dimensions, measures
from storage.ledger.calls import Call, join_calls
from storage.ledger.dimensions import Dimensions
from storage.ledger.evidence import TRANSCRIPT, Deduplicated, StoredRecord, address_of, deduplicate
from storage.ledger.loops import (
    FoldedLoop,
    LoopSummary,
    Work,
    find_askers,
    flag_possible_duplicates,
    has_nameless_subagent,
    missing_subagents,
    summarise,
    tag,
)
from storage.ledger.measures import AT, GAPS, TIME_PARTS, Fact, Vector
from storage.ledger.membership import Group, Membership, SpanTree
from storage.ledger.tool_calls import ToolCall, time_tools
from storage.ledger.tool_joining import join_tool_calls, keep_best_source
from storage.ledger.turns import TURN_PARTS, HookRun, TurnAnalysis, hook_runs

# Sets the cost of each call that can be priced.
Pricer = Callable[[Sequence[Call]], None]
_BETWEEN_TURNS = (record.HOOK_COMPLETED, record.COMPACTION)


class Place(NamedTuple):
    """The session and the dimensions that an amount counts under."""

    session: str
    dimensions: Dimensions


class PlacedWork(NamedTuple):
    """The work of one loop, or work outside any loop, in the form that `storage.causes` splits by cause."""

    work: Work
    places: dict[Call | ToolCall, Place]
    place: Place  # for whatever belongs to no call, such as hooks
    members: Sequence[StoredRecord]
    hooks: Sequence[HookRun]


@dataclass
class Ledger:
    """All that is derived from one unit."""

    evidence: Deduplicated
    tree: SpanTree
    calls: list[Call] = field(default_factory=list)
    loops: list[FoldedLoop] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    placed_work: list[PlacedWork] = field(default_factory=list)


def fold(members: Iterable[StoredRecord], price: Pricer) -> Ledger:
    evidence = deduplicate(members)
    observations = evidence.observations
    calls = join_calls(observations)
    price(calls)
    tools = join_tool_calls(observations, calls)
    ledger = Ledger(evidence, SpanTree(observations), calls)
    _add_work(ledger, Membership(observations, calls, tools, ledger.tree), tools)
    return ledger


def _add_work(ledger: Ledger, membership: Membership, tools: list[ToolCall]) -> None:
    in_loops = {group: Work(group) for group in membership.loops()}
    strays: list[Work] = []  # one for each call or tool call that belongs to no loop

    def work_of(observation: StoredRecord) -> Work:
        home = membership.home(observation)
        if home in in_loops:
            return in_loops[home]
        strays.append(Work(None))
        return strays[-1]

    for call in ledger.calls:
        work_of(call.observations[0]).calls.append(call)
    for tool in tools:
        work_of(tool.first_observation).tools.append(tool)
    for group, work in in_loops.items():
        _add_loop(ledger, group, work)
    for work in strays:
        _add_stray(ledger, work)
    for each in ledger.evidence.observations:
        if each.record.type in _BETWEEN_TURNS and membership.home(each) not in in_loops:
            place = Place(each.fields.session or "", _with_client_version([each], dimensions.of_loop([each])))
            ledger.placed_work.append(PlacedWork(Work(None), {}, place, [each], hook_runs([each])))
    ledger.loops.sort(key=lambda loop: (loop.summary.first_seen, loop.summary.link))
    ledger.facts.sort(key=attrgetter("time"))


def _add_loop(ledger: Ledger, group: Group, work: Work) -> None:
    group.members.sort(key=address_of)
    flag_possible_duplicates(work.calls)
    work.tools, unjoined = keep_best_source(work.tools)
    work.tools.sort(key=lambda tool: (tool.time, tool.id or ""))
    find_askers(work.calls, work.tools)
    time_tools(work.tools, work.calls)
    turn = TurnAnalysis(group.root.interval if group.root else None, group.members, work.calls, work.tools)
    context = dimensions.of_loop(group.members)
    own = Place(group.session or "", _loop_dimensions(group, work, context))
    places = _places(work, context, own.session)
    loop_fact = Fact(group.members[0].record.time, *own, _loop_measures(group, work, turn, unjoined))
    facts = [*_work_facts(work, places), loop_fact]
    for fact in facts:
        fact.loop = group.link
    summary = summarise(group, work, turn, measures.total(fact.measures for fact in facts), context)
    _describe_loop(loop_fact, summary)
    ledger.facts += facts
    ledger.placed_work.append(PlacedWork(work, places, own, group.members, turn.hooks))
    ledger.loops.append(FoldedLoop(group, work.calls, work.tools, turn, summary, _tags(work, facts, summary)))


def _loop_dimensions(group: Group, work: Work, context: Dimensions) -> Dimensions:
    """A loop counts under the model and settings of its main thread's first request."""
    if not work.calls:
        return _with_client_version(group.members, context)
    return dimensions.of_call(next((call for call in work.calls if call.is_main), work.calls[0]), context)


def _describe_loop(fact: Fact, summary: LoopSummary) -> None:
    """Add what the medians need. A command that asks no model is left out, since it would pull them towards zero."""
    totals = summary.measures
    fact.outcome = summary.outcome or "unknown"
    if totals[AT["cost_reported"]] or totals[AT["cost_estimated"]]:
        fact.turn_cost = totals[AT["cost"]]
    if totals[AT["requests"]] and summary.time:
        fact.turn_ms, fact.wait_ms = summary.time.total, summary.time.permission_wait


def _add_stray(ledger: Ledger, work: Work) -> None:
    """A call or tool call that belongs to no loop still counts in usage."""
    work.tools = [tool for tool in work.tools if not _is_bare_acceptance(tool)]
    observations = [each for call in work.calls for each in call.observations]
    observations += [each for tool in work.tools for each in tool.observations]
    time_tools(work.tools, work.calls)
    places = _places(work, dimensions.of_loop(observations), "")
    ledger.facts += _work_facts(work, places)
    for place in places.values():
        ledger.placed_work.append(PlacedWork(work, places, place, observations, ()))


def _with_client_version(observations: Sequence[StoredRecord], context: Dimensions) -> Dimensions:
    return dimensions.changed(context, client_version=observations[0].record.version if observations else None)


def _is_bare_acceptance(tool: ToolCall) -> bool:
    """With no id and no loop, an accepted decision cannot be paired with its result, so only the result counts."""
    return not tool.id and not tool.is_lost and tool.outcome == "unknown"


def _places(work: Work, context: Dimensions, loop_session: str) -> dict[Call | ToolCall, Place]:
    places: dict[Call | ToolCall, Place] = {}
    for call in work.calls:
        session = call.fields.session or call.observations[0].fields.session
        if call.sources == {TRANSCRIPT}:
            session = loop_session or session  # a fork in mid-turn finishes a turn of the original session
        places[call] = Place(session or loop_session, dimensions.of_call(call, context))
    for tool in work.tools:
        if asker := tool.asked_by:
            inherited = places[asker].dimensions if asker in places else dimensions.of_call(asker, context)
        else:
            inherited = _with_client_version(tool.observations, context)
        session = loop_session or tool.fields.session or (asker.fields.session if asker else None)
        places[tool] = Place(session or "", dimensions.of_tool_call(tool, inherited))
    return places


def _work_facts(work: Work, places: dict[Call | ToolCall, Place]) -> list[Fact]:
    facts = [measures.fact_of_call(call, *places[call]) for call in work.calls]
    return facts + [measures.fact_of_tool_call(tool, *places[tool]) for tool in work.tools]


def _loop_measures(group: Group, work: Work, turn: TurnAnalysis, unjoined: bool) -> Vector:
    vector = measures.one_fact()
    vector[AT["loops"]] = 1
    vector[AT["gap_unjoined"]] = int(unjoined or has_nameless_subagent(work))
    vector[AT["gap_subagent_missing"]] = missing_subagents(work)
    # Calls and tool calls count their own conflicts.
    if conflicted := {member for member in group.members if member.conflicted}:
        conflicted.difference_update(*(call.observations for call in work.calls))
        conflicted.difference_update(*(tool.observations for tool in work.tools))
        vector[AT["gap_conflict"]] = int(bool(conflicted))
    if time := turn.time:
        vector[AT["timed_loops"]] = 1
        vector[AT["estimated_loops"]] = int(time.basis != "spans")
        vector[AT["wait_unknown_loops"]] = int(time.permission_wait is None or time.tool_includes_wait)
        vector[AT["hooks_known_loops"]] = int(time.hooks is not None)
        for part in TURN_PARTS:
            vector[AT[f"turn_{part}_ms"]] = getattr(time, part) or 0
    if turn.measured:
        vector[AT["rooted_loops"]] = 1
        for part in TIME_PARTS:
            vector[AT[f"{part}_ms"]] = round(getattr(turn.measured, part) / MILLISECOND)
    else:
        vector[AT["untimed_loops"]] = int(bool(work.calls or work.tools))
        vector[AT["gap_root_missing"]] = int(group.first_span is not None)
    return vector


def _tags(work: Work, facts: list[Fact], summary: LoopSummary) -> set[str]:
    """Return every name and value by which a filter finds the loop."""
    pairs = [pair for own in {fact.dimensions for fact in facts} for pair in own]
    pairs += [("outcome", call.outcome) for call in work.calls if call.trusted]
    for tool, outcome in {(fact.tool, fact.outcome) for fact in facts}:
        if tool and outcome:
            pairs += (("outcome", outcome), ("tool", f"{tool} {outcome}"))
    pairs += [("gap", gap) for gap in GAPS if summary.measures[AT[f"gap_{gap}"]]]
    pairs += [("kind", summary.kind), ("turn_outcome", summary.outcome or "unknown")]
    if summary.time and summary.time.permission_wait:
        pairs.append(("waited", "yes"))
    if work.calls or work.tools:
        pairs.append(("work", "yes"))
    return set(starmap(tag, set(pairs)))
