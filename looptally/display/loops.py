"""The layouts of `loops` and `show`: a list of turns, and what one turn spent its money and its time on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any, Final, Literal

from looptally.display import totals, wording
from looptally.display.causes import CAUSES, REBUILD_REASONS, cause_table, cost_of, costly_results
from looptally.display.clock import Clock
from looptally.display.figures import DASH, compact, duration, number, percent
from looptally.display.outline import OutlineRow, Timeline, what_dominated
from looptally.display.sections import Bar, Cell, Column, Facts, Figure, Note, Section, Table, Text, field, listed
from looptally.text import counted
from storage.ledger.dimensions import LABEL_PREFIX
from storage.ledger.measures import TOKENS
from storage.reports.causes import Cause
from storage.reports.loop_detail import LoopDetail
from storage.reports.loops import Loop
from storage.reports.parameters import LoopsQuery
from storage.reports.totals import Totals

LOOP_FIELDS: Final = (
    *map(field, ("id", "realm", "session_id", "kind", "command", "state", "first_seen", "last_seen", "duration_ms")),
    *totals.TOTALS_FIELDS,
    Column("", lambda loop: " ".join(loop["models"]), key="models"),
    *(field(name, "names", name) for name in ("project", "workspace", "branch")),
    *totals.TIME_FIELDS,
    field("time_basis", "time", "basis"),
    *map(field, ("outcome", "complete", "trace_id")),
)
_STEP_FIELDS = (
    *map(field, ("kind", "name", "id", "parent_id", "subagent_id", "start_time", "time", "duration_ms", "outcome")),
    field("error_type"),
    *(field(f"{kind}_tokens", "tokens", kind) for kind in TOKENS),
    field("cost_usd", "cost", "usd"),
    field("cost_basis", "cost", "basis"),
)
_SUBJECTS = {
    "time": "Latest turns",
    "cost": "Costliest turns",
    "duration": "Longest turns",
    "wait": "Longest waits for permission",
}
# From this share on, a rebuild of the cache is named before a larger cause, since it is the easiest to avoid.
_NOTABLE_REBUILD = Decimal("0.25")
_CARRIED = ("tool_results", "start", "responses", "prompts", "summary")
_RESULTS_NAMED = 3
_STEPS_OF_A_SHORT_TURN, _TOP_OF_A_KIND, _DEEPEST_INDENT = 40, 5, 8


def loops_sections(loops: Sequence[Loop], query: LoopsQuery, *, has_more: bool, idle: int) -> list[Section]:
    """`idle` counts the commands that did no work, and are left out."""
    hidden = f" `--kind command` lists idle commands ({idle:,} hidden)." if idle else ""
    if not loops and idle:
        return [Section("", [Note(f"No turn did any work.{hidden}", "")])]
    if not loops:
        return [wording.nothing_found("turns", query)]
    more = " There are more: --limit lists them." if has_more else ""
    has_estimated_times = any(totals.took(loop).mark for loop in loops)
    notes = totals.legend([loop["totals"] for loop in loops], has_estimated_times=has_estimated_times)
    notes.append(Note(f"{wording.note_on_filters(query)} `looptally show ID` opens one.{more}{hidden}", "hint"))
    table = Table(loop_columns(loops, query), loops)
    return [Section(_SUBJECTS[query.sort], [table, *notes], scope=wording.scope(query))]


def loop_columns(loops: Sequence[Loop], query: LoopsQuery) -> list[Column]:
    clock, id_length = Clock(query.zone), wording.telling_length({loop["id"] for loop in loops})

    def started(loop: Loop) -> str:
        return f"{clock.date(loop['first_seen'])} {clock.time_of_day(loop['first_seen'])}"

    return [
        Column("ID", lambda loop: Text(loop["id"], "accent", short=loop["id"][:id_length]), kind="text"),
        Column("Started", started, 1, "text"),
        Column("Project", lambda loop: loop["names"].get("project", ""), 3, "name"),
        Column("Model", lambda loop: wording.models(loop["models"]), 8, "name"),
        Column("Took", totals.took, 0 if query.sort == "duration" else 2),
        *([Column("Waited", totals.waited)] if query.sort == "wait" else []),
        Column("Requests", lambda loop: Figure(None if wording.is_unanswered(loop) else loop["totals"]["requests"]), 4),
        totals.TOOL_CALLS,
        totals.token_column("input", "Input", 7),
        totals.token_column("output", "Output", 6),
        totals.COST._replace(is_main=False),
        Column("Notes", _notes, kind="name"),
    ]


def _notes(loop: Loop) -> list[Text]:
    found = [Text(command, "soft")] if (command := wording.command_name(loop)) else []
    if ending := wording.ending(loop):
        found.append(Text(ending, "good" if loop["state"] == "running" else "warn"))
    return listed([*found, *mishaps(loop["totals"])])


def mishaps(of: Totals) -> list[Text]:
    """Failed requests and failed tool calls are one figure here. The view of one loop tells them apart."""
    tools = of["tools"]
    counts = {
        "failure": tools["failure"] + of["failed_requests"],
        "denied": tools["denied"],
        "cancelled": tools["cancelled"],
    }
    return [Text(f"{count:,} {wording.OUTCOMES[outcome]}", outcome) for outcome, count in counts.items() if count]


def steps_csv(rows: Sequence[OutlineRow]) -> Table:
    """A subagent has no row, so that a column adds up to the loop's total."""
    steps = [
        {**row.call, "kind": "request", "name": row.call["model"]} if row.call else {**step, "kind": "tool_call"}
        for row in rows
        if (step := row.step)
    ]
    return Table(_STEP_FIELDS, steps)


