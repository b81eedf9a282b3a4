"""Inflates a body, with a bound."""

import zlib
from typing import Final

from receiver.limits import MAX_BODY_BYTES
from receiver.refusals import Refusal, RefusedError

# The value that zlib needs for each Content-Encoding; 0 for none.
WINDOW_BITS: Final = {"": 0, "none": 0, "identity": 0, "gzip": 31, "deflate": 15}
_MAX_MEMBERS = 64
_STEP_BYTES = 2**20


def inflate(body: bytes, window_bits: int) -> bytes:
    if not window_bits:
        return body
    parts: list[bytes] = []
    room = MAX_BODY_BYTES
    # A gzip body may be several streams in a row.
    for _ in range(_MAX_MEMBERS):
        if not body:
            return b"".join(parts)
        stream = zlib.decompressobj(window_bits)
        while not stream.eof:
            try:
                parts.append(stream.decompress(body, _STEP_BYTES))
            except zlib.error:
                break
            body, room = stream.unconsumed_tail, room - len(parts[-1])
            if room < 0:
                raise RefusedError(Refusal.TOO_LARGE)
            if not body and not parts[-1]:
                break
        if not stream.eof:
            break
        body = stream.unused_data
    raise RefusedError(Refusal.BAD_COMPRESSION)
