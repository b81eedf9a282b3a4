"""Splits a file into its JSON objects, however they are laid out: one a line, spread over lines, or in an array."""

import re
from collections.abc import Callable, Iterator
from enum import Enum, auto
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


class FileWindow:
    """The part of a file that has been read but not yet taken, with its place in lines and columns."""

    def __init__(self, file: BinaryIO, advance: Callable[[int], object]) -> None:
        """`advance` is told the size of each read."""
        self.line, self.column = 1, 0
        self._file, self._advance = file, advance
        self._data, self._start = bytearray(), 0

    @property
    def held(self) -> int:
        return len(self._data) - self._start

    def read_more(self, up_to: int = _STEP_BYTES) -> bool:
        """Return False at the end of the file. The window doubles, so that searching it again stays linear."""
        del self._data[: self._start]
        self._start = 0
        more = self._file.read(max(_STEP_BYTES, min(self.held, up_to - self.held)))
        self._data += more
        self._advance(len(more))
        return bool(more)

    def peek(self, size: int) -> bytes:
        while self.held < size and self.read_more():
            pass
        return bytes(memoryview(self._data)[self._start : self._start + size])

    def whole_line(self) -> bytes:
        """Return the rest of this line if its end is held, else nothing."""
        end = self._data.find(b"\n", self._start)
        return self.peek(end - self._start) if end >= 0 else b""

    def match(self, pattern: re.Pattern[bytes], offset: int = 0) -> tuple[str | None, int]:
        """Return the name of the group that matched in what is held, and the offset at which the match ends."""
        found = pattern.match(self._data, self._start + offset)
        return (found.lastgroup, found.end() - self._start) if found else (None, offset)

    def take(self, size: int) -> bytes:
        taken = self.peek(size)
        self._start += len(taken)
        breaks = taken.count(b"\n")
        self.line += breaks
        self.column = len(taken) - 1 - taken.rfind(b"\n") if breaks else self.column + len(taken)
        return taken

    def take_all(self, pattern: re.Pattern[bytes]) -> Iterator[bytes]:
        """Take a run of characters, in parts, however long the run is."""
        while True:
            yield self.take(self.match(pattern)[1])
            if self.held >= _LONGEST_CHARACTER or not self.read_more():
                return

    def skip_line(self) -> int:
        """Return the size of what was skipped."""
        return sum(map(len, self.take_all(_REST_OF_LINE))) + len(self.take(1))


class Unreadable(Enum):
    DAMAGED = auto()
    TOO_LONG = auto()


class Document(NamedTuple):
    line: int  # where the object begins
    content: bytes | Unreadable


def documents(file: BinaryIO, advance: Callable[[int], object]) -> Iterator[Document]:
    """Damage costs only the damaged object, and any objects after it on the same line."""
    window = FileWindow(file, advance)
    open_arrays, is_intact = 0, True
    while True:
        for between in window.take_all(_BETWEEN_OBJECTS):
            open_arrays += between.count(b"[") - between.count(b"]")
        if not window.peek(1):
            break
        line, column = window.line, window.column
        size = _object_size(window) if window.peek(1) == b"{" else None
        if isinstance(size, int):
            yield Document(line, window.take(size))
            continue
        is_intact, is_too_long = False, window.skip_line() > MAX_BODY_BYTES
        yield Document(line, Unreadable.TOO_LONG if is_too_long else size or Unreadable.DAMAGED)
        if size:
            _skip_inner_lines(window, column)
    if open_arrays and is_intact:
        # Cut off between two elements.
        yield Document(window.line, Unreadable.DAMAGED)


def _object_size(window: FileWindow) -> int | Unreadable:
    # Most files have one object a line, and the library confirms that faster than the braces can be counted.
    if not window.column and (line := window.whole_line()) and try_decode(_decode_raw, line):
        return len(line) if len(line) <= MAX_BODY_BYTES else Unreadable.TOO_LONG
    size = depth = 1
    while size <= MAX_BODY_BYTES:
        token, end = window.match(_TO_NEXT_TOKEN, size)
        if token is None:
            if window.held > MAX_BODY_BYTES:
                break
            if not window.read_more(up_to=MAX_BODY_BYTES + 1):
                return Unreadable.DAMAGED
            continue
        size, depth = end, depth + (1 if token == "open" else -1)
        if token in ("broken", "cut") or depth > _MAX_DEPTH:
            return Unreadable.DAMAGED
        if not depth and size <= MAX_BODY_BYTES:
            return size
    return Unreadable.TOO_LONG


def _skip_inner_lines(window: FileWindow, column: int) -> None:
    """Pass the lines that by their indentation belong to an object that began in this column."""
    while True:
        indentation = sum(map(len, window.take_all(_INDENTATION)))
        first = window.peek(1)
        if not first or (indentation <= column and first not in b"}\n"):
            return
        window.skip_line()