def loop_sections(
    loop: LoopDetail, rows: list[OutlineRow], clock: Clock, *, whole: bool, with_details: bool = False
) -> list[Section]:
    tokens, tools, ratio = loop["totals"]["tokens"], loop["totals"]["tools"], loop["cache_read_ratio"]
    cached = "" if ratio is None else f" ({percent(ratio)} from the cache)"
    requests = _with_outcomes(wording.requests_of(loop), Counter(call["outcome"] for call in loop["calls"]))
    tool_calls = _with_outcomes(counted(tools["total"], "tool call"), tools)
    facts: list[tuple[Cell, Cell]] = [
        ("Session", loop["session_id"] or DASH),
        *((wording.grouping(name).removeprefix(LABEL_PREFIX), value) for name, value in loop["names"].items()),
        ("Outcome", wording.ending(loop) or loop["outcome"] or DASH),
        ("Time", totals.took(loop)),
        ("Work", requests if wording.is_unanswered(loop) else f"{requests}, {tool_calls}"),
        ("Tokens", f"{number(tokens['input'])} in{cached}, {number(tokens['output'])} out"),
        ("Cost", totals.cost(loop["totals"])),
        ("Sources", ", ".join(f"{source}s" for source in loop["sources"])),
    ]
    causes = cause_table(loop, with_details=with_details)
    if results := list(costly_results(loop).values())[:_RESULTS_NAMED]:
        causes.append(Note(f"Costliest results, later turns included: {', '.join(results)}."))
    unpriced = Counter(call["model"] for call in loop["calls"] if "unpriced" in call["gaps"])
    kind = f" ({command})" if (command := wording.command_name(loop)) else ""
    return [
        Section("", [Note(sentence, "") for sentence in explanation(loop, rows)]),
        Section(f"Turn {loop['id']}{kind}", [Facts(facts)], scope=f"{clock.second(loop['first_seen'])} ({clock.zone})"),
        Section("", causes),
        *([_time_split(loop), _steps(loop, rows, whole=whole)] if rows else []),
        Section("", totals.legend([loop["totals"]])),
        *totals.unpriced(unpriced),
    ]


def _time_split(loop: LoopDetail) -> Section:
    """Its bars are also the key to those of the steps."""
    if not (time := loop["time"]):
        return Section("", [])
    parts = {part: ms for part, ms in totals.known_parts(time).items() if ms}
    columns = [
        Column("Part", totals.TIME_PART_NAMES.__getitem__, kind="text"),
        Column("Time", lambda part: totals.time_figure(time, part), is_main=True),
        Column("", lambda part: Bar.of({part: parts[part]}, time["total_ms"]), 1, "bar"),
    ]
    after = f"Work went on for {duration(loop['after_ms'])} after the turn." if loop["after_ms"] else ""
    notes = [Note(note) for note in (totals.note_on_time(time), after) if note]
    return Section("", [Table(columns, list(parts), has_headings=False), *notes])


