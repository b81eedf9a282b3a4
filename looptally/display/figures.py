"""Figures as people read them, in the terminal and on the pages. Unknown is a dash, never a zero."""

from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:  # the status line has no time to load storage
    from storage.reports.totals import Totals

DASH: Final = "\N{EN DASH}"
ESTIMATE: Final = "~"
EXACT: Final = "="
BOUND_SIGNS: Final = {"observed": "", "lower": "≥", "unknown": "?"}
GAP_EXPLANATIONS: Final = {
    "conflict": "Two different records came under one key, so both are left out.",
    "usage_missing": "A request did not report all of its token counts.",
    "usage_partial": "No final usage was recorded for a response, so it may have used more.",
    "retry_usage_unknown": "A request was retried, and the earlier attempts reported no usage.",
    "unjoined": "Two sources share no id, so their observations could not be matched.",
    "root_missing": "The turn's own span has not come: it is still running, or the client was killed.",
    "unpriced": "No price is known for the model. Give one to serve, import or rebuild with --prices.",
    "history_only": "Known from a transcript alone, and transcripts omit the client's side requests.",
    "subagent_missing": "A subagent was launched, and none of its requests was seen.",
    "uncounted": "Counting failed on some records. `looptally status` says what to do.",
    "events_lost": "Some of the client's exports never arrived, so requests may be missing.",
}
GAP_PHRASES: Final = {
    "conflict": "conflicting records left out",
    "usage_missing": "requests without token counts",
    "usage_partial": "responses without final usage",
    "retry_usage_unknown": "retried requests",
    "unjoined": "sources that could not be matched",
    "root_missing": "turns whose own span has not come",
    "unpriced": "requests without a price",
    "history_only": "requests from transcripts, which omit side requests",
    "subagent_missing": "subagents whose work is missing",
    "uncounted": "records that could not be counted",
    "events_lost": "events that never arrived",
}


def dollars(usd: str | float | None) -> str:
    """A small cost keeps two significant digits, so it never reads as zero."""
    if usd is None:
        return DASH
    amount = Decimal(str(usd))
    places = 2 if amount >= 1 or not amount else max(3, 1 - amount.adjusted())
    return f"${amount:,.{places}f}"


def cost(totals: "Totals") -> str:
    """The cost, marked if it is a lower bound or an estimate."""
    usd = totals["cost"]["usd"]
    if usd is None:
        return DASH
    estimate = "" if totals["cost"]["basis"] == "vendor_reported" else ESTIMATE
    return f"{BOUND_SIGNS[totals['bound']]}{estimate}{dollars(usd)}"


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


def size(byte_count: int | None) -> str:
    if byte_count is None:
        return DASH
    unit, suffix = next(
        unit for unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if byte_count >= unit[0] or unit[0] == 1e3
    )
    return f"{byte_count / unit:,.1f} {suffix}"


class Signs:
    """Says once, in a column's heading, the signs that three in four of its figures have. The others keep theirs."""

    def __init__(self, figures: Iterable[str]) -> None:
        known = Counter(split_signs(figure)[0] for figure in figures if _has_digits(figure))
        commonest, count = known.most_common(1)[0] if known else ("", 0)
        self.usual = commonest if count >= max(known.total() * 3 / 4, 2) else ""

    def heading(self, name: str) -> str:
        return f"{name} {self.usual}".rstrip()

    def cell(self, figure: str) -> str:
        signs, bare = split_signs(figure)
        return bare if signs == self.usual or not _has_digits(bare) else (signs or EXACT) + bare


def _has_digits(text: str) -> bool:
    return any(map(str.isdigit, text))


def split_signs(figure: str) -> tuple[str, str]:
    bare = figure.lstrip("".join(BOUND_SIGNS.values()) + ESTIMATE)
    return figure.removesuffix(bare), bare
