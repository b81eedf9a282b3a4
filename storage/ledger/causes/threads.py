"""Which conversation each request of a loop extends: its session's main thread, a subagent's, or none."""

from collections.abc import Sequence
from typing import NamedTuple

from mapping.model.durations import MILLISECOND
from storage.ledger.calls import Call
from storage.ledger.causes.context import Role
from storage.ledger.evidence import TRANSCRIPT
from storage.ledger.links import text_link
from storage.ledger.loops import Work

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
