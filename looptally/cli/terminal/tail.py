"""`looptally tail`: prints each loop as it ends."""

import sys
import time
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain

from looptally.cli.terminal import screen, table
from looptally.cli.terminal.output import as_json, write_text
from looptally.display.files import to_csv
from looptally.display.loops import LOOP_FIELDS, loop_columns
from looptally.display.sections import Table
from looptally.display.wording import narrowings
from looptally.readers.loops import many_loops
from looptally.readers.reader import Reader
from looptally.reports import registry as reports
from looptally.text import complain
from mapping.model.errors import UserError
from storage.reports.loops import Loop
from storage.reports.parameters import MAX_LIMIT, ChangesQuery, CursorExpiredError, LoopsQuery, NotFoundError, State

# Older loops change too, as in an import, and are no news.
_WINDOW, _WINDOW_SECONDS = "24h", 24 * 3600
# The client sends its signals apart, each every five seconds, so a cost may follow its turn's end.
_HOLD_SECONDS = 6
_PAUSE_SECONDS = 1
_WAIT_SECONDS = 30


class Endings:
    """Finds the loops that stop, in the feed of changes. A loop that timed out is found again if its end arrives."""

    def __init__(self, reader: Reader, query: LoopsQuery, clock: Callable[[], float] = time.monotonic) -> None:
        self._reader, self._query, self._clock = reader, query, clock
        self._cursor: str | None = None
        # In two generations. What was told a whole window ago cannot come again, so the older one is then dropped.
        self._told: ChainMap[str, State] = ChainMap()
        self._generation_began = clock()
        self._untold: dict[str, Loop] = {}
        self._held_since: dict[str, float] = {}

    def start(self, count: int) -> list[Loop]:
        """Return the last `count` loops that have already stopped, the oldest first."""
        while self._read_page(wait=0):
            pass
        self._tell(list(self._untold.values()))
        stopped = many_loops(self._reader, self._query, count, _has_stopped)["items"] if count else []
        return self._tell(stopped[::-1])

    def look(self) -> list[Loop]:
        self._read_page(wait=1 if self._untold else _WAIT_SECONDS)
        fresh, now = sorted(self._untold.values(), key=lambda loop: loop["last_seen"]), self._clock()
        if now - self._generation_began > _WINDOW_SECONDS:
            self._told, self._generation_began = ChainMap({}, self._told.maps[0]), now
        self._held_since = held = {loop["id"]: self._held_since.get(loop["id"], now) for loop in fresh}
        return self._tell([loop for loop in fresh if _has_final_cost(loop) or now - held[loop["id"]] >= _HOLD_SECONDS])

    def _read_page(self, wait: int) -> bool:
        """Return whether the page was full. The feed of a busy receiver is never empty."""
        query = ChangesQuery(**self._query.given(), since=_WINDOW, limit=MAX_LIMIT, cursor=self._cursor, wait=wait)
        try:
            page = self._reader.ask(reports.CHANGES, query)
        except CursorExpiredError:
            self._cursor = None
            return True
        for id in page["removed"]:
            if id in self._told and (later := self._later_id(id)):
                self._told[later] = self._told[id]
            self._untold.pop(id, None)
        loops = self._untold | {loop["id"]: loop for loop in page["items"]}
        self._untold = {id: loop for id, loop in loops.items() if self._is_news(loop)}
        self._cursor = page["cursor"]
        return len(page["items"]) + len(page["removed"]) == MAX_LIMIT

    def _is_news(self, loop: Loop) -> bool:
        return _has_stopped(loop) and self._told.get(loop["id"]) not in ("ended", loop["state"])

    def _tell(self, loops: list[Loop]) -> list[Loop]:
        for loop in loops:
            self._told[loop["id"]] = loop["state"]
            self._untold.pop(loop["id"], None)
        return loops

    def _later_id(self, id: str) -> str | None:
        """A loop takes another id when a late record joins it to its root."""
        with suppress(NotFoundError):
            return self._reader.ask(reports.LOOP, reports.LOOP.query(id=id, limit=1, realm=self._query.realm))["id"]
        return None


def _has_stopped(loop: Loop) -> bool:
    return loop["state"] != "running"


def _has_final_cost(loop: Loop) -> bool:
    totals = loop["totals"]
    return not totals["gaps"] and totals["cost"]["basis"] == "vendor_reported"


def follow(reader: Reader, query: LoopsQuery, count: int, output: str) -> None:
    endings = Endings(reader, query)
    earlier = endings.start(count)
    with suppress(KeyboardInterrupt):
        only = "".join(f"; {text}" for text in narrowings(query))
        print(f"Following turns as they end ({query.tz}){only}. Ctrl+C stops.", file=sys.stderr)
        batches = chain([earlier], _looks(endings))
        if output == "json":
            for loop in chain.from_iterable(batches):
                write_text(as_json(loop, indent=-1))
        elif output == "csv":
            for number, loops in enumerate(batches):
                write_text(to_csv(Table(LOOP_FIELDS, loops), with_header=number == 0))
        else:
            _write_rows(batches, reader.ask(reports.LOOPS, query)["items"], query)


def _looks(endings: Endings) -> Iterator[list[Loop]]:
    """Look without end. A failure is told once for as long as it lasts."""
    failure = None
    while True:
        try:
            yield endings.look()
            failure = None
        except UserError as error:
            if str(error) != failure:
                complain(f"{error} (still trying)")
            failure = str(error)
        time.sleep(_PAUSE_SECONDS)


def _write_rows(batches: Iterable[list[Loop]], latest: list[Loop], query: LoopsQuery) -> None:
    """The latest loops set the columns. If a later loop needs other columns, the headings are printed again."""
    headings = None
    for loops in filter(None, batches):
        latest = [*latest[-query.limit :], *loops]
        columns = table.fitted(Table(loop_columns(latest, query), latest), screen.width())
        if table.headings(columns) != headings:
            headings = table.headings(columns)
            screen.write(headings)
        screen.write(table.rows(columns)[-len(loops) :])
