"""Cuts the requests that were counted together into segments, which can each be split by cause.

A thread is the requests that share one context: those of a session's main conversation, or those of one subagent.
A segment is the requests of one thread that lie in one loop and one quarter hour, and have the same dimensions.
To replay a segment is to split its costs by cause. That needs only the state of the thread before the segment, so a
late record never needs other turns' records.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Final, Generic, NamedTuple

import msgspec

from mapping.filter.checks import MAX_TIME
from mapping.model import record
from mapping.model.durations import MILLISECOND, QUARTER_HOUR
from storage.causes.context import CauseKey, Costs, CostSplit, Role, ThreadState, ThreadStep, step_of
from storage.causes.indicators import Indicator, Indicators, indicators_of_calls, indicators_of_tools
from storage.causes.replay import savings
from storage.ledger.calls import Call
from storage.ledger.counts import Amount, Key
from storage.ledger.evidence import TRANSCRIPT, StoredRecord
from storage.ledger.fold import Ledger
from storage.ledger.intervals import TimeRange, grouped
from storage.ledger.links import text_link
from storage.ledger.loops import Place, Work
from storage.ledger.turns import hook_runs

NO_THREAD: Final = 0  # the thread of a segment that has only fixed amounts
_ALL_TIME = TimeRange(0, MAX_TIME + 1)
_OPEN_CHAINS = 32  # how many of the latest chains a request may continue
_CLOCK_SLACK = 5 * MILLISECOND


class TimedAmount(msgspec.Struct, Generic[Key], array_like=True, gc=False):
    time: int
    key: Key
    amount: Amount


class Carry(NamedTuple):
    """What one token that is already in the context costs over some requests, and the share of it that remains."""

    nanodollars: float = 0
    kept: float = 1

    def then(self, later: "Carry") -> "Carry":
        return Carry(self.nanodollars + self.kept * later.nanodollars, self.kept * later.kept)


class Replay(NamedTuple):
    causes: Costs
    indicators: Indicators
    carry: Carry


class Segment(msgspec.Struct, array_like=True):
    role: Role = "main"
    project: str = ""
    follows: int | None = None  # the key of the segment that this one continues, if a transcript names it
    steps: list[ThreadStep] = []
    # These amounts do not depend on the state of the thread.
    fixed_costs: list[TimedAmount[CauseKey]] = []
    fixed_indicators: list[TimedAmount[Indicator]] = []

    def splits(self, state: ThreadState) -> Iterator[tuple[ThreadStep, CostSplit]]:
        """Advance the state, and yield each request with its cost by cause."""
        for step in self.steps:
            if step.size:
                yield step, state.advance(step, self.role)
            else:
                state.may_be_compacted = True

    def replay(self, state: ThreadState, within: TimeRange = _ALL_TIME) -> Replay:
        """Advance the state through the whole segment, and add up what lies within the interval."""
        causes, indicators, carry = Costs(), Indicators(), Carry()
        for step, split in self.splits(state):
            carry = carry.then(Carry(split.per_token, split.kept))
            saved = savings(state, step, split, self.role, self.project)
            if within.start <= step.time < within.end:
                causes.add_split(split, is_rough=state.is_rough)
                indicators.add_step(step, split, self.role)
                indicators.add(saved)
        causes.add(_amounts_within(self.fixed_costs, within))
        indicators.add(_amounts_within(self.fixed_indicators, within))
        return Replay(causes, indicators, carry)


def _amounts_within(amounts: list[TimedAmount[Key]], within: TimeRange) -> list[tuple[Key, Amount]]:
    return [(each.key, each.amount) for each in amounts if within.start <= each.time < within.end]


class ThreadIdentity(NamedTuple):
    id: int
    role: Role


def thread_of(session: str, agent: str | None = None) -> ThreadIdentity:
    name = f"thread {session} {agent}" if agent else f"thread {session}"
    return ThreadIdentity(text_link(name), "subagent" if agent else "main")


def _threads_of(work: Work, loop_session: str) -> dict[Call, ThreadIdentity]:
    """Side requests, such as making a title, belong to no thread. `loop_session` stands in for a missing session."""
    threads: dict[Call, ThreadIdentity] = {}
    unnamed: dict[str | None, list[Call]] = {}
    for call in work.calls:
        fields, source = call.fields, call.fields.query_source
        is_of_subagent = (source or "").startswith("agent.")
        may_be_in_a_thread = call.is_main or is_of_subagent or source is None
        if not may_be_in_a_thread or not fields.input or fields.part_of:
            continue
        is_known_as_main = call.is_main and (source or TRANSCRIPT in call.sources)
        if fields.agent_id or is_known_as_main:
            threads[call] = thread_of(fields.session or loop_session, fields.agent_id)
        elif work.link is not None or is_of_subagent:
            unnamed.setdefault(source, []).append(call)
    has_main = any(thread.role == "main" for thread in threads.values())
    for source, calls in unnamed.items():
        chains = _chains(calls)
        main = None if source or has_main else _main_chain(chains, work)
        for chain in chains:
            # A lone request of no stated purpose is taken for a side request.
            if chain is main or source or len(chain) > 1:
                agent = None if chain is main else f"from {chain[0].id}"
                threads.update(dict.fromkeys(chain, thread_of(chain[0].fields.session or loop_session, agent)))
    return threads


def _chains(calls: Sequence[Call]) -> list[list[Call]]:
    """Guess the conversations among requests that name no subagent, as in log events and with old clients."""
    chains: list[list[Call]] = []
    for call in calls:
        fitting = [chain for chain in chains[-_OPEN_CHAINS:] if _may_continue(chain[-1], call)]
        if fitting:
            max(fitting, key=lambda chain: (_reads_cache_of(chain[-1], call), chain[-1].fields.input)).append(call)
        else:
            chains.append([call])
    return chains


def _may_continue(earlier: Call, call: Call) -> bool:
    interval = call.interval
    return (
        earlier.model == call.model
        and earlier.fields.stop_reason != "end_turn"
        and earlier.time <= (interval.start if interval else call.time) + _CLOCK_SLACK
        and (earlier.fields.input or 0) <= (call.fields.input or 0)
    )


def _reads_cache_of(earlier: Call, call: Call) -> bool:
    return call.fields.cache_read == (earlier.fields.cache_read or 0) + (earlier.fields.cache_write or 0)


def _main_chain(chains: list[list[Call]], work: Work) -> list[Call]:
    """The main conversation begins before any tool has run, and has more context than a side request."""
    first_tool = min((tool.time for tool in work.tools), default=None)
    early = [chain for chain in chains if first_tool is None or chain[0].time <= first_tool]
    return max(early or chains[:1], key=lambda chain: chain[0].fields.input or 0)


@dataclass
class PlacedSegment:
    """A segment, with the columns by which the store finds it."""

    thread: int
    start: int
    place: Place
    loop: int | None
    segment: Segment
    key: int | None = None  # the hash of its last response in a transcript, by which a fork names the segment


def fixed_costs_of(call: Call, *, is_in_a_thread: bool) -> Iterator[tuple[CauseKey, Amount]]:
    """Yield what a call paid apart from any context."""
    source = call.fields.query_source or "unknown"
    if is_in_a_thread:
        if call.fee:
            yield CauseKey("unattributed"), Amount(1, call.fee)
    elif call.cost is not None:
        is_side = call.fields.input and not source.startswith("agent.")
        yield CauseKey("side_requests", source) if is_side else CauseKey("unattributed"), Amount(1, call.cost)


class _SegmentCutter:
    def __init__(self, work: Work) -> None:
        self._work, self._own_place = work, work.place
        self._session = self._own_place.session or f"loop {work.link}"
        self._segments: list[PlacedSegment] = []
        self._latest: dict[int, PlacedSegment] = {}  # of each thread
        self._first_segments: dict[tuple[int, Place], PlacedSegment] = {}  # of each slot

    def cut(self) -> list[PlacedSegment]:
        work = self._work
        threads = _threads_of(work, self._session)
        steps = [*self._requests(threads), *self._compactions()]
        for step, thread, call in sorted(steps, key=lambda each: each[0].time):
            self._add_step(step, thread, call)
        for call in work.calls:
            for cause, amount in fixed_costs_of(call, is_in_a_thread=call in threads):
                self._segment_at(call.time, work.places[call]).fixed_costs.append(TimedAmount(call.time, cause, amount))
        for shown_by, indicator, amount in (*indicators_of_calls(work), *indicators_of_tools(work)):
            segment = self._segment_at(shown_by.time, work.places[shown_by])
            segment.fixed_indicators.append(TimedAmount(shown_by.time, indicator, amount))
        for event, interval, has_failed in hook_runs(work.members):
            for kind in ("hook", "failed_hook") if has_failed else ("hook",):
                run = TimedAmount(interval.end, Indicator(kind, event), Amount(1, ms=interval.ms))
                self._segment_at(interval.end, self._own_place).fixed_indicators.append(run)
        return self._segments

    def _requests(self, threads: Mapping[Call, ThreadIdentity]) -> Iterator[tuple[ThreadStep, ThreadIdentity, Call]]:
        work = self._work
        asked_for = grouped((tool for tool in work.tools if tool.parts), lambda tool: tool.asked_by)
        # The prompt enters with the first main request. A size of 1 stands for a prompt of unknown size.
        live_sizes = (each.fields.prompt_length for each in work.members if each.source != TRANSCRIPT)
        prompt_size = 0 if work.link is None else next(filter(None, live_sizes), 1)
        surface = dict(work.context).get("surface")
        for call in work.calls:
            if thread := threads.get(call):
                is_main = thread.role == "main"
                yield step_of(call, prompt_size if is_main else 0, asked_for[call], surface), thread, call
                prompt_size = 0 if is_main else prompt_size

    def _compactions(self) -> Iterator[tuple[ThreadStep, ThreadIdentity, None]]:
        """A transcript marks the request after a compaction. Telemetry has only the compaction itself."""
        events = [each for each in self._work.members if each.record.type == record.COMPACTION and not each.conflicted]
        calls = [each for each in self._work.calls if each.fields.query_source == "compact" and not each.fields.part_of]
        compactions: list[StoredRecord | Call] = [*events, *calls]
        for compaction in compactions:
            time, fields = compaction.time, compaction.fields
            if fields.outcome in ("success", None):
                yield ThreadStep(time), thread_of(fields.session or self._session, fields.agent_id), None

    def _add_step(self, step: ThreadStep, thread: ThreadIdentity, call: Call | None) -> None:
        placed = self._latest.get(thread.id)
        place = self._work.places[call] if call else placed.place if placed else self._own_place
        follows = text_link(call.fields.follows) if call and call.fields.follows else None
        if follows or placed is None or _slot(placed.start, placed.place) != _slot(step.time, place):
            segment = Segment(thread.role, dict(place.dimensions).get("project", ""), follows)
            placed = self._latest[thread.id] = self._new_segment(thread.id, step.time, place, segment)
        placed.segment.steps.append(step)
        if call and TRANSCRIPT in call.sources:
            placed.key = text_link(call.observations[-1].fields.record_id or "")

    def _segment_at(self, time: int, place: Place) -> Segment:
        """Return the segment that holds, for this time and place, the amounts that depend on no context."""
        placed = self._first_segments.get(_slot(time, place)) or self._new_segment(NO_THREAD, time, place, Segment())
        return placed.segment

    def _new_segment(self, thread: int, time: int, place: Place, segment: Segment) -> PlacedSegment:
        self._segments.append(placed := PlacedSegment(thread, time, place, self._work.link, segment))
        self._first_segments.setdefault(_slot(time, place), placed)
        return placed


def _slot(time: int, place: Place) -> tuple[int, Place]:
    """A segment lies in one quarter hour and one place."""
    return time // QUARTER_HOUR, place


def cut_segments(ledger: Ledger) -> list[PlacedSegment]:
    return [segment for work in ledger.work for segment in _SegmentCutter(work).cut()]
