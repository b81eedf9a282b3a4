"""`/loops/{id}`: one turn, from what it cost down to its records."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from starlette.responses import Response

from looptally.display.figures import number
from looptally.display.loops import explanation
from looptally.display.outline import OutlineRow, Timeline, rows_of, unix_ms
from looptally.readers.loops import whole_loop
from looptally.web.pages import charts
from looptally.web.pages.request import PageRequest, Titles
from mapping.model.keys import OUTCOME
from storage.reports.loop_detail import ExplainedCall, LoopDetail, Step
from storage.reports.records import Event, Span

_INPUT_KINDS = {"Read from cache": "cache_read", "Written to cache": "cache_write", "Uncached": "uncached_input"}
_ATTEMPT = "agent_harness.request.attempt"
_SHORTEST_CACHE_MS = 300_000


def page(request: PageRequest) -> Response:
    request.accept("row", "step", "at")
    loop = whole_loop(request.reader, request.http.path_params["id"])
    rows = rows_of(loop)
    chosen = _selected_row(request, rows)
    plain_address = request.to_one("loops", loop["id"])
    row_address = plain_address + ("&row=" if "?" in plain_address else "?row=")
    return request.render(
        "loop.html",
        turn=loop,  # Jinja has a `loop` of its own
        sentences=explanation(loop, rows),
        rows=rows,
        waterfall=Waterfall(loop, rows),
        strip=_input_strip([row.call for row in rows if row.call], row_address),
        chosen=chosen,
        records=_records_of(loop, chosen.step) if chosen and chosen.step else [],
        row_address=row_address,
        titles=Titles(request, [loop]),
    )


class Waterfall(Timeline):
    """What a page draws on the timeline besides the bars."""

    def __init__(self, loop: LoopDetail, rows: Sequence[OutlineRow]) -> None:
        super().__init__(loop, rows)
        self.bars = [self.bar(row) for row in rows]
        self.tones = {piece.tone for bar in self.bars for piece in bar.pieces}
        self.end = self.position(loop["end_time"]) if loop["end_time"] and loop["after_ms"] else None
        # A label at the very end would run over the edge.
        labels = charts.time_axis(self.length).items()
        self.ticks = {at / self.length: label for at, label in labels if at <= self.length * 0.92}
        self.retries = defaultdict[str, set[float]](set)  # where each later attempt of a span began
        for event in loop["events"]:
            if event["attributes"].get(_ATTEMPT, 1) > 1 and "span_id" in event:
                self.retries[event["span_id"]].add(self.position(event["time"]))
        self._last_ms = unix_ms(loop["end_time"]) + 1 if loop["end_time"] else None

    def is_late(self, step: Step) -> bool:
        return self._last_ms is not None and unix_ms(step["time"]) > self._last_ms


def _input_strip(calls: Sequence[ExplainedCall], row_address: str) -> charts.Chart | None:
    slots = []
    for at, call in enumerate(calls, 1):
        tokens: dict[str, Any] = dict(call["tokens"])
        lines = [f"{label}  {number(tokens[kind])}" for label, kind in _INPUT_KINDS.items()]
        amounts = {label: tokens[kind] or 0 for label, kind in _INPUT_KINDS.items()}
        tip, mark = "\n".join([f"Request {at}", *lines]), charts.UNKNOWN if tokens["input"] is None else None
        slots.append(charts.Slot(str(at), amounts, tip, row_address + call["id"], call["id"], mark))
    has_amounts = any(any(slot.amounts.values()) for slot in slots)
    return charts.Chart(slots, _INPUT_KINDS, charts.count_axis) if has_amounts else None


def _records_of(loop: LoopDetail, step: Step) -> list[Span | Event]:
    """The records that give the step its outcome come first: a tool call's own span does not know how it ended."""
    every: list[Span | Event] = [*loop["spans"], *loop["events"]]
    records = {record["id"]: record for record in every}
    own = [records[id] for id in step["record_ids"] if id in records]
    return sorted(own, key=lambda record: record["attributes"].get(OUTCOME) != step["outcome"])


def _part(step: Any, name: str, key: str) -> Any:
    return (step.get(name) or {}).get(key) or 0


# How much a step shows of a kind of finding, or of a cache's setting. If no step shows a measure, the next decides.
_MEASURES: dict[str, list[Callable[[Any], float]]] = {
    "idle_rebuild": [
        lambda step: _part(step, "cache_rebuild", "pause_ms") > _SHORTEST_CACHE_MS and step["cache_rebuild"]["tokens"]
    ],
    "promptCacheTtl": [lambda step: not step["subagent_id"] and _part(step, "tokens", "cache_write")],
    "subagentPromptCacheTtl": [lambda step: step["subagent_id"] and _part(step, "tokens", "cache_write")],
    "cache_broken": [lambda step: _part(step, "cache_rebuild", "reason") not in (0, "idle")],
    "start_context": [lambda step: any(each["cause"] == "start" for each in step.get("causes", ()))],
    "long_context": [lambda step: _part(step, "tokens", "input")],
    "large_result": [lambda step: not step["subagent_id"] and _part(step, "result", "tokens")],
    "permission_wait": [lambda step: _part(step, "permission_wait", "duration_ms")],
    "retries": [lambda step: step["outcome"] == "failure", lambda step: (step.get("attempts") or 1) - 1],
}


def _selected_row(request: PageRequest, rows: Sequence[OutlineRow]) -> OutlineRow | None:
    """`row` is a step's id, or what the step should show, such as a failure. `step` narrows the choice to some tools,
    or to requests. `at` is the step's time, which still finds it after another source has given it another id.
    """
    wanted, kinds = request.value("row") or "", request.given.get("step")
    if wanted in ("slow_hook", "failing_hook"):
        return next((row for row in rows if row.id == "hooks"), None)
    steps = [
        (row, row.step)
        for row in rows
        if row.step and (not kinds or (row.tool["name"] if row.tool else "request") in kinds)
    ]
    for measure in _MEASURES.get(wanted, [lambda step: wanted in (step["id"], step["outcome"], *step["record_ids"])]):
        if showing := [pair for pair in steps if measure(pair[1])]:
            return max(showing, key=lambda pair: measure(pair[1]))[0]
    with suppress(ValueError, OverflowError):
        moment = unix_ms(request.value("at") or "")
        return min(steps, key=lambda pair: abs(unix_ms(pair[1]["time"]) - moment))[0]
    return steps[0][0] if steps and kinds and not wanted else None
