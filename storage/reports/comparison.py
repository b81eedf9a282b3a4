"""Compares two sides of a selection: why the bill differs, and which differences are more than noise."""

import heapq
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import field, replace
from functools import partial
from itertools import pairwise
from typing import Final, Literal, NamedTuple, get_args

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from mapping.model.durations import DAY, MINUTE
from storage.causes.context import CAUSE_NAMES, Costs
from storage.causes.indicators import Indicators
from storage.ledger.dimensions import LABEL_PREFIX, WITHIN_LOOPS
from storage.ledger.intervals import TimeRange
from storage.ledger.measures import total
from storage.ledger.turns import TURN_PARTS
from storage.reports.causes import costs_of, segment_parts
from storage.reports.parameters import GROUPINGS, MAX_LIMIT, ParameterError, Selection, is_grouping, repeated, single
from storage.reports.report import ReadContext, Report
from storage.reports.time_ranges import PERIODS, moment, normalised, periods_over
from storage.reports.totals import TimeOfLoops, Totals, figures_of, usd
from storage.reports.usage import Key, grouped, whole_sums

LEAST_SESSIONS: Final = 5
_MOST_TESTED = 400  # sessions of one side
_MOST_VALUES = 64
_CRITICAL_Z = 1.96  # the 5% level, two-sided
_NOTABLE_SHIFT = 0.2  # the share of requests that would have to move for two mixes to match
_MOST_UNKNOWN = 0.5
_PERIODS_BEFORE = {"week": "last-week", "month": "last-month", "year": "last-year"}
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
        whole = Selection.like(self)
        if self.by or self.a or self.b:
            if self.at or not is_grouping(self.by or ""):
                raise ParameterError("by", f"must name one of {', '.join(GROUPINGS)}, label:KEY, and no moment")
            if not (self.a and self.b and set(self.a).isdisjoint(self.b)):
                raise ParameterError("b" if self.a else "a", "needs a value for each side, and none on both")
            self.sides = self._with_values(whole, "a"), self._with_values(whole, "b")
        elif self.at:
            if not self.start < (at := self._moment("at", self.at)) < self.end:
                raise ParameterError("at", "must lie within the range")
            self.sides = [replace(whole, until=rfc3339(at))], [replace(whole, since=rfc3339(at))]
        elif days := days_to_period_before(self):
            self.sides = [whole.between(self.start - days * DAY, min(self.end, self.now) - days * DAY)], [whole]
        else:
            raise ParameterError("since", "finds no period before, since the range needs a start in the past")

    def _with_values(self, whole: Selection, side: str) -> list[Selection]:
        by, values = self.by or "", sorted(set(getattr(self, side)))
        if by != "session" and len(values) > _MOST_VALUES:
            raise ParameterError(side, f"must be given at most {_MOST_VALUES} times")
        if by in PERIODS:
            starts = sorted(self._moment(side, value) for value in values)
            periods = periods_over([(start, start + 1) for start in starts], [by], self.zone)
            return [whole.between(max(each.start, self.start), min(each.end, self.end)) for each in periods]
        filtered = {"realm": self.realm, "session": self.session, **self.dimensions()}.get(by)
        if filtered and not (values := [value for value in values if value in filtered]):
            raise ParameterError(side, "names a value that a filter leaves out")
        if (key := by.removeprefix(LABEL_PREFIX)) == by:
            return [replace(whole, **{by: values})]  # type: ignore[arg-type]
        others = [label for label in self.label if not label.startswith(f"{key}=")]
        return [replace(whole, label=[*others, *(f"{key}={value}" for value in values)])]


def days_to_period_before(query: Selection) -> int:
    """Go back by whole days, so that a morning is compared with a morning. 0 means that there is no period before."""
    length = min(query.end, query.now) - query.start
    # An hour's grace, for the day on which the clocks go back.
    days = max(1, math.ceil((length - 61 * MINUTE) / DAY))
    # The first days of a week are held against those of the week before, and not against its weekend.
    if before := _PERIODS_BEFORE.get(normalised(query.since or "")):
        days = max(days, round((query.start - moment(before, query.zone, query.now)) / DAY))
    return days if length > 0 and query.start >= days * DAY else 0


