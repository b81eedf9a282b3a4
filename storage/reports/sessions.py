"""Sessions, the latest or the costliest first, with their totals in the range."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from typing_extensions import TypedDict

from mapping.canonical import rfc3339
from storage.engines.protocol import EACH_REALM, Row, Transaction, unindexed
from storage.ledger.links import text_link
from storage.ledger.measures import total
from storage.reports import cursors
from storage.reports.conditions import WhereClause, any_row
from storage.reports.counters import counter_growth
from storage.reports.parameters import MAX_LIMIT, SessionsQuery
from storage.reports.report import ReadContext, Report, Timestamp
from storage.reports.totals import Figures, figures_of
from storage.reports.usage import grouped_rows, grouped_sums, with_lost_events
from storage.updating.rollups import SESSION_WIDTHS, cover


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


class _ActiveSession(NamedTuple):
    """The fields are in the order by which the list is sorted."""

    last: int
    session: str
    realm: str
    first: int


def sessions(context: ReadContext, query: SessionsQuery) -> Sessions:
    page, next_cursor = (_costliest if query.sort == "cost" else _latest)(context, query)
    return {
        "items": list(_described(context, query, page)) if page else [],
        "next_cursor": next_cursor,
        "pending": context.pending,
    }


def _latest(context: ReadContext, query: SessionsQuery) -> tuple[list[_ActiveSession], str | None]:
    after = cursors.decode(query.cursor, tuple[cursors.Int64, cursors.AsciiText, cursors.AsciiText])
    rows = sorted(_active(context, query, after), reverse=True)
    page = rows[: query.limit]
    return page, cursors.encode(page[-1].last, page[-1].session, page[-1].realm) if len(rows) > len(page) else None


def _active(context: ReadContext, query: SessionsQuery, after: Row | None) -> list[_ActiveSession]:
    """Walk the sessions from the latest, and stop at a full page."""
    if query.start >= query.end:
        return []
    # Looking up a few named sessions is quicker than walking the index of times.
    last = unindexed("a.last") if query.session else "a.last"
    where = WhereClause(f"a.realm = ? AND {last} >= ? AND a.first <= ?", EACH_REALM, query.start, query.end - 1)
    where.any_of("a.id", [text_link(session) for session in query.session])
    if after:
        where.add(f"{last} <= ? AND ({unindexed('a.last')}, a.session, a.realm) < (?, ?, ?)", after[0], *after)
    if query.since and query.until:
        # A session that began before the range and ended after it may have been idle throughout.
        meanwhile = "p.realm = ? AND p.session = a.session AND p.last >= ? AND p.first <= ?"
        where.add(any_row(f"session_activity p WHERE {meanwhile}"), EACH_REALM, query.start, query.end - 1)
    if query.dimensions() or query.trace_id:
        _with_matching_work(where, query)
    select = f"SELECT a.last, a.session, a.first FROM sessions a WHERE {where} ORDER BY {last} DESC, a.session DESC"
    rows = context.tx.rows_of_each(context.realms, f"{select} LIMIT {query.limit + 1}", where.parameters)
    return [_ActiveSession(last, session, realm, first) for realm, last, session, first in rows]


def _costliest(context: ReadContext, query: SessionsQuery) -> tuple[list[_ActiveSession], str | None]:
    """Rank the sessions that did any work in the range. An unknown cost comes last."""
    parts = grouped_rows(context.tx, context.realms, query, ("realm", "session"), lambda table: "SUM(s.cost)")
    ranked = sorted(
        (-sum(cost for (cost,) in rows), session, realm) for (realm, session), rows in parts.items() if session
    )
    page, next_cursor = cursors.page_of(ranked, query)
    of_page = SessionsQuery(session=[session for _, session, _ in page], limit=MAX_LIMIT)
    found = {(each.session, each.realm): each for each in _active(context, of_page, None)} if page else {}
    return [each for _, session, realm in page if (each := found.get((session, realm or "")))], next_cursor


def _with_matching_work(where: WhereClause, query: SessionsQuery) -> None:
    clauses, parameters = [], []
    for width, start, end in cover(query.start, query.end, () if query.trace_id else SESSION_WIDTHS):
        matching = WhereClause("s.realm = ? AND s.start >= ? AND s.start <= ?", EACH_REALM, start, end - 1)
        joined = matching.select(query)
        if width:
            matching.add("s.width = ? AND s.session = a.session", width)
            clauses.append(any_row(f"session_sums s{joined} WHERE {matching}"))
        else:
            clauses.append(f"a.session IN (SELECT s.session FROM facts s{joined} WHERE {matching})")
        parameters += matching.parameters
    where.add(f"({' OR '.join(clauses)})", *parameters)


def _described(context: ReadContext, query: SessionsQuery, page: Sequence[_ActiveSession]) -> Iterator[Session]:
    realms, ids = sorted({each.realm for each in page}), sorted({each.session for each in page})
    tx, of_page = context.tx, replace(query, session=ids)
    sums = grouped_sums(tx, realms, of_page, ("realm", "session"))
    used: defaultdict[Row, list[Row]] = defaultdict(list)
    names = ("realm", "session", "model", "project")
    for realm, session, model, project in grouped_rows(tx, realms, of_page, names, lambda table: "COUNT(*)"):
        used[realm, session].append((model, project))
    lost = _lost_events(tx, realms, ids)
    counted: Counter[tuple[str, str]] = Counter()
    for series in counter_growth(context._replace(realms=realms), query, ["claude_code.token.usage"], ids):
        counted[series.realm, series.session] += round(sum(series.amounts.values()))
    for each in page:
        key = (each.realm, each.session)
        yield {
            "id": each.session,
            "realm": each.realm,
            "first_seen": rfc3339(each.first),
            "last_seen": rfc3339(each.last),
            **figures_of(sums.get(key) or with_lost_events(total(()), lost.get(key, 0))),
            "models": sorted({model for model, _ in used[key] if model}),
            "projects": sorted({project for _, project in used[key] if project}),
            "lost_events": lost.get(key),
            "counter_tokens": counted.get(key),
        }


def _lost_events(tx: Transaction, realms: Sequence[str], sessions: Sequence[str]) -> dict[Row, int]:
    """The keys are a realm and a session. A session that sent no log events has no entry."""
    where = WhereClause("a.realm = ?", EACH_REALM)
    where.any_of("a.id", [text_link(session) for session in sessions])
    where.add(
        any_row("session_activity p WHERE p.realm = ? AND p.session = a.session AND p.runs IS NOT NULL"), EACH_REALM
    )
    lost = "SELECT SUM(h.events) FROM holes h WHERE h.realm = ? AND h.scope = a.id"
    select = f"SELECT a.session, ({lost}) FROM sessions a WHERE {where}"
    rows = tx.rows_of_each(realms, select, [EACH_REALM, *where.parameters])
    return {(realm, session): events or 0 for realm, session, events in rows}


SESSIONS = Report("sessions", sessions, "Sessions that were active in the range, with their totals in it.")
