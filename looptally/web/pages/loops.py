"""`/loops`: the live list."""

from starlette.responses import Response

from looptally.display.names import name_of
from looptally.display.wording import GAP_NAMES, TURN_OUTCOMES, is_idle, note_on_filters
from looptally.reports import registry as reports
from looptally.web.pages.filters import FilterBar, Menu
from looptally.web.pages.request import PageRequest
from looptally.web.pages.titles import Titles
from storage.reports.parameters import LoopsQuery, ToolsQuery

PAGE_SIZE = 50
_SORTS = {"": "Newest first", "cost": "Dearest first", "duration": "Slowest first", "wait": "Longest wait first"}
_OUTCOMES = {"": "Any outcome", "failure": "With a failure", "denied": "With a denial", "cancelled": "Cancelled"}
_ENDINGS = {"": "Any ending"} | {outcome: words.capitalize() for outcome, words in TURN_OUTCOMES.items()}
_WAITS = {"": "Any wait", "true": "Waited for permission"}
_GAPS = {"": "Any gaps"} | {gap: name.capitalize() for gap, name in GAP_NAMES.items()}


def page(request: PageRequest) -> Response:
    request.accept(*LoopsQuery.parameters().keys() - {"limit"}, "idle")
    asked = request.query(LoopsQuery, limit=PAGE_SIZE)
    found = request.reader.ask(reports.LOOPS, asked)
    shown = [loop for loop in found["items"] if request.value("idle") or not is_idle(loop)]
    tools = sorted(tool["name"] for tool in request.reader.ask(reports.TOOLS, ToolsQuery())["items"])
    menus = (
        Menu("tool", "Tool", {"": "Any tool"} | {name: name_of("tool", name) for name in tools}),
        Menu("outcome", "Outcome", _OUTCOMES),
        Menu("turn_outcome", "Ending", _ENDINGS),
        Menu("waited", "Wait", _WAITS),
        Menu("gap", "Gap", _GAPS),
        Menu("sort", "Order", _SORTS),
    )
    return request.render(
        "loops.html",
        filters=FilterBar(request, *menus, own=("idle",)),
        loops=shown,
        note=note_on_filters(asked),
        hidden=len(found["items"]) - len(shown),
        next_cursor=found["next_cursor"],
        pending=found["pending"],
        titles=Titles(request, shown),
    )
