"""`looptally limits`."""

from collections.abc import Iterable

from looptally.cli.terminal import screen
from looptally.cli.terminal.reports import parts
from looptally.cli.terminal.screen import BLANK, Styled, TextLine, paragraph
from looptally.cli.terminal.table import Column, counts, figure, table
from looptally.display import figures, sheets
from looptally.display.limits import LimitWords
from looptally.display.text import one_line
from looptally.readers.reader import Reader
from looptally.reports import registry as reports
from storage.reports.blocks import Block
from storage.reports.limits import Window
from storage.reports.parameters import LimitsQuery, selection_of
from storage.reports.totals import Totals

_BAR_CELLS = 20


class LimitsReport:
    def __init__(self, reader: Reader, query: LimitsQuery) -> None:
        self.answer = reader.ask(reports.LIMITS, query)
        self._words = LimitWords(query.zone)
        self._range = selection_of(query)
        items: list[Window | Block] = [*self.answer["windows"], *self.answer["blocks"], *self.answer["limit_hits"]]
        self._names_realms = len({item["realm"] for item in items}) > 1

    def sheet(self) -> sheets.Sheet:
        def row(kind: str, realm: str, start: str, end: str, totals: Totals, *rest: object) -> list[object]:
            spend = sheets.spend_cells(totals["tokens"], totals["cost"])
            return [kind, realm, start, end, totals["requests"], *spend, totals["bound"], *rest]

        rows = [
            row(
                each["name"],
                each["realm"],
                each["start_time"],
                each["reset_time"],
                each["totals"],
                each["used_percent"],
                each["runs_out_time"],
                None,
            )
            for each in self.answer["windows"]
        ]
        for each in self.answer["blocks"]:
            hit = each["limit_hit"] and each["limit_hit"]["time"]
            rows.append(
                row("block", each["realm"], each["start_time"], each["end_time"], each["totals"], None, None, hit)
            )
        header = ("kind", "realm", "start_time", "end_time", "requests", *sheets.SPEND_HEADER, "bound")
        return (*header, "used_percent", "runs_out_time", "limit_hit_time"), rows

    def lines(self) -> list[TextLine]:
        windows, blocks, hits = self.answer["windows"], self.answer["blocks"], self.answer["limit_hits"]
        if not windows and not blocks:
            return [*parts.nothing("requests", self._range), *paragraph(LimitWords.NO_PERCENTAGE, "dim")]
        lines = [line for window in windows for line in self._window(window)]
        notes = [LimitWords.ACCOUNT_NOTE] if windows else [LimitWords.NO_PERCENTAGE]
        shown = [window["totals"] for window in windows]
        if blocks and (not windows or self._range.since):
            lines += [*parts.title("Latest five-hour blocks", self._range), *self._blocks(blocks), BLANK]
            notes.append(LimitWords.BLOCKS_NOTE)
            shown += [block["totals"] for block in blocks]
        if hits:
            lines += [*paragraph("Latest limit hits", "bold"), BLANK, *self._hits(hits), BLANK]
            notes.append(LimitWords.HITS_NOTE)
        elif not windows:
            notes.insert(0, "No request hit a limit.")
        return [*lines, *(line for note in notes for line in paragraph(note, "dim")), *parts.legend(shown)]

    def _window(self, window: Window) -> list[TextLine]:
        words = self._words
        realm = f" of {one_line(window['realm'])}" if self._names_realms else ""
        style = "red" if words.is_tight(window) else "green"
        used = parts.bar(min(window["used_percent"] / 100, 1), _BAR_CELLS)
        lines: list[TextLine] = [
            [
                Styled(f"{words.name(window)}{realm}: {words.used(window)} used  ", "bold"),
                Styled(used, style),
                Styled("·" * (_BAR_CELLS - len(used)), "dim"),
            ]
        ]
        for name, text in words.facts(window).items():
            lines += paragraph(text, lead=Styled(name.ljust(8), "dim"))
        return [*lines, BLANK, *self._projects(window), *self._loops(window)]

    def _projects(self, window: Window) -> list[TextLine]:
        projects = window["projects"]
        if not any(each["project"] for each in projects):
            return []
        columns = [
            Column("Project", [one_line(self._words.project(each)) for each in projects], is_name=True),
            _costs(each["totals"] for each in projects),
            figure("Share", [figures.percent(each["share"]) for each in projects]),
        ]
        return [*table(columns, screen.width()), BLANK]

    def _loops(self, window: Window) -> list[TextLine]:
        if not (loops := window["loops"]):
            return []
        projects = [one_line(loop["names"].get("project", "")) for loop in loops]
        columns = [
            Column("Costliest turns", [loop["id"] for loop in loops]),
            Column("Started", [self._words.moment(loop["first_seen"]) for loop in loops], 1),
            *([Column("Project", projects, 2, is_name=True)] if any(projects) else []),
            counts("Requests", [loop["totals"]["requests"] for loop in loops], 3),
            _costs(loop["totals"] for loop in loops),
        ]
        return [*table(columns, screen.width()), BLANK]

    def _blocks(self, blocks: list[Block]) -> list[TextLine]:
        words, amounts = self._words, [float(block["totals"]["cost"]["usd"] or 0) for block in blocks]
        remarks = [Styled(words.remark(each), "red" if each["limit_hit"] else "") for each in blocks]
        columns = [
            Column("Block", list(map(words.block, blocks))),
            *self._realms(blocks),
            counts("Requests", [block["totals"]["requests"] for block in blocks], 1),
            _costs(block["totals"] for block in blocks),
            Column("", [parts.bar(amount / (max(amounts) or 1), _BAR_CELLS // 2) for amount in amounts], 2),
            *([Column("", remarks)] if any(remark.text for remark in remarks) else []),
        ]
        return table(columns, screen.width())

    def _hits(self, blocks: list[Block]) -> list[TextLine]:
        hits = [hit for block in blocks for hit in block["hits"]]
        columns = [
            Column("First refused", [self._words.moment(hit["time"]) for hit in hits]),
            Column("By", list(map(self._words.kind, hits))),
            *self._realms([block for block in blocks for _ in block["hits"]]),
            parts.marked("Block's cost\nuntil then", [figures.cost(hit["totals_before"]) for hit in hits]),
            counts("Refused", [hit["requests"] for hit in hits], 2),
            Column("Turn", [hit["loop_id"] or figures.DASH for hit in hits], 1),
        ]
        return table(columns, screen.width())

    def _realms(self, blocks: list[Block]) -> list[Column]:
        names = [one_line(block["realm"]) for block in blocks]
        return [Column("Realm", names, is_name=True)] if self._names_realms else []


def _costs(totals: Iterable[Totals]) -> Column:
    return parts.marked("Cost", list(map(figures.cost, totals)))
