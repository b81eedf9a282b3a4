"""Bounds the memory of the requests that are being read or wait for their commit. Only the event loop uses this.

A request is held in the queue if it fits there, and otherwise in one of a few slots, which take a body of any size.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from receiver import limits
from receiver.limits import Refusal, RefusedError


@dataclass(eq=False)
class Reservation:
    """The room that one request holds."""

    size: int = 0
    deadline: asyncio.Timeout | None = None  # for its body, until that is read or hurried
    began_reading: float = 0


class Admission:
    def __init__(self) -> None:
        self._queue: set[Reservation] = set()
        self._slots: set[Reservation] = set()
        self._waiting_for_slots: dict[Reservation, asyncio.Event] = {}

    @contextmanager
    def reserve(self) -> Iterator[Reservation]:
        reservation = Reservation()
        try:
            yield reservation
        finally:
            self._queue.discard(reservation)
            self._waiting_for_slots.pop(reservation, None)
            self._leave_slot(reservation)

    def grow(self, reservation: Reservation, size: int) -> None:
        """Bytes count as they arrive, so a slow sender holds little. Raises RefusedError if there is no room."""
        reservation.size += size
        self._queue.discard(reservation)
        free_bytes = limits.MAX_WAITING_BYTES - sum(each.size for each in self._queue)
        if reservation.size <= free_bytes and len(self._queue) < limits.MAX_WAITING_REQUESTS:
            self._queue.add(reservation)
            self._leave_slot(reservation)
        elif not self._take_slot(reservation):
            _hurry(self._queue | self._slots)
            raise RefusedError(Refusal.BUSY)

    async def wait_for_slot(self, reservation: Reservation) -> None:
        """Call this before reading a body of unknown size. Raises RefusedError if too many wait already."""
        if self._take_slot(reservation):
            return
        self._hurry_slots()
        if len(self._waiting_for_slots) >= limits.MAX_WAITING_REQUESTS:
            raise RefusedError(Refusal.BUSY)
        self._waiting_for_slots[reservation] = given = asyncio.Event()
        await given.wait()

    @asynccontextmanager
    async def reading(self, reservation: Reservation) -> AsyncIterator[None]:
        """Read a body within its deadline. Raises RefusedError."""
        reservation.began_reading = asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout(limits.BODY_SECONDS) as reservation.deadline:
                if self._waiting_for_slots:
                    self._hurry_slots()
                yield
        except TimeoutError:
            raise RefusedError(Refusal.TOO_SLOW) from None
        finally:
            reservation.deadline = None

    def _hurry_slots(self) -> None:
        """A body of unknown size is mostly small, so one that is known to be large keeps its time beside it."""
        _hurry([each for each in self._slots if not each.size] or self._slots)

    def _take_slot(self, reservation: Reservation) -> bool:
        if len(self._slots) < limits.LARGE_BODIES_AT_ONCE:
            self._slots.add(reservation)
        return reservation in self._slots

    def _leave_slot(self, reservation: Reservation) -> None:
        self._slots.discard(reservation)
        if self._waiting_for_slots and len(self._slots) < limits.LARGE_BODIES_AT_ONCE:
            # The newest comes first, so that a crowd of stalled calls delays a good one only once.
            newest, given = self._waiting_for_slots.popitem()
            self._slots.add(newest)
            given.set()


def _hurry(reservations: Iterable[Reservation]) -> None:
    """Shorten their deadlines, so that stalled senders cannot hold room that others need."""
    for reservation in reservations:
        if reservation.deadline and not reservation.deadline.expired():
            reservation.deadline.reschedule(reservation.began_reading + limits.HURRIED_BODY_SECONDS)
            reservation.deadline = None
