"""How long a commit waits for more exports."""

import pytest

from receiver.commits import Gathering


class Timed:
    def __init__(self, overlaps):
        self.now = 100.0
        self.gathering = Gathering(lambda: self.now)
        self.overlap(overlaps)

    def overlap(self, times):
        for _ in range(times):
            self.gathering.note_overlap()

    def waits(self, exports, seconds_apart=0.001):
        """Return the wait after each export of one group."""
        waits = []
        for size in range(1, exports + 1):
            self.now += seconds_apart
            waits.append(self.gathering.seconds_to_wait(size))
        return waits


@pytest.mark.parametrize("overlaps", [0, 2])
def test_a_lone_client_never_waits_even_if_it_sends_three_signals_at_once(overlaps):
    timed = Timed(overlaps)
    for _ in range(5):
        assert timed.waits(3) == [0, 0, 0]
        timed.now += 5
        timed.overlap(overlaps)


def test_a_crowd_waits_80_ms_at_most_and_not_after_it_has_left():
    timed = Timed(overlaps=4)
    assert timed.waits(6, seconds_apart=0.02) == pytest.approx([0.03, 0.03, 0.03, 0.02, 0, 0])
    timed.now += 1
    assert timed.waits(1) == [0]


def test_a_few_senders_wait_for_each_other_and_only_once_a_second_for_more():
    timed = Timed(overlaps=4)
    assert timed.waits(3) == [0.03, 0.03, 0.03]
    assert timed.waits(3) == [0.03, 0.03, 0]
    timed.now += 1
    timed.overlap(4)
    assert timed.waits(3) == [0.03, 0.03, 0.03]
