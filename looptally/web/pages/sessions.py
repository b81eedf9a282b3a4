"""`/sessions`: the list, with its order and its search."""

from dataclasses import replace

from starlette.responses import Response

from looptally.claude_code.catalog.sessions import search_titles
from looptally.display.outline import unix_ms
from looptally.display.wording import picking_requests
from looptally.reports import registry as reports
from looptally.web.pages.filters import FilterBar, Menu
from looptally.web.pages.loops import PAGE_SIZE
from looptally.web.pages.request import SELECTION, PageRequest
from looptally.web.pages.titles import Titles
from storage.reports.parameters import MAX_LIMIT, SessionsQuery
from storage.reports.sessions import Session, Sessions

_ORDER = Menu("sort", "Order", {"": "Latest first", "cost": "Dearest first"})


def page(request: PageRequest) -> Response:
    request.accept(*SELECTION, "sort", "cursor", *["search"] * bool(request.state.titles_folder))
    asked = request.query(SessionsQuery, limit=PAGE_SIZE)
    found = _found(request, asked)

    def is_cut(session: Session) -> bool:
        return (
            unix_ms(session["first_seen"]) < asked.start // 10**6 or unix_ms(session["last_seen"]) * 10**6 > asked.end
        )

    return request.render(
        "sessions.html",
        filters=FilterBar(request, _ORDER, own=("search",)),
        sessions=found["items"],
        is_cut=is_cut,
        picked_by=picking_requests(asked),
        next_cursor=found["next_cursor"],
        pending=found["pending"],
        titles=Titles(request, sessions=[session["id"] for session in found["items"]]),
    )


def _found(request: PageRequest, asked: SessionsQuery) -> Sessions:
    folder, words = request.state.titles_folder, (request.value("search") or "").split()
    if folder and words:
        ids = [id for id in search_titles(folder, words) if not asked.session or id in asked.session]
        if not ids:
            return {"items": [], "next_cursor": None, "pending": 0}
        asked = replace(asked, session=ids[:MAX_LIMIT])
    return request.reader.ask(reports.SESSIONS, asked)
