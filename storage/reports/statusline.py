"""What the status line cannot learn from the client, in one answer: the day's cost, and the price of a cold start."""

from collections.abc import Iterator

from typing_extensions import TypedDict

from mapping.claude_code.vocabulary import model_identity
from storage.causes.context import ThreadStep
from storage.causes.segments import NO_THREAD
from storage.causes.threads import SEGMENT_COLUMNS, SegmentRow
from storage.reports.parameters import Selection, StatuslineQuery
from storage.reports.report import ReadContext, Report
from storage.reports.sql import Select
from storage.reports.totals import Totals, totals_of, usd
from storage.reports.usage import whole_sums

_SEGMENTS_SEARCHED = 100


class Statusline(TypedDict):
    """`cache_write_usd` is for a million tokens, by lifetime, as the model's latest request paid. It may be empty."""

    totals: Totals
    session_totals: Totals | None
    cache_write_usd: dict[str, str]
    pending: int


def statusline(context: ReadContext, query: StatuslineQuery) -> Statusline:
    """For `looptally statusline`: the totals of a range and of one session in it, and the price of cache writes."""

    def totals(sessions: list[str]) -> Totals:
        selection = Selection(since=query.since, until=query.until, tz=query.tz, session=sessions)
        return totals_of(whole_sums(context, selection))

    step = next(_priced_steps(context, query), None)
    prices = {"5m": step.prices.cache_write_5m, "1h": step.prices.cache_write_1h} if step else {}
    return {
        "totals": totals([]),
        "session_totals": totals([query.session]) if query.session else None,
        # One picodollar for a token is a thousand nanodollars for a million tokens.
        "cache_write_usd": {lifetime: usd(picodollars * 1000) for lifetime, picodollars in prices.items()},
        "pending": context.pending,
    }


def _priced_steps(context: ReadContext, query: StatuslineQuery) -> Iterator[ThreadStep]:
    """Yield the recent requests of the model at the speed, the latest first."""
    if query.model is None:
        return
    wanted = (model_identity(query.model) or query.model, query.speed == "fast")
    in_threads = Select("segments s").where("s.thread <> ?", NO_THREAD)
    rows = in_threads.rows(context, SEGMENT_COLUMNS, ending=f"ORDER BY s.start DESC LIMIT {_SEGMENTS_SEARCHED}")
    for row in sorted((SegmentRow(*row[1:]) for row in rows), key=lambda row: row.position, reverse=True):
        for step in reversed(row.segment().steps):
            if step.cost and (model_identity(step.model or "") or step.model, step.speed == "fast") == wanted:
                yield step


STATUSLINE = Report("statusline", statusline)
