"""Prices each request of a thread again as if one setting had been different, and gives the saving as a range.

Savings are indicators, so the ledger keeps them current and adds them up. In each `Amount`, `nanodollars` is the low
end of the range, which may be negative, and `upside` is what the high end adds.
"""

from typing import Final, NamedTuple

from mapping.model.durations import HOUR
from storage.causes.context import FIVE_MINUTES, CostSplit, Role, ThreadStart, ThreadState, ThreadStep
from storage.causes.indicators import LARGE_CONTEXT_TOKENS, Indicator
from storage.ledger.counts import Amount, bucket_of

# The sizes of context, in tokens, at which the client might have been set to compact.
WINDOWS: Final = (150_000, 200_000, 300_000, 400_000, 500_000)
BEFORE_PAUSES: Final = 0  # stands in the place of a window, for a compaction before each long pause
COMPACTED_BEFORE_PAUSES: Final = 100_000  # tokens; a smaller context is left as it is


class _Compaction(NamedTuple):
    left: int  # tokens beyond the thread's start: the summary, and what has to be read again
    output: int
    extra_requests: int  # to read that again


# An expensive and a cheap guess. Real compactions lie between the two.
_GUESSES = (_Compaction(40_000, 12_000, 5), _Compaction(12_000, 4000, 0))


class _Prices(NamedTuple):
    """Picodollars a token."""

    read: int
    write: int
    output: int

    def of_context(self, size: int, cached: int) -> int:
        return cached * self.read + (size - cached) * self.write


def savings(
    state: ThreadState, step: ThreadStep, split: CostSplit, role: Role, project: str
) -> list[tuple[Indicator, Amount]]:
    """Return what each other setting would have saved on a request. The state has just advanced past the request."""
    saved: list[tuple[Indicator, Amount]] = []
    start, prices = state.start, _prices_of(step, state.lifetime)
    if split.is_restart:
        state.dropped = {}
    rebuild = split.rebuild
    is_cold = rebuild and rebuild.pause > split.lifetime and rebuild.tokens >= LARGE_CONTEXT_TOKENS
    follows_a_break = bool(is_cold) and role == "main" and not split.is_in_a_turn
    for window in (BEFORE_PAUSES, *WINDOWS):
        may_compact = follows_a_break if window == BEFORE_PAUSES else step.size > window
        if may_compact or window in state.dropped:
            costly, cheap = (
                _with_compactions(step, prices, start.size, dropped, guess, window if may_compact else None)
                for dropped, guess in zip(state.dropped.get(window, (0, 0)), _GUESSES, strict=True)
            )
            state.dropped[window] = costly.tokens, cheap.tokens
            saving = Amount(costly.count, costly.nanodollars, upside=cheap.nanodollars - costly.nanodollars)
            saved.append((Indicator("compaction", bucket=window), saving))
    if role == "main" and start.setup:
        key = Indicator("start", project, detail=start.client, model=start.model, bucket=bucket_of(start.setup))
        saved.append((key, _with_a_lighter_start(step, prices, start, is_first=split.pause is None)))
    if step.written_1h or (not step.written_5m and split.lifetime == HOUR):
        saved.append((Indicator("lifetime", "1h", role), _with_five_minutes(step, split)))
    elif step.written_5m and not step.is_via_gateway:
        saved.append((Indicator("lifetime", "5m", role), _with_an_hour(step, split)))
    return saved


def _prices_of(step: ThreadStep, lifetime: int) -> _Prices:
    prices = step.prices
    if not step.cached:
        return _Prices(prices.input, prices.input, prices.output)
    return _Prices(
        prices.cache_read, prices.cache_write_1h if lifetime == HOUR else prices.cache_write_5m, prices.output
    )


def _with_compactions(
    step: ThreadStep, prices: _Prices, start: int, dropped: int, guess: _Compaction, window: int | None
) -> Amount:
    """Replay a request without the `dropped` tokens, and compact first if its context passes the window.

    Return the compactions, the saving, and the tokens that are dropped from now on.
    """
    read = min(step.first_read, step.size)
    dropped = min(dropped, max(step.size - start, 0))
    size, cached, compacted_size = step.size - dropped, max(read - dropped, 0), start + guess.left
    recorded = prices.of_context(step.size, read)
    # A compaction that frees less than it leaves would only be followed by the next one.
    if window is None or size <= max(window or COMPACTED_BEFORE_PAUSES, compacted_size + guess.left):
        return Amount(0, (recorded - prices.of_context(size, cached)) // 1000, tokens=dropped)
    is_warm = window == BEFORE_PAUSES or read > step.size / 2
    replayed = (
        prices.of_context(size, size if is_warm else 0)
        + guess.output * prices.output
        + prices.of_context(compacted_size, min(read, start))
        + guess.extra_requests * compacted_size * prices.read
    )
    return Amount(1, (recorded - replayed) // 1000, tokens=step.size - compacted_size)


def _with_a_lighter_start(step: ThreadStep, prices: _Prices, start: ThreadStart, *, is_first: bool) -> Amount:
    """The saving is for each 1,000 tokens less. If only a part of the start was read, they may lie in either part."""
    low = prices.read if step.first_read else prices.write
    high = prices.read if step.first_read >= start.setup else prices.write
    return Amount(int(is_first), low, tokens=start.setup if is_first else 0, upside=high - low)


def _with_five_minutes(step: ThreadStep, split: CostSplit) -> Amount:
    """The count is of the rebuilds that the shorter lifetime may cause."""
    prices = step.prices
    lost = step.first_read if split.pause is None or split.pause > FIVE_MINUTES else 0
    rewriting = lost * (prices.cache_write_5m - prices.cache_read) // 1000
    saving = step.written_1h * (prices.cache_write_1h - prices.cache_write_5m) // 1000 - rewriting
    # A first request reads what another session left, which may have been any time in the last hour.
    return Amount(int(lost > 0), saving, tokens=step.written_1h, upside=rewriting if split.pause is None else 0)


def _with_an_hour(step: ThreadStep, split: CostSplit) -> Amount:
    """The count is of the rebuilds that the longer lifetime may spare."""
    prices, rebuild = step.prices, split.rebuild
    saving = Amount(
        0, step.written_5m * (prices.cache_write_5m - prices.cache_write_1h) // 1000, tokens=step.written_5m
    )
    if rebuild and rebuild.reason == "idle" and rebuild.pause <= HOUR:
        spared = min(rebuild.tokens, step.written_5m) * (prices.cache_write_1h - prices.cache_read) // 1000
        # If something else changed during the pause, the cache might have been lost anyway.
        saving += Amount(1, spared) if rebuild.trigger == "unknown" else Amount(1, upside=spared)
    return saving
