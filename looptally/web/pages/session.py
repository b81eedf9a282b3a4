"""`/sessions/{id}`: one session, whose loops and other work add up to its cost."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from starlette.responses import Response

from looptally.display.figures import cost, dollars, split_signs
from looptally.display.sums import added_up
from looptally.display.text import counted
from looptally.display.wording import is_idle
from looptally.readers.reader import many_loops
from looptally.reports import registry as reports
from looptally.web.pages import charts
from looptally.web.pages.clock import Clock
from looptally.web.pages.loops import PAGE_SIZE
from looptally.web.pages.request import PageRequest
from looptally.web.pages.titles import Titles
from looptally.web.pages.why import causes_and_findings, context_chart
from storage.reports.loops import Loop
from storage.reports.parameters import LoopsQuery, NotFoundError, SessionsQuery
from storage.reports.sessions import Session
from storage.reports.totals import Totals

_CHARTED_LOOPS = 300
_BEFORE, _OWN = _SERIES = (charts.Series("Spent before", "earlier"), charts.Series("This loop", "model"))


class RestRow(NamedTuple):
    name: str
    cost: str
    link: str | None = None


def page(request: PageRequest) -> Response:
    request.accept("realm")
    id = request.http.path_params["id"]
    found = request.reader.ask(reports.SESSIONS, request.query(SessionsQuery, session=[id]))
    if not found["items"]:
        raise NotFoundError("there is no session with this id")
    session, *in_other_realms = found["items"]
    everything = many_loops(request.reader, LoopsQuery(session=[id], realm=[session["realm"]]), None)["items"]
    loops = [loop for loop in everything if not is_idle(loop)]
    titles = Titles(request, loops[:PAGE_SIZE], [id])
    return request.render(
        "session.html",
        session=session,
        other_realms=[each["realm"] for each in in_other_realms],
        context=context_chart(request, id, session["realm"]),
        **causes_and_findings(request, session=[id], realm=[session["realm"]]),
        loops=loops[:PAGE_SIZE],
        rest=_rest(request, session, loops, idle=len(everything) - len(loops)),
        chart=_cumulative_cost(request, loops[::-1], titles),
        pending=found["pending"],
        titles=titles,
    )


def _usd(totals: Totals) -> Decimal:
    return Decimal(totals["cost"]["usd"] or 0)


def _rest(request: PageRequest, session: Session, loops: Sequence[Loop], *, idle: int) -> list[RestRow]:
    """What the tiles count and the list does not show."""
    own = {"session": session["id"], "realm": session["realm"] if len(request.realms) > 1 else None}
    rows = []
    if earlier := [loop["totals"] for loop in loops[PAGE_SIZE:]]:
        link = request.to("/loops", **own, until=loops[PAGE_SIZE - 1]["first_seen"])
        rows.append(RestRow(counted(len(earlier), "earlier loop"), cost(added_up(earlier)), link))
    if idle:
        link = request.to("/loops", **own, kind="command", worked="false", idle="1")
        rows.append(RestRow(counted(idle, "idle command"), "", link))
    if (outside := _usd(session["totals"]) - sum(_usd(loop["totals"]) for loop in loops)) > 0:
        signs, _ = split_signs(cost(session["totals"]))
        rows.append(RestRow("Requests outside any loop, such as compaction", signs + dollars(str(outside))))
    return rows


def _cumulative_cost(request: PageRequest, loops: Sequence[Loop], titles: Titles) -> charts.Chart | None:
    if not any(_usd(loop["totals"]) for loop in loops):
        return None
    clock, slots = Clock(request.zone), []
    days = {clock.local(loop["first_seen"]).date() for loop in loops}
    so_far = added_up([loop["totals"] for loop in loops[:-_CHARTED_LOOPS]])
    for loop in loops[-_CHARTED_LOOPS:]:
        own = loop["totals"]
        amounts = {_BEFORE.name: float(_usd(so_far)), _OWN.name: float(_usd(own))}
        so_far = added_up([so_far, own])
        tip = f"{titles.of_loop(loop)}\nThis loop  {cost(own)}\nSo far  {cost(so_far)}"
        start = clock.local(loop["first_seen"])
        label, link = (
            f"{start:%H:%M}" if len(days) == 1 else f"{start.day} {start:%b}",
            request.to_one("loops", loop["id"]),
        )
        slots.append(charts.Slot(label, amounts, tip, link, mark=charts.UNKNOWN if "unpriced" in own["gaps"] else None))
    return charts.stacked(slots, _SERIES, charts.dollar_tick)
