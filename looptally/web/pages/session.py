"""`/sessions/{id}`: one session, whose loops and other work add up to its cost."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from starlette.responses import Response

from looptally.display.causes import CAUSES, REBUILD_REASONS
from looptally.display.figures import number
from looptally.display.sections import Column, Figure, PageLink, Section, Table, Text
from looptally.display.totals import added_up, cost
from looptally.display.wording import is_idle
from looptally.readers.loops import many_loops
from looptally.reports import registry as reports
from looptally.text import counted
from looptally.web.pages import charts
from looptally.web.pages.lists import PAGE_SIZE
from looptally.web.pages.overview import causes_and_findings
from looptally.web.pages.request import PageRequest, Titles
from storage.reports.causes import ContextPoint
from storage.reports.loops import Loop
from storage.reports.parameters import ContextQuery, LoopsQuery, NotFoundError
from storage.reports.sessions import Session
from storage.reports.totals import Totals

# From the bottom of the chart to its top.
_ORIGINS = ("start", "summary", "prompts", "responses", "tool_results")
_CHARTED_LOOPS = 300
_BEFORE, _OWN = "Spent before", "This turn"


class RestRow(NamedTuple):
    name: str
    cost: Figure | None
    link: str | None = None


def page(request: PageRequest) -> Response:
    request.accept("realm")
    id = request.http.path_params["id"]
    found = request.ask(reports.SESSIONS, session=[id])
    if not found["items"]:
        raise NotFoundError("there is no session with this id")
    session, *in_other_realms = found["items"]
    everything = many_loops(request.reader, LoopsQuery(session=[id], realm=[session["realm"]]), None)["items"]
    loops = [loop for loop in everything if not is_idle(loop)]
    titles = Titles(request, loops[:PAGE_SIZE], [id])
    points = request.reader.ask(reports.CONTEXT, ContextQuery(session=id, realm=[session["realm"]]))["points"]
    return request.render(
        "session.html",
        session=session,
        other_realms=[each["realm"] for each in in_other_realms],
        context=_context_chart(request, points),
        rebuilds=_rebuilds(request, points, cost(session["totals"])),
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
    """Return rows for the work that the session's totals count, but that its list of loops does not show."""
    own = {"session": session["id"], "realm": session["realm"] if len(request.realms) > 1 else None}
    rows = []
    if earlier := [loop["totals"] for loop in loops[PAGE_SIZE:]]:
        link = request.to("/loops", **own, until=loops[PAGE_SIZE - 1]["first_seen"])
        rows.append(RestRow(counted(len(earlier), "earlier turn"), cost(added_up(earlier)), link))
    if idle:
        link = request.to("/loops", **own, kind="command", worked="false", idle="1")
        rows.append(RestRow(counted(idle, "idle command"), None, link))
    if (outside := _usd(session["totals"]) - sum(_usd(loop["totals"]) for loop in loops)) > 0:
        rows.append(RestRow("Requests outside any turn, such as compaction", cost(session["totals"]).part(outside)))
    return rows


def _cumulative_cost(request: PageRequest, loops: Sequence[Loop], titles: Titles) -> charts.Chart | None:
    if not any(_usd(loop["totals"]) for loop in loops):
        return None
    clock, slots = request.clock, []
    days = {clock.local(loop["first_seen"]).date() for loop in loops}
    so_far = added_up([loop["totals"] for loop in loops[:-_CHARTED_LOOPS]])
    for loop in loops[-_CHARTED_LOOPS:]:
        own = loop["totals"]
        amounts = {_BEFORE: float(_usd(so_far)), _OWN: float(_usd(own))}
        so_far = added_up([so_far, own])
        tip = f"{titles.of_loop(loop)}\nThis turn  {cost(own)}\nSo far  {cost(so_far)}"
        label = (clock.time_of_day if len(days) == 1 else clock.date)(loop["first_seen"])
        link = request.to_one("loops", loop["id"])
        slots.append(charts.Slot(label, amounts, tip, link, mark=charts.UNKNOWN if "unpriced" in own["gaps"] else None))
    return charts.Chart(slots, {_BEFORE: "earlier", _OWN: "model"}, charts.dollar_axis)


def _link(point: ContextPoint) -> PageLink | None:
    row = {"step": "request", "at": point["time"]}
    return PageLink("loops", point["loop_id"], filters=row) if point["loop_id"] else None


def _rebuilds(request: PageRequest, points: Sequence[ContextPoint], spent: Figure) -> Section:
    columns = [
        Column("When", lambda point: Text(request.clock.minute(point["time"]), link=_link(point)), kind="text"),
        Column("Extra cost", lambda point: spent.part(point["cache_rebuild_usd"]), is_main=True),
        Column("Reason", lambda point: REBUILD_REASONS[point["cache_rebuild"]], kind="text"),
        Column("Request", lambda point: Figure(point["request"])),
    ]
    rebuilds = [point for point in points if point["cache_rebuild"]]
    rebuilds.sort(key=lambda point: -float(point["cache_rebuild_usd"] or 0))
    title = f"{counted(len(rebuilds), 'cache rebuild')} in the main thread, the costliest first"
    return Section(title, [Table(columns, rebuilds)] if rebuilds else [], "rebuilds")


def _context_chart(request: PageRequest, points: Sequence[ContextPoint]) -> charts.Chart | None:
    if len(points) < 2:
        return None
    origins = [origin for origin in _ORIGINS if any(origin in point["tokens"] for point in points)]
    colours = {CAUSES[origin].name: f"cause-{origin}" for origin in origins}
    return charts.Chart([_slot(request, point) for point in points], colours, charts.count_axis)


def _slot(request: PageRequest, point: ContextPoint) -> charts.Slot:
    amounts: dict[str, float] = {CAUSES[origin].name: count for origin, count in point["tokens"].items()}
    lines = [f"Request {point['request']:,}, {request.clock.minute(point['time'])}"]
    lines += [f"{name}  {number(round(count))}" for name, count in amounts.items()]
    mark = None
    if point["compacted"]:
        mark, lines = "compacted", [*lines, "After a compaction"]
    elif reason := point["cache_rebuild"]:
        mark, lines = "rebuilt", [*lines, f"Cache rebuilt: {REBUILD_REASONS[reason]}"]
    link = request.follow(target) if (target := _link(point)) else None
    return charts.Slot(number(point["request"]), amounts, "\n".join(lines), link, mark=mark)
