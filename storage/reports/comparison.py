"""Compares two sides of a selection: why the bill differs, and which differences are more than noise."""

import heapq
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import field, replace
from itertools import pairwise
from typing import Final, Literal, NamedTuple, get_args

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from mapping.model.durations import DAY, MINUTE
from storage.causes.context import CAUSE_NAMES, Costs
from storage.causes.indicators import Indicators
from storage.engines.protocol import Row
from storage.ledger.counts import HISTOGRAMS, Histogram
from storage.ledger.dimensions import LABEL_PREFIX, WITHIN_LOOPS
from storage.ledger.intervals import TimeRange
from storage.ledger.measures import MEASURES
from storage.ledger.turns import TURN_PARTS
from storage.reports.causes import packed_by_day, segment_parts
from storage.reports.parameters import (
    GROUPINGS,
    MAX_LIMIT,
    PERIODS,
    ParameterError,
    Selection,
    is_grouping,
    repeated,
    selection_of,
    single,
)
from storage.reports.report import ReadContext, Report
from storage.reports.time_ranges import periods_over
from storage.reports.totals import Totals, totals_of, usd
from storage.reports.usage import grouped_rows, losses, sums_and_histograms, with_lost_events

LEAST_SESSIONS: Final = 5
_MOST_TESTED = 400  # sessions of one side
_MOST_VALUES = 64
_CRITICAL_Z = 1.96  # the 5% level, two-sided
_NOTABLE_SHIFT = 0.2  # the share of requests that would have to move for two mixes to match
_MIXES = {"model": "model_mix", "project": "project_mix", "client_version": "client_version"}


class CompareQuery(Selection):
    at: str | None = single("Side a is before this moment, and side b from then on", None)
    by: str | None = single("The grouping whose values `a` and `b` name", None)
    a: list[str] = repeated("A value of side a", most=MAX_LIMIT)
    b: list[str] = repeated("A value of side b", most=MAX_LIMIT)
    # Each side is one selection, or one for each of its periods.
    sides: tuple[list[Selection], list[Selection]] = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        whole = selection_of(self)
        if self.by or self.a or self.b:
            if self.at or not is_grouping(self.by or ""):
                raise ParameterError("by", f"must name one of {', '.join(GROUPINGS)}, label:KEY, and no moment")
            if not (self.a and self.b and set(self.a).isdisjoint(self.b)):
                raise ParameterError("b" if self.a else "a", "needs a value for each side, and none on both")
            self._set("sides", (self._with_values(whole, "a"), self._with_values(whole, "b")))
        elif self.at:
            if not self.start < (at := self._moment("at", self.at)) < self.end:
                raise ParameterError("at", "must lie within the range")
            self._set("sides", ([replace(whole, until=rfc3339(at))], [replace(whole, since=rfc3339(at))]))
        elif days := days_to_period_before(self):
            ends = (self.start, min(self.end, self.now))
            self._set("sides", ([_between(whole, *(end - days * DAY for end in ends))], [whole]))
        else:
            raise ParameterError("since", "finds no period before, since the range needs a start in the past")

    def _with_values(self, whole: Selection, side: str) -> list[Selection]:
        by, values = self.by or "", sorted(set(getattr(self, side)))
        if by != "session" and len(values) > _MOST_VALUES:
            raise ParameterError(side, f"must be given at most {_MOST_VALUES} times")
        if by in PERIODS:
            starts = sorted(self._moment(side, value) for value in values)
            periods = periods_over([(start, start + 1) for start in starts], [by], self.zone)
            return [_between(whole, max(each.start, self.start), min(each.end, self.end)) for each in periods]
        filtered = {"realm": self.realm, "session": self.session, **self.dimensions()}.get(by)
        if filtered and not (values := [value for value in values if value in filtered]):
            raise ParameterError(side, "names a value that a filter leaves out")
        if (key := by.removeprefix(LABEL_PREFIX)) == by:
            return [replace(whole, **{by: values})]  # type: ignore[arg-type]
        others = [label for label in self.label if not label.startswith(f"{key}=")]
        return [replace(whole, label=[*others, *(f"{key}={value}" for value in values)])]


def _between(whole: Selection, start: int, end: int) -> Selection:
    return replace(whole, since=rfc3339(start), until=rfc3339(max(start, end)))


def days_to_period_before(query: Selection) -> int:
    """Go back by whole days, so that a morning is compared with a morning. 0 means that there is no period before."""
    length = min(query.end, query.now) - query.start
    # An hour's grace, for the day on which the clocks go back.
    days = max(1, math.ceil((length - 61 * MINUTE) / DAY))
    return days if length > 0 and query.start >= days * DAY else 0


class Side(TypedDict):
    totals: Totals
    sessions: int
    turns: int


FactorName = Literal["turns", "requests_per_turn", "context_per_request", "price_per_token"]


class Factor(TypedDict):
    name: FactorName
    usd: str


class ComparedCause(TypedDict):
    cause: str
    a_usd: str
    b_usd: str


Verdict = Literal["higher", "lower", "noise", "too_few"]


