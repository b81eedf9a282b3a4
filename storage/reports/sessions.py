"""Sessions, the latest or the costliest first, with their totals in the range."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from storage.engines.protocol import EACH_REALM, Row, unindexed
from storage.ledger.links import text_link
from storage.ledger.measures import total
from storage.reports import cursors
from storage.reports.counters import counter_growth
from storage.reports.parameters import SessionsQuery
from storage.reports.report import ReadContext, Report, Timestamp
from storage.reports.sql import Select, any_row, rows_within
from storage.reports.totals import Figures, figures_of
from storage.reports.usage import grouped, grouped_sums, with_lost_events
from storage.updating.rollups import SESSION_WIDTHS, cover

# Of the session `a`. It is null for a session that sent no log events.
_LOST_EVENTS = (
    "(SELECT (SELECT COALESCE(SUM(h.events), 0) FROM holes h WHERE h.realm = ? AND h.scope = a.id)"
    " FROM session_activity p WHERE p.realm = ? AND p.session = a.session AND p.runs IS NOT NULL LIMIT 1)"
)


class Session(Figures):
    """`counter_tokens` is what the client's own counter says, to hold against the totals. Null is not seen."""

    id: str
    realm: str
    first_seen: Timestamp
    last_seen: Timestamp
    models: list[str]
    projects: list[str]
    lost_events: int | None
    counter_tokens: int | None


class Sessions(TypedDict):
    items: list[Session]
    next_cursor: str | None
    pending: int


_Page = tuple[list[tuple[str, str]], str | None]  # each session's realm and id, and the next cursor


def sessions(context: ReadContext, query: SessionsQuery) -> Sessions:
    """Sessions that were active in the range, with their totals in it."""
    page, next_cursor = (_costliest if query.sort == "cost" else _latest)(context, query)
    items = list(_described(context, query, page)) if page else []
    return {"items": items, "next_cursor": next_cursor, "pending": context.pending}


def _latest(context: ReadContext, query: SessionsQuery) -> _Page:
    """Walk the sessions from the latest, and stop at a full page."""
    after = cursors.decode(query.cursor, tuple[cursors.Int64, cursors.AsciiText, cursors.AsciiText])
    if query.start >= query.end:
        return [], None
    # Looking up a few named sessions is quicker than walking the index of times.
    last = unindexed("a.last") if query.session else "a.last"
    select = Select("sessions a").where(f"{last} >= ? AND a.first <= ?", query.start, query.end - 1)
    select.any_of("a.id", [text_link(session) for session in query.session])
    if after:
        select.where(f"{last} <= ? AND ({unindexed('a.last')}, a.session, a.realm) < (?, ?, ?)", after[0], *after)
    if query.since and query.until:
        # A session that began before the range and ended after it may have been idle throughout.
        meanwhile = Select("session_activity p").where("p.session = a.session")
        meanwhile.where("p.last >= ? AND p.first <= ?", query.start, query.end - 1)
        select.where(any_row(meanwhile), *meanwhile.parameters)
    if query.dimensions() or query.trace_id:
        _with_matching_work(select, query)
    latest_first = f"ORDER BY {last} DESC, a.session DESC LIMIT {query.limit + 1}"
    page, next_cursor = cursors.descending(select.rows(context, "a.last, a.session", ending=latest_first), query)
    return [(realm, session) for realm, _, session in page], next_cursor


def _with_matching_work(select: Select, query: SessionsQuery) -> None:
    tests, parameters = [], []
    for width, start, end in cover(query.start, query.end, () if query.trace_id else SESSION_WIDTHS):
        work = rows_within("session_sums" if width else "facts", width, start, end, query)
        tests.append(any_row(work.where("s.session = a.session")) if width else f"a.session IN (SELECT session {work})")
        parameters += work.parameters
    select.where(f"({' OR '.join(tests)})", *parameters)


def _costliest(context: ReadContext, query: SessionsQuery) -> _Page:
    """Rank the sessions that did any work in the range. An unknown cost comes last."""
    groups = grouped(context, query, ("realm", "session"), ["cost"])
    ranked = sorted((-group.sums[0], session, realm) for (realm, session), group in groups.items() if realm and session)
    return cursors.page_of([(realm, session) for _, session, realm in ranked], query)


def _described(context: ReadContext, query: SessionsQuery, page: Sequence[tuple[str, str]]) -> Iterator[Session]:
    context = context.within(*sorted({realm for realm, _ in page}))
    of_page = replace(query, session=sorted({session for _, session in page}))
    sums = grouped_sums(context, of_page, ("realm", "session"))
    used: defaultdict[Row, list[Row]] = defaultdict(list)
    names = ("realm", "session", "model", "project")
    for realm, session, model, project in grouped(context, of_page, names, ["facts"]):
        used[realm, session].append((model, project))
    counted: Counter[Row] = Counter()
    for series in counter_growth(context, query, ["claude_code.token.usage"], of_page.session):
        counted[series.realm, series.session] += round(sum(series.amounts.values()))
    stored = Select("sessions a").any_of("a.id", [text_link(session) for session in of_page.session])
    rows = stored.rows(context, f"a.session, a.first, a.last, {_LOST_EVENTS}", EACH_REALM, EACH_REALM)
    found = {(realm, session): columns for realm, session, *columns in rows}
    for key in (key for key in page if key in found):
        (realm, session), (first, last, lost) = key, found[key]
        yield {
            "id": session,
            "realm": realm,
            "first_seen": rfc3339(first),
            "last_seen": rfc3339(last),
            **figures_of(sums.get(key) or with_lost_events(total(()), lost or 0)),
            "models": sorted({model for model, _ in used[key] if model}),
            "projects": sorted({project for _, project in used[key] if project}),
            "lost_events": lost,
            "counter_tokens": counted.get(key),
        }


SESSIONS = Report("sessions", sessions)
