"""Who gets room in the queue, and who a slot beside it."""

import asyncio
from contextlib import ExitStack

import pytest

from receiver import limits
from receiver.limits import MAX_BODY_BYTES, MAX_WAITING_BYTES, RefusedError
from receiver.otlp.admission import Admission


def test_beside_a_full_queue_two_requests_of_any_size_are_taken():
    admission = Admission()
    with ExitStack() as held:
        for size in (MAX_WAITING_BYTES, MAX_BODY_BYTES):
            admission.grow(held.enter_context(admission.reserve()), size)
        with admission.reserve() as second:
            admission.grow(second, MAX_BODY_BYTES)
            with admission.reserve() as third, pytest.raises(RefusedError, match="queue is full"):
                admission.grow(third, 1)
        admission.grow(held.enter_context(admission.reserve()), MAX_BODY_BYTES)


def test_a_free_slot_goes_to_the_newest_call_that_still_waits():
    admission, served = Admission(), []

    async def call(name):
        with admission.reserve() as reservation:
            await admission.wait_for_slot(reservation)
            served.append(name)

    async def crowd():
        with admission.reserve() as first, admission.reserve() as second:
            for reservation in (first, second):
                await admission.wait_for_slot(reservation)
            *calls, given_up = [asyncio.create_task(call(name)) for name in ("old", "new", "given up")]
            await asyncio.sleep(0)
            given_up.cancel()
            await asyncio.wait([given_up])
            assert not served
            # A body that turns out to be small moves to the queue.
            admission.grow(first, 1)
            await asyncio.wait_for(asyncio.gather(*calls), 30)

    asyncio.run(crowd())
    assert served == ["new", "old"]


@pytest.mark.parametrize(
    ("sizes", "cut_off"),
    [((MAX_BODY_BYTES, 0), [0]), ((MAX_BODY_BYTES, MAX_BODY_BYTES), [MAX_BODY_BYTES])],
    ids=["beside a call", "beside another"],
)
def test_a_waiting_call_cuts_a_large_upload_short_only_if_nothing_else_frees_a_slot(monkeypatch, sizes, cut_off):
    monkeypatch.setattr(limits, "HURRIED_BODY_SECONDS", 0)
    admission, refused = Admission(), set()

    async def stalled(size):
        with admission.reserve() as reservation:
            try:
                admission.grow(reservation, size) if size else await admission.wait_for_slot(reservation)
                async with admission.reading(reservation):
                    await asyncio.Event().wait()
            except RefusedError:
                refused.add(size)

    async def crowd():
        uploads = [asyncio.create_task(stalled(size)) for size in sizes]
        await asyncio.sleep(0)
        with admission.reserve() as reservation:
            await asyncio.wait_for(admission.wait_for_slot(reservation), 30)
        await asyncio.wait(uploads, timeout=0.05)

    asyncio.run(crowd())
    assert list(refused) == cut_off
