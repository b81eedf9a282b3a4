"""`looptally show`: one loop as a tree, with a bar for the time of each step."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Literal
from zoneinfo import ZoneInfo

from looptally.cli.terminal import screen
from looptally.cli.terminal.reports import parts
from looptally.cli.terminal.reports.why import cause_table
from looptally.cli.terminal.screen import BLANK, Styled, TextLine, paragraph
from looptally.cli.terminal.table import Cell, Column, excess, figure, fitted, table
from looptally.display import causes, figures, sheets, times, wording
from looptally.display.explanation import explanation, top_steps
from looptally.display.outline import Extent, OutlineRow, extent_of, rows_of, unix_ms
from looptally.display.text import counted, one_line
from mapping.filter.checks import OTHER
from storage.ledger.measures import OUTCOMES
from storage.reports.loop_detail import CallDetail, LoopDetail, ToolCallDetail

_STEP_FIELDS = ("id", "parent_id", "subagent_id", "start_time", "time", "duration_ms", "outcome", "error_type")
# Each has a shape of its own, since colour may be off.
_PENS = {
    "permission_wait": Styled("▒", "yellow"),
    "model": Styled("█", "blue"),
    "tool": Styled("━", "green"),
    "hooks": Styled("◆", "magenta"),
    "other": Styled("·", "dim"),
}
_MOMENT, _EMPTY = Styled("╹", "dim"), Styled(" ")
_DEEPEST_INDENT = 8
_STEPS_OF_A_SHORT_TURN = 40
_RESULTS_NAMED = 3
_LEAST_TIMELINE, _MOST_TIMELINE = 12, 40
_OUTCOMES = {"failure": "failed"}


class LoopReport:
    def __init__(self, loop: LoopDetail, zone: ZoneInfo, *, whole: bool) -> None:
        self.answer, self._zone, self._whole = loop, zone, whole
        self._rows = rows_of(loop)

    def sheet(self) -> sheets.Sheet:
        """A subagent has no row, so that a column adds up to the loop's total."""
        no_spend = [None] * len(sheets.SPEND_HEADER)
        rows = [
            [
                "request" if row.call else "tool_call",
                row.call["model"] if row.call else row.tool and row.tool["name"],
                *parts.fields(step, _STEP_FIELDS),
                *(sheets.spend_cells(row.call["tokens"], row.call["cost"]) if row.call else no_spend),
            ]
            for row in self._rows
            if (step := row.step)
        ]
        return ("kind", "name", *_STEP_FIELDS, *sheets.SPEND_HEADER), rows

    def lines(self) -> list[TextLine]:
        loop = self.answer
        unpriced = Counter(call["model"] for call in loop["calls"] if "unpriced" in call["gaps"])
        return [
            *(line for sentence in explanation(loop) for line in paragraph(one_line(sentence))),
            BLANK,
            *self._heading(),
            *self._causes(),
            *self._time_split(),
            *self._steps(),
            *parts.legend([loop["totals"]]),
            *parts.unpriced(unpriced),
        ]

    def _heading(self) -> list[TextLine]:
        loop, totals = self.answer, self.answer["totals"]
        tokens, tools = totals["tokens"], totals["tools"]
        kind = f" ({command})" if (command := wording.command_name(loop)) else ""
        started = f"{parts.local_time(loop['first_seen'], self._zone):%a %Y-%m-%d %H:%M:%S %Z}"
        ratio = loop["cache_read_ratio"]
        cached = "" if ratio is None else f" ({figures.percent(ratio)} from the cache)"
        requests = _with_outcomes(totals["requests"], "request", Counter(call["outcome"] for call in loop["calls"]))
        tool_calls = _with_outcomes(tools["total"], "tool call", {name: tools[name] for name in OUTCOMES})
        facts = {
            "Session": loop["session_id"] or figures.DASH,
            **{name.removeprefix("label:") if ":" in name else name.title(): v for name, v in loop["names"].items()},
            "Outcome": wording.ending(loop) or loop["outcome"] or figures.DASH,
            "Time": times.took(loop),
            "Work": wording.requests_of(loop) if wording.is_unanswered(loop) else f"{requests}, {tool_calls}",
            "Tokens": f"{figures.number(tokens['input'])} in{cached}, {figures.number(tokens['output'])} out",
            "Cost": figures.cost(totals),
            "Sources": ", ".join(f"{source}s" for source in loop["sources"]),
        }
        return parts.fact_list(f"Loop {loop['id']}{kind}, {started}", facts)

    def _causes(self) -> list[TextLine]:
        lines = [BLANK, *cause_table(self.answer["causes"], with_details=False)] if self.answer["causes"] else []
        if results := self.answer["costliest_results"][:_RESULTS_NAMED]:
            named = ", ".join(map(causes.costly_result, results))
            lines += paragraph(one_line(f"Costliest results, later turns included: {named}."), "dim")
        return lines

    def _steps(self) -> list[TextLine]:
        rows = self._rows
        if self._whole or len(rows) <= _STEPS_OF_A_SHORT_TURN:
            return [BLANK, *table(self._columns(rows), screen.width())] if rows else []
        top = top_steps(rows)
        note = f"These {len(top)} of {len(rows):,} steps cost most, took longest or failed. --all shows every one."
        return [BLANK, *table(self._columns(top), screen.width()), *paragraph(note, "dim")]

    def _time_split(self) -> list[TextLine]:
        time, after = self.answer["time"], self.answer["after_ms"]
        if time is None or not self._rows:
            return []
        lines: list[list[Styled]] = [[], []]
        for part, ms in times.known_parts(time).items():
            entry = [_PENS[part], Styled(f" {times.TIME_PART_NAMES[part]} {figures.duration(ms)}   ")] if ms else []
            if sum(len(each.text) for each in lines[-1] + entry) > screen.width():
                lines.append([])
            lines[-1] += entry
        notes = [times.note_on_loop(time), f"Work went on for {figures.duration(after)} after the turn." * bool(after)]
        return [*lines, *(line for note in notes if note for line in paragraph(note, "dim"))]

    def _columns(self, rows: list[OutlineRow]) -> list[Column]:
        width = screen.width()
        outcomes = [_outcome(row, with_error=True) for row in rows]
        columns = fitted(
            [
                Column("Step", _branches(rows), is_name=True),
                Column("Timeline", (), 1, size=_LEAST_TIMELINE),
                figure("Took", list(map(_took, rows))),
                figure("Input", [_tokens(row, "input") for row in rows], 2),
                figure("Output", [_tokens(row, "output") for row in rows], 3),
                parts.marked("Cost", list(map(_cost, rows))),
                Column("Outcome", outcomes, is_name=True, short_cells=list(map(_outcome, rows))),
            ],
            width,
        )
        if (timeline := columns[1]).heading == "Timeline":
            timeline.size = min(timeline.size - excess(columns, width), _MOST_TIMELINE)
            timeline.cells = list(map(_Timeline(extent_of(self.answer, rows), timeline.size).of, rows))
        return columns


