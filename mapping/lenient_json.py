"""JSON decoding that survives half an emoji and never raises the parser's text, which quotes the input."""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

T = TypeVar("T")

_SURROGATES = re.compile(rb"(\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\u[dD][89a-fA-F]\w\w")
_FAULTS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def try_decode(decode: Callable[[bytes], T], data: bytes | msgspec.Raw) -> T | None:
    try:
        return decode(data)
    except _FAULTS:
        return None


def decode_document(decode: Callable[[bytes], T], data: bytes) -> T | None:
    """Return None if the data is not JSON of the decoder's shape."""
    document = try_decode(decode, data)
    if document is None and (b"\\ud" in data or b"\\uD" in data):
        # JavaScript cuts strings between the halves of a surrogate pair, which strict parsers refuse.
        return try_decode(decode, _SURROGATES.sub(lambda found: found[1] or rb"\ufffd", data))
    return document
