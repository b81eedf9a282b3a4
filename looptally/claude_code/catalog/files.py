"""Finds a transcript's lines without splitting the whole file: from either end, or by a word."""

import os
from collections.abc import Iterator, Sequence
from typing import BinaryIO

_WINDOW_BYTES = 64 * 2**10


def lines_holding(file: BinaryIO, words: Sequence[bytes]) -> Iterator[bytes]:
    """Yield the lines that hold any of the words. A line of more than 64 KiB may come in pieces."""
    file.seek(0)
    while block := file.read(_WINDOW_BYTES) + file.readline(_WINDOW_BYTES):
        if any(word in block for word in words):
            yield from (line for line in block.split(b"\n") if any(word in line for word in words))


def lines_from_start(file: BinaryIO, limit: int) -> Iterator[bytes]:
    """Yield the lines within the first `limit` bytes. The last may be cut short."""
    file.seek(0)
    while limit > 0 and (line := file.readline(limit)):
        limit -= len(line)
        yield line


def lines_from_end(file: BinaryIO, limit: int) -> Iterator[tuple[int, bytes]]:
    """Yield the whole lines within the last `limit` bytes, last first, each with the number of bytes after it."""
    size = position = file.seek(0, os.SEEK_END)
    floor = max(0, size - limit)
    bytes_after = 0
    pieces: list[bytes] = []  # of a line that crosses windows, last first
    while position > floor:
        start = max(floor, position - _WINDOW_BYTES)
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
