"""When each session was active in a unit, and which event sequence numbers it used: holes are lost events."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from mapping.model import record
from storage.ledger.evidence import StoredRecord


class Run(msgspec.Struct, array_like=True, gc=False):
    """Consecutive sequence numbers."""

    first: int
    last: int
    start: int  # the time of its first event
    end: int
    headless: bool  # the numbers below `first` belonged to this session too


class Hole(NamedTuple):
    """Events that never came. They were sent between `start` and `end`, before the event with this `number`."""

    number: int
    session: str
    start: int
    end: int
    events: int


class Presence(NamedTuple):
    session: str  # empty when the client sent none
    process: str | None
    first: int
    last: int
    runs: list[Run]


def presences(observations: Sequence[StoredRecord]) -> list[Presence]:
    owners: dict[tuple[str, str | None], list[StoredRecord]] = {}
    for observation in observations:
        owners.setdefault((observation.fields.session or "", observation.fields.process), []).append(observation)
    opened = {each.fields.prompt_id for each in observations if each.record.type == record.USER_PROMPT}
    return [
        Presence(
            session,
            process,
            own[0].record.time,
            max(each.record.end or each.record.time for each in own),
            _runs(own, opened) if session or process else [],
        )
        for (session, process), own in owners.items()
    ]


def _runs(observations: list[StoredRecord], opened_prompts: set[str | None]) -> list[Run]:
    numbered = [(number, each) for each in observations if (number := each.fields.sequence) is not None]
    runs: list[Run] = []
    for number, event in sorted(numbered, key=lambda pair: pair[0]):
        if runs and number <= runs[-1].last + 1:
            runs[-1].last, runs[-1].end = number, event.record.time
        else:
            # `/clear` starts a session mid-sequence, but always with a prompt whose opening event is there.
            # An event with no prompt comes before all requests.
            headless = event.fields.prompt_id is not None and event.fields.prompt_id not in opened_prompts
            runs.append(Run(number, number, event.record.time, event.record.time, headless))
    return runs


def holes(runs_with_sessions: Sequence[tuple[Run, str]]) -> Iterator[Hole]:
    """Yield one for each run of a sequence that continues no other run. Some prove no loss, and have 0 events.

    A resumed session counts from 0 again, so a number can occur once for each process.
    """
    next_numbers = Counter(run.last + 1 for run, _ in runs_with_sessions)
    lower: list[Run] = []  # earlier runs, each with lower numbers than the next
    for run, session in sorted(
        runs_with_sessions, key=lambda pair: (pair[0].start, pair[0].first, pair[0].last, pair[1])
    ):
        while lower and lower[-1].first >= run.first:
            lower.pop()
        if next_numbers[run.first]:
            next_numbers[run.first] -= 1
        elif lower:
            yield Hole(
                run.first, session, min(lower[-1].end, run.start), run.start, max(0, run.first - lower[-1].last - 1)
            )
        elif run.first:
            yield Hole(run.first, session, run.start, run.start, run.first if run.headless else 0)
        lower.append(run)
