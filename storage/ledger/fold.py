"""The fold: derives the requests, tool calls and loops (turns) of one unit, which is a set of linked records.

1. `evidence` removes duplicates and finds conflicts.
2. `calls` joins the observations of each request, and `tool_joining` those of each tool call.
3. `membership` puts each observation into a loop.
4. `loops` describes each loop, with its time and outcome from `turns`. `measures` says what each part adds.

The result depends on the set of records alone, never on their order. So a late record is counted by folding its unit
again, and a rebuild gives the same figures.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from mapping.model import record
from storage.ledger.calls import Call, join_calls
from storage.ledger.evidence import Deduplicated, StoredRecord, deduplicate
from storage.ledger.intervals import grouped, time_of
from storage.ledger.loops import FoldedLoop, Work
from storage.ledger.measures import Fact
from storage.ledger.membership import Membership
from storage.ledger.tool_calls import time_tools
from storage.ledger.tool_joining import join_tool_calls

# Sets the cost of each call that can be priced.
Pricer = Callable[[Sequence[Call]], None]
_BETWEEN_TURNS = (record.HOOK_COMPLETED, record.COMPACTION)


@dataclass
class Ledger:
    """All that is derived from one unit."""

    evidence: Deduplicated
    calls: list[Call] = field(default_factory=list)
    loops: list[FoldedLoop] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)  # of the loops, and outside them


def fold(members: Iterable[StoredRecord], price: Pricer) -> Ledger:
    evidence = deduplicate(members)
    observations = evidence.observations
    calls = join_calls(observations)
    price(calls)
    tools = join_tool_calls(observations, calls)

    groups = Membership(observations, calls, tools).loops()
    group_of = {member: group for group in groups for member in group.members}
    calls_in = grouped(calls, lambda call: group_of.get(call.observations[0]))
    tools_in = grouped(tools, lambda tool: group_of.get(tool.first_observation))
    loops = [FoldedLoop(group, calls_in[group], tools_in[group]) for group in groups]

    # What belongs to no loop still counts in usage.
    work = [*loops, *(Work(call.observations, calls=[call]) for call in calls_in[None])]
    for tool in tools_in[None]:
        # With no id and no loop, an accepted decision cannot be paired with its result, so only the result counts.
        if tool.id or tool.is_lost or tool.outcome != "unknown":
            time_tools([tool], ())
            work.append(Work(tool.observations, tools=[tool]))
    work += [Work([each]) for each in observations if each.record.type in _BETWEEN_TURNS and each not in group_of]
    facts = sorted((fact for each in work for fact in each.facts), key=time_of)
    loops.sort(key=lambda loop: (loop.summary.first_seen, loop.summary.link))
    return Ledger(evidence, calls, loops, facts, work)
