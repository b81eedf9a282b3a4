"""Splits a file into JSON documents: one a line, or a single one that is spread over many lines."""

import codecs
import io
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, dropwhile
from typing import BinaryIO

import msgspec

from mapping.lenient_json import decode_document
from receiver.limits import MAX_BODY_BYTES
from receiver.lines import lines

# The number of its first line, and its bytes: None if it is past the limit.
Document = tuple[int, bytes | None]
_decode_raw = msgspec.json.Decoder(msgspec.Raw).decode


def documents(file: BinaryIO, advance: Callable[[int], object]) -> Iterator[Document]:
    rest = dropwhile(_is_blank, _numbered_lines(file, advance))
    if (first := next(rest, None)) is None:
        return
    number, line = first
    is_spread = line is not None and line.lstrip().startswith(b"{") and not _is_json(line)
    opening = _spread_document(number, line, rest) if line and is_spread else [first]
    yield from (document for document in chain(opening, rest) if not _is_blank(document))


def _spread_document(first: int, opening: bytes, rest: Iterator[Document]) -> Iterator[Document]:
    """A first line that is no whole object may also be just a damaged line, with good ones after it."""
    held, unheld = bytearray(opening), []
    for number, line in rest:
        if line is None or len(held) + len(line) > MAX_BODY_BYTES:
            unheld.append((number, line))
            break
        held += line
    whole = bytes(held)
    del held
    if b'\n{"' in whole and not _is_json(whole):
        yield from chain(enumerate(io.BytesIO(whole), first), unheld)
    else:
        yield first, None if unheld else whole
        deque(rest, maxlen=0)


def _numbered_lines(file: BinaryIO, advance: Callable[[int], object]) -> Iterator[Document]:
    for number, (line, size, _) in enumerate(lines(file, MAX_BODY_BYTES), 1):
        advance(size)
        # From any line, since files may have been joined.
        yield number, line and line.removeprefix(codecs.BOM_UTF8)


def _is_blank(document: Document) -> bool:
    return document[1] is not None and not document[1].strip()


def _is_json(data: bytes) -> bool:
    return decode_document(_decode_raw, data) is not None
