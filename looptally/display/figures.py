"""How amounts are written: money, counts, durations, shares and sizes. Unknown is a dash, never a zero."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Final

DASH: Final = "\N{EN DASH}"
# A figure has at most one of these marks.
ESTIMATE: Final = "~"
AT_LEAST: Final = "≥"
IN_DOUBT: Final = "?"
EXACT: Final = "="
_GAPS_OF_TRANSCRIPTS = ("history_only", "usage_partial")


def holes(gaps: Mapping[str, int]) -> dict[str, int]:
    """Leave out the small gaps that all transcripts have, so that the others stand out."""
    usual = _GAPS_OF_TRANSCRIPTS if "history_only" in gaps else ()
    return {gap: count for gap, count in gaps.items() if gap not in usual}


def mark_of(bound: object, gaps: Mapping[str, int], *, is_estimate: bool = False) -> str:
    """Return the gravest mark that applies. The small gaps of transcripts only make a figure an estimate."""
    if bound == "unknown":
        return IN_DOUBT
    if holes(gaps) or (bound == "lower" and not gaps):
        return AT_LEAST
    return ESTIMATE if is_estimate or gaps else ""


def dollars(usd: str | Decimal | float | None) -> str:
    """A small cost keeps two significant digits, so it never reads as zero."""
    if usd is None:
        return DASH
    amount = Decimal(str(usd))
    places = 2 if amount >= 1 or not amount else max(3, 1 - amount.adjusted())
    return f"${amount:,.{places}f}"


def number(value: int | None) -> str:
    return DASH if value is None else f"{value:,}"


def compact(value: int | None) -> str:
    """9,876 stays whole; then 12.3k, 4.56M."""
    if value is None or value < 10_000:
        return number(value)
    rounded = float(f"{value:.3g}")
    size, suffix = next(unit for unit in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")) if rounded >= unit[0])
    return f"{rounded / size:g}{suffix}"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return DASH
    if milliseconds < 999.5:
        return "<1 ms" if 0 < milliseconds < 1 else f"{milliseconds:.0f} ms"
    if milliseconds < 59_950:
        return f"{milliseconds / 1000:.1f} s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    return f"{minutes}m {seconds:02}s" if minutes < 60 else f"{minutes // 60:,}h {minutes % 60:02}m"


def percent(ratio: float | None) -> str:
    if ratio is None:
        return DASH
    return "<1%" if 0 < ratio < 0.01 else ">99%" if 0.99 < ratio < 1 else f"{ratio:.0%}"


def fine_percent(ratio: float) -> str:
    return "<0.1%" if 0 < ratio < 0.001 else f"{ratio:.1%}"


def size(byte_count: int) -> str:
    unit, suffix = next((unit for unit in ((1e9, "GB"), (1e6, "MB")) if byte_count >= unit[0]), (1e3, "kB"))
    return f"{byte_count / unit:,.1f} {suffix}"