def _steps(loop: LoopDetail, rows: list[OutlineRow], *, whole: bool) -> Section:
    def name(row: OutlineRow) -> Cell:
        indent = Text("│ " * min(row.depth, _DEEPEST_INDENT), "soft")
        return [indent, Text(row.name, "subagent" if row.subagent else "")]

    columns = [
        Column("Step", name, kind="name"),
        Column("Timeline", Timeline(loop, rows).bar, 1, "bar"),
        Column("Took", lambda row: "" if row.subagent else row.took),
        Column("Input", lambda row: _tokens(row, "input"), 2),
        Column("Output", lambda row: _tokens(row, "output"), 3),
        Column("Cost", lambda row: row.cost),
        Column("Notes", lambda row: Text("subagent", "subagent") if row.subagent else listed(row.remarks()), 0, "name"),
    ]
    if whole or len(rows) <= _STEPS_OF_A_SHORT_TURN:
        return Section("", [Table(columns, rows)])
    costliest = sorted(rows, key=lambda row: float(row.cost.amount or 0) if isinstance(row.cost, Figure) else 0)
    slowest = sorted(rows, key=lambda row: row.took.amount or 0)
    failed = [row for row in rows if row.step and row.step["outcome"] == "failure"]
    chosen = {row.id for kind in (costliest, slowest, failed) for row in kind[-_TOP_OF_A_KIND:]}
    note = Note(f"These {len(chosen)} of {len(rows):,} steps cost most, took longest or failed. `show --all` has more.")
    return Section("", [Table(columns, [replace(row, depth=0) for row in rows if row.id in chosen]), note])


def _tokens(row: OutlineRow, kind: Literal["input", "output"]) -> Cell:
    spender = row.subagent["totals"] if row.subagent else row.call
    return Figure(spender["tokens"][kind], compact) if spender else ""


def _with_outcomes(count: str, outcomes: Mapping[Any, Any]) -> str:
    return f"{count} ({unsuccessful})" if (unsuccessful := wording.unsuccessful(outcomes)) else count


def explanation(loop: LoopDetail, rows: Sequence[OutlineRow]) -> list[str]:
    """Say in a sentence each what most of the money and most of the time went to."""
    return list(filter(None, (_of_money(loop), what_dominated(loop, rows))))


def _of_money(loop: LoopDetail) -> str:
    whole = sum(Decimal(cause["usd"]) for cause in loop["causes"])
    if not whole:
        return ""
    rebuilds = [cause for cause in loop["causes"] if cause["cause"] == "cache_rebuild"]
    cause = next((each for each in rebuilds if Decimal(each["usd"]) >= whole * _NOTABLE_REBUILD), loop["causes"][0])
    part, of = str(cost_of(cause["cause"], cause["usd"], loop["totals"])), str(totals.cost(loop["totals"]).part(whole))
    amount = f"All of {of}" if part == of else f"{part} of {of}"
    return f"{amount} {CAUSES[cause['cause']].paid_for}{_detail(loop, cause)}."


def _detail(loop: LoopDetail, cause: Cause) -> str:
    if cause["cause"] == "cache_rebuild":
        return _why_rebuilt(loop, cause)
    if cause["cause"] not in _CARRIED:
        return ""
    largest = max((call["tokens"]["input"] or 0 for call in loop["calls"]), default=0)
    requests = loop["totals"]["requests"]
    if requests == 1:
        return f", in a context of {compact(largest)} tokens"
    return f", over {requests:,} requests with a context of up to {compact(largest)} tokens"


def _why_rebuilt(loop: LoopDetail, cause: Cause) -> str:
    reason, count = cause["parts"][0]["key"], sum(part["requests"] for part in cause["parts"])
    if count > 1:
        reasons = ", ".join(REBUILD_REASONS[part["key"]] for part in cause["parts"])
        return f" {'twice' if count == 2 else f'{count} times'} ({reasons})"
    if reason == "idle":
        pauses = [rebuild["pause_ms"] for call in loop["calls"] if (rebuild := call["cache_rebuild"])]
        return f", which had expired{f' after {duration(pauses[0])}' if pauses else ''}"
    return f" ({REBUILD_REASONS[reason]})"
