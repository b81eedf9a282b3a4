"""What each request, tool call and loop adds to the totals: a fact, with a vector of integers called measures.

Integers can be subtracted exactly, so a total is corrected by taking away a unit's old facts and adding the new ones.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Final, Literal, get_args

import msgspec

from storage.ledger.calls import IMPLIED, Call
from storage.ledger.dimensions import Dimensions
from storage.ledger.evidence import TRANSCRIPT
from storage.ledger.tool_calls import ToolCall
from storage.ledger.turns import TURN_PARTS

TOKENS: Final = ("input", "uncached_input", "cache_read", "cache_write", "output")  # also fields of a call
Outcome = Literal["success", "failure", "denied", "cancelled", "unknown"]
# A gap is a reason why a total may be incomplete.
Gap = Literal[
    "conflict",
    "usage_missing",
    "usage_partial",
    "retry_usage_unknown",
    "unjoined",
    "root_missing",
    "unpriced",
    "history_only",
    "subagent_missing",
    "uncounted",
    "events_lost",  # no fact has this gap: reports add it from the table `holes`
]
OUTCOMES: Final[tuple[Outcome, ...]] = get_args(Outcome)
GAPS: Final[tuple[Gap, ...]] = get_args(Gap)
TIME_PARTS: Final = ("permission_wait", "model", "tool", "other")

# These are column names too. `<token>_known` counts the calls that have the figure, which tells null from zero.
MEASURES: Final = (
    "facts",
    "requests",
    "failed_requests",
    *(f"{token}_{part}" for token in TOKENS for part in ("tokens", "known")),
    "cost",
    "cost_reported",
    "cost_estimated",
    "cost_implied",
    *(f"tool_{outcome}" for outcome in OUTCOMES),
    *(f"gap_{gap}" for gap in GAPS),
    "doubtful",
    "live_only",
    "loops",
    "rooted_loops",
    "untimed_loops",
    *(f"{part}_ms" for part in TIME_PARTS),
    "timed_loops",
    "estimated_loops",
    "wait_unknown_loops",
    "hooks_known_loops",
    *(f"turn_{part}_ms" for part in TURN_PARTS),
)
AT: Final = {name: index for index, name in enumerate(MEASURES)}  # each measure's index in a vector
Vector = Sequence[int]
UNKNOWN_WAIT: Final = -1  # stands for a wait that cannot be told apart from the execution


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
    loop: int | None = None  # the loop's link
    turn_cost: int | None = None  # this and `turn_ms` are set only for a loop that made a request
    turn_ms: int | None = None
    first_token_ms: int | None = None


def one_fact() -> list[int]:
    return [1] + [0] * (len(MEASURES) - 1)


def total(vectors: Iterable[Vector]) -> list[int]:
    return list(map(sum, zip(*vectors, strict=True))) or [0] * len(MEASURES)


def of_call(call: Call, session: str, dimensions: Dimensions, loop: int | None) -> Fact:
    fields, vector = call.fields, one_fact()
    fact = Fact(call.time, session, dimensions, vector, outcome=call.outcome, loop=loop)
    vector[AT["gap_conflict"]] = int(len(call.trusted) < len(call.observations))
    if not call.trusted:
        return fact
    fact.execution_ms = call.interval.ms if call.interval else None
    fact.first_token_ms = fields.first_token_ms
    vector[AT["requests"]] = 1
    vector[AT["failed_requests"]] = int(call.outcome == "failure")
    known = [token for token in TOKENS if getattr(fields, token) is not None]
    for token in known:
        vector[AT[f"{token}_tokens"]], vector[AT[f"{token}_known"]] = getattr(fields, token), 1
    if call.cost is not None:
        vector[AT["cost"]] = call.cost
        vector[AT["cost_estimated" if call.price_version else "cost_reported"]] = 1
        vector[AT["cost_implied"]] = int(call.price_version == IMPLIED)
    elif known:
        vector[AT["gap_unpriced"]] = 1
    vector[AT["gap_usage_missing"]] = int(len(known) < len(TOKENS))
    vector[AT["gap_usage_partial"]] = int(fields.output is not None and call.is_partial)
    vector[AT["gap_retry_usage_unknown"]] = int((fields.attempts or 1) > 1)
    vector[AT["gap_unjoined"]] = vector[AT["doubtful"]] = int(call.doubtful)
    vector[AT["live_only"]] = int(TRANSCRIPT not in call.sources)
    vector[AT["gap_history_only"]] = int(call.sources == {TRANSCRIPT})
    return fact


def of_tool_call(tool: ToolCall, session: str, dimensions: Dimensions, loop: int | None) -> Fact:
    vector = one_fact()
    fact = Fact(tool.time, session, dimensions, vector, execution_ms=tool.execution_ms, loop=loop)
    fact.wait_ms = tool.wait.ms if tool.wait else UNKNOWN_WAIT if tool.may_include_wait else None
    vector[AT["gap_conflict"]] = int(any(each.conflicted for each in tool.observations))
    if not tool.is_lost:
        fact.tool, fact.outcome = tool.name, tool.outcome
        vector[AT[f"tool_{tool.outcome}"]] = 1
    return fact


# `status` shows these measures of all requests ever stored, so the table `ledger_counts` has their sums by model.
_COUNTED_BY_MODEL = ("requests", "live_only", "gap_history_only", "gap_unpriced", "cost_implied")
UNCOUNTED: Final = "uncounted.records"  # the name under which `ledger_counts` has the records on which counting failed


def request_counts(facts: Iterable[Fact]) -> Counter[tuple[str, str]]:
    """The keys are a measure and a model, which is empty if unknown."""
    counts: Counter[tuple[str, str]] = Counter()
    for fact in facts:
        if fact.measures[AT["requests"]]:
            model = dict(fact.dimensions).get("model", "")
            counts.update((name, model) for name in _COUNTED_BY_MODEL if fact.measures[AT[name]])
    return counts
