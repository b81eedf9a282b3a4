"""What several reports show alike: the title, the notes under a table, and totals as cells."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Final
from zoneinfo import ZoneInfo

from looptally.cli.terminal.screen import BLANK, Styled, TextLine, paragraph
from looptally.cli.terminal.table import Cell, Column, figure
from looptally.display import figures, wording
from looptally.display.names import name_of
from looptally.display.periods import qualifier
from looptally.display.sums import added_up
from looptally.display.text import counted, one_line
from storage.ledger.dimensions import LABEL_PREFIX
from storage.reports.parameters import PERIODS, Range, Selection, is_list
from storage.reports.totals import Totals

OUTCOME_STYLES: Final = {"failure": "red", "denied": "yellow", "cancelled": "yellow", "unknown": "dim"}
_PRICE_FORM = '"input": N, "output": N, "cache_read": N, "cache_write_5m": N, "cache_write_1h": N'
_SIGN_MEANINGS = {"lower": "at least", "unknown": "may lack something, or count it twice"}


def local_time(rfc3339: str, zone: ZoneInfo) -> datetime:
    return datetime.fromisoformat(rfc3339).astimezone(zone)


def title(subject: str, query: Selection) -> list[TextLine]:
    return [*paragraph(f"{subject}, {scope(query)}", "bold"), BLANK]


def fact_list(heading: str, facts: Mapping[str, str]) -> list[TextLine]:
    lines, size = paragraph(one_line(heading), "bold"), max(map(len, facts)) + 2
    for name, text in facts.items():
        lines += paragraph(one_line(text) or figures.DASH, lead=Styled(one_line(name).ljust(size), "dim"))
    return lines


def scope(query: Selection) -> str:
    """Say what was asked for. A variable can narrow a report, and that must not go unseen."""
    ends = (("from", query.since, query.start), ("before", query.until, query.end))
    period = ", ".join(f"{word} {_moment(moment, query.zone)}" for word, given, moment in ends if given)
    return "; ".join([f"{period or 'all time'} ({query.tz})", *narrowings(query)])


def narrowings(query: Selection) -> list[str]:
    filters = {name: getattr(query, name) for name, field in query.parameters().items() if is_list(field)}
    filters.pop("group_by", None)
    switches = [f"{'' if on else 'not '}{name}" for name, on in query.given().items() if isinstance(on, bool)]
    chosen = [f"{name} {' or '.join(values)}" for name, values in filters.items() if values]
    return [one_line(text) for text in (*chosen, *(switch.replace("_", " ") for switch in switches))]


def _moment(nanoseconds: int, zone: ZoneInfo) -> str:
    return f"{datetime.fromtimestamp(nanoseconds // 10**9, zone):%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def nothing(plural: str, query: Selection) -> list[TextLine]:
    if query.since or query.until or narrowings(query):
        lines = paragraph(f"No {plural} found: {scope(query)}.")
        for name in query.dimensions():
            lines += paragraph(f"`looptally usage --group-by {name}` lists the values that are stored.", "dim")
        return lines
    return [
        *paragraph(f"No {plural} yet."),
        *paragraph("`looptally import` reads past sessions, and `looptally doctor` says why nothing arrives.", "dim"),
    ]


def fields(answer: Mapping[str, object], names: Iterable[str]) -> list[object]:
    return [answer[name] for name in names]


def marked(heading: str, texts: Sequence[str], drop_order: int = 0) -> Column:
    """A column of figures, with the signs that most of them have in its heading."""
    signs = figures.Signs(texts)
    return figure(signs.heading(heading), list(map(signs.cell, texts)), drop_order)


def cost_column(rows: Iterable[Totals]) -> Column:
    signs = figures.Signs(costs := list(map(figures.cost, rows)))
    return figure(signs.heading("Cost"), on_the_point(Styled(signs.cell(cost)) for cost in costs))


def key_heading(grouping: str) -> str:
    return "Week of" if grouping == "week" else wording.grouping(grouping).removeprefix(LABEL_PREFIX)


def key_cell(grouping: str, value: str | None, query: Range) -> Cell:
    if value is None:
        return Styled(name_of(grouping, value), "dim")
    if grouping in PERIODS:
        return value[:16].replace("T", " ") + qualifier(value, grouping, query)
    return one_line(name_of(grouping, value))


def on_the_point(costs: Iterable[Styled]) -> list[Styled]:
    """Pad costs on the right, so that their decimal points line up."""
    decimals = [(cost, len(cost.text.partition(".")[2])) for cost in costs]
    most = max(own for _, own in decimals)
    return [cost._replace(text=cost.text + " " * (most - own)) if own else cost for cost, own in decimals]


def bar(share: float, room: int) -> str:
    """It is drawn in halves of a cell, and a share above zero always shows."""
    whole, half = divmod(max(round(share * room * 2), share > 0), 2)
    return "━" * whole + "╸" * half


def legend(shown: Iterable[Totals], *, has_estimated_times: bool = False) -> list[TextLine]:
    """Explain the signs in these totals, and the gaps behind them, in one paragraph."""
    parts = list(shown)
    whole = added_up(parts)
    estimates = ["costs from list prices"] * (whole["cost"]["basis"] in ("estimated", "mixed"))
    estimates += ["times without spans"] * has_estimated_times
    notes = [f"{figures.ESTIMATE} estimated: {', '.join(estimates)}."] if estimates else []
    if gaps := Counter(whole["gaps"]).most_common():
        bounds = {totals["bound"] for totals in parts if totals["cost"]["usd"]}
        signs = [f"{figures.BOUND_SIGNS[bound]} {text}" for bound, text in _SIGN_MEANINGS.items() if bound in bounds]
        reasons = "; ".join(f"{figures.GAP_PHRASES.get(gap) or one_line(gap)} ({count:,})" for gap, count in gaps)
        notes.append(f"{', '.join(signs) or 'Incomplete'}: {reasons}.")
    costs = figures.Signs(map(figures.cost, parts))
    if any(costs.cell(figures.cost(totals)).startswith(figures.EXACT) for totals in parts):
        notes.append(f"{figures.EXACT} exact.")
    return [BLANK, *paragraph(" ".join(notes), "dim")] if notes else []


def unpriced(requests: Mapping[str | None, int]) -> list[TextLine]:
    """List the models that have no price, and say how to give them one."""
    if not requests:
        return []
    names = {model: one_line(model) if model and not model.startswith("_") else None for model in requests}
    listed = ", ".join(
        f"{names[model] or 'a model with no public name'} ({counted(count, 'request')})"
        for model, count in requests.items()
    )
    example = next(filter(None, names.values()), "MODEL")
    lines = [
        BLANK,
        *paragraph(f"No price is known for {listed}.", "yellow"),
        *paragraph("Write USD per million tokens, for each kind that it uses, to a file:"),
        *paragraph(f'{{"{example}": {{{_PRICE_FORM}}}}}', lead=Styled("  ")),
        *paragraph("Then run `looptally rebuild --prices FILE`."),
    ]
    if None in names.values():
        lines += paragraph("A private model needs its name first: serve or import with `--keep model`.")
    return lines
