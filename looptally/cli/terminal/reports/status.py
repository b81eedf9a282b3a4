"""`looptally status`."""

from collections.abc import Iterator, Mapping, Sequence
from zoneinfo import ZoneInfo

from looptally.cli.terminal import screen
from looptally.cli.terminal.reports import parts
from looptally.cli.terminal.screen import BLANK, Styled, TextLine, paragraph
from looptally.cli.terminal.table import Cell, Column, counts, table
from looptally.display import figures, sheets, wording
from looptally.display.diagnoses import has_realms, troubles
from looptally.display.text import counted, one_line
from looptally.reports.status import Status

_ENGINES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}


class StatusReport:
    def __init__(self, status: Status, zone: ZoneInfo, location: str) -> None:
        self.answer, self._zone, self._location = status, zone, location

    def sheet(self) -> sheets.Sheet:
        return ("field", "value"), list(_leaves(self.answer))

    def lines(self) -> list[TextLine]:
        status = self.answer
        damage = [f"{wording.damage(each['what'], each['count'])}: {each['remedy']}." for each in status["damage"]]
        unpriced = {each["model"]: each["requests"] - each["estimated"] for each in status["unpriced_models"]}
        return [
            *self._store(),
            *self._diagnoses("Needs attention", "yellow", is_current=True),
            BLANK,
            *self._signals(),
            *self._by_realm(),
            *_tally("Requests, by what knows of them", self._calls()),
            *(line for text in damage for line in (BLANK, *paragraph(text, "yellow"))),
            *_tally("Missing or doubled", self._faults()),
            *self._diagnoses("Earlier faults, not seen lately", "bold", is_current=False),
            *_tally("Left out by the filter", _explained(status["drops"], wording.DROPS)),
            *self._forwarding(),
            *self._content_switches(),
            *parts.unpriced({model: requests for model, requests in unpriced.items() if requests}),
        ]

    def _store(self) -> list[TextLine]:
        status, store = self.answer, self.answer["store"]
        size = "" if store["size_bytes"] is None else f", {figures.size(store['size_bytes'])}"
        facts = {
            "Store": f"{self._location} ({_ENGINES.get(store['engine'], store['engine'])}{size})",
            "Realms": ", ".join(status["realms"]),
            "Clients": ", ".join(client["version"] for client in status["client_versions"]),
        }
        return parts.fact_list(f"looptally {status['version']}", facts)

    def _moment(self, rfc3339: str) -> str:
        return f"{parts.local_time(rfc3339, self._zone):%Y-%m-%d %H:%M:%S %Z}"

    def _diagnoses(self, heading: str, style: str, *, is_current: bool) -> list[TextLine]:
        chosen = [each for each in self.answer["diagnoses"] if each["is_current"] == is_current]
        lines = [BLANK, [Styled(heading, style)]] if chosen else []
        for trouble in troubles(chosen, self._moment, names_realms=has_realms(self.answer)):
            lines += paragraph(one_line(trouble.cause), lead=Styled("  "))
            for text, look in (*((each, "dim") for each in trouble.occurrences), (trouble.remedy, "")):
                lines += paragraph(one_line(text), look, Styled("    "))
        return lines

    def _by_realm(self) -> list[TextLine]:
        realms = self.answer["signals_by_realm"]
        columns = [Column("Realm", list(map(one_line, realms)), is_name=True)]
        for name, (title, _) in wording.SIGNALS.items():
            moments = [own[name]["last_arrival"] for own in realms.values()]
            cells: list[Cell] = [self._moment(at)[:16] if at else Styled("never", "yellow") for at in moments]
            columns += [Column(title, cells)] if any(moments) else []
        return [BLANK, *table(columns, screen.width())] if len(realms) > 1 else []

    def _signals(self) -> list[TextLine]:
        signals = self.answer["signals"]
        last: list[Cell] = [
            self._moment(at) if (at := signal["last_arrival"]) else Styled("never", "yellow")
            for signal in signals.values()
        ]
        columns = [
            Column("Signal", [wording.SIGNALS.get(name, [one_line(name)])[0] for name in signals]),
            counts("Records", [signal["records"] for signal in signals.values()]),
            Column("Last arrival", last),
        ]
        lines = table(columns, screen.width())
        if any(signal["records"] is None for name, signal in signals.items() if name != "history"):
            lines += paragraph("`looptally doctor` says why a signal does not arrive.", "dim")
        return lines

    def _calls(self) -> list[tuple[int, str]]:
        calls = self.answer["calls"]
        return [
            (calls["both"], "Telemetry and a transcript"),
            (calls["live_only"], "Telemetry alone"),
            (calls["history_only"], "A transcript alone"),
        ]

    def _faults(self) -> list[tuple[int, str]]:
        status = self.answer
        return [
            (status["lost_events"], "Log events that never came. `looptally import` recovers their requests."),
            (status["duplicate_records"], "Records that came again. Each counts once."),
            (status["conflicting_keys"], "Keys with differing records, which are left out of the totals."),
        ]

    def _forwarding(self) -> list[TextLine]:
        forwarding = self.answer["forwarding"]
        if forwarding is None:
            return []
        counts = (
            f"Since the server started ({self._moment(forwarding['counted_since'])}):"
            f" {counted(forwarding['sent_spans'], 'span')} sent, {forwarding['rejected_spans']:,} rejected."
            f" Waiting in the store: {figures.number(forwarding['pending_spans'])}."
        )
        heading = paragraph(one_line(f"Forwarding to {forwarding['destination']}"), "bold")
        return [BLANK, *heading, *paragraph(counts, lead=Styled("  "))]

    def _content_switches(self) -> list[TextLine]:
        switches = self.answer["content_switches"]
        if not switches:
            return []
        lines = [BLANK, *paragraph("A client sent content. None was stored, but it is better not sent:", "yellow")]
        for switch in switches:
            when = f"{parts.local_time(switch['last_seen'], self._zone):%Y-%m-%d %H:%M}"
            lines += paragraph(f"{one_line(switch['name'])}, last seen {when}", lead=Styled("  "))
        return lines


def _explained(counts: Mapping[str, int], words: Mapping[str, str]) -> list[tuple[int, str]]:
    return sorted(((count, words.get(name) or one_line(name)) for name, count in counts.items()), reverse=True)


def _tally(heading: str, entries: Sequence[tuple[int, str]]) -> list[TextLine]:
    lines = [line for count, text in entries if count for line in paragraph(text, lead=Styled(f"{count:>9,}  "))]
    return [BLANK, [Styled(heading, "bold")], *lines] if lines else []


def _leaves(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(child, f"{path}.{key}" if path else str(key))
    else:
        yield path, value
