"""Derives the ledger of one unit. The result depends on the set of records alone, never on their order."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import starmap
from operator import attrgetter

import msgspec

from mapping import keys
from storage.ledger import dimensions, measures
from storage.ledger.calls import Call, join_calls
from storage.ledger.dimensions import Dimensions
from storage.ledger.evidence import Evidence, Seen, address_of, weigh
from storage.ledger.loops import Loop, Work, find_askers, is_turn_call, mark_doubtful, summarise, tag
from storage.ledger.measures import AT, GAPS, TIME_PARTS, Vector
from storage.ledger.membership import Group, Membership
from storage.ledger.timing import TimeSplit, human_wait, split_time
from storage.ledger.tool_calls import ToolCall, join_tool_calls, keep_best_source
from storage.ledger.tree import Tree

# Returns nano-dollars and the version of the prices, or None if the call cannot be priced.
Estimator = Callable[[Call], tuple[int, str] | None]
_GAP_SLOTS = [(gap, AT[f"gap_{gap}"]) for gap in GAPS]


class Fact(msgspec.Struct, gc=False):
    """What one call, tool call or loop adds to the totals."""

    time: int
    session: str
    dimensions: Dimensions
    measures: Vector
    tool: str | None = None
    outcome: str | None = None
    execution_ms: int | None = None
    wait_ms: int | None = None


@dataclass
class Ledger:
    evidence: Evidence
    tree: Tree
    loops: list[Loop] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)


def fold(stored: Iterable[Seen], estimate: Estimator) -> Ledger:
    return fold_each([stored], estimate)[0]


def fold_each(units: Iterable[Iterable[Seen]], estimate: Estimator) -> list[Ledger]:
    """One stage for all units and then the next, which keeps the CPU's caches warm."""
    weighed = [weigh(stored) for stored in units]
    observations = [evidence.observations for evidence in weighed]
    calls = list(map(join_calls, observations))
    tools = list(map(join_tool_calls, observations, calls))
    trees = list(map(Tree, observations))
    memberships = list(map(Membership, observations, calls, tools, trees))
    ledgers = list(map(Ledger, weighed, trees))
    for stages in zip(ledgers, memberships, calls, tools, strict=True):
        _add_work(*stages, estimate)
    return ledgers


def _add_work(
    ledger: Ledger, membership: Membership, calls: list[Call], tools: list[ToolCall], estimate: Estimator
) -> None:
    in_loops = {group: Work(group) for group in membership.loops()}
    strays: list[Work] = []

    def work_of(seen: Seen) -> Work:
        home = membership.home(seen)
        if home in in_loops:
            return in_loops[home]
        strays.append(Work(None))
        return strays[-1]

    for call in calls:
        _price(call, estimate)
        work_of(call.observations[0]).calls.append(call)
    for tool in tools:
        asker = tool.asked_by.observations if tool.asked_by else []
        work_of((tool.observations or asker)[0]).tools.append(tool)
    for group, work in in_loops.items():
        _add_loop(ledger, group, work)
    for work in strays:
        _add_stray(ledger, work)
    ledger.loops.sort(key=lambda loop: (loop.summary.first_seen, loop.summary.link))
    ledger.facts.sort(key=attrgetter("time"))


def _price(call: Call, estimate: Estimator) -> None:
    if keys.COST in call.values:
        call.cost = round(float(call.values[keys.COST]) * 1e9)
    elif call.trusted and (estimated := estimate(call)):
        call.cost, call.price_version = estimated


def _add_loop(ledger: Ledger, group: Group, work: Work) -> None:
    group.members.sort(key=address_of)
    mark_doubtful(work.calls)
    work.tools, unjoined = keep_best_source(work.tools)
    work.tools.sort(key=lambda tool: (tool.time, tool.id or ""))
    find_askers(work.calls, work.tools)
    context = dimensions.context_of(group.members)
    session = group.session or ""
    facts = _work_facts(work, context, session)
    time = split_time(group.root.record, group.members, work.tools) if group.root else None
    opener = next(filter(is_turn_call, work.calls), work.calls[0] if work.calls else None)
    own = dimensions.of_call(opener) if opener else dimensions.of_client(group.members[0].record.version)
    own_measures = _loop_measures(group, work, time, unjoined)
    facts.append(Fact(group.members[0].record.time, session, dimensions.frozen(own, context), own_measures))
    summary = summarise(group, work, time, measures.total(fact.measures for fact in facts), context)
    ledger.facts += facts
    ledger.loops.append(
        Loop(group, work.calls, work.tools, summary, _tags(work, facts, summary.measures, summary.kind))
    )


