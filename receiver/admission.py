"""Bounds the memory of the requests that wait for the writer. It is used from the event loop only."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from receiver.limits import MAX_WAITING_BYTES, MAX_WAITING_REQUESTS
from receiver.uploads import Uploads


class Place:
    """One request's share of the queue."""

    def __init__(self) -> None:
        self.size = 0


class Admission:
    def __init__(self) -> None:
        self.uploads = Uploads()
        self._places: set[Place] = set()
        self._size = 0
        # One request at a time may go past the budget, so that the largest allowed still gets through.
        self._oversize: Place | None = None
        self._freed = asyncio.Event()

    @contextmanager
    def place(self) -> Iterator[Place]:
        place = Place()
        try:
            yield place
        finally:
            self._places.discard(place)
            if place is self._oversize:
                self._oversize = None
            else:
                self._size -= place.size
            self._freed.set()

    def grow(self, place: Place, size: int) -> bool:
        """Return False if there is no room. Bytes count as they arrive, so a slow sender holds little."""
        if self._take(place, size):
            return True
        self.uploads.hurry()
        return False

    async def wait_to_grow(self, place: Place, size: int) -> None:
        while not self.grow(place, size):
            self._freed.clear()
            await self._freed.wait()

    def _take(self, place: Place, size: int) -> bool:
        if place not in self._places and len(self._places) >= MAX_WAITING_REQUESTS:
            return False
        if place is not self._oversize:
            if self._size + size <= MAX_WAITING_BYTES:
                self._size += size
            elif self._oversize is None:
                self._oversize = place
                self._size -= place.size
            else:
                return False
        place.size += size
        self._places.add(place)
        return True
