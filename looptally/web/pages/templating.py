"""The Jinja environment, what templates may call, and the cells of tables as HTML."""

from collections.abc import Callable
from html import escape
from typing import Any, Final, NamedTuple

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from looptally.display import causes, figures, sections, totals, wording
from looptally.display.loops import mishaps
from looptally.display.status import troubles
from looptally.text import counted

Follow = Callable[[sections.PageLink], str]
_CLASSES = {"figure": "n", "bar": "wide"}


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
        drawings: Any = TEMPLATES.get_template("parts/drawings.html").module
        return Markup(drawings.bar(cell))
    return Markup("".join([_html_text(text, follow) for text in sections.texts_of(cell, usual, short=True)]))


def _html_text(text: sections.Text, follow: Follow) -> str:
    html = escape(text.text)
    if text.link:
        html = f'<a class="{escape(text.tone)}" href="{escape(follow(text.link))}">{html}</a>'
    elif text.tone:
        html = f'<span class="{escape(text.tone)}">{html}</span>'
    return f'{html}<span class="sub">{escape(text.detail)}</span>' if text.detail else html


def _at(fraction: float) -> str:
    """A position in a drawing. The security policy allows no inline style, so geometry goes into SVG attributes."""
    return f"{fraction:.2%}"


def _plain(value: object) -> str:
    return figures.DASH if value is None else value if isinstance(value, str) else msgspec.json.encode(value).decode()


TEMPLATES: Final = Environment(
    loader=PackageLoader("looptally.web.pages"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_FORMATS = (figures.dollars, figures.number, figures.compact, figures.duration, figures.percent, counted)
_WITH_CERTAINTY = (totals.cost, totals.tokens, totals.took, totals.waited, sections.usual_mark)
_WORDS = (figures.holes, mishaps, wording.grouping, wording.name_of, troubles)
_DRAWING = (sections.Bar, sections.Section, html_cell, html_columns, html_row)
TEMPLATES.filters |= {each.__name__: each for each in (*_FORMATS, *_WITH_CERTAINTY)} | {"at": _at, "plain": _plain}
TEMPLATES.tests |= {"a": lambda value, kind: type(value).__name__ == kind}
TEMPLATES.globals |= {each.__name__: each for each in (*_WORDS, *_DRAWING)}
TEMPLATES.globals |= {"DASH": figures.DASH, "causes": causes, "totals": totals, "wording": wording}
