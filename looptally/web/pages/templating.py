"""The Jinja environment, what templates may call, and the cells of tables as HTML."""

from collections.abc import Callable, Mapping
from functools import cache
from html import escape
from typing import Any, NamedTuple

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from looptally.display import causes, figures, names, sections, totals, wording
from looptally.display.loops import mishaps
from looptally.display.status import troubles
from looptally.display.text import counted
from looptally.web.pages.charts import laid_end_to_end

Follow = Callable[[sections.PageLink], str]
_CLASSES = {"figure": "n", "bar": "wide"}


def render(template: str, values: Mapping[str, object]) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("looptally.web.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    formats = (figures.dollars, figures.number, figures.compact, figures.duration, figures.percent, counted)
    with_certainty = (totals.cost, totals.cost_of_call, totals.tokens, totals.took, totals.waited)
    environment.filters |= {each.__name__: each for each in (*formats, *with_certainty, sections.usual_mark)}
    environment.filters |= {"at": _at, "plain": _plain}
    environment.tests |= {"a": lambda value, kind: type(value).__name__ == kind}
    functions = (
        figures.holes,
        laid_end_to_end,
        mishaps,
        names.grouping,
        names.name_of,
        sections.Section,
        troubles,
        html_cell,
        html_columns,
        html_row,
    )
    environment.globals |= {each.__name__: each for each in functions}
    environment.globals |= {"DASH": figures.DASH, "causes": causes, "totals": totals, "wording": wording}
    return environment


class HtmlColumn(NamedTuple):
    heading: str
    classes: str
    cells: list[Markup]


def html_columns(table: sections.Table, follow: Follow) -> tuple[list[HtmlColumn], list[HtmlColumn]]:
    """Return the columns that name a row, and the others. The main figure is first of those, so a phone shows it."""
    keys: list[HtmlColumn] = []
    others: list[HtmlColumn] = []
    for column, cells, usual in table.filled():
        classes = _CLASSES.get(column.kind, "words") + (" spare" if column.drop_order else "")
        written = HtmlColumn(f"{column.title} {usual}", classes, [html_cell(cell, follow, usual) for cell in cells])
        if column.is_main:
            others.insert(0, written._replace(cells=[Markup(f"<b>{cell}</b>") for cell in written.cells]))
        elif others or column.kind in _CLASSES:
            others.append(written)
        else:
            keys.append(written)
    return keys, others


def html_row(columns: list[HtmlColumn], row: int) -> Markup:
    """This and `html_cell` are no macros, since Jinja's work for each cell would double the time of a long table."""
    return Markup("".join([f'<td class="{column.classes}">{column.cells[row]}</td>' for column in columns]))


def html_cell(cell: sections.Cell, follow: Follow, usual: str = "") -> Markup:
    if isinstance(cell, sections.Bar):
        drawings: Any = _environment().get_template("parts/drawings.html").module
        return Markup(drawings.bar(cell.shares))
    if isinstance(cell, sections.Figure):
        return Markup(_html_text(follow, cell.written(usual, short=True), cell.tone, cell.link))
    texts = sections.texts_of(cell)
    return Markup("".join([_html_text(follow, each.text, each.tone, each.link, each.detail) for each in texts]))


def _html_text(follow: Follow, text: str, tone: str, link: sections.PageLink | None, detail: str = "") -> str:
    html = escape(text)
    if link:
        html = f'<a class="{escape(tone)}" href="{escape(follow(link))}">{html}</a>'
    elif tone:
        html = f'<span class="{escape(tone)}">{html}</span>'
    return f'{html}<span class="sub">{escape(detail)}</span>' if detail else html


def _at(fraction: float) -> str:
    """A position in a drawing. The security policy allows no inline style, so geometry goes into SVG attributes."""
    return f"{fraction:.2%}"


def _plain(value: object) -> str:
    return figures.DASH if value is None else value if isinstance(value, str) else msgspec.json.encode(value).decode()