def _add_stray(ledger: Ledger, work: Work) -> None:
    """A call or tool call that belongs to no loop still counts in usage."""
    work.tools = [tool for tool in work.tools if not _is_bare_acceptance(tool)]
    seen = [seen for item in (*work.calls, *work.tools) for seen in item.observations]  # type: ignore[attr-defined]
    ledger.facts += _work_facts(work, dimensions.context_of(seen), "")


def _is_bare_acceptance(tool: ToolCall) -> bool:
    """With no id and no loop, an accepted decision cannot be paired with its result, which counts for both."""
    return not tool.id and not tool.is_lost and tool.outcome == "unknown"


def _work_facts(work: Work, context: Dimensions, loop_session: str) -> list[Fact]:
    facts = []
    of_calls: dict[Call | None, dimensions.Own | None] = {None: None}
    for call in work.calls:
        of_calls[call] = own = dimensions.of_call(call)
        session = call.values.get(keys.SESSION) or call.observations[0].record.attributes.get(keys.SESSION)
        facts.append(Fact(call.time, session or loop_session, dimensions.frozen(own, context), measures.of_call(call)))
    for tool in work.tools:
        asker = tool.asked_by
        if asker and asker not in of_calls:
            of_calls[asker] = dimensions.of_call(asker)
        own = dimensions.of_tool_call(tool, of_calls[asker])
        outcome, wait = None if tool.is_lost else tool.outcome, human_wait(tool)
        facts.append(
            Fact(
                tool.time,
                loop_session or tool.value(keys.SESSION) or (asker and asker.values.get(keys.SESSION)) or "",
                dimensions.frozen(own, context),
                measures.of_tool_call(tool, outcome),
                tool.name if outcome else None,
                outcome,
                tool.execution_ms,
                round((wait.end - wait.time) / 1e6) if wait else None,
            )
        )
    return facts


def _loop_measures(group: Group, work: Work, time: TimeSplit | None, unjoined: bool) -> Vector:
    vector = measures.one_fact()
    vector[AT["loops"]] = 1
    vector[AT["gap_unjoined"]] = int(unjoined)
    if conflicted := {seen for seen in group.members if seen.conflicted}:
        conflicted.difference_update(*(call.observations for call in work.calls))
        conflicted.difference_update(*(tool.observations for tool in work.tools))
        vector[AT["gap_conflict"]] = int(bool(conflicted))
    if time:
        vector[AT["rooted_loops"]] = 1
        for part, nanoseconds in zip(TIME_PARTS, time, strict=False):
            vector[AT[f"{part}_ms"]] = round(nanoseconds / 1e6)
    else:
        vector[AT["untimed_loops"]] = int(bool(work.calls or work.tools))
        vector[AT["gap_root_missing"]] = int(group.first_span is not None)
    return vector


def _tags(work: Work, facts: list[Fact], totals: Vector, kind: str) -> set[str]:
    tags = set[str]().union(*map(_dimension_tags, {fact.dimensions for fact in facts}))
    pairs = [("outcome", call.outcome) for call in work.calls if call.trusted]
    for tool, outcome in {(fact.tool, fact.outcome) for fact in facts}:
        if tool and outcome:
            pairs += (("outcome", outcome), ("tool", f"{tool} {outcome}"))
    pairs += [("gap", gap) for gap, slot in _GAP_SLOTS if totals[slot]]
    pairs.append(("kind", kind))
    if work.calls or work.tools:
        pairs.append(("work", "yes"))
    return tags.union(starmap(tag, set(pairs)))


@lru_cache(maxsize=1024)
def _dimension_tags(pairs: Dimensions) -> frozenset[str]:
    return frozenset(starmap(tag, pairs))
