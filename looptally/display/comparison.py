"""The layout of a comparison of two sides, and the way in which people name the sides."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from looptally.display.causes import CAUSES, cost_of
from looptally.display.figures import ESTIMATE, compact, dollars, duration, fine_percent, percent
from looptally.display.sections import Column, Facts, Figure, Note, Section, Table, Text, field
from looptally.display.totals import cost, took, waited
from looptally.display.wording import gap_phrase, nothing_found, scope
from looptally.text import counted
from mapping.filter.checks import version_numbers
from storage.reports.comparison import LEAST_SESSIONS, ComparedMeasure, CompareQuery, Comparison, Side
from storage.reports.parameters import ParameterError, Selection, UsageQuery
from storage.reports.usage import Usage


class MeasureWords(NamedTuple):
    title: str
    format: Callable[[Any], str]
    mark: Callable[[Side], str] = lambda side: ""


def _mark_of_ratio(side: Side) -> str:
    """What is missing may move a ratio either way, so the ratio is no lower bound."""
    return ESTIMATE if cost(side["totals"]).mark else ""


_MEASURES = {
    "usd_per_turn": MeasureWords("Cost a turn", dollars, lambda side: cost(side["totals"]).mark),
    "usd_per_request": MeasureWords("Cost a request", dollars, _mark_of_ratio),
    "context_tokens": MeasureWords("Context a request", lambda tokens: compact(round(tokens))),
    "start_tokens": MeasureWords("Starting context", lambda tokens: compact(round(tokens))),
    "cache_read_ratio": MeasureWords("Read from cache", fine_percent),
    "rebuild_share": MeasureWords("Rebuilds' share of cost", fine_percent, _mark_of_ratio),
    "ms_per_turn": MeasureWords("Time a turn", duration, lambda side: took(side).mark),
    "wait_ms_per_turn": MeasureWords("Permission wait a turn", duration, lambda side: waited(side).mark),
    "first_token_ms": MeasureWords("Time to first token", duration),
    "tool_failure_rate": MeasureWords("Failed tool calls", fine_percent),
    "request_failure_rate": MeasureWords("Failed requests", fine_percent),
}
_FACTORS = {
    "turns": "Number of turns",
    "requests_per_turn": "Requests a turn",
    "context_per_request": "Context a request",
    "price_per_token": "Price a token: model, cache and output",
}
_WARNINGS = {"model_mix": "models", "project_mix": "projects", "client_version": "client versions"}
_VERDICTS = {"noise": "within noise", "too_few": "too few sessions", "unknown": "too much unknown"}
_NOISE_NOTE = f"An arrow marks a change beyond chance, and needs {LEAST_SESSIONS} sessions on each side."


def sides_named(versus: str) -> dict[str, Any]:
    """Return the parameters of a query for `previous`, a moment, or GROUPING=A,B."""
    by, has_values, values = versus.partition("=")
    if not has_values:
        return {} if versus == "previous" else {"at": versus}
    a, _, b = (value.strip() for value in values.partition(","))
    return {"by": by.strip(), "a": [a] if a else [], "b": [b] if b else []}


def query_versus(whole: Selection, sides: Mapping[str, Any]) -> CompareQuery:
    """Blame a fault in the sides on `versus`, which is what was typed."""
    try:
        return CompareQuery.like(whole, **sides)
    except ParameterError as error:
        raise ParameterError("versus", error.problem) from None


def upgrade_sections(usage: Usage, query: UsageQuery, ask: Callable[[CompareQuery], Comparison]) -> list[Section]:
    """Compare the two newest client versions, or the two costliest models, of usage that is grouped so."""
    by = query.group_by[0]
    values = [value for group in usage["groups"] if group["totals"]["requests"] and (value := group["key"][by])]
    pair = values[:2] if by == "model" else sorted(values, key=version_numbers)[-2:]
    if len(pair) < 2:
        return []
    asked = query_versus(query, {"by": by, "a": pair[:1], "b": pair[1:]})
    return [_measures_section(ask(asked), asked, Note(f"`looptally why --versus {by}=A,B` compares any two.", "hint"))]


def comparison_csv(comparison: Comparison) -> Table:
    rows: list[object] = [{"kind": "measure", **each} for each in comparison["measures"]]
    rows += [{"kind": "factor", **each, "usd": Decimal(each["usd"])} for each in comparison["factors"]]
    rows += [{"kind": "cause", "name": c["cause"], "a": c["a_usd"], "b": c["b_usd"]} for c in comparison["causes"]]
    return Table([*map(field, ("kind", "name", "a", "b", "verdict", "usd"))], rows)


def comparison_sections(comparison: Comparison, query: CompareQuery) -> list[Section]:
    for side, selections in zip((comparison["a"], comparison["b"]), query.sides, strict=True):
        if not side["totals"]["requests"]:
            return [nothing_found("requests", selections[0])._replace(id="measures")]
    change = sum((Decimal(factor["usd"]) for factor in comparison["factors"]), Decimal())
    a, b = cost(comparison["a"]["totals"]), cost(comparison["b"]["totals"])
    mark = ESTIMATE if a.mark or b.mark else ""
    factors = [
        Column("Factor", lambda factor: _FACTORS[factor["name"]], kind="text"),
        Column("Change", lambda factor: Figure(factor["usd"], _signed, mark)),
    ]
    causes = [
        Column("Cause", lambda cause: Text(CAUSES[cause["cause"]].name, f"cause-{cause['cause']}"), kind="text"),
        Column("A", lambda cause: cost_of(cause["cause"], cause["a_usd"], comparison["a"]["totals"]), 1),
        Column("B", lambda cause: cost_of(cause["cause"], cause["b_usd"], comparison["b"]["totals"]), 1),
        Column("Change", lambda cause: Figure(Decimal(cause["b_usd"]) - Decimal(cause["a_usd"]), _signed, mark)),
    ]
    title = f"Why B cost {Figure(abs(change), dollars, mark)} {'less' if change < 0 else 'more'}"
    tables = [Table(factors, comparison["factors"]), Table(causes, comparison["causes"])]
    # Where one side has many unpriced requests, the bills differ for that reason.
    is_priced = a.is_known and b.is_known and comparison["measures"][0]["verdict"] != "unknown"
    return [_measures_section(comparison, query), Section(title, tables if is_priced else [], "factors")]


def _measures_section(comparison: Comparison, query: CompareQuery, *more: Note) -> Section:
    def value_on(side: Literal["a", "b"]) -> Column:
        def value(measure: ComparedMeasure) -> Figure:
            words = _MEASURES[measure["name"]]
            return Figure(measure[side], words.format, words.mark(comparison[side]))

        return Column(side.upper(), value)

    def verdict(measure: ComparedMeasure) -> Text:
        return Text(arrow(measure), "accent") if arrow(measure) else Text(_VERDICTS[measure["verdict"]], "soft")

    name = Column("Mean", lambda each: _MEASURES[each["name"]].title, kind="text")
    known = [each for each in comparison["measures"] if each["a"] or each["b"]]
    table = Table([name, value_on("a"), value_on("b"), Column("Change", verdict)], known)
    sides = Facts([("A", _side(comparison["a"], query.sides[0])), ("B", _side(comparison["b"], query.sides[1]))])
    notes = [Note(_NOISE_NOTE), *more]
    if others := ", ".join(_WARNINGS.get(warning, warning) for warning in comparison["warnings"]):
        notes.insert(0, Note(f"The sides also differ in: {others}. That alone may explain a change.", "warn"))
    return Section("What differs", [sides, table, *notes], "measures")


def _side(side: Side, selections: Sequence[Selection]) -> str:
    work = f"{counted(side['turns'], 'turn')} of {counted(side['sessions'], 'session')}"
    if unpriced := side["totals"]["gaps"].get("unpriced"):
        work += f", with {gap_phrase('unpriced', unpriced)}"
    return f"{cost(side['totals'])} for {work}: {' and '.join(map(scope, selections))}"


def arrow(measure: ComparedMeasure) -> str:
    """Say how far b is from a, if the change is more than noise. A percentage of a tiny base would say nothing."""
    a, b = measure["a"] or 0, measure["b"] or 0
    if measure["verdict"] in _VERDICTS:
        return ""
    return "↑ over tenfold" if b > 10 * a else f"{'↑' if b > a else '↓'} {percent(abs(b / a - 1))}"


def _signed(usd: str | Decimal) -> str:
    amount = Decimal(usd)
    return ("-" if amount < 0 else "+" if amount else "") + dollars(abs(amount))
