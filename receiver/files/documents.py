"""Splits a file into its JSON objects, however they are laid out: one a line, spread over lines, or in an array."""

import re
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import BinaryIO, NamedTuple

import msgspec

from mapping.lenient_json import try_decode
from receiver.limits import MAX_BODY_BYTES

_STEP_BYTES = 2**20
_LONGEST_CHARACTER = 4
_REST_OF_LINE = re.compile(rb"[^\n]*+")
# A byte-order mark may stand before any object, since files may have been joined.
_BETWEEN_OBJECTS = re.compile(rb"(?:[\s,\[\]]++|\xef\xbb\xbf)*+")
_INDENTATION = re.compile(rb"[ \t\r]*+")
_OPEN_TEXT = rb'"(?:[^"\\\n]++|\\.)*+'
_TO_NEXT_TOKEN = re.compile(
    rb'(?P<broken>(?<=\})\s*+\{)|(?:[^"{}]++|%b")*+(?:(?P<open>\{)|(?P<close>\})|(?P<cut>%b\\?\n))?'
    % (_OPEN_TEXT, _OPEN_TEXT)
)
# What follows an object that never closes is read again, once for each level at most.
_MAX_DEPTH = 64
_decode_raw = msgspec.json.Decoder(msgspec.Raw).decode


class FileFault(StrEnum):
    """Why an object of a file was not imported in full."""

    NOT_JSON = "not a JSON object in UTF-8, uncompressed"
    UNKNOWN_SHAPE = "neither an exported record nor an OTLP/JSON request"
    TOO_LONG = f"longer than {MAX_BODY_BYTES >> 20} MiB"
    TOO_MUCH = "more values or records than one request may hold"
    BAD_REALM = "its realm is no valid name; choose one with --realm"
    BAD_RECORD = "a record of an unknown kind, or with an invalid id, time or value"


class Document(NamedTuple):
    line: int  # where the object begins
    content: bytes | FileFault


class _Window:
    """The part of a file that has been read but not yet taken, with its place in lines and columns."""

    def __init__(self, file: BinaryIO, advance: Callable[[int], object]) -> None:
        self.data, self.line, self.column = bytearray(), 1, 0
        self._file, self._advance = file, advance

    def read_more(self) -> bool:
        """Return False at the end of the file. The window doubles, so that searching it again stays linear."""
        more = self._file.read(max(_STEP_BYTES, min(len(self.data), MAX_BODY_BYTES - len(self.data))))
        self.data += more
        self._advance(len(more))
        return bool(more)

    def take(self, size: int) -> bytes:
        taken = bytes(memoryview(self.data)[:size])
        del self.data[:size]
        breaks = taken.count(b"\n")
        self.line += breaks
        self.column = len(taken) - 1 - taken.rfind(b"\n") if breaks else self.column + len(taken)
        return taken

    def take_all(self, pattern: re.Pattern[bytes]) -> Iterator[bytes]:
        """Take a run of characters, in parts, however long it is. `data` is then empty only at the end of the file."""
        while run := pattern.match(self.data):
            yield self.take(run.end())
            if len(self.data) >= _LONGEST_CHARACTER or not self.read_more():
                return

    def skip_line(self) -> int:
        """Return the size of what was skipped."""
        return sum(map(len, self.take_all(_REST_OF_LINE))) + len(self.take(1))


def documents(file: BinaryIO, advance: Callable[[int], object]) -> Iterator[Document]:
    """Damage costs only the damaged object, and any after it on its line. `advance` is told the size of each read."""
    window = _Window(file, advance)
    open_arrays, is_intact = 0, True
    while True:
        for between in window.take_all(_BETWEEN_OBJECTS):
            open_arrays += between.count(b"[") - between.count(b"]")
        if not window.data:
            break
        line, column, is_object = window.line, window.column, window.data.startswith(b"{")
        content = _take_object(window) if is_object else FileFault.NOT_JSON
        if isinstance(content, FileFault):
            is_intact = False
            if window.skip_line() > MAX_BODY_BYTES:
                content = FileFault.TOO_LONG
            if is_object:
                _skip_inner_lines(window, column)
        yield Document(line, content)
    if open_arrays and is_intact:
        # Cut off between two elements.
        yield Document(window.line, FileFault.NOT_JSON)


def _take_object(window: _Window) -> bytes | FileFault:
    """After a fault, nothing has been taken."""
    # Most files have one object a line, and the library confirms that faster than the braces can be counted.
    line_end = -1 if window.column else window.data.find(b"\n", 0, MAX_BODY_BYTES)
    if line_end > 0 and try_decode(_decode_raw, bytes(window.data[:line_end])) is not None:
        return window.take(line_end)
    size = depth = 1
    while depth:
        token = _TO_NEXT_TOKEN.match(window.data, size, MAX_BODY_BYTES)
        if token and token.lastgroup:
            size, depth = token.end(), depth + (1 if token.lastgroup == "open" else -1)
            if token.lastgroup in ("broken", "cut") or depth > _MAX_DEPTH:
                return FileFault.NOT_JSON
        elif len(window.data) > MAX_BODY_BYTES:
            return FileFault.TOO_LONG
        elif not window.read_more():
            return FileFault.NOT_JSON
    return window.take(size)


def _skip_inner_lines(window: _Window, column: int) -> None:
    """Pass the lines that by their indentation belong to an object that began in this column."""
    while sum(map(len, window.take_all(_INDENTATION))) > column or window.data.startswith((b"}", b"\n")):
        window.skip_line()
