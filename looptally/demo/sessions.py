"""Plays plots out over two weeks of working hours: requests with tokens and a growing cache, and tool calls."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import cycle
from random import Random
from typing import Literal, NamedTuple
from uuid import UUID

from looptally.demo.plots import (
    CHORES,
    COMMIT,
    SHOWPIECE,
    TOPICS,
    PlannedRequest,
    PlannedToolCall,
    Plot,
    Topic,
    marathon,
    random_plot,
)

OPUS, SONNET, HAIKU = "claude-opus-4-6", "claude-sonnet-4-6", "claude-haiku-4-5"
_DOLLARS_A_MILLION = {OPUS: 5, SONNET: 3, HAIKU: 1}
_CACHE_SECONDS = 300
_USUAL_START_TOKENS = 19_000
_SUMMARY_TOKENS = 3500
_SHARED_PREFIX_TOKENS = 11_000

Sources = Literal["live", "events", "history", "both"]
_DAYS = 14
_OLD_VERSION, _NEW_VERSION = "2.1.351", "2.1.358"
_START_HOURS = (9, 11, 14, 16)
_LATEST_SESSION_SECONDS = 3600
# By the session's place in the calendar, counted from the newest.
_OTHER_SOURCES: dict[int, Sources] = {2: "both", 7: "events", 8: "both", 19: "history", 23: "events"}


class DemoTokens(NamedTuple):
    uncached: int
    cache_read: int
    cache_write: int
    output: int


@dataclass
class DemoThread:
    """The main conversation or a subagent's."""

    model: str
    source: str
    agent_id: str | None = None
    context: int = _USUAL_START_TOKENS
    cached: int = 0
    last_request: float = 0


@dataclass
class DemoToolCall:
    use: PlannedToolCall
    id: str
    start: float
    decided: float
    end: float
    requests: list["DemoRequest"] = field(default_factory=list)  # of the subagent that it launched


@dataclass
class DemoRequest:
    thread: DemoThread
    id: str
    attempts: list[float]  # when each began
    end: float
    tokens: DemoTokens | None  # a failed request has none
    tools: list[DemoToolCall] = field(default_factory=list)

    @property
    def cost(self) -> float | None:
        if not (used := self.tokens):
            return None
        weighted = used.uncached + 0.1 * used.cache_read + 1.25 * used.cache_write + 5 * used.output
        return round(weighted * _DOLLARS_A_MILLION[self.thread.model] / 1e6, 6)


@dataclass
class DemoTurn:
    plot: Plot
    line_id: str
    prompt_id: str
    start: float
    end: float
    requests: list[DemoRequest]
    hook_seconds: float = 0  # at its end


class Project(NamedTuple):
    """How a project has set the client up."""

    start_tokens: int = _USUAL_START_TOKENS
    stop_hook_seconds: float = 0


_PLAIN = Project()


def with_subagents(requests: list[DemoRequest]) -> Iterator[DemoRequest]:
    for request in requests:
        yield request
        for tool in request.tools:
            yield from with_subagents(tool.requests)


class DemoSession:
    """Times are Unix seconds."""

    def __init__(
        self, rng: Random, topic: Topic, model: str, version: str, sources: Sources = "live", project: Project = _PLAIN
    ) -> None:
        self.rng, self.topic, self.version, self.sources, self._project = rng, topic, version, sources, project
        self.id = self.new_id()
        self.turns: list[DemoTurn] = []
        self.events_sent = 0
        self._thread = DemoThread(model, "repl_main_thread", context=project.start_tokens + rng.randint(0, 900))

    def new_id(self) -> str:
        return str(UUID(int=self.rng.getrandbits(128), version=4))

    def play(self, plot: Plot, start: float) -> DemoTurn:
        thread, is_compaction = self._thread, plot.command == "compact"
        if plot.model:
            thread = self._thread = replace(thread, model=plot.model, cached=0)
        thread.context += len(plot.prompt)
        asking = replace(thread, source="compact") if is_compaction else thread
        requests, end = self._steps(plot.steps, asking, start + self.rng.uniform(0.05, 0.3))
        if is_compaction:
            thread.context, thread.cached = self._project.start_tokens + _SUMMARY_TOKENS, self._project.start_tokens
        hook = 0 if plot.command else self._project.stop_hook_seconds * self.rng.uniform(0.8, 1.3)
        self.turns.append(DemoTurn(plot, self.new_id(), self.new_id(), start, end + hook, requests, hook))
        return self.turns[-1]

    def _steps(
        self, steps: tuple[PlannedRequest, ...], thread: DemoThread, now: float
    ) -> tuple[list[DemoRequest], float]:
        requests = []
        for step in steps:
            attempts = [now + 2.2 * (2**retry - 1) for retry in range(step.retries + 1)]
            now = attempts[-1] + step.seconds
            tokens = None if step.fails else self._tokens(thread, step, now)
            request = DemoRequest(thread, self._api_id("req"), attempts, now, tokens)
            request.tools = [self._tool(use, now + 0.01 * (at + 1)) for at, use in enumerate(step.uses)]
            requests.append(request)
            now = max([now, *(tool.end for tool in request.tools)]) + self.rng.uniform(0.03, 0.25)
        return requests, now

    def _tokens(self, thread: DemoThread, step: PlannedRequest, now: float) -> DemoTokens:
        is_warm = now - thread.last_request < _CACHE_SECONDS
        read = thread.cached if is_warm else min(thread.context, _SHARED_PREFIX_TOKENS)
        tokens = DemoTokens(3, read, thread.context - read, round(step.seconds * self.rng.uniform(45, 70)))
        results = sum(use.result_tokens or round(self.rng.lognormvariate(6.9, 0.9)) for use in step.uses)
        thread.cached, thread.last_request = thread.context, now
        thread.context += tokens.output + results
        return tokens

    def _tool(self, use: PlannedToolCall, start: float) -> DemoToolCall:
        decided = start + (use.wait or 0.004)
        end = decided if use.outcome == "denied" else decided + use.seconds
        call = DemoToolCall(use, self._api_id("toolu"), start, decided, end)
        if use.agent:
            model, agent_id = HAIKU if use.agent == "Explore" else SONNET, f"a{self.rng.getrandbits(64):016x}"
            thread = DemoThread(model, f"agent.builtin.{use.agent}", agent_id, context=12_000)
            call.requests, finished = self._steps(use.steps, thread, decided + 0.03)
            call.end = end if use.in_background else finished
        return call

    def _api_id(self, prefix: str) -> str:
        return f"{prefix}_01{self.rng.getrandbits(88):022x}"


