"""Cuts the work of one loop into segments."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

from mapping.model import record
from mapping.model.durations import MILLISECOND, SECOND
from storage.causes.breakdown import Amount, Topic
from storage.causes.context import Role, Step, step_of
from storage.causes.indicators import signs_of_calls, signs_of_tools
from storage.causes.segments import Entry, Segment
from storage.ledger.calls import Call
from storage.ledger.evidence import TRANSCRIPT, StoredRecord
from storage.ledger.fold import Ledger, Place
from storage.ledger.links import text_link
from storage.ledger.loops import Work
from storage.ledger.tool_calls import ToolCall
from storage.ledger.turns import HookRun

_OPEN_CHAINS = 32
_CLOCK_SLACK = 5 * MILLISECOND


class Thread(NamedTuple):
    id: int
    role: Role


def main_thread(session: str) -> Thread:
    return Thread(text_link(f"thread {session}"), "main")


def thread_of(session: str, agent: str | None) -> Thread:
    return Thread(text_link(f"thread {session} {agent}"), "subagent") if agent else main_thread(session)


def threads_of(work: Work, loop_session: str) -> dict[Call, Thread]:
    """Side requests are left out. Without a session, `loop_session` is any name that is the loop's alone."""
    threads: dict[Call, Thread] = {}
    unnamed: dict[str | None, list[Call]] = {}
    for call in work.calls:
        fields, source = call.fields, call.fields.query_source
        is_subagents = (source or "").startswith("agent")
        if not fields.input or fields.part_of or not (call.is_main or is_subagents or source is None):
            continue
        if fields.agent_id or (call.is_main and (source or TRANSCRIPT in call.sources)):
            threads[call] = thread_of(fields.session or loop_session, fields.agent_id)
        elif work.group or is_subagents:
            unnamed.setdefault(source, []).append(call)
    has_main = any(thread.role == "main" for thread in threads.values())
    for source, calls in unnamed.items():
        chains = _chains(calls)
        main = None if source or has_main else _main_chain(chains, work)
        for chain in chains:
            if chain is main or source or len(chain) > 1:
                agent = None if chain is main else f"from {chain[0].id}"
                threads.update(dict.fromkeys(chain, thread_of(chain[0].fields.session or loop_session, agent)))
    return threads


def _chains(calls: Sequence[Call]) -> list[list[Call]]:
    """Events and old clients name no subagent. There, a request continues the one whose context it has."""
    chains: list[list[Call]] = []
    for call in calls:
        fitting = [chain for chain in chains[-_OPEN_CHAINS:] if _may_continue(chain[-1], call)]
        if not fitting:
            chains.append([call])
        else:
            max(fitting, key=lambda chain: (_reads_cache_of(chain[-1], call), chain[-1].fields.input)).append(call)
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
    """It begins before any tool has run, and has more context than a side request."""
    first_tool = min((tool.time for tool in work.tools), default=None)
    early = [chain for chain in chains if first_tool is None or chain[0].time <= first_tool]
    return max(early or chains[:1], key=lambda chain: chain[0].fields.input or 0)


NO_THREAD: Final = 0
QUARTER_HOUR: Final = 900 * SECOND


@dataclass
class Cut:
    thread: int
    start: int
    place: Place
    loop: int | None
    segment: Segment
    key: int | None = None  # of its last response that a transcript has


def own_causes(call: Call, *, is_in_a_thread: bool) -> Iterator[tuple[str, int]]:
    """Yield what a call paid apart from any context."""
    source = call.fields.query_source or "unknown"
    if is_in_a_thread:
        yield from [("unattributed", call.fee)] if call.fee else []
    elif call.cost is not None:
        is_side = call.fields.input and not source.startswith("agent")
        yield f"side_requests {source}" if is_side else "unattributed", call.cost


