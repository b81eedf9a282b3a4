"""The 64-bit hash behind digests, links and ids. These are stored, so the hash may never change."""

import struct
from hashlib import blake2b

_new_hash = blake2b(digest_size=8).copy
_read_int64 = struct.Struct(">q").unpack


def hash64(data: bytes) -> int:
    state = _new_hash()
    state.update(data)
    number: int = _read_int64(state.digest())[0]
    return number
