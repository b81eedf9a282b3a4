"""`/loops/{id}`: one turn, from what it cost down to its records."""

from collections import defaultdict
from typing import Any, NamedTuple

from starlette.responses import Response

from looptally.display.figures import number
from looptally.display.loops import explanation
from looptally.display.outline import OutlineRow, extent_of, rows_of, unix_ms
from looptally.readers.loops import whole_loop
from looptally.web.pages import charts, selection
from looptally.web.pages.charts import Piece
from looptally.web.pages.request import SELECTION, PageRequest, Titles
from mapping.model.keys import OUTCOME
from storage.reports.loop_detail import CallDetail, LoopDetail, Step
from storage.reports.records import Event, Span

_INPUT_KINDS = {"cache_read": "Read from cache", "cache_write": "Written to cache", "uncached_input": "Uncached"}
_TICK_STEPS_MS = (
    *(1, 2, 5, 10, 20, 50, 100, 200, 500),
    *(1000 * seconds for seconds in (1, 2, 5, 10, 15, 30)),
    *(60_000 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 360)),
)
_TICK_UNITS = ((3_600_000, "h"), (60_000, "min"), (1000, "s"), (1, "ms"))
_MOST_TICKS = 6
_ATTEMPT = "agent_harness.request.attempt"


def page(request: PageRequest) -> Response:
    request.set_aside(*SELECTION)
    request.accept(*selection.PARAMETERS)
    loop = whole_loop(request.reader, request.http.path_params["id"])
    waterfall = Waterfall(loop)
    rows = [lane.row for lane in waterfall.lanes]
    chosen = selection.selected_row(request, rows)
    plain_address = request.to_one("loops", loop["id"])
    row_address = plain_address + ("&row=" if "?" in plain_address else "?row=")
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


class Lane(NamedTuple):
    """One row of the waterfall. Only a span makes a bar: an estimate is a line that ends in a dot."""

    row: OutlineRow
    pieces: list[Piece]
    dot: float | None
    retries: list[float]  # where each later attempt began
    is_late: bool  # the step ended after the turn did
    closes: int  # how many subagents' groups end after this row


class Waterfall:
    """Places a loop's rows on its time axis."""

    def __init__(self, loop: LoopDetail) -> None:
        rows = rows_of(loop)
        self._start, last = extent_of(loop, rows)
        self._length = last - self._start
        self._end = unix_ms(loop["end_time"]) if loop["end_time"] else None
        self._retries: defaultdict[str | None, list[float]] = defaultdict(list)
        for event in loop["events"]:
            if event["attributes"].get(_ATTEMPT, 1) > 1 and "span_id" in event:
                self._retries[event["span_id"]].append(self._position(event["time"]))
        self.lanes = [self._lane(row, closes) for row, closes in zip(rows, _closings(rows), strict=True)]
        self.has_dots = any(lane.dot is not None for lane in self.lanes)
        self.colours = {piece.colour for lane in self.lanes for piece in lane.pieces}
        self.end = self._position(loop["end_time"]) if loop["end_time"] and loop["after_ms"] else None
        self.ticks = self._ticks()

    def _position(self, time: str) -> float:
        return min(max((unix_ms(time) - self._start) / self._length, 0), 1)

    def _piece(self, colour: str, start: float, end: float) -> Piece:
        # A browser draws nothing for a width that rounds to zero.
        return Piece(colour, (start - self._start) / self._length, max((end - start) / self._length, 0.0001))

    def _lane(self, row: OutlineRow, closes: int) -> Lane:
        pieces = [self._piece(*stretch) for stretch in row.stretches]
        if not (step := row.step):
            return Lane(row, pieces, None, [], False, closes)
        if row.tool and step["start_time"] and (extent := row.extent):
            pieces.insert(0, self._piece("other", *extent))
        retries = sorted(set(self._retries[step["span_id"]])) if row.call and step["span_id"] else []
        is_late = self._end is not None and unix_ms(step["time"]) > self._end + 1
        return Lane(row, pieces, None if step["start_time"] else self._position(step["time"]), retries, is_late, closes)

    def _ticks(self) -> list[tuple[float, str]]:
        wanted = self._length / _MOST_TICKS
        step = next((step for step in _TICK_STEPS_MS if step >= wanted), round(wanted / 3_600_000) * 3_600_000)
        size, unit = next(unit for unit in _TICK_UNITS if step >= unit[0])
        # A label at the very end would run over the edge.
        times = range(0, int(self._length * 0.92) + 1, step)
        return [(at / self._length, f"{at // size:,} {unit}" if at else "0") for at in times]


def _closings(rows: list[OutlineRow]) -> list[int]:
    closings, open_depths = [], []
    for at, row in enumerate(rows):
        if row.subagent:
            open_depths.append(row.depth)
        following, before = rows[at + 1].depth if at + 1 < len(rows) else 0, len(open_depths)
        while open_depths and open_depths[-1] >= following:
            open_depths.pop()
        closings.append(before - len(open_depths))
    return closings
