"""`/loops/{id}`: one turn, from what it cost down to its records."""

from typing import Any

from starlette.responses import Response

from looptally.display.figures import number
from looptally.display.loops import explanation
from looptally.readers.reader import whole_loop
from looptally.web.pages import charts
from looptally.web.pages.request import PageRequest, Titles
from looptally.web.pages.waterfall import Waterfall
from mapping.model.keys import OUTCOME
from storage.reports.loop_detail import CallDetail, LoopDetail, Step
from storage.reports.records import Event, Span

_INPUT_KINDS = {"cache_read": "Read from cache", "cache_write": "Written to cache", "uncached_input": "Uncached"}


def page(request: PageRequest) -> Response:
    request.accept("row")
    loop = whole_loop(request.reader, request.http.path_params["id"])
    waterfall = Waterfall(loop)
    rows = [lane.row for lane in waterfall.lanes]
    # A step that the client gave no id goes by its best record, and a better one may have come since.
    wanted = request.value("row")
    chosen = next((row for row in rows if row.step and wanted in (row.id, *row.step["record_ids"])), None)
    row_address = request.here(row=None) + ("&row=" if request.value("tz") else "?row=")
    return request.render(
        "loop.html",
        turn=loop,  # Jinja has a `loop` of its own
        sentences=explanation(loop),
        waterfall=waterfall,
        strip=_input_strip([row.call for row in rows if row.call], row_address),
        chosen=chosen,
        records=_records_of(loop, chosen.step) if chosen and chosen.step else [],
        row_address=row_address,
        titles=Titles(request, [loop]),
    )


def _input_strip(calls: list[CallDetail], row_address: str) -> charts.Chart | None:
    slots = []
    for at, call in enumerate(calls, 1):
        tokens: dict[str, Any] = dict(call["tokens"])
        lines = [f"{label}  {number(tokens[kind])}" for kind, label in _INPUT_KINDS.items()]
        amounts = {label: tokens[kind] or 0 for kind, label in _INPUT_KINDS.items()}
        tip, mark = "\n".join([f"Request {at}", *lines]), charts.UNKNOWN if tokens["input"] is None else None
        slots.append(charts.Slot(str(at), amounts, tip, row_address + call["id"], call["id"], mark))
    if not any(any(slot.amounts.values()) for slot in slots):
        return None
    series = [charts.Series(label, kind) for kind, label in _INPUT_KINDS.items()]
    return charts.stacked(slots, series, charts.count_tick)


def _records_of(loop: LoopDetail, step: Step) -> list[Span | Event]:
    """The records that give the step its outcome come first: a tool call's own span does not know how it ended."""
    every: list[Span | Event] = [*loop["spans"], *loop["events"]]
    records = {record["id"]: record for record in every}
    own = [records[id] for id in step["record_ids"] if id in records]
    return sorted(own, key=lambda record: record["attributes"].get(OUTCOME) != step["outcome"])
