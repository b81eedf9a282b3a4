"""Totals and times as figures that carry their certainty, the columns that reports share, and the notes on both."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Final, cast

from looptally.display.figures import AT_LEAST, ESTIMATE, EXACT, IN_DOUBT, compact, dollars, duration, holes, mark_of
from looptally.display.sections import Bar, Column, Figure, Note, Section, field, usual_mark
from looptally.display.wording import GAPS, gap_phrase
from looptally.text import counted
from storage.ledger.measures import OUTCOMES, TIME_PARTS, TOKENS
from storage.ledger.turns import TURN_PARTS
from storage.reports.totals import Cost, Figures, TimeOfLoops, Tokens, Totals, tool_counts

if TYPE_CHECKING:  # `usage` starts sooner without these reports
    from storage.reports.loop_detail import ExplainedCall
    from storage.reports.loops import Loop, Time

TIME_PART_NAMES: Final = {
    "permission_wait": "Permission wait",
    "model": "Model",
    "tool": "Tools",
    "hooks": "Hooks",
    "other": "Other",
}
_PRICE_FORM = '"input": N, "output": N, "cache_read": N, "cache_write_5m": N, "cache_write_1h": N'
_MEANINGS = {AT_LEAST: "at least", IN_DOUBT: "may lack something, or count it twice"}
# A request's other gaps are about other requests, and take nothing from its own cost.
_GAPS_IN_USAGE = ("usage_partial", "usage_missing", "retry_usage_unknown", "history_only")


def cost(totals: Totals) -> Figure:
    return _money(totals["cost"], totals["bound"], totals["gaps"])


def cost_by_size(usd: str | None, totals: Totals) -> Figure:
    """A share of the cost that goes by sizes in the context. It may be too high where outputs are only partly known."""
    part = cost(totals).part(usd)
    return part._replace(mark=ESTIMATE) if "usage_partial" in totals["gaps"] else part


def cost_of_call(call: "ExplainedCall") -> Figure:
    return _money(call["cost"], "observed", {gap: 1 for gap in _GAPS_IN_USAGE if gap in call["gaps"]})


def _money(cost: Cost, bound: str, gaps: Mapping[str, int]) -> Figure:
    return Figure(cost["usd"], dollars, mark_of(bound, gaps, is_estimate=cost["basis"] != "vendor_reported"))


def tokens(totals: Totals, *kinds: str) -> Figure:
    """The sum of some kinds of token, for a place where no cost beside the sum carries the bound."""
    counts = cast(Mapping[str, int | None], totals["tokens"])
    # A transcript that lacks a response's final count has only a small part of its output.
    is_short = kinds == ("output",) and "usage_partial" in totals["gaps"]
    mark = AT_LEAST if is_short else mark_of(totals["bound"], totals["gaps"])
    return Figure(_sum_of_known(counts[kind] for kind in kinds), compact, mark)


def known_parts(time: "Time | TimeOfLoops") -> dict[str, int]:
    return {part: ms for part, ms in cast(dict[str, int | None], time["parts"]).items() if ms is not None}


def time_figure(time: Mapping[str, Any] | None, part: str | None = None) -> Figure:
    """All the time of one turn or of several, or one part of that time."""
    if not time:
        return Figure(None)
    mark = ESTIMATE if _estimated(time) else ""
    if part == "permission_wait" and _hiding_waits(time):
        mark = AT_LEAST
    return Figure(time["parts"][part] if part else time["total_ms"], duration, mark)


def _estimated(time: Mapping[str, Any]) -> int:
    """Count the turns whose time no span measured. The time of a single turn has a `basis` in place of a count."""
    return int(time.get("estimated_loops") or time.get("basis") in ("events", "transcript"))


def _hiding_waits(time: Mapping[str, Any]) -> int:
    """Count the turns whose tool time may include waits for permission."""
    return int(time.get("wait_unknown_loops") or time.get("tool_includes_wait", 0))


def took(of: Mapping[str, Any]) -> Figure:
    return time_figure(of["time"])


def waited(of: Mapping[str, Any]) -> Figure:
    whole = time_figure(of["time"], "permission_wait")
    return whole.part(of["step_wait_ms"]) if "step_wait_ms" in of else whole


def token_column(kind: str, title: str = "", drop_order: int = 0) -> Column:
    def count(row: Any) -> Figure:
        return Figure(row["totals"]["tokens"][kind], short_format=compact)

    return Column(title, count, drop_order, key=f"{kind}_tokens")


def cost_bars(rows: Iterable[Any], drop_order: int) -> Column:
    def usd(row: Any) -> float:
        return float(row["totals"]["cost"]["usd"] or 0)

    most = max(map(usd, rows), default=0)
    return Column("", lambda row: Bar.of({"series-0": usd(row)}, most), drop_order, "bar")


def bound_of_whole(totals: Totals) -> Column:
    """A column for CSV, for rows that are parts of these totals and have no bound of their own."""
    return Column("", lambda row: totals["bound"], key="bound")


# These columns suit any row that has `totals`. The mark of the cost holds for the counts beside it.
COST: Final = Column("Cost", lambda row: cost(row["totals"]), key="cost_usd", is_main=True)
REQUESTS: Final = Column("Requests", lambda row: Figure(row["totals"]["requests"]), 4, key="requests")
TOOL_CALLS: Final = Column("Tool calls", lambda row: Figure(row["totals"]["tools"]["total"]), 5, key="tool_calls")
COST_FIELDS: Final = (COST, field("cost_basis", "totals", "cost", "basis"), field("bound", "totals", "bound"))
SPEND_FIELDS: Final = (*map(token_column, TOKENS), *COST_FIELDS)
TOTALS_FIELDS: Final = (
    REQUESTS,
    field("failed_requests", "totals", "failed_requests"),
    *SPEND_FIELDS,
    Column("", lambda row: " ".join(f"{gap}={count}" for gap, count in row["totals"]["gaps"].items()), key="gaps"),
    TOOL_CALLS,
    *(field(f"tools_{outcome}", "totals", "tools", outcome) for outcome in OUTCOMES),
    *(field(f"{part}_ms", "time_ms", part) for part in TIME_PARTS),
)
TIME_FIELDS: Final = (
    field("time_total_ms", "time", "total_ms"),
    *(field(f"time_{part}_ms", "time", "parts", part) for part in TURN_PARTS),
)


def added_up(parts: Sequence[Totals]) -> Totals:
    """Add up totals, for a row that stands for several."""
    bounds = {part["bound"] for part in parts}
    gaps = dict.fromkeys(gap for part in parts for gap in part["gaps"])
    return {
        "requests": sum(part["requests"] for part in parts),
        "failed_requests": sum(part["failed_requests"] for part in parts),
        "tokens": cast(Tokens, {kind: _sum_of_known(part["tokens"][kind] for part in parts) for kind in TOKENS}),
        "cost": _cost_of([part["cost"] for part in parts if part["cost"]["usd"] is not None]),
        "tools": tool_counts(*(sum(part["tools"][outcome] for part in parts) for outcome in OUTCOMES)),
        "gaps": {gap: sum(part["gaps"].get(gap, 0) for part in parts) for gap in gaps},
        "bound": "unknown" if "unknown" in bounds else "lower" if "lower" in bounds else "observed",
    }


def _sum_of_known(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _cost_of(known: Sequence[Cost]) -> Cost:
    if not known:
        return {"usd": None, "basis": None}
    bases = {cost["basis"] for cost in known}
    usd = sum(Decimal(cost["usd"] or 0) for cost in known)
    return {"usd": f"{usd:f}", "basis": bases.pop() if len(bases) == 1 else "mixed"}


def gaps_among(items: Iterable["Loop | Figures"]) -> Counter[str]:
    return sum((Counter(item["totals"]["gaps"]) for item in items), Counter())


def note_on_time(time: Mapping[str, Any]) -> str:
    """Say what is in doubt about the time of one turn or of several."""
    loops, notes = time.get("loops", 1), []
    if estimated := _estimated(time):
        which = "Times" if estimated == loops else f"The times of {estimated:,} of {loops:,} turns"
        notes.append(f"{which} are estimated from transcripts or log events.")
    if unknown := _hiding_waits(time):
        where = "Tool time" if unknown == loops else f"In {unknown:,} of the turns, tool time"
        notes.append(f"{where} may include waits for permission.")
    return " ".join(notes)


def legend(shown: Sequence[Totals], *, has_estimated_times: bool = False) -> list[Note]:
    """Explain the marks of these totals. The holes have a line of their own."""
    whole, costs = added_up(shown), [cost(totals) for totals in shown]
    estimates = ["costs from list prices"] if whole["cost"]["basis"] in ("estimated", "mixed") else []
    if has_estimated_times:
        estimates.append("times without spans")
    usual = [f"{ESTIMATE} estimated: {', '.join(estimates)}."] if estimates else []
    if "history_only" in whole["gaps"]:
        usual.append(GAPS["history_only"].explanation)
    if usual_mark(costs) and not all(each.mark for each in costs):
        usual.append(f"{EXACT} exact.")
    notes = [Note(" ".join(usual), "hint")] if usual else []
    if gaps := sum((Counter(holes(totals["gaps"])) for totals in shown), Counter[str]()).most_common():
        marks = [f"{mark} {text}" for mark, text in _MEANINGS.items() if any(each.mark == mark for each in costs)]
        notes.append(Note(f"{', '.join(marks)}: {', '.join(gap_phrase(gap, count) for gap, count in gaps)}.", "hint"))
    return notes


def unpriced(requests: Mapping[str | None, int]) -> list[Section]:
    """List the models that have no price with their numbers of requests, and say how to give a price."""
    names = {model: model if model and not model.startswith("_") else None for model in requests if requests[model]}
    if not names:
        return []
    listed = ", ".join(
        f"{name or 'a model with no public name'} ({counted(requests[model], 'request')})"
        for model, name in names.items()
    )
    example = next(filter(None, names.values()), "MODEL")
    notes = [
        Note("Write USD per million tokens, for each kind that it uses, to a file:", ""),
        Note(f'{{"{example}": {{{_PRICE_FORM}}}}}', "code"),
        Note("Then run `looptally rebuild --prices FILE`.", ""),
    ]
    if None in names.values():
        notes.append(Note("A private model needs its name first: serve or import with `--keep model`.", ""))
    return [Section(f"No price is known for {listed}.", notes, tone="warn")]