class Side(TypedDict):
    totals: Totals
    time: TimeOfLoops | None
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


Verdict = Literal["higher", "lower", "noise", "too_few", "unknown"]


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
    unknown: "Ratio | None" = None  # the share of the work for which the amount is not known

    def of(self, sums: Sums) -> float | None:
        return sums[self.amount] / sums[self.per] / self.unit if sums[self.per] else None


_UNPRICED, _WAIT_UNKNOWN = Ratio("gap_unpriced", "requests"), Ratio("wait_unknown_loops", "timed_loops")
_RATIOS = {
    "usd_per_turn": Ratio("turn_cost", "turn_cost_count", 1e9, _UNPRICED),
    "usd_per_request": Ratio("cost", "priced_requests", 1e9, _UNPRICED),
    "context_tokens": Ratio("input_tokens", "input_known"),
    "start_tokens": Ratio("start_tokens", "starts"),
    "cache_read_ratio": Ratio("cache_read_tokens", "input_tokens"),
    "rebuild_share": Ratio("cache_rebuild", "cost", unknown=_UNPRICED),
    "ms_per_turn": Ratio("total_ms", "timed_loops"),
    "wait_ms_per_turn": Ratio("turn_permission_wait_ms", "wait_known_loops", unknown=_WAIT_UNKNOWN),
    "first_token_ms": Ratio("first_token_ms", "first_token_ms_count"),
    "tool_failure_rate": Ratio("tool_failure", "finished_tools"),
    "request_failure_rate": Ratio("known_failures", "outcome_known_requests"),
}
_SUMS = {
    **{name: name for name in ("requests", "failed_requests", "cost", "gap_history_only", "tool_failure")},
    **{name: name for name in ("input_tokens", "input_known", "cache_read_tokens", "gap_unpriced")},
    **{name: name for name in ("timed_loops", "wait_unknown_loops", "turn_permission_wait_ms")},
    "priced_requests": "cost_reported + cost_estimated",
    "finished_tools": "tool_success + tool_failure",
    "total_ms": " + ".join(f"turn_{part}_ms" for part in TURN_PARTS),
}


class _SideSums:
    """The sums of one side: whole, and for each of the sessions that are tested."""

    def __init__(self, context: ReadContext, selections: Sequence[Selection], *, with_causes: bool) -> None:
        self.whole, self.by_session = Sums(), defaultdict[str, Sums](Counter)
        self.mixes = defaultdict[str, Counter[str | None]](Counter)
        if chosen := selections[0].realm:
            context = context.within(*(realm for realm in context.realms if realm in chosen))
        sessions = set[str]()
        for selection in selections:
            for key, sums in _grouped(context, selection, list(_MIXES)).items():
                self.whole.update(sums)
                for warning, value in zip(_MIXES.values(), key, strict=True):
                    self.mixes[warning][value] += sums["requests"]
            requests = grouped(context, selection, ["session"], ["requests"])
            sessions.update(session for (session,), group in requests.items() if session and group.sums[0])
        transcribed = self.whole["gap_history_only"]
        self.mixes["sources"].update({"transcript": transcribed, "telemetry": self.whole["requests"] - transcribed})
        # The hash picks a sample that is random, and yet the same every time and on both sides.
        sample = heapq.nsmallest(_MOST_TESTED, sessions, key=lambda id: (zlib.crc32(id.encode()), id))
        for selection in selections:
            tested = replace(selection, session=sample) if len(sessions) > _MOST_TESTED else selection
            for (session,), sums in _grouped(context, tested, ["session"]).items():
                self.by_session[session or ""].update(sums)
            if with_causes:
                self._add_causes(context, selection, tested)
        whole = figures_of(total(whole_sums(context, selection) for selection in selections))
        turns = self.whole["turn_cost_count"]
        self.summary = Side(totals=whole["totals"], time=whole["time"], sessions=len(sessions), turns=turns)

    def _add_causes(self, context: ReadContext, selection: Selection, tested: Selection) -> None:
        for paid, amount in costs_of(context, selection).items():
            self.whole[paid.cause] += amount.nanodollars
        within = TimeRange(selection.start, selection.end)
        for part in segment_parts(context, tested, "causes", within, containing="cache_rebuild"):
            rebuilds = [amount.nanodollars for key, amount in Costs.pairs(part.packed) if key.cause == "cache_rebuild"]
            self.by_session[part.session]["cache_rebuild"] += sum(rebuilds)
        for part in segment_parts(context, tested, "indicators", within, containing="start_size"):
            for indicator, amount in Indicators.pairs(part.packed):
                if indicator.kind == "start_size" and indicator.role == "main":
                    for sums in (self.whole, self.by_session[part.session]):
                        sums.update(start_tokens=amount.tokens, starts=amount.count)