class _Timeline:
    def __init__(self, whole: Extent, size: int) -> None:
        self._whole, self._size = whole, size

    def of(self, row: OutlineRow) -> Cell:
        if row.step is None:
            return ""
        cells = [_EMPTY] * self._size
        if extent := row.extent:
            self._draw(cells, extent, _PENS["model" if row.call else "tool"])
        else:
            self._draw(cells, Extent(moment := unix_ms(row.step["time"]), moment), _MOMENT)
        if row.tool and (wait := row.tool["permission_wait"]):
            waiting = Extent(unix_ms(wait["start_time"]), unix_ms(wait["end_time"]))
            is_most_of_it = wait["duration_ms"] > (row.took_ms or 0) / 2
            self._draw(cells, waiting, _PENS["permission_wait"], at_least=int(is_most_of_it))
        return [Styled(pen.text * len(list(run)), pen.style) for pen, run in groupby(cells)]

    def _draw(self, cells: list[Styled], extent: Extent, pen: Styled, at_least: int = 1) -> None:
        first = min(self._cell(extent.start), self._size - 1)
        past = max(self._cell(extent.end), first + at_least)
        cells[first:past] = [pen] * (past - first)

    def _cell(self, time: float) -> int:
        start, end = self._whole
        return min(max(round((time - start) / (end - start) * self._size), 0), self._size)


def _branches(rows: Sequence[OutlineRow]) -> list[Cell]:
    """Drawn from the bottom up, where it is known at which depths a sibling follows."""
    cells: list[Cell] = []
    followed: set[int] = set()
    for row in reversed(rows):
        depth = min(row.depth, _DEEPEST_INDENT)
        trunk = "".join("│ " if level in followed else "  " for level in range(1, depth))
        fork = "" if not depth else "├ " if depth in followed else "└ "
        cells.append([Styled(trunk + fork, "dim"), Styled(one_line(_name(row)), "magenta" if row.subagent else "")])
        followed = {level for level in followed if level < depth} | {depth}
    return cells[::-1]


def _name(row: OutlineRow) -> str:
    if row.subagent:
        return wording.subagent_name(row.subagent)
    return wording.request_name(row.call) if row.call else wording.tool_name(row.tool) if row.tool else ""


def _took(row: OutlineRow) -> str:
    return figures.duration(row.took_ms) if row.step else ""


def _tokens(row: OutlineRow, kind: Literal["input", "output"]) -> str:
    """A tool call has none, which is not the same as an unknown count."""
    spender = row.totals or row.call
    return figures.compact(spender["tokens"][kind]) if spender else ""


def _cost(row: OutlineRow) -> str:
    if row.totals:
        return figures.cost(row.totals)
    return wording.cost_of_call(row.call) if row.call else ""


def _outcome(row: OutlineRow, *, with_error: bool = False) -> Cell:
    if row.step is None:
        return Styled("subagent", "magenta")
    outcome, error = row.step["outcome"], row.step["error_type"]
    details = _call_details(row.call) if row.call else _tool_details(row.tool) if row.tool else []
    if with_error and outcome == "failure" and error and error != OTHER and error not in details:
        details.insert(0, error)
    if outcome == "success":
        return Styled(one_line(", ".join(details)), "dim")
    word = Styled(one_line(_OUTCOMES.get(outcome, outcome)), parts.OUTCOME_STYLES.get(outcome, "dim"))
    return [word, Styled(f" ({one_line(', '.join(details))})", "dim")] if details else word


def _call_details(call: CallDetail) -> list[str]:
    status = [str(call["status_code"])] if call["outcome"] == "failure" and call["status_code"] else []
    return status + ([f"{call['attempts']} tries"] if (call["attempts"] or 0) > 1 else [])


def _tool_details(tool: ToolCallDetail) -> list[str]:
    wait = tool["permission_wait"]
    return [f"waited {figures.duration(wait['duration_ms'])}"] if wait and wait["duration_ms"] >= 1000 else []


def _with_outcomes(total: int, noun: str, outcomes: Mapping[str, int]) -> str:
    unusual = [
        f"{count:,} {wording.OUTCOMES.get(name, name)}"
        for name, count in outcomes.items()
        if count and name != "success"
    ]
    return counted(total, noun) + (f" ({', '.join(unusual)})" if unusual else "")