def past_sessions(rng: Random, now: float) -> list[DemoSession]:
    """The last session has just ended, whatever the day and hour, so that today is never empty."""
    starts = [start for start in _starts(rng, now) if start < now - 3 * _LATEST_SESSION_SECONDS]
    sessions = []
    for at, (start, topic) in enumerate(zip(starts, cycle(rng.sample(TOPICS, len(TOPICS))))):
        version = _NEW_VERSION if start > now - 5 * 86_400 else _OLD_VERSION
        sources = _OTHER_SOURCES.get(len(starts) - at, "live")
        session = DemoSession(
            rng, topic, rng.choice((OPUS, OPUS, SONNET)), version, sources, _project(topic, start, now)
        )
        for plot in _plots(rng, session):
            start = session.play(plot, start).end + min(rng.lognormvariate(5.8, 0.7), 900)
        sessions.append(session)
    return [*sessions, _long_session(rng, now), _latest_session(rng, now)]


def _project(topic: Topic, start: float, now: float) -> Project:
    """One project lints after each turn, and has lately added an MCP server with many tools."""
    if topic.project != "storefront":
        return Project()
    return Project(stop_hook_seconds=9) if start < now - 8 * 86_400 else Project(43_000, 9)


def _long_session(rng: Random, now: float) -> DemoSession:
    prompts = ("Plan the split", "Move the order lines", "Backfill in batches", "Update the queries", "Write it up")
    topic, start = Topic("storefront", "Split the orders table", prompts), now - 30 * 3600
    session = DemoSession(rng, topic, OPUS, _NEW_VERSION, project=_project(topic, start, now))
    for plot, pause in zip(marathon(rng, prompts), (90, 840, 1300, 660, 5400, 45, 0), strict=True):
        start = session.play(plot, start).end + pause
    return session


def _plots(rng: Random, session: DemoSession) -> list[Plot]:
    plots = [random_plot(rng, prompt) for prompt in session.topic.prompts[: rng.randint(3, 5)]]
    if session.sources == "live" and rng.random() < 0.4:
        plots.insert(2, rng.choice(CHORES))
    return [*plots, COMMIT] if rng.random() < 0.4 else plots


def _starts(rng: Random, now: float) -> Iterator[float]:
    midnight = datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0)
    for day in (midnight - timedelta(days=back) for back in range(_DAYS, -1, -1)):
        count = rng.randint(2, 4) if day.weekday() < 5 else rng.randint(0, 1)
        for hour in sorted(rng.sample(_START_HOURS, count)):
            yield (day + timedelta(hours=hour + rng.random())).timestamp()


def _latest_session(rng: Random, now: float) -> DemoSession:
    prompts = ("Which tests failed this week?", "Run the checkout tests twenty times")
    topic = Topic("storefront", "Flaky checkout test", prompts)
    session = DemoSession(rng, topic, OPUS, _NEW_VERSION, project=_project(topic, now, now))
    plots = (random_plot(rng, prompts[0], 3), CHORES[0], CHORES[1], random_plot(rng, prompts[1], 2))
    for at, plot in enumerate(plots):
        session.play(plot, now - _LATEST_SESSION_SECONDS + 700 * at)
    session.play(SHOWPIECE, now - 420)
    return session


def coming_turns(rng: Random, now: float) -> Iterator[tuple[DemoSession, DemoTurn]]:
    """Yield turns without end, each starting as the one before ends. The first began a little before `now`."""
    start = now - 40
    while True:
        session = DemoSession(rng, rng.choice(TOPICS), SONNET, _NEW_VERSION)
        for prompt in session.topic.prompts:
            turn = session.play(random_plot(rng, prompt, 14), start)
            yield session, turn
            start = turn.end + 3