def _grouped(context: ReadContext, selection: Selection, names: Sequence[str]) -> dict[Key, Sums]:
    has_whole_turns, groups = WITHIN_LOOPS.isdisjoint(selection.dimensions()), {}
    for key, group in grouped(context, selection, names, list(_SUMS.values()), with_histograms=True).items():
        sums = groups[key] = Sums(dict(zip(_SUMS, group.sums, strict=True)))
        for name in ("turn_cost", "first_token_ms"):
            pairs = group.histogram(name)
            sums[name], sums[f"{name}_count"] = sum(value * n for value, n in pairs), sum(n for _, n in pairs)
        # A histogram is rounded, so it serves only a selection that has some of a turn's requests and not the others.
        if has_whole_turns:
            sums["turn_cost"] = sums["cost"]
        # A failure in a transcript names no model, so a filter on requests would pick only the successes.
        if has_whole_turns or not sums["gap_history_only"]:
            sums["known_failures"], sums["outcome_known_requests"] = sums["failed_requests"], sums["requests"]
        if sums["turn_permission_wait_ms"] or sums["wait_unknown_loops"] < sums["timed_loops"]:
            sums["wait_known_loops"] = sums["timed_loops"]
    return groups


def compare(context: ReadContext, query: CompareQuery, *, with_causes: bool = True) -> Comparison:
    """Two sides: why the bill differs, and which differences are more than noise."""
    a, b = (_SideSums(context, side, with_causes=with_causes) for side in query.sides)
    causes = [cause for cause in CAUSE_NAMES if a.whole[cause] or b.whole[cause]]
    causes.sort(key=lambda cause: -abs(b.whole[cause] - a.whole[cause]))
    differing = [
        name for name in (*_MIXES.values(), "sources") if _shift(a.mixes[name], b.mixes[name]) > _NOTABLE_SHIFT
    ]
    return {
        "a": a.summary,
        "b": b.summary,
        "factors": _factors(a.whole, b.whole),
        "causes": [{"cause": name, "a_usd": usd(a.whole[name]), "b_usd": usd(b.whole[name])} for name in causes],
        "measures": [
            {"name": name, "a": ratio.of(a.whole), "b": ratio.of(b.whole), "verdict": _verdict(ratio, a, b)}
            for name, ratio in _RATIOS.items()
        ],
        "warnings": [warning for warning in differing if warning != _MIXES.get(query.by or "")],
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
    if ratio.unknown:
        less, more = sorted(ratio.unknown.of(side.whole) or 0 for side in (a, b))
        if more > _MOST_UNKNOWN or more - less > _NOTABLE_SHIFT:
            return "unknown"
    sessions_a, sessions_b = ({id: s for id, s in side.by_session.items() if s[ratio.per]} for side in (a, b))
    n_a, n_b = len(sessions_a), len(sessions_b)
    if min(n_a, n_b) < LEAST_SESSIONS:
        return "too_few"
    both = [*sessions_a.values(), *sessions_b.values()]
    weight = sum(each[ratio.per] for each in both)
    pooled = sum(each[ratio.amount] for each in both) / weight
    share_a = sum(each[ratio.per] for each in sessions_a.values()) / weight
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


def _shift(a: Counter[str | None], b: Counter[str | None]) -> float:
    """Return the total variation distance between two mixes."""
    all_a, all_b = a.total(), b.total()
    return sum(abs(a[value] / all_a - b[value] / all_b) for value in a | b) / 2 if all_a and all_b else 0


COMPARE = Report("compare", compare)
# For the overview, which is opened far more often and shows nothing that rests on causes.
COMPARE_WITHOUT_CAUSES = replace(COMPARE, run=partial(compare, with_causes=False))
