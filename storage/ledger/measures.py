"""Everything that is added up, as one vector of integers, so that a rollup can also subtract it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Final, Literal, get_args

import msgspec

from storage.ledger.calls import IMPLIED, Call
from storage.ledger.dimensions import Dimensions
from storage.ledger.evidence import TRANSCRIPT
from storage.ledger.tool_calls import ToolCall
from storage.ledger.turns import TURN_PARTS

TOKENS: Final = ("input", "uncached_input", "cache_read", "cache_write", "output")  # also fields of a call
Outcome = Literal["success", "failure", "denied", "cancelled", "unknown"]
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
    "events_lost",  # no fact has this gap: reports add it, since a hole lies between the facts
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
AT: Final = {name: index for index, name in enumerate(MEASURES)}
Vector = Sequence[int]

_ONE_FACT = [1] + [0] * (len(MEASURES) - 1)
_tokens_of = attrgetter(*TOKENS)
_TOKEN_SLOTS = [(AT[f"{token}_tokens"], AT[f"{token}_known"]) for token in TOKENS]


UNKNOWN_WAIT: Final = -1  # in place of a wait that the execution time may include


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
    loop: int | None = None  # its link
    turn_cost: int | None = None  # these two only for a loop that made a request
    turn_ms: int | None = None
    first_token_ms: int | None = None


def one_fact() -> list[int]:
    return _ONE_FACT.copy()


def total(vectors: Iterable[Vector]) -> list[int]:
    return list(map(sum, zip(*vectors, strict=True))) or [0] * len(MEASURES)


def of_call(call: Call) -> list[int]:
    vector = one_fact()
    vector[AT["gap_conflict"]] = int(len(call.trusted) < len(call.observations))
    if not call.trusted:
        return vector
    fields = call.fields
    vector[AT["requests"]] = 1
    vector[AT["failed_requests"]] = int(call.outcome == "failure")
    known = 0
    for tokens, (sum_slot, known_slot) in zip(_tokens_of(fields), _TOKEN_SLOTS, strict=True):
        if tokens is not None:
            vector[sum_slot], vector[known_slot] = tokens, 1
            known += 1
    if call.cost is not None:
        vector[AT["cost"]] = call.cost
        vector[AT["cost_estimated" if call.price_version else "cost_reported"]] = 1
        vector[AT["cost_implied"]] = int(call.price_version == IMPLIED)
    elif known:
        vector[AT["gap_unpriced"]] = 1
    if known < len(_TOKEN_SLOTS):
        vector[AT["gap_usage_missing"]] = 1
    if fields.output is not None and call.is_partial:
        vector[AT["gap_usage_partial"]] = 1
    if (fields.attempts or 1) > 1:
        vector[AT["gap_retry_usage_unknown"]] = 1
    if call.doubtful:
        vector[AT["gap_unjoined"]] = vector[AT["doubtful"]] = 1
    if TRANSCRIPT not in call.sources:
        vector[AT["live_only"]] = 1
    elif len(call.sources) == 1:
        vector[AT["gap_history_only"]] = 1
    return vector


def of_tool_call(tool: ToolCall, outcome: str | None) -> list[int]:
    """`outcome` is None for a tool call that is lost to a conflict."""
    vector = one_fact()
    if any(each.conflicted for each in tool.observations):
        vector[AT["gap_conflict"]] = 1
    if outcome:
        vector[AT[f"tool_{outcome}"]] = 1
    return vector


REQUESTS: Final = "requests"
LIVE_ONLY: Final = "requests.live_only"
HISTORY_ONLY: Final = "requests.history_only"
# Each is followed by the model, if that is known. No list has a price for either; the second have a cost all the same.
UNPRICED_PREFIX: Final = "unpriced "
IMPLIED_PREFIX: Final = "implied "
_PLAIN = ((REQUESTS, AT["requests"]), (LIVE_ONLY, AT["live_only"]), (HISTORY_ONLY, AT["gap_history_only"]))
_BY_MODEL = ((UNPRICED_PREFIX, AT["gap_unpriced"]), (IMPLIED_PREFIX, AT["cost_implied"]))


def request_counts(facts: Iterable[Fact]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for fact in facts:
        for name, at in _PLAIN:
            if amount := fact.measures[at]:
                counts[name] += amount
        for prefix, at in _BY_MODEL:
            if amount := fact.measures[at]:
                counts[prefix + dict(fact.dimensions).get("model", "")] += amount
    return counts