class ComparedMeasure(TypedDict):
    name: str
    a: float | None
    b: float | None
    verdict: Verdict


class Comparison(TypedDict):
    a: Side
    b: Side
    factors: list[Factor]
    causes: list[ComparedCause]
    measures: list[ComparedMeasure]
    warnings: list[str]
    pending: int


Sums = Counter[str]  # the ledger's measures by name, and what this module derives from them


class Ratio(NamedTuple):
    """A measure is one sum divided by another."""

    amount: str
    per: str
    unit: float = 1

    def of(self, sums: Sums) -> float | None:
        return sums[self.amount] / sums[self.per] / self.unit if sums[self.per] else None


_RATIOS = {
    "usd_per_turn": Ratio("turn_cost", "turn_cost_count", 1e9),
    "usd_per_request": Ratio("cost", "priced_requests", 1e9),
    "context_tokens": Ratio("input_tokens", "input_known"),
    "start_tokens": Ratio("start_tokens", "starts"),
    "cache_read_ratio": Ratio("cache_read_tokens", "input_tokens"),
    "rebuild_share": Ratio("cache_rebuild", "cost"),
    "ms_per_turn": Ratio("total_ms", "timed_loops"),
    "wait_ms_per_turn": Ratio("turn_permission_wait_ms", "wait_known_loops"),
    "first_token_ms": Ratio("first_token_ms", "first_token_ms_count"),
    "tool_failure_rate": Ratio("tool_failure", "finished_tools"),
    "request_failure_rate": Ratio("failed_requests", "requests"),
}


class _SideSums:
    """The sums of one side: whole, and for each of the sessions that are tested."""

    def __init__(self, context: ReadContext, selections: Sequence[Selection]) -> None:
        self.whole, self.session_ids, self.lost_events = Sums(), set[str](), 0
        self.mixes: defaultdict[str, Counter[str | None]] = defaultdict(Counter)
        self.by_session: defaultdict[str, Sums] = defaultdict(Counter)
        realms = [realm for realm in context.realms if realm in (selections[0].realm or context.realms)]
        self._context = context._replace(realms=realms)
        for selection in selections:
            self._add_whole(selection)
        # The hash picks a sample that is random, and yet the same every time and on both sides.
        tested = heapq.nsmallest(_MOST_TESTED, self.session_ids, key=lambda id: (zlib.crc32(id.encode()), id))
        for selection in selections if tested else ():
            self._add_sessions(replace(selection, session=tested) if len(tested) == _MOST_TESTED else selection)
        for name in ("start_tokens", "starts"):
            self.whole[name] = sum(sums[name] for sums in self.by_session.values())

    def _add_whole(self, selection: Selection) -> None:
        tx, realms = self._context.tx, self._context.realms
        groups = grouped_rows(tx, realms, selection, list(_MIXES), sums_and_histograms)
        self.whole.update(_sums_of([row for rows in groups.values() for row in rows], selection))
        for key, rows in groups.items():
            for warning, value in zip(_MIXES.values(), key, strict=True):
                self.mixes[warning][value] += sum(row[MEASURES.index("requests")] for row in rows)
        transcribed = self.whole["gap_history_only"]
        self.mixes["sources"] = Counter({"transcript": transcribed, "telemetry": self.whole["requests"] - transcribed})
        self.lost_events += sum(loss.events for loss in losses(tx, realms, selection))
        for packed in packed_by_day(self._context, selection, "causes").values():
            for paid, amount in Costs.pairs(*packed):
                self.whole[paid.cause] += amount.nanodollars
        # One text of all ids is far quicker than a row for each session.
        listed = "string_agg(s.session, '\n') FILTER (WHERE s.requests > 0 AND s.session != '')"
        for (ids,) in grouped_rows(tx, realms, selection, (), lambda _: listed, by_session=True).get((), []):
            self.session_ids.update((ids or "").splitlines())

    def _add_sessions(self, selection: Selection) -> None:
        context, within = self._context, TimeRange(selection.start, selection.end)
        groups = grouped_rows(context.tx, context.realms, selection, ["session"], sums_and_histograms)
        for (session,), rows in groups.items():
            self.by_session[session or ""].update(_sums_of(rows, selection))
        for part in segment_parts(context, selection, "causes", within, "cache_rebuild"):
            for paid, amount in Costs.pairs(part.packed):
                self.by_session[part.session][paid.cause] += amount.nanodollars
        for part in segment_parts(context, selection, "indicators", within, "start_size"):
            for indicator, amount in Indicators.pairs(part.packed):
                if indicator.kind == "start_size" and indicator.role == "main":
                    self.by_session[part.session].update(start_tokens=amount.tokens, starts=amount.count)

    def described(self) -> Side:
        totals = totals_of(with_lost_events([self.whole[name] for name in MEASURES], self.lost_events))
        return {"totals": totals, "sessions": len(self.session_ids), "turns": self.whole["turn_cost_count"]}


