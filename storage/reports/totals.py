"""The totals that every report shows, made from a vector of measures."""

from typing import Literal, cast

from typing_extensions import TypedDict

from storage.ledger.measures import AT, GAPS, OUTCOMES, TIME_PARTS, TOKENS, Vector
from storage.ledger.turns import TURN_PARTS


class Tokens(TypedDict):
    """Sums over the requests that have the figure; null if none has. `input` includes both cache figures."""

    input: int | None
    uncached_input: int | None
    cache_read: int | None
    cache_write: int | None
    output: int | None


class Cost(TypedDict):
    usd: str | None
    basis: Literal["vendor_reported", "estimated", "mixed"] | None


class ToolCounts(TypedDict):
    total: int
    success: int
    failure: int
    denied: int
    cancelled: int
    unknown: int


class Totals(TypedDict):
    requests: int
    failed_requests: int
    tokens: Tokens
    cost: Cost
    tools: ToolCounts
    gaps: dict[str, int]
    bound: Literal["observed", "lower", "unknown"]


class TimeParts(TypedDict):
    """Milliseconds. Each instant of a turn goes to the first part that applies."""

    permission_wait: float
    model: float
    tool: float
    other: float


class TurnParts(TypedDict):
    """Milliseconds. A part that is not known is null, and the others add up to the total."""

    permission_wait: int | None
    model: int | None
    tool: int | None
    hooks: int | None
    other: int


class TimeOfLoops(TypedDict):
    """Over `loops` turns, of which `estimated_loops` have no spans. In `wait_unknown_loops`, tools may hide waits."""

    total_ms: int
    parts: TurnParts
    loops: int
    estimated_loops: int
    wait_unknown_loops: int


class Figures(TypedDict):
    """Totals over any number of turns. `time_ms` is what spans measured, so it lacks the `untimed_loops`."""

    totals: Totals
    cache_read_ratio: float | None
    loops: int
    untimed_loops: int
    time_ms: TimeParts | None
    time: TimeOfLoops | None


def tokens_of(measures: Vector) -> Tokens:
    known = {kind: measures[AT[f"{kind}_tokens"]] if measures[AT[f"{kind}_known"]] else None for kind in TOKENS}
    return cast(Tokens, known)


def usd(nanodollars: int) -> str:
    whole, fraction = divmod(abs(nanodollars), 10**9)
    sign = "-" if nanodollars < 0 else ""
    return f"{sign}{whole}.{fraction:09}".rstrip("0").rstrip(".")


def cost_of(measures: Vector) -> Cost:
    reported, estimated = measures[AT["cost_reported"]], measures[AT["cost_estimated"]]
    if not reported and not estimated:
        return {"usd": None, "basis": None}
    return {
        "usd": usd(measures[AT["cost"]]),
        "basis": "mixed" if reported and estimated else "vendor_reported" if reported else "estimated",
    }


def gaps_of(measures: Vector) -> dict[str, int]:
    return {gap: count for gap in GAPS if (count := measures[AT[f"gap_{gap}"]])}


def tool_counts(*by_outcome: int) -> ToolCounts:
    """The counts are in the order of `OUTCOMES`."""
    return cast(ToolCounts, {"total": sum(by_outcome), **dict(zip(OUTCOMES, by_outcome, strict=True))})


def totals_of(measures: Vector) -> Totals:
    gaps = gaps_of(measures)
    return {
        "requests": measures[AT["requests"]],
        "failed_requests": measures[AT["failed_requests"]],
        "tokens": tokens_of(measures),
        "cost": cost_of(measures),
        "tools": tool_counts(*(measures[AT[f"tool_{outcome}"]] for outcome in OUTCOMES)),
        "gaps": gaps,
        "bound": "unknown" if measures[AT["doubtful"]] else "lower" if gaps else "observed",
    }


def cache_read_ratio(measures: Vector) -> float | None:
    """Null unless the same calls stand behind both figures."""
    total = measures[AT["input_tokens"]]
    comparable = total and measures[AT["input_known"]] == measures[AT["cache_read_known"]]
    return round(measures[AT["cache_read_tokens"]] / total, 6) if comparable else None


def figures_of(measures: Vector) -> Figures:
    timed = measures[AT["rooted_loops"]]
    return {
        "totals": totals_of(measures),
        "cache_read_ratio": cache_read_ratio(measures),
        "loops": measures[AT["loops"]],
        "untimed_loops": measures[AT["untimed_loops"]],
        "time_ms": cast(TimeParts, {part: measures[AT[f"{part}_ms"]] for part in TIME_PARTS}) if timed else None,
        "time": _time_of(measures),
    }


def _time_of(measures: Vector) -> TimeOfLoops | None:
    if not (loops := measures[AT["timed_loops"]]):
        return None
    wait, model, tool, hooks, other = parts = [measures[AT[f"turn_{part}_ms"]] for part in TURN_PARTS]
    wait_unknown = measures[AT["wait_unknown_loops"]]
    return {
        "total_ms": sum(parts),
        "parts": {
            "permission_wait": wait if wait or wait_unknown < loops else None,
            "model": model,
            "tool": tool,
            "hooks": hooks if measures[AT["hooks_known_loops"]] else None,
            "other": other,
        },
        "loops": loops,
        "estimated_loops": measures[AT["estimated_loops"]],
        "wait_unknown_loops": wait_unknown,
    }
