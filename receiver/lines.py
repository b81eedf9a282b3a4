"""Splits a file into lines without ever holding one that is past the limit."""

from collections.abc import Iterator
from typing import BinaryIO

_SKIP_BYTES = 2**20


def lines(file: BinaryIO, limit: int) -> Iterator[tuple[bytes | None, int, bool]]:
    """Yield each line (None if it is too long), its size, and whether a line break ended it."""
    while data := file.readline(limit + 1):
        size = len(data)
        if size <= limit:
            yield data, size, data.endswith(b"\n")
            continue
        while not data.endswith(b"\n") and (data := file.readline(_SKIP_BYTES)):
            size += len(data)
        complete, data = bool(data), b""
        yield None, size, complete
