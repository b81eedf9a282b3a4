"""Searches a transcript for titles and prompts. Byte searches spare most lines the cost of parsing."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import msgspec

from looptally.display.text import one_line
from mapping.claude_code.transcript.lines import Line, Opening, opening, parse_line
from mapping.filter.checks import timestamp
from mapping.lenient_json import decode_document

MAX_TEXT_LENGTH = 200

_TAIL_BYTES = 64 * 2**10
_EDGE_BYTES = 512
_COMMAND_PART = re.compile(r"<(command-name|command-args|bash-input)>([^<\n]*)")
_WINDOW_BYTES = 64 * 2**10


class _MetadataLine(msgspec.Struct):
    type: Any = None
    aiTitle: Any = None
    customTitle: Any = None
    relocatedCwd: Any = None


_decode_note = msgspec.json.Decoder(_MetadataLine).decode


@dataclass
class End:
    """What one end of a transcript says. Each value is the one nearest to that end."""

    time: int | None = None
    directory: str | None = None
    prompts: list[str] = field(default_factory=list)


class Search:
    def __init__(self, uuids: Collection[str] = ()) -> None:
        self.head, self.tail = End(), End()
        self.openings: dict[str, str] = {}  # what was typed in the lines with these uuids
        self.moved_to: str | None = None
        self._missing = set(uuids)
        self._chosen_title = self._written_title = ""

    @property
    def title(self) -> str | None:
        """The title that the user chose, else the title that the model wrote, else the first prompt."""
        return self._chosen_title or self._written_title or next(iter(self.head.prompts), None)

    def read_notes(self, file: BinaryIO) -> None:
        """A title or a move may be noted once, anywhere in the file. The last note of each kind stands."""
        for data in lines_holding(file, (b'-title"', b'"relocated"')):
            note = decode_document(_decode_note, data) or _MetadataLine()
            if note.type == "custom-title" and isinstance(note.customTitle, str):
                self._chosen_title = first_line(note.customTitle)
            elif note.type == "ai-title" and isinstance(note.aiTitle, str):
                self._written_title = first_line(note.aiTitle)
            elif note.type == "relocated" and isinstance(note.relocatedCwd, str):
                self.moved_to = note.relocatedCwd

    def read_tail(self, file: BinaryIO, limit: int, *, needs_prompt: bool) -> int:
        """Return the number of bytes searched. A long turn is mostly tool results, so a prompt may be far away."""
        for bytes_after, data in lines_from_end(file, limit):
            if bytes_after > _TAIL_BYTES and not self._missing and (self.tail.prompts or not needs_prompt):
                return bytes_after
            self._read(data, self.tail)
        return min(limit, file.seek(0, os.SEEK_END))

    def read_head(self, file: BinaryIO, limit: int) -> None:
        file.seek(0)
        while limit > 0 and (data := file.readline(limit)):
            limit -= len(data)
            self._read(data, self.head)
            if self.head.prompts and not self._missing:
                return

    def _read(self, data: bytes, end: End) -> None:
        if end.time and end.directory and not _may_open(data):
            return
        line = parse_line(data) or Line()
        end.time = end.time or timestamp(line.timestamp)
        if not end.directory and isinstance(line.cwd, str):
            end.directory = line.cwd
        if not (opens := opening(line)):
            return
        text = _as_typed(opens) if opens.kind != "unknown" else ""
        if text and opens.kind == "prompt":
            end.prompts.append(text)
        if isinstance(line.uuid, str) and line.uuid in self._missing:
            self._missing.remove(line.uuid)
            if text:
                self.openings[line.uuid] = text


def _may_open(data: bytes) -> bool:
    """Guess whether the line opens a turn. Its type is near either end, and escaped quotes in a text never match."""
    edges = data[:_EDGE_BYTES] + data[-_EDGE_BYTES:] if len(data) > 2 * _EDGE_BYTES else data
    return b'"tool_result"' not in edges and (b'"user"' in edges or b'"queued_command"' in edges)


def _as_typed(opens: Opening) -> str:
    """Return the first line of a prompt or command, without the tags that the client puts around a command."""
    parts = dict(_COMMAND_PART.findall(opens.text)) if opens.kind == "command" else {}
    if "bash-input" in parts:
        return first_line("!" + parts["bash-input"])
    if "command-name" in parts:
        return first_line(f"{parts['command-name']} {parts.get('command-args', '')}")
    return first_line(opens.text)


def first_line(text: str) -> str:
    """Return the start of the text, without control characters."""
    line = one_line(text.lstrip()[: 10 * MAX_TEXT_LENGTH].partition("\n")[0])
    return line if len(line) <= MAX_TEXT_LENGTH else line[: MAX_TEXT_LENGTH - 1] + "…"


def lines_holding(file: BinaryIO, words: Sequence[bytes]) -> Iterator[bytes]:
    """Yield the lines that hold any of the words. A line of more than 64 KiB may come in pieces."""
    file.seek(0)
    while block := file.read(_WINDOW_BYTES) + file.readline(_WINDOW_BYTES):
        if any(word in block for word in words):
            yield from (line for line in block.split(b"\n") if any(word in line for word in words))


def lines_from_end(file: BinaryIO, limit: int, window_bytes: int = _WINDOW_BYTES) -> Iterator[tuple[int, bytes]]:
    """Yield the whole lines within the last `limit` bytes, last first, each with the number of bytes after it."""
    size = position = file.seek(0, os.SEEK_END)
    floor = max(0, size - limit)
    bytes_after = 0
    pieces: list[bytes] = []  # of a line that crosses windows, last first
    while position > floor:
        start = max(floor, position - window_bytes)
        file.seek(start)
        window = file.read(position - start)
        end = len(window)
        while (newline := window.rfind(b"\n", 0, end)) >= 0:
            line = window[newline + 1 : end]
            if pieces:
                line, pieces = b"".join([line, *reversed(pieces)]), []
            yield bytes_after, line
            end, bytes_after = newline, size - start - newline
        pieces.append(window[:end])
        position = start
    if floor == 0:
        yield bytes_after, b"".join(reversed(pieces))
