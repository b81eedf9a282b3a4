"""What one run leaves for the next of its session: numbers only, in a small file.

Telemetry comes up to five seconds after the line is drawn. So a turn's cost is what the client's own total grew by.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from platformdirs import user_cache_path

from looptally.statusline.client_input import ClientInput
from mapping.claude_code.plan_limits import WINDOW_SECONDS

# Longer than a weekly window, so that an idle terminal's figures are never taken for new ones.
_KEPT_SECONDS = 8 * 24 * 3600
_MOST_TERMINALS = 8
_START_SLACK_SECONDS = 5


class Terminal(NamedTuple):
    """A process that has the session open, with its own total. `prompt` is a digest of the prompt's id."""

    started: float | None = None
    session_usd: float | None = None
    prompt: float | None = None
    five_hour: float | None = None
    seven_day: float | None = None
    turn_usd: float | None = None
    unsent_since: float | None = None  # when the two percentages came, until the receiver has taken them


class Memory(NamedTuple):
    """What the status line knows of one session. None means unknown."""

    midnight: float | None = None
    own_today_usd: float | None = None  # this session's, by the client
    others_today_usd: float | None = None  # the other sessions', as the receiver last said
    cache: float | None = None  # a digest of the model, speed and lifetime that the price is for
    cache_write_usd: float | None = None  # for a million tokens
    terminals: tuple[Terminal, ...] = ()  # the one that drew last comes first

    @property
    def terminal(self) -> Terminal:
        return self.terminals[0] if self.terminals else Terminal()

    def after(self, seen: ClientInput, now: float, midnight: float) -> "Memory":
        """Return the memory with the client's latest figures taken in."""
        memory = self
        if midnight != self.midnight:
            memory = memory._replace(midnight=midnight, own_today_usd=None, others_today_usd=None)
        if seen.session_usd is None:
            return memory
        percents = {limit.name: limit.percent for limit in seen.limits}
        prompt = digest(seen.prompt) if seen.prompt else None
        latest = Terminal(seen.started, seen.session_usd, prompt, percents.get("five_hour"), percents.get("seven_day"))
        before = self._earlier_state_of(latest)
        grown = seen.session_usd - (before.session_usd or 0) if before else 0
        # Before any prompt, a resumed session's total is what it spent earlier.
        if prompt is not None and (before or not seen.session_usd):
            so_far = before.turn_usd if before and before.prompt == prompt else 0
            latest = latest._replace(turn_usd=None if so_far is None else so_far + grown)
            memory = memory._replace(own_today_usd=(memory.own_today_usd or 0) + grown)
        # An idle terminal repeats its old percentages. Only percentages from a new response are sent.
        if before:
            has_changed = any(percents[name] != getattr(before, name) for name in percents.keys() & WINDOW_SECONDS)
            latest = latest._replace(unsent_since=now if grown or has_changed else before.unsent_since)
        elif prompt is not None and seen.session_usd:
            latest = latest._replace(unsent_since=now)
        others = [each for each in self.terminals if each is not before]
        return memory._replace(terminals=(latest, *others)[:_MOST_TERMINALS])

    def with_limits_sent(self) -> "Memory":
        return self._replace(terminals=(self.terminal._replace(unsent_since=None), *self.terminals[1:]))

    def _earlier_state_of(self, latest: Terminal) -> Terminal | None:
        """Guess which process this is. A process's total never falls, and a process never loses its prompt."""

        def growth(earlier: Terminal) -> float:
            return (latest.session_usd or 0) - (earlier.session_usd or 0)

        def likeness(earlier: Terminal) -> tuple[bool, bool, float, bool]:
            is_same_start = abs((earlier.started or 0) - (latest.started or 0)) < _START_SLACK_SECONDS
            return earlier.prompt == latest.prompt, is_same_start, -growth(earlier), earlier.prompt is None

        possible = (each for each in self.terminals if growth(each) >= 0 and (latest.prompt or not each.prompt))
        return max(possible, key=likeness, default=None)


def digest(*parts: object) -> int:
    return crc32(repr(parts).encode())


def load(session: str) -> Memory:
    """A file that is missing or cut short, or that another release wrote with other fields, knows nothing."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        fields = json.loads(_file_of(session).read_bytes())
        return Memory(**fields)._replace(terminals=tuple(Terminal(**each) for each in fields["terminals"]))
    return Memory()


def save(session: str, memory: Memory) -> None:
    """The client kills a run when it starts the next, so the file is replaced in one step."""
    path = _file_of(session)
    draft = path.with_suffix(f".{os.getpid()}")
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        is_new = not path.exists()
        draft.write_text(json.dumps(memory._asdict() | {"terminals": [each._asdict() for each in memory.terminals]}))
        draft.replace(path)
        if is_new:
            for other in path.parent.iterdir():
                if other.stat().st_mtime < path.stat().st_mtime - _KEPT_SECONDS:
                    other.unlink()


def _file_of(session: str) -> Path:
    return user_cache_path("looptally", appauthor=False) / "statusline" / f"{digest(session):08x}.json"
