"""The overview's panel on a plan's limits."""

from typing import NamedTuple

from looptally.display.limits import LimitWords
from looptally.reports import registry as reports
from looptally.web.pages.request import PageRequest
from looptally.web.pages.titles import Titles
from storage.reports.limits import Limits
from storage.reports.parameters import LimitsQuery, Selection

_LISTED = 5


class LimitsPanel(NamedTuple):
    answer: Limits
    words: LimitWords
    titles: Titles


def limits_panel(request: PageRequest) -> LimitsPanel | None:
    """Limits are one account's, so they suit neither a page that is narrowed nor one that adds up several realms."""
    selection = request.query(Selection)
    realms = selection.realm or request.realms
    if selection.dimensions() or selection.session or len(realms) != 1:
        return None
    answer = request.reader.ask(reports.LIMITS, request.query(LimitsQuery, limit=_LISTED))
    turns = [loop for window in answer["windows"] for loop in window["loops"]]
    return LimitsPanel(answer, LimitWords(request.zone), Titles(request, turns))
