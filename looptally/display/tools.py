"""The layout of `tools`: how the calls of each tool ended, how long they ran and waited, and what they cost."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from looptally.display.figures import AT_LEAST, ESTIMATE, compact, duration, percent
from looptally.display.sections import Bar, Column, Figure, Note, PageLink, Section, Table, Text, field
from looptally.display.totals import bound_of_whole, cost_by_size, legend, took
from looptally.display.wording import name_of, nothing_found, scope
from looptally.text import counted
from mapping.claude_code.vocabulary import MCP_OTHER, QUESTION_TOOLS
from storage.ledger.measures import OUTCOMES
from storage.reports.parameters import ToolsQuery
from storage.reports.tools import ListedTool, Tool, Tools
from storage.reports.totals import Totals

_FIELDS = (
    field("tool", "name"),
    field("calls", "calls", "total"),
    *(field(outcome, "calls", outcome) for outcome in OUTCOMES),
    *(
        field(f"{time}_count" if measure == "count" else f"{time}_{measure}_ms", f"{time}_ms", measure)
        for time in ("execution", "permission_wait")
        for measure in ("count", "total", "p50", "p95")
    ),
    *map(field, ("result_tokens", "usd")),
)
_PREFIXES, _REST_NAMES = {"mcp": "MCP", "skill": "Skill"}, {"mcp": "Other MCP tools", "skill": "Other skills"}
_COST_NOTE = "A tool's cost is that of the tokens that it added to the context, which every later request reads again."
_WAITS_NOTE = "If you always approve one, an allow rule in Claude Code's settings saves the wait."


class ToolRow(NamedTuple):
    name: str
    tool: Tool
    filters: dict[str, str] | None  # pick the tool's calls; no filter can pick the calls of no known server or skill

    @property
    def failure_rate(self) -> float | None:
        """Of the calls that ran to an end."""
        calls = self.tool["calls"]
        return calls["failure"] / ended if (ended := calls["success"] + calls["failure"]) else None

    @property
    def waited(self) -> int:
        return self.tool["permission_wait_ms"]["total"] or 0

    def link(self, **filters: str) -> PageLink | None:
        return PageLink("loops", filters=self.filters | filters | {"by_step": "true"}) if self.filters else None


def tool_rows(tools: Iterable[ListedTool]) -> list[ToolRow]:
    """An MCP server or a skill whose name is kept has a row of its own. The most used comes first."""
    rows: list[ToolRow] = []
    for tool in tools:
        name, kind = tool["name"], "mcp" if tool["servers"] else "skill"
        if not (parts := tool["servers"] or tool["skills"]):
            rows.append(ToolRow(name_of("tool", name), tool, {"tool": name}))
        for part in parts:
            if part["name"] == name:
                rows.append(ToolRow(_REST_NAMES[kind], part, None))
            else:
                rows.append(ToolRow(f"{_PREFIXES[kind]} · {part['name']}", part, {"tool": name, kind: part["name"]}))
    return sorted(rows, key=lambda row: -row.tool["calls"]["total"])


def tools_csv(answer: Tools) -> Table:
    return Table([*_FIELDS, bound_of_whole(answer["totals"])], answer["items"])


def tools_sections(answer: Tools, rows: Sequence[ToolRow], query: ToolsQuery) -> list[Section]:
    if not (tools := answer["items"]):
        return [nothing_found("tool calls", query)]
    mark = ESTIMATE if "history_only" in answer["totals"]["gaps"] else ""
    notes = [Note(_COST_NOTE), *legend([answer["totals"]], has_estimated_times=bool(mark))]
    if unsplit := sum(tool["may_include_wait"] for tool in tools):
        notes.append(
            Note(f"The run time of {counted(unsplit, 'tool call')} from transcripts may include a wait for permission.")
        )
    if any(tool["name"] == MCP_OTHER and not tool["servers"] for tool in tools):
        notes.append(Note("No name is stored for these MCP tools. `--keep mcp` gives each server a row."))
    if answering := sum(row.waited for row in rows if row.name in QUESTION_TOOLS):
        waited = Figure(answering, duration, mark)
        notes.append(Note(f"Questions and plans waited {waited} for your answer. No rule can skip those."))
    sections = [Section("Tool calls", [_calls(rows, answer["totals"], mark), *notes], "calls", scope(query))]
    prompting = [row for row in rows if row.waited and row.name not in QUESTION_TOOLS]
    if prompting := sorted(prompting, key=lambda row: -row.waited):
        waits = _waits(prompting, mark or took(answer).mark)
        note = Note(f"{_WAITS_NOTE} A wait that a transcript ties to no tool is in no row." if mark else _WAITS_NOTE)
        sections.append(Section("Permission prompts that cost the most waiting", [waits, note], "waits"))
    return sections


def _calls(rows: Sequence[ToolRow], totals: Totals, time_mark: str) -> Table:
    most = max(row.tool["calls"]["total"] for row in rows)

    def bar(row: ToolRow) -> Bar:
        calls = row.tool["calls"]
        others = calls["cancelled"] + calls["unknown"]
        counts = {"tool": calls["success"], "failed": calls["failure"], "refused": calls["denied"], "other": others}
        return Bar.of(counts, most)

    def rate(row: ToolRow) -> Figure:
        return Figure(row.failure_rate, percent, tone="" if row.failure_rate else "soft")

    rare = (_outcome("Denied", "denied", 1), _outcome("Cancelled", "cancelled", 5), _outcome("Unknown", "unknown", 6))
    columns = [
        Column("Tool", lambda row: Text(row.name, link=row.link()), kind="name"),
        Column("Tool calls", lambda row: Figure(row.tool["calls"]["total"]), is_main=True),
        Column("", bar, 7, "bar"),
        Column("Failure rate", rate, 3),
        _outcome("Failed", "failure", 0),
        *(column for column in rare if any(dict(row.tool["calls"])[column.key] for row in rows)),
        _time("Run p50", "execution_ms", "p50", 0, time_mark),
        _time("Run p95", "execution_ms", "p95", 2, time_mark),
        _time("Run total", "execution_ms", "total", 3, time_mark),
        Column("Tokens added", lambda row: Figure(row.tool["result_tokens"], compact, ESTIMATE), 4),
        Column("Cost", lambda row: cost_by_size(row.tool["usd"], totals)),
    ]
    return Table(columns, rows)


def _waits(rows: Sequence[ToolRow], time_mark: str) -> Table:
    columns = [
        Column("Tool", lambda row: Text(row.name, link=row.link(waited="true", sort="wait")), kind="name"),
        _time("Waited", "permission_wait_ms", "total", 0, time_mark)._replace(is_main=True),
        Column("", lambda row: Bar.of({"permission_wait": row.waited}, rows[0].waited), 3, "bar"),
        Column("Prompts", lambda row: Figure(row.tool["permission_wait_ms"]["count"])),
        _time("p50", "permission_wait_ms", "p50", 1, time_mark),
        _time("p95", "permission_wait_ms", "p95", 2, time_mark),
    ]
    return Table(columns, rows)


def _outcome(title: str, outcome: str, drop_order: int) -> Column:
    def count(row: ToolRow) -> Figure:
        calls: Mapping[str, Any] = row.tool["calls"]
        if not calls[outcome]:
            return Figure(0, tone="soft")
        return Figure(calls[outcome], tone=outcome, link=row.link(outcome=outcome))

    return Column(title, count, drop_order, key=outcome)


def _time(title: str, time: str, measure: str, drop_order: int, mark: str) -> Column:
    def figure(row: Any) -> Figure:
        is_short = (time, measure) == ("permission_wait_ms", "total") and row.tool["may_include_wait"]
        return Figure(row.tool[time][measure], duration, AT_LEAST if is_short else mark)

    return Column(title, figure, drop_order)
