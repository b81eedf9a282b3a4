"""The 64-bit hash that identifies stored records, sessions and ids. Stores hold it, so it may never change."""

from hashlib import blake2b


def hash64(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)
