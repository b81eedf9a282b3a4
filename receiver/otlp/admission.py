"""Bounds the memory of the requests that are being read or wait for their commit. Only the event loop uses this."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from receiver.limits import (
    BODY_SECONDS,
    HURRIED_BODY_SECONDS,
    LARGE_BODIES_AT_ONCE,
    MAX_WAITING_BYTES,
    MAX_WAITING_REQUESTS,
)


class Uploads:
    """The deadlines of the bodies that are being read, so that stalled senders cannot hold room that others need."""

    def __init__(self) -> None:
        self._started: dict[asyncio.Timeout, float] = {}

    @asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        """Raises TimeoutError."""
        async with asyncio.timeout(BODY_SECONDS) as timeout:
            self._started[timeout] = asyncio.get_running_loop().time()
            try:
                yield
            finally:
                self._started.pop(timeout, None)

    def hurry(self) -> None:
        """Shorten the deadline of every upload that has begun."""
        for timeout, started in self._started.items():
            if not timeout.expired():
                timeout.reschedule(started + HURRIED_BODY_SECONDS)
        self._started.clear()


class LifoSemaphore:
    """A semaphore that serves the newest first, so that a crowd of stalled calls delays a good one only once."""

    def __init__(self, at_once: int) -> None:
        self._free = at_once
        self._waiters: list[asyncio.Event] = []

    @property
    def is_wanted(self) -> bool:
        return bool(self._waiters)

    def take_if_free(self) -> bool:
        if not self._free:
            return False
        self._free -= 1
        return True

    async def take(self) -> None:
        while not self.take_if_free():
            self._waiters.append(waiter := asyncio.Event())
            try:
                await waiter.wait()
            finally:
                self._waiters.remove(waiter)
                self._wake_newest()

    def give_back(self) -> None:
        self._free += 1
        self._wake_newest()

    def _wake_newest(self) -> None:
        if self._free and self._waiters:
            self._waiters[-1].set()


@dataclass(eq=False)
class Reservation:
    """One request's share of the queue."""

    size: int = 0
    has_slot: bool = False  # one of the few permits to hold a large body


class Admission:
    def __init__(self) -> None:
        self.uploads = Uploads()
        self._unsized_reads = Uploads()
        self._large_slots = LifoSemaphore(LARGE_BODIES_AT_ONCE)
        self._reservations: set[Reservation] = set()
        self._size = 0
        # One request at a time may go past the budget, so that the largest allowed still gets through.
        self._oversize: Reservation | None = None
        self._freed = asyncio.Event()

    @contextmanager
    def reserve(self) -> Iterator[Reservation]:
        reservation = Reservation()
        try:
            yield reservation
        finally:
            self._reservations.discard(reservation)
            self._free_slot(reservation)
            if reservation is self._oversize:
                self._oversize = None
            else:
                self._size -= reservation.size
            self._freed.set()

    def grow(self, reservation: Reservation, size: int) -> bool:
        """Return False if there is no room. Bytes count as they arrive, so a slow sender holds little."""
        if self._take(reservation, size):
            return True
        self.uploads.hurry()
        self._unsized_reads.hurry()
        return False

    async def wait_to_grow(self, reservation: Reservation, size: int) -> None:
        while not self.grow(reservation, size):
            self._freed.clear()
            await self._freed.wait()

    async def wait_for_slot(self, reservation: Reservation) -> None:
        """Call this before reading a body of unknown size. `grow` frees the slot if the body fits the queue."""
        if not self._large_slots.take_if_free():
            self._unsized_reads.hurry()
            await self._large_slots.take()
        reservation.has_slot = True

    @asynccontextmanager
    async def unsized_read(self) -> AsyncIterator[None]:
        """The deadline for reading a body of unknown size. Raises TimeoutError."""
        async with self._unsized_reads.deadline():
            if self._large_slots.is_wanted:
                self._unsized_reads.hurry()
            yield

    def _take(self, reservation: Reservation, size: int) -> bool:
        if reservation not in self._reservations and len(self._reservations) >= MAX_WAITING_REQUESTS:
            return False
        if reservation is not self._oversize:
            if self._size + size <= MAX_WAITING_BYTES:
                self._size += size
                self._free_slot(reservation)
            elif self._oversize is None and (reservation.has_slot or self._large_slots.take_if_free()):
                self._oversize, reservation.has_slot = reservation, True
                self._size -= reservation.size
            else:
                return False
        reservation.size += size
        self._reservations.add(reservation)
        return True

    def _free_slot(self, reservation: Reservation) -> None:
        if reservation.has_slot:
            reservation.has_slot = False
            self._large_slots.give_back()
