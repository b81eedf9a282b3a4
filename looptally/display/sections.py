"""The layout of a report: sections of tables, facts and notes. Renderers draw sections, and know no report.

A tone says what a text means, such as soft, good, warn or a tool call's outcome. Each renderer chooses the look.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, NamedTuple, Self

from looptally.display.figures import AT_LEAST, DASH, EXACT, number


class PageLink(NamedTuple):
    """Leads to a loop or session by its id, or else to a list. In a loop, filters pick a row. Only pages draw links."""

    page: str
    id: str | None = None
    realm: str | None = None
    filters: Mapping[str, str | Sequence[str]] = {}


class Text(NamedTuple):
    text: str
    tone: str = ""
    link: PageLink | None = None
    short: str = ""  # takes the place of the text in a terminal that is too narrow
    detail: str = ""  # a second line, which only a page has room for


class Figure(NamedTuple):
    """An amount with its certainty. None is unknown: a dash for people, and an empty cell in CSV."""

    amount: float | str | Decimal | None
    format: Callable[[Any], str] = number
    mark: str = ""  # one of the marks in `figures`, or none for an exact amount
    short_format: Callable[[Any], str] | None = None
    tone: str = ""
    link: PageLink | None = None

    @property
    def is_known(self) -> bool:
        """To say "at least zero" is to say nothing."""
        return self.amount is not None and (self.mark != AT_LEAST or float(self.amount) != 0)

    def part(self, amount: float | str | Decimal | None) -> "Figure":
        """A part is as certain as its whole."""
        return self._replace(amount=None if self.amount is None else amount)

    def written(self, usual: str = "", *, short: bool = False) -> str:
        """Leave out the `usual` mark, which the heading above the figure has. An exact figure then has its own."""
        if not self.is_known:
            return DASH
        format = self.short_format if short and self.short_format else self.format
        return ("" if self.mark == usual else self.mark or EXACT) + format(self.amount)

    def __str__(self) -> str:
        return self.written()


class Piece(NamedTuple):
    """A stretch of a bar. Its start and its size are shares of the bar's full length."""

    tone: str
    start: float
    size: float


class Bar(NamedTuple):
    pieces: Sequence[Piece]

    @classmethod
    def of(cls, amounts: Mapping[str, float], whole: float) -> Self:
        """Lay the amount of each tone end to end."""
        pieces, reached = [], 0.0
        for tone, amount in amounts.items():
            if amount and whole:
                pieces.append(Piece(tone, reached, amount / whole))
                reached += amount / whole
        return cls(pieces)


Cell = str | Text | list[Text] | Figure | Bar


def usual_mark(cells: Iterable[Cell]) -> str:
    """Return the mark that three in four known figures have, so that a heading can say it once."""
    known = Counter(cell.mark for cell in cells if isinstance(cell, Figure) and cell.is_known)
    commonest, count = known.most_common(1)[0] if known else ("", 0)
    return commonest if count >= max(known.total() * 3 / 4, 2) else ""


def texts_of(cell: Cell, usual: str = "", *, short: bool = False) -> list[Text]:
    """Write a cell out, under a heading with the `usual` mark. A bar has no text."""
    if isinstance(cell, Figure):
        return [Text(cell.written(usual, short=short), cell.tone, cell.link)]
    if isinstance(cell, Bar):
        return []
    texts = cell if isinstance(cell, list) else [Text(cell) if isinstance(cell, str) else cell]
    return [each._replace(text=each.short) if short and each.short else each for each in texts]


def listed(texts: Iterable[Text]) -> list[Text]:
    """Put commas between the texts."""
    return [each for text in texts for each in (Text(", "), text)][1:]


def plain(cell: Cell, usual: str = "") -> str:
    return "".join(each.text for each in texts_of(cell, usual))


class Column(NamedTuple):
    title: str
    value: Callable[[Any], Cell]  # of a row
    drop_order: int = 0  # for want of room the highest goes first, and 0 never goes
    kind: Literal["figure", "text", "name", "list", "bar"] = "figure"  # a name may be cut short, and a list wraps
    key: str = ""  # the header in CSV
    is_main: bool = False  # the figure that the table is about


def field(key: str, *path: str) -> Column:
    """A column for CSV, whose value lies at this path in the row, or else under the key itself."""

    def value(row: Any) -> Any:
        for name in path or [key]:
            row = None if row is None else row.get(name)
        return row

    return Column("", value, key=key)


class SummaryRow(NamedTuple):
    """Stands for several rows, and has a label in place of their names."""

    label: Text
    row: Any


class FilledColumn(NamedTuple):
    column: Column
    cells: list[Cell]
    usual: str = ""  # the mark in its heading


class Table(NamedTuple):
    columns: Sequence[Column]
    rows: Sequence[Any]
    total: Any = None
    has_headings: bool = True

    def filled(self) -> list[FilledColumn]:
        """Work out every cell, with the total last. A column with nothing known in it is left out."""
        rows = [*self.rows, SummaryRow(Text("Total"), self.total)] if self.total else self.rows
        filled = []
        for position, column in enumerate(self.columns):
            cells = [_cell(column, row, is_first=position == 0) for row in rows]
            if column.is_main or any(isinstance(cell, Bar) or plain(cell) not in ("", DASH) for cell in cells):
                filled.append(FilledColumn(column, cells, usual_mark(cells) if self.has_headings else ""))
        return filled


def _cell(column: Column, row: Any, *, is_first: bool) -> Cell:
    if not isinstance(row, SummaryRow):
        return column.value(row)
    if is_first:
        return row.label
    return column.value(row.row) if column.kind == "figure" else ""


class Facts(NamedTuple):
    pairs: Sequence[tuple[Cell, Cell]]


class Note(NamedTuple):
    """A paragraph, with commands between backticks.

    Pages leave out the tone `hint`: they have controls in place of options, and explain the marks in their footer.
    """

    text: str
    tone: str = "soft"


class Item(NamedTuple):
    """One entry of a numbered list. The terminal shows the command, and a page the links."""

    title: str
    notes: Sequence[Note]
    aside: str = ""
    command: str = ""
    links: Sequence[Text] = ()


Part = Table | Facts | Note | list[Item] | Bar


class Section(NamedTuple):
    """A page draws a section as a card with this id. Its filter bar shows the scope, which a terminal must say."""

    title: str
    parts: Sequence[Part]
    id: str = ""
    scope: str = ""
    tone: str = ""
