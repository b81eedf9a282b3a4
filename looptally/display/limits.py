"""The layout of `limits`: a plan's windows, five-hour blocks of spend, and the moments when a limit was hit."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from looptally.display.causes import cause_name, cause_table
from looptally.display.clock import Clock
from looptally.display.figures import DASH, percent
from looptally.display.sections import Bar, Column, Facts, Figure, Note, PageLink, Part, Section, Table, Text, field
from looptally.display.totals import COST, REQUESTS, SPEND_FIELDS, cost, cost_bars, legend
from looptally.display.wording import nothing_found, scope
from looptally.text import counted
from storage.reports.limits import Block, LimitHit, Limits, Window
from storage.reports.loops import Loop
from storage.reports.parameters import LimitsQuery

_NAMES = {
    "five_hour": "Five-hour limit",
    "seven_day": "Weekly limit",
    "model": "One model's limit",
    "spend": "Spend limit",
    "credit": "Out of credit",
    "plan": "Plan's limit",
    "unknown": "Unnamed limit",
}
_NO_PERCENTAGE = (
    "No percentage is known: Claude Code gives it only on a subscription, and only to `looptally statusline`."
)
_BLOCKS_NOTE = "A block opens on the hour of its first request, so it only approximates your plan's window."
_ACCOUNT_NOTE = "A percentage is for your whole account. The costs are of the sessions that looptally has seen."
_HITS_NOTE = "A passing throttle is no hit. An unnamed limit may be one, since only a transcript tells them apart."
_FIELDS = (
    *map(field, ("kind", "realm", "start_time", "end_time")),
    REQUESTS,
    *SPEND_FIELDS,
    *map(field, ("used_percent", "runs_out_time")),
    field("limit_hit_time", "limit_hit", "time"),
)


def limits_csv(limits: Limits) -> Table:
    windows = [{**each, "kind": each["name"], "end_time": each["reset_time"]} for each in limits["windows"]]
    return Table(_FIELDS, [*windows, *({**each, "kind": "block"} for each in limits["blocks"])])


def limits_sections(
    limits: Limits, query: LimitsQuery, name_loop: Callable[[Loop], str], *, with_blocks: bool
) -> list[Section]:
    """Where no window is known, the blocks are shown in any case."""
    windows, blocks, hit_blocks = limits["windows"], limits["blocks"], limits["limit_hits"]
    if not windows and not blocks:
        return [nothing_found("requests", query), Section("", [Note(_NO_PERCENTAGE)])]
    items: list[Window | Block] = [*windows, *blocks, *hit_blocks]
    clock, has_realms = Clock(query.zone), len({item["realm"] for item in items}) > 1
    realms = [Column("Realm", lambda row: row["realm"], kind="name")] if has_realms else []
    sections = [_window(window, clock, name_loop, names_realm=has_realms) for window in windows]
    shown = [window["totals"] for window in windows]
    if blocks and (with_blocks or not windows):
        notes = [_BLOCKS_NOTE] if windows else [_BLOCKS_NOTE, _NO_PERCENTAGE]
        parts: list[Part] = [_blocks(blocks, clock, realms), Note(" ".join(notes))]
        sections.append(Section("Latest five-hour blocks", parts, "limit-blocks", scope(query)))
        shown += [block["totals"] for block in blocks]
    if hits := [{**hit, "realm": block["realm"]} for block in hit_blocks for hit in block["hits"]]:
        sections.append(Section("Latest limit hits", [_hits(hits, clock, realms), Note(_HITS_NOTE)], "limit-hits"))
        latest = max((hit for block in hit_blocks for hit in block["hits"]), key=lambda hit: clock.local(hit["time"]))
        sections.append(_window_use(latest, clock, name_loop))
    closing = [Note(_ACCOUNT_NOTE, "hint")] if windows else [] if hits else [Note("No request hit a limit.", "hint")]
    return [*sections, Section("", [*closing, *legend(shown)])]


def _window(window: Window, clock: Clock, name_loop: Callable[[Loop], str], *, names_realm: bool) -> Section:
    used, requests = window["used_percent"], window["totals"]["requests"]
    spent = f"{cost(window['totals'])} in {counted(requests, 'request')}" if requests else "No request was seen"
    left = clock.local(window["reset_time"]) - clock.now
    facts = [
        ("Resets", clock.minute(window["reset_time"]) + (f", in {_length(left)}" if left > timedelta() else "")),
        ("Pace", _pace(window, clock)),
        ("As of", clock.minute(window["reported_time"])),
        ("Cost", f"{spent} since {clock.in_sentence(window['start_time'])}"),
    ]
    is_tight = used >= 100 or window["runs_out_time"] is not None
    parts: list[Part] = [Bar.of({"failed" if is_tight else "tool": min(used, 100)}, 100), Facts(facts)]
    if any(each["project"] for each in window["projects"]):
        project = Column("Project", lambda row: row["project"] or "(no name kept)", kind="name")
        parts.append(
            Table([project, COST, Column("Share", lambda row: Figure(row["share"], percent))], window["projects"])
        )
    parts += _costliest(window["loops"], clock, name_loop)
    name = f"{_NAMES[window['name']]} of {window['realm']}" if names_realm else _NAMES[window["name"]]
    # Rounded down, so that only a limit that is reached reads 100%.
    return Section(f"{name}: {int(used)}% used", parts, f"limit-{window['name']}-{window['realm']}")


def _costliest(loops: Sequence[Loop], clock: Clock, name_loop: Callable[[Loop], str]) -> list[Part]:
    columns = [
        Column("Costliest turns", lambda loop: Text(name_loop(loop), link=PageLink("loops", loop["id"])), 0, "text"),
        Column("Started", lambda loop: clock.minute(loop["first_seen"]), 1, "text"),
        Column("Project", lambda loop: loop["names"].get("project", ""), 2, "name"),
        REQUESTS,
        COST,
    ]
    return [Table(columns, loops)] if loops else []


def _window_use(hit: LimitHit, clock: Clock, name_loop: Callable[[Loop], str]) -> Section:
    used = hit["used_by"]
    parts = [*cause_table(used), *_costliest(used["loops"], clock, name_loop)]
    spent = f"{cost(used['totals'])} from {clock.minute(used['start_time'])} to {clock.minute(hit['time'])}"
    return Section("What led to the latest hit", parts or [Note("No request was seen.")], "limit-use", spent)


def _pace(window: Window, clock: Clock) -> str:
    hourly, at_reset = window["percent_an_hour"], window["percent_at_reset"]
    if window["used_percent"] >= 100:
        return "The limit is reached."
    if hourly is None or at_reset is None:
        return "It is too early in the window to tell."
    rate = f"{hourly:.0f}% an hour" if window["name"] == "five_hour" else f"{hourly * 24:.0f}% a day"
    if not (runs_out := window["runs_out_time"]):
        return f"{rate}. At this pace it lasts, and ends at {at_reset:.0f}%."
    early = clock.local(window["reset_time"]) - clock.local(runs_out)
    return f"{rate}. At this pace it runs out {clock.in_sentence(runs_out)}, {_length(early)} before the reset."


def _blocks(blocks: Sequence[Block], clock: Clock, realms: Sequence[Column]) -> Table:
    def name(block: Block) -> Text:
        start, end = block["start_time"], block["end_time"]
        link = PageLink("loops", filters={"since": start, "until": end, "sort": "cost", "by_step": "true"})
        return Text(f"{clock.minute(start)} to {clock.time_of_day(end)}", link=link)

    def remark(block: Block) -> Text:
        if hit := block["limit_hit"]:
            return Text(f"hit at {clock.time_of_day(hit['time'])}", "bad")
        remarks = ["open"] if clock.local(block["start_time"]) <= clock.now < clock.local(block["end_time"]) else []
        if throttled := block["throttled_requests"]:
            remarks.append(f"{throttled:,} throttled")
        return Text(", ".join(remarks))

    columns = [Column("Block", name, kind="text"), *realms, REQUESTS._replace(drop_order=1), COST, cost_bars(blocks, 2)]
    return Table([*columns, Column("", remark, kind="text")], blocks)


def _hits(hits: Sequence[Any], clock: Clock, realms: Sequence[Column]) -> Table:
    def time(hit: Any) -> Text:
        window = {"since": hit["used_by"]["start_time"], "until": hit["time"]}
        return Text(clock.minute(hit["time"]), link=PageLink("why", filters=window))

    def costliest(hit: Any) -> Text:
        loops = hit["used_by"]["loops"]
        return Text(loops[0]["id"][:8], link=PageLink("loops", loops[0]["id"])) if loops else Text(DASH)

    columns = [
        Column("First refused", time, kind="text"),
        Column("By", lambda hit: _NAMES[hit["kind"]], kind="text"),
        *realms,
        Column("Spent by then", lambda hit: cost(hit["used_by"]["totals"]), is_main=True),
        Column("Refused", lambda hit: Figure(hit["requests"]), 2),
        Column("Mostly on", lambda hit: next(map(cause_name, hit["used_by"]["causes"]), DASH), 3, "text"),
        Column("Costliest turn", costliest, 1, "text"),
    ]
    return Table(columns, hits)


def _length(span: timedelta) -> str:
    hours, minutes = divmod(max(round(span.total_seconds() / 60), 1), 60)
    if hours >= 48:
        return counted(round(hours / 24), "day")
    return f"{hours}h {minutes:02}m" if hours else f"{minutes} min"
