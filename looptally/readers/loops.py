"""Asks for loops: one whole, many, or "the last turn", which for Claude is the one before the turn that asks."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from time import monotonic, sleep
from typing import NamedTuple, Self

from looptally.readers.reader import Reader
from looptally.text import warn
from mapping.filter import checks
from mapping.model.errors import UserError
from storage.delivery import DEFAULT_REALM
from storage.ledger.links import id_link, loop_id
from storage.reports.loop_detail import LOOP, LoopDetail
from storage.reports.loops import LOOPS, Loop, Loops, hex_id
from storage.reports.parameters import MAX_LIMIT, LoopLookup, LoopsQuery, NotFoundError

# A reader is opened anew for each try, since opening a store imports new transcripts.
OpenReader = Callable[[], AbstractContextManager[Reader]]

_PAUSE_SECONDS = 0.25


def whole_loop(reader: Reader, id: str, realms: Sequence[str] = ()) -> LoopDetail:
    """Return a loop with its nested lists complete. A server gives the lists in pages."""
    query = LoopLookup(id=id, realm=list(realms), limit=sys.maxsize)
    loop = reader.ask(LOOP, query)
    while loop["next_cursor"]:
        page = reader.ask(LOOP, replace(query, cursor=loop["next_cursor"]))
        for name in ("calls", "tool_calls", "subagents", "spans", "events"):
            loop[name].extend(page[name])  # type: ignore[arg-type]
        loop["next_cursor"] = page["next_cursor"]
    return loop


def many_loops(reader: Reader, query: LoopsQuery, limit: int | None, is_wanted: Callable[[Loop], bool] = bool) -> Loops:
    """Join pages into one answer. With no limit, the answer has every loop."""
    items: list[Loop] = []
    cursor = None
    while True:
        size = MAX_LIMIT if limit is None else min(limit - len(items), MAX_LIMIT)
        page = reader.ask(LOOPS, replace(query, limit=size, cursor=cursor))
        items += filter(is_wanted, page["items"])
        cursor = page["next_cursor"]
        if cursor is None or len(items) == limit:
            return {**page, "items": items}


class Asker(NamedTuple):
    """Who asks for the last turn. An MCP server outlives /clear, so only its tool use is sure to be current."""

    session: str | None = None
    tool_use: str | None = None
    patience_seconds: float = 7.0  # the client sends its events every five seconds

    @classmethod
    def here(cls, tool_use: object = None) -> Self:
        """Claude Code names its session to every program that it starts."""
        return cls(checks.opaque_id(os.environ.get("CLAUDE_CODE_SESSION_ID")), checks.tool_use_id(tool_use))


def asking_turn(open_reader: OpenReader, asker: Asker, realms: Sequence[str] = ()) -> Loop | None:
    """Return the turn in which Claude asks. Once its tool call has arrived, so have all earlier turns."""
    deadline = monotonic() + asker.patience_seconds
    while True:
        with open_reader() as reader:
            if asker.tool_use and (found := _with_tool_use(reader, asker.tool_use, asker.session, realms)):
                return found
            latest = _latest(reader, realms, session=[asker.session]) if asker.session else None
        is_open = latest is not None and latest["state"] == "running" and latest["outcome"] is None
        # With no tool use to look for, a tool call that has no result yet is taken to be the asker's.
        has_open_call = latest is not None and latest["totals"]["tools"]["unknown"] > 0
        is_decided = not asker.tool_use and (not is_open or has_open_call)
        if is_decided or monotonic() >= deadline:
            return latest if is_open else None
        sleep(_PAUSE_SECONDS)


def last_turn(open_reader: OpenReader, asker: Asker, realms: Sequence[str] = ()) -> Loop:
    """Return the latest turn that did work: of the asker's session, if that has one before the asking turn."""
    asking = asking_turn(open_reader, asker, realms)
    session, until = (asking["session_id"], asking["first_seen"]) if asking else (asker.session, None)
    with open_reader() as reader:
        own = _latest(reader, realms, session=[session], until=until) if session else None
        found = own or _latest(reader, realms, until=until)
    if found is None:
        earlier = " before this one" if asking else ""
        raise UserError(f"no turn{earlier} has made a request yet; `looptally status` says what has arrived")
    if session and not own:
        warn("this session has no earlier turn in the store, so this is another session's")
    if asker.tool_use and not asking:
        warn("the turn in which you ask has not arrived, so others may be missing; see `looptally doctor`")
    return found


def _latest(
    reader: Reader, realms: Sequence[str], session: Sequence[str] = (), until: str | None = None
) -> Loop | None:
    query = LoopsQuery(realm=list(realms), session=list(session), until=until, limit=1, worked=True)
    return next(iter(reader.ask(LOOPS, query)["items"]), None)


def _with_tool_use(reader: Reader, tool_use: str, session: str | None, realms: Sequence[str]) -> Loop | None:
    """Any of a loop's links serves as its id, and the default realm's ids resolve in every realm."""
    id = hex_id(loop_id(DEFAULT_REALM, id_link(tool_use, session)))
    with suppress(NotFoundError):
        return reader.ask(LOOP, LoopLookup(id=id, realm=list(realms), limit=1))
    return None
