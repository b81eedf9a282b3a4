"""One request for a page: the filters in its address, the viewer's zone, and the way to a response."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qs, urlencode
from zoneinfo import ZoneInfo

from starlette.requests import Request
from starlette.responses import HTMLResponse

from looptally.claude_code.catalog import read_titles
from looptally.display.clock import Clock
from looptally.display.sections import PageLink
from looptally.display.wording import command_name, telling_length
from looptally.readers.reader import LocalReader
from looptally.reports import registry as reports
from looptally.web import cookie
from looptally.web.pages.templating import TEMPLATES
from looptally.web.queries import parse_address
from looptally.web.state import reader_for, state_of
from receiver.access import Grant
from storage.reports.loops import Loop
from storage.reports.parameters import ParameterError, Selection, UsageQuery, zone_named
from storage.reports.report import A, Q, Report
from storage.reports.time_ranges import ALL_TIME, RECENT

Choice = TypeVar("Choice")

SELECTION = tuple(Selection.parameters())
_NARROWING_NOTHING = ("tz", "sort", "group_by", "chart", "idle")
_ZONE_COOKIE = "looptally_tz"
_LONGEST_TITLE = 80


class LeftOut(NamedTuple):
    value: str
    problem: str


class PageRequest:
    def __init__(self, http: Request) -> None:
        self.http, self.state = http, state_of(http)
        self.revision: str | None = None
        # A form also sends the fields that were left empty, and `parse_qs` drops those.
        self.given = parse_qs(str(http.query_params))
        self.is_file = http.url.path.endswith(".csv")  # a file cannot say which filters it went without
        self.accepted: tuple[str, ...] = ()
        self.aside: dict[str, list[str]] = {}
        self.left_out: dict[str, LeftOut] = {}

    @cached_property
    def reader(self) -> LocalReader:
        return reader_for(self.http, waits_once=True)

    @cached_property
    def zone(self) -> ZoneInfo:
        """The zone in the address, or else the browser's zone, which the script leaves in a cookie."""
        with suppress(ParameterError):
            return zone_named(self.value("tz") or self.http.cookies.get(_ZONE_COOKIE, "UTC"))
        return zone_named("UTC")

    @cached_property
    def clock(self) -> Clock:
        return Clock(self.zone)

    @property
    def origin(self) -> str:
        """As the browser sees it, also behind a proxy that ends TLS."""
        scheme = "https" if self.http.headers.get("x-forwarded-proto") == "https" else self.http.url.scheme
        return f"{scheme}://{self.http.url.netloc}"

    @cached_property
    def signed_in(self) -> Grant | None:
        return cookie.signed_in(self.http, self.state.receiver.access)

    @cached_property
    def realms(self) -> list[str]:
        """The realms that the reader may see."""
        return self.reader.realms()

    @property
    def is_narrowed(self) -> bool:
        return any(name not in _NARROWING_NOTHING and values != [ALL_TIME] for name, values in self.given.items())

    def expect_changes(self) -> None:
        """Have the browser always fetch a page that changes without the ledger."""
        self.revision = "none"

    def value(self, name: str) -> str | None:
        return self.given[name][-1] if name in self.given else None

    def choice(self, name: str, choices: Mapping[str, Choice]) -> Choice:
        """Return the choice that a parameter names. The empty name is the default."""
        if (value := self.value(name) or "") not in choices:
            raise ParameterError(name, f"must be one of {', '.join(filter(None, choices))}")
        return choices[value]

    def accept(self, *names: str) -> None:
        """Set any other filter aside for the navigation. Refuse the rest: a misspelt one would mislead in silence."""
        self.accepted = (*names, "tz")
        for name in [name for name in self.given if name not in self.accepted]:
            if name not in SELECTION or self.is_file:
                raise ParameterError(name[:64], "is not a parameter here")
            self.aside[name] = self.given.pop(name)

    def default_to_recent(self) -> None:
        """A store whose work is older than the usual range would greet its owner with dashes."""
        if not self.value("since"):
            is_open = not self.value("until") and not self.value("session")
            is_recent = is_open and self.reader.ask(reports.USAGE, UsageQuery(since=RECENT))["totals"]["requests"]
            self.given["since"] = [RECENT if is_recent else ALL_TIME]

    def query(self, kind: type[Q], /, **fixed: Any) -> Q:
        """Make a query from those parameters of the address that its kind has. `fixed` overrides the address."""
        given = {"tz": [self.zone.key]} | self.given
        return parse_address(kind, {name: given[name] for name in kind.parameters() if name in given}, **fixed)

    def ask(self, report: Report[Any, A], **fixed: Any) -> A:
        return self.reader.ask(report, self.query(report.query, **fixed))

    def here(self, **changes: str | None) -> str:
        """The address of this page with other parameters. The list starts at its top, unless `cursor` is given."""
        return address(self.http.url.path, self.aside | self.given | {"cursor": None} | changes)

    def to(self, path: str, **changes: str | Iterable[str] | None) -> str:
        """Another page, with this page's range and filters. Two pages would start on the last week without a range."""
        selection = {name: self.given[name] for name in SELECTION if name in self.given}
        return address(path, ({"since": ALL_TIME} if path in ("/", "/why") else {}) | selection | changes)

    def follow(self, link: PageLink) -> str:
        if link.id:
            return self.to_one(link.page, link.id, link.realm, **link.filters)
        return self.to(f"/{link.page}", **link.filters)

    def to_one(self, kind: str, id: str, realm: str | None = None, **row: str | Iterable[str] | None) -> str:
        """The page of a loop or a session. Stored ids need no quoting. A session's id may be in several realms."""
        is_ambiguous = realm and kind == "sessions" and len(self.realms) > 1
        return self.to(f"/{kind}/{id}", **self.aside | ({"realm": realm} if is_ambiguous else {}) | row)

    def render(self, template: str, status_code: int | None = None, /, **values: object) -> HTMLResponse:
        page = TEMPLATES.get_template(template).render(values, request=self, clock=self.clock)
        return HTMLResponse(page, status_code or (422 if self.left_out else 200))

    def problem(self, status_code: int, heading: str, explanation: str) -> HTMLResponse:
        if status_code == 422:
            self.given = {}  # else every link would repeat the error
        return self.render("problem.html", status_code, heading=heading, explanation=explanation)