def _sums_of(rows: Sequence[Row], selection: Selection) -> Sums:
    columns = dict(zip((*MEASURES, *HISTOGRAMS), zip(*rows, strict=True), strict=False))
    sums = Sums({name: sum(columns.get(name, ())) for name in MEASURES})
    for name in ("turn_cost", "first_token_ms"):
        pairs = Histogram.pairs(*columns.get(name, ()))
        sums[name], sums[f"{name}_count"] = sum(value * n for value, n in pairs), sum(n for _, n in pairs)
    # A histogram is rounded, so it serves only where the selection has some of a turn's requests and not the others.
    if WITHIN_LOOPS.isdisjoint(selection.dimensions()):
        sums["turn_cost"] = sums["cost"]
    sums["priced_requests"] = sums["cost_reported"] + sums["cost_estimated"]
    sums["finished_tools"] = sums["tool_success"] + sums["tool_failure"]
    sums["total_ms"] = sum(sums[f"turn_{part}_ms"] for part in TURN_PARTS)
    if sums["turn_permission_wait_ms"] or sums["wait_unknown_loops"] < sums["timed_loops"]:
        sums["wait_known_loops"] = sums["timed_loops"]
    return sums


def compare(context: ReadContext, query: CompareQuery) -> Comparison:
    a, b = (_SideSums(context, side) for side in query.sides)
    causes = [cause for cause in CAUSE_NAMES if a.whole[cause] or b.whole[cause]]
    causes.sort(key=lambda cause: -abs(b.whole[cause] - a.whole[cause]))
    return {
        "a": a.described(),
        "b": b.described(),
        "factors": _factors(a.whole, b.whole),
        "causes": [{"cause": name, "a_usd": usd(a.whole[name]), "b_usd": usd(b.whole[name])} for name in causes],
        "measures": [
            {"name": name, "a": ratio.of(a.whole), "b": ratio.of(b.whole), "verdict": _verdict(ratio, a, b)}
            for name, ratio in _RATIOS.items()
        ],
        "warnings": [
            warning
            for warning in (*_MIXES.values(), "sources")
            if warning != _MIXES.get(query.by or "") and _shift(a.mixes[warning], b.mixes[warning]) > _NOTABLE_SHIFT
        ],
        "pending": context.pending,
    }


def _factors(a: Sums, b: Sums) -> list[Factor]:
    """Scale a's cost to b's turns, then to b's requests, then to b's input. What is left is the price."""
    costs = [a["cost"]]
    for volume in ("turn_cost_count", "requests", "input_tokens"):
        if a["requests"] and b["requests"]:
            costs.append(a["cost"] * b[volume] // a[volume] if a[volume] and b[volume] else costs[-1])
        else:
            costs.append(b["cost"])
    steps = (after - before for before, after in pairwise([*costs, b["cost"]]))
    return [{"name": name, "usd": usd(step)} for name, step in zip(get_args(FactorName), steps, strict=True)]


def _verdict(ratio: Ratio, a: _SideSums, b: _SideSums) -> Verdict:
    """A score test of two ratios, clustered by session, since the turns of a session resemble each other."""
    sessions_a, sessions_b = ({id: s for id, s in side.by_session.items() if s[ratio.per]} for side in (a, b))
    n_a, n_b = len(sessions_a), len(sessions_b)
    if min(n_a, n_b) < LEAST_SESSIONS:
        return "too_few"
    both = [*sessions_a.values(), *sessions_b.values()]
    pooled = _total(both, ratio.amount) / _total(both, ratio.per)
    share_a = _total(sessions_a.values(), ratio.per) / _total(both, ratio.per)
    residuals_a, residuals_b = (
        {id: sums[ratio.amount] - pooled * sums[ratio.per] for id, sums in sessions.items()}
        for sessions in (sessions_a, sessions_b)
    )
    # Costs have long tails. The clustered variance is too low if a small side lacks the tail, and the variance under
    # shuffling is too low if a small side has an outlier, so the larger one counts.
    clustered = math.fsum(
        (share_a * residuals_b.get(id, 0) - (1 - share_a) * residuals_a.get(id, 0)) ** 2
        for id in residuals_a | residuals_b
    )
    squares = math.fsum(each**2 for each in (*residuals_a.values(), *residuals_b.values()))
    shuffled = squares * n_a * n_b / (len(both) * (len(both) - 1))
    score, change = math.fsum(residuals_b.values()), (ratio.of(b.whole) or 0) - (ratio.of(a.whole) or 0)
    if score * change <= 0 or score**2 <= _CRITICAL_Z**2 * max(clustered, shuffled):
        return "noise"
    return "higher" if score > 0 else "lower"


def _total(sessions: Iterable[Sums], name: str) -> int:
    return sum(sums[name] for sums in sessions)


def _shift(a: Counter[str | None], b: Counter[str | None]) -> float:
    """Return the total variation distance between two mixes."""
    all_a, all_b = a.total(), b.total()
    return sum(abs(a[value] / all_a - b[value] / all_b) for value in a | b) / 2 if all_a and all_b else 0


COMPARE = Report("compare", compare, "Two sides: why the bill differs, and which differences are more than noise.")
