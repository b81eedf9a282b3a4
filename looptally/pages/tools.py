"""`/tools`: how each tool fared, and whose permission prompts cost the most waiting."""

from starlette.responses import Response

from looptally.pages.filters import FilterBar
from looptally.pages.visit import SELECTION, Visit
from storage.queries.parameters import ToolsQuery


def page(visit: Visit) -> Response:
    visit.accept(*SELECTION)
    found = visit.answers.tools(visit.query(ToolsQuery))
    prompting = [tool for tool in found["items"] if tool["permission_wait_ms"]["total"]]
    prompting.sort(key=lambda tool: -(tool["permission_wait_ms"]["total"] or 0))
    return visit.render(
        "tools.html", filters=FilterBar(visit), tools=found["items"], prompting=prompting, pending=found["pending"]
    )