def address(path: str, parameters: Mapping[str, str | Iterable[str] | None]) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value}, doseq=True, safe=":,")
    return f"{path}?{query}" if query else path


class Titles:
    """Names the sessions and loops of one page. Titles and prompts are read only if the server has --titles."""

    def __init__(self, request: PageRequest, loops: Iterable[Loop] = (), sessions: Iterable[str] = ()) -> None:
        wanted = {*sessions, *(loop["session_id"] for loop in loops if loop["session_id"])}
        folder = request.state.titles_folder
        self._texts = read_titles(folder, wanted) if folder and wanted else {}
        self._id_length = telling_length(wanted)
        self._titled = Counter(map(self._title, wanted))
        self._clock = request.clock

    def of_session(self, id: str) -> str:
        """Its title, with as much of its id as is needed to tell the sessions apart."""
        if not (title := self._title(id)):
            return f"Session {id[: self._id_length]}"
        return title if self._titled[title] == 1 else f"{title} ({id[: self._id_length]})"

    def _title(self, id: str) -> str:
        title = (self._texts[id].title if id in self._texts else None) or ""
        return f"{title[:_LONGEST_TITLE]}…" if len(title) > _LONGEST_TITLE else title

    def of_loop(self, loop: Loop) -> str:
        """A loop with no prompt is named by its time, since its id changes as its sources arrive."""
        kind = "Command" if loop["kind"] == "command" else "Turn"
        return self._own_name(loop) or f"{kind} at {self._clock.time_of_day(loop['first_seen'])}"

    def when(self, loop: Loop) -> str:
        """What the name leaves unsaid of its time."""
        return (self._clock.minute if self._own_name(loop) else self._clock.day)(loop["first_seen"])

    def _own_name(self, loop: Loop) -> str | None:
        text, command = self._texts.get(loop["session_id"] or ""), command_name(loop) or ""
        prompt = text.prompts.get(loop["prompt_line_id"] or "") if text else None
        return prompt or (command if command.startswith("/") else None)
