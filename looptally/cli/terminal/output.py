"""The renderer of sections for the terminal, and the choice between it, CSV and JSON."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from looptally.cli.terminal import screen, table
from looptally.cli.terminal.screen import BLANK, Styled, TextLine, paragraph
from looptally.cli.terminal.table import STYLES
from looptally.display.files import to_csv
from looptally.display.sections import Bar, Facts, Figure, Item, Note, Part, Section, Table, plain
from looptally.text import complain, counted, one_line

_METER_SIZE = 20


def emit(output: str, answer: Mapping[str, Any], csv: Table, sections: Callable[[], Iterable[Section]]) -> None:
    """Print a report in the chosen format. JSON is the answer as the API gives it."""
    if output == "table":
        screen.write(lines_of(sections()))
    else:
        write_text(to_csv(csv) if output == "csv" else as_json(answer, indent=2))
    if pending := answer["pending"]:
        complain(f"the ledger has yet to take in {counted(pending, 'record')}; ask again in a moment")


def as_json(answer: object, indent: int) -> str:
    return msgspec.json.format(msgspec.json.encode(answer), indent=indent).decode() + "\n"


def write_text(text: str) -> None:
    sys.stdout.write(text)
    sys.stdout.flush()


def lines_of(sections: Iterable[Section]) -> list[TextLine]:
    """A section with no parts is left out."""
    return [line for section in sections if section.parts for line in (BLANK, *_section(section))][1:]


def _section(section: Section) -> Iterator[TextLine]:
    if title := ", ".join(filter(None, (section.title, section.scope))):
        yield from paragraph(one_line(title), f"bold {STYLES.get(section.tone, '')}")
    previous: Part | str = title
    for part in section.parts:
        # A table with headings has a blank line on either side.
        if previous and any(isinstance(each, Table) and each.has_headings for each in (previous, part)):
            yield BLANK
        yield from _part(previous := part)


def _part(part: Part) -> Iterator[TextLine]:
    if isinstance(part, Note):
        yield from _note(part, "  " if part.tone == "code" else "")
    elif isinstance(part, Facts):
        size = max(len(plain(name)) for name, _ in part.pairs)
        for name, value in part.pairs:
            label = plain(name).rjust(size) if isinstance(name, Figure) else one_line(plain(name)).ljust(size)
            yield from paragraph(one_line(plain(value)), lead=Styled(f"{label}  ", "dim"))
    elif isinstance(part, list):
        for number, item in enumerate(part, 1):
            yield from _item(item, f"{number}. ")
    elif isinstance(part, Bar):
        yield table.drawn(part, _METER_SIZE, "·")
    else:
        columns = table.fitted(part, screen.width())
        rows = table.rows(columns)
        if part.total:
            rows[-1:] = [table.rule(columns), [Styled(text, f"bold {style}") for text, style in rows[-1]]]
        yield from [*table.headings(columns), *rows] if part.has_headings else rows


def _note(note: Note, indent: str) -> list[TextLine]:
    return paragraph(one_line(note.text), STYLES.get(note.tone, ""), Styled(indent))


def _item(item: Item, number: str) -> Iterator[TextLine]:
    *first, last = paragraph(
        one_line(": ".join(filter(None, (item.title, item.aside)))), "bold", Styled(number, "bold")
    )
    yield from (*first, [*last, Styled(f"  {item.command}", "dim")] if item.command else last)
    for note in item.notes:
        yield from _note(note, " " * len(number))