class Cutter:
    def __init__(self, work: Work, places: Mapping[Call | ToolCall, Place], of_loop: Place) -> None:
        self._work, self._places, self._of_loop = work, places, of_loop
        self._loop = work.group.link if work.group else None
        self._session = of_loop.session or f"loop {self._loop}"
        self._cuts: list[Cut] = []
        self._latest: dict[int, Cut] = {}  # of each thread
        self._hosts: dict[tuple[Place, int], Cut] = {}  # where the entries of a place and a quarter hour go

    def cut(self, members: Sequence[StoredRecord], hooks: Sequence[HookRun]) -> list[Cut]:
        work = self._work
        threads = threads_of(work, self._session)
        steps = [*self._requests(threads, members), *self._compactions(members)]
        for step, thread, call in sorted(steps, key=lambda each: each[0].time):
            self._add_step(step, thread, call)
        for call in work.calls:
            for name, paid in own_causes(call, is_in_a_thread=call in threads):
                self._add_entry(call.time, self._places[call], "causes", name, Amount(1, paid))
        tools = [tool for tool in work.tools if not tool.is_lost]
        for shown_by, name, amount in (*signs_of_calls(work.calls, members), *signs_of_tools(tools)):
            self._add_entry(shown_by.time, self._places[shown_by], "signs", name, amount)
        for event, interval in hooks:
            self._add_entry(interval.end, self._of_loop, "signs", f"hook {event}", Amount(1, ms=interval.ms))
        return self._cuts

    def _requests(
        self, threads: Mapping[Call, Thread], members: Sequence[StoredRecord]
    ) -> Iterator[tuple[Step, Thread, Call]]:
        asked_for: dict[Call | None, list[ToolCall]] = {}
        for tool in self._work.tools:
            if tool.parts:
                asked_for.setdefault(tool.asked_by, []).append(tool)
        live_sizes = (each.fields.prompt_length for each in members if each.source != TRANSCRIPT)
        prompt_size = next(filter(None, live_sizes), 1) if self._loop is not None else 0
        for call in self._work.calls:
            if thread := threads.get(call):
                is_main = thread.role == "main"
                yield step_of(call, prompt_size if is_main else 0, asked_for.get(call, [])), thread, call
                prompt_size = 0 if is_main else prompt_size

    def _compactions(self, members: Sequence[StoredRecord]) -> Iterator[tuple[Step, Thread, None]]:
        """A transcript marks the request after a compaction. Telemetry has only the compaction itself."""
        events = [each for each in members if each.record.type == record.COMPACTION and not each.conflicted]
        calls = [each for each in self._work.calls if each.fields.query_source == "compact" and not each.fields.part_of]
        for time, fields in [(each.time, each.fields) for each in events] + [
            (each.time, each.fields) for each in calls
        ]:
            if fields.outcome in ("success", None):
                yield Step(time), thread_of(fields.session or self._session, fields.agent_id), None

    def _add_step(self, step: Step, thread: Thread, call: Call | None) -> None:
        cut = self._latest.get(thread.id)
        place = self._places[call] if call else cut.place if cut else self._of_loop
        follows = text_link(call.fields.follows) if call and call.fields.follows else None
        if follows or cut is None or (cut.place, _quarter(cut.start)) != (place, _quarter(step.time)):
            segment = Segment(thread.role, dict(place.dimensions).get("project", ""), follows)
            cut = self._latest[thread.id] = self._new_cut(thread.id, step.time, place, segment)
        cut.segment.steps.append(step)
        if call and TRANSCRIPT in call.sources:
            cut.key = text_link(call.observations[-1].fields.record_id or "")

    def _add_entry(self, time: int, place: Place, topic: Topic, name: str, amount: Amount) -> None:
        cut = self._hosts.get((place, _quarter(time))) or self._new_cut(NO_THREAD, time, place, Segment())
        cut.segment.entries.append(Entry(time, topic, name, amount))

    def _new_cut(self, thread: int, time: int, place: Place, segment: Segment) -> Cut:
        self._cuts.append(cut := Cut(thread, time, place, self._loop, segment))
        self._hosts.setdefault((place, _quarter(time)), cut)
        return cut


def _quarter(time: int) -> int:
    return time // QUARTER_HOUR


def cut_segments(ledger: Ledger) -> list[Cut]:
    return [
        cut
        for each in ledger.placed_work
        for cut in Cutter(each.work, each.places, each.place).cut(each.members, each.hooks)
    ]
