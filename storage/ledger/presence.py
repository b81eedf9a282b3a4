"""When each session was active in a unit, and which event sequence numbers it used: holes are lost events."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from mapping import keys, record
from storage.ledger.evidence import Seen


class Run(msgspec.Struct, array_like=True, order=True, gc=False):
    """Consecutive sequence numbers."""

    first: int
    last: int
    time: int
    headless: bool  # the numbers below `first` belonged to this session too


class Presence(NamedTuple):
    session: str  # empty when the client sent none
    process: str | None
    first: int
    last: int
    runs: list[Run]


def presences(observations: Sequence[Seen]) -> list[Presence]:
    owners: dict[tuple[str, str | None], list[Seen]] = {}
    opened = set()
    for seen in observations:
        values = seen.record.attributes
        owners.setdefault((values.get(keys.SESSION, ""), values.get(keys.INSTANCE)), []).append(seen)
        if seen.record.type == record.USER_PROMPT and keys.PROMPT_ID in values:
            opened.add(values[keys.PROMPT_ID])
    return [
        Presence(
            session,
            process,
            own[0].record.time,
            max(seen.record.end or seen.record.time for seen in own),
            _runs(own, opened) if session or process else [],
        )
        for (session, process), own in owners.items()
    ]


def _runs(observations: list[Seen], opened_prompts: set[str]) -> list[Run]:
    numbered = [seen.record for seen in observations if keys.SEQUENCE in seen.record.attributes]
    runs: list[Run] = []
    for item in sorted(numbered, key=lambda item: item.attributes[keys.SEQUENCE]):
        number = item.attributes[keys.SEQUENCE]
        if runs and number <= runs[-1].last + 1:
            runs[-1].last = number
        else:
            # `/clear` starts a session mid-sequence, but always with a prompt whose opening event is there.
            headless = item.type != record.USER_PROMPT and item.attributes.get(keys.PROMPT_ID) not in opened_prompts
            runs.append(Run(number, number, item.time, headless))
    return runs


def lost_events(runs_of_one_sequence: Iterable[tuple[Run, str]]) -> Counter[str]:
    """Count the missing numbers by the session in which the sequence went on. It is a lower bound."""
    lost: Counter[str] = Counter()
    reached: Run | None = None
    for run, session in sorted(runs_of_one_sequence):
        if reached is None:
            lost[session] += run.first if run.headless else 0
        # A higher number at an earlier time comes from another process: a session that was cleared into, then resumed.
        elif run.first > reached.last and run.time >= reached.time:
            lost[session] += run.first - reached.last - 1
        if reached is None or run.last > reached.last:
            reached = run
    return lost
