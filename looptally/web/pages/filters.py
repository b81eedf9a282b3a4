"""What the filter bar offers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from looptally.display.wording import grouping, name_of
from looptally.reports import registry as reports
from looptally.web.pages.request import PageRequest
from storage.reports.parameters import UsageQuery
from storage.reports.time_ranges import ALL_TIME, RECENT, normalised


class Preset(NamedTuple):
    name: str
    since: str
    until: str | None = None


_PRESETS = (
    Preset("Today", "today"),
    Preset("7 days", RECENT),
    Preset("30 days", "last-30-days"),
    Preset("Last month", "last-month", "month"),
    Preset("All", ALL_TIME),
)
_OFFERED = ("realm", "project", "model")


class Menu(NamedTuple):
    name: str
    label: str
    options: Mapping[str, str]  # the first is what holds when nothing is chosen


class FilterBar:
    """A parameter with no menu, or with several values, shows as a chip that can be removed."""

    def __init__(self, request: PageRequest, *menus: Menu, own: tuple[str, ...] = ()) -> None:
        """`own` names the parameters for which the page has controls of its own."""
        self.presets = _PRESETS
        self.since, until = (normalised(request.value(end) or ALL_TIME) for end in ("since", "until"))
        self.chosen = {(each.since, each.until or ALL_TIME): each for each in _PRESETS}.get((self.since, until))
        self.stored = _stored_values(request)
        self.menus = []
        for menu in (*(_menu_of(name, values) for name, values in self.stored.items() if len(values) > 1), *menus):
            chosen = request.given.get(menu.name, [])
            if menu.name in request.accepted and len(chosen) < 2 and set(chosen) <= menu.options.keys():
                self.menus.append(menu)
        self.controlled = [*(menu.name for menu in self.menus), *own, "since", "until", "cursor"]
        others = {name: values for name, values in request.given.items() if name not in (*self.controlled, "tz")}
        self.chips = {name: _chip(name, values) for name, values in others.items()}


def _stored_values(request: PageRequest) -> dict[str, list[str]]:
    """List the values of all time, the most used first, so that menus and colours do not change with the range."""
    requests = {name: Counter[str]() for name in _OFFERED}
    for group in request.reader.ask(reports.USAGE, UsageQuery(group_by=list(_OFFERED)))["groups"]:
        for name, value in group["key"].items():
            if value:
                requests[name][value] += group["totals"]["requests"]
    return {name: [value for value, _ in counts.most_common()] for name, counts in requests.items()}


def _menu_of(name: str, values: Sequence[str]) -> Menu:
    return Menu(name, name.capitalize(), {"": f"All {name}s"} | {each: name_of(name, each) for each in sorted(values)})


def _chip(name: str, values: Sequence[str]) -> str:
    if name == "by_step" and values == ["true"]:
        return "One step matches all of these"
    return f"{grouping(name).replace('_', ' ')}: {', '.join(name_of(name, value) for value in values)}"
