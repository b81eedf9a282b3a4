"""Writes lines of styled text: in colour on a terminal, and as plain text anywhere else."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

UNLIMITED = 10_000


class Styled(NamedTuple):
    """`style` is one of Rich's. The text is never read as markup."""

    text: str
    style: str = ""


TextLine = Sequence[Styled]
BLANK: TextLine = ()
_NOTHING = Styled("")


def width() -> int:
    """A pipe has no width, unless COLUMNS gives it one."""
    return shutil.get_terminal_size((80 if sys.stdout.isatty() else UNLIMITED, 24)).columns


def height() -> int:
    """The number of lines that a report may fill, which leaves one for the shell's next prompt."""
    return shutil.get_terminal_size().lines - 1


def cut(text: str, room: int) -> str:
    return text if cell_len(text) <= room else set_cell_size(text, room - 1) + "…"


def paragraph(text: str, style: str = "", lead: Styled = _NOTHING, *, split_words: bool = True) -> list[TextLine]:
    """Later lines are indented as far as `lead` reaches."""
    indent = Styled(" " * len(lead.text))
    room = max(width() - len(lead.text), 20)
    first, *rest = textwrap.wrap(text, room, break_on_hyphens=False, break_long_words=split_words) or [""]
    return [[lead, Styled(first, style)], *([indent, Styled(part, style)] for part in rest)]


def write(lines: Iterable[TextLine]) -> None:
    if not sys.stdout.isatty():
        sys.stdout.writelines("".join(part.text for part in line).rstrip() + "\n" for line in lines)
        # A closed pipe ends the command quietly here, whereas a flush at exit would print an error.
        sys.stdout.flush()
        return
    # Rich is loaded late, since a pipe does not need it.
    from rich.console import Console
    from rich.segment import Segment, Segments
    from rich.style import Style

    segments = []
    for line in lines:
        segments += [*(Segment(text, Style.parse(style)) for text, style in line), Segment.line()]
    Console().print(Segments(segments), crop=False)
