"""Spreads sessions over two weeks of working hours, and sends them through the receiver's pipeline into a store."""

import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import cycle
from pathlib import Path
from random import Random

from looptally.demo.plots import CHORES, COMMIT, OPUS, SHOWPIECE, SONNET, TOPICS, Plot, Topic, marathon, random_plot
from looptally.demo.telemetry import DemoSession, Project
from mapping.filter.names import Keep
from receiver.background import BackgroundThread
from receiver.otlp.ingest import to_delivery
from storage.store import StoreWriter

KEEP = Keep(frozenset({"project", "mcp", "agent"}))
_SEED = 11
_EXPORT_SECONDS = 2
_DAYS = 14
_OLD_VERSION, _NEW_VERSION = "2.1.351", "2.1.358"
_START_HOURS = (9, 11, 14, 16)
_LATEST_SESSION_SECONDS = 3600


class Feed(BackgroundThread):
    """Fills the store up to `now`, and then keeps a turn running until it is closed."""

    def __init__(self, store: StoreWriter, claude_folder: Path, now: float, pause: float = _EXPORT_SECONDS) -> None:
        self._store, self._claude_folder, self._pause = store, claude_folder, pause
        for session in past_sessions(now):
            self._send(session, now)
        self._coming = _coming_turns(Random(_SEED + 1), now)
        self._running = next(self._coming)
        self.send_until(now)
        super().__init__("demo")

    def send_until(self, now: float) -> None:
        """Send what the running turn has done by now. When it has ended, the next begins."""
        self._send(self._running, now)
        if not self._running.unsent:
            self._running = next(self._coming)
        self._store.catch_up()

    def _run(self) -> None:
        while not self._closing.wait(self._pause):
            self.send_until(time.time())

    def _send(self, session: DemoSession, until: float) -> None:
        if deliveries := [to_delivery(export, KEEP) for export in session.exports_until(until)]:
            session.write_transcript(self._claude_folder)
            self._store.write(deliveries)


def past_sessions(now: float) -> Iterator[DemoSession]:
    """The last session has just ended, whatever the day and hour, so that today is never empty."""
    rng = Random(_SEED)
    starts = [start for start in _starts(rng, now) if start < now - 3 * _LATEST_SESSION_SECONDS]
    for start, topic in zip(starts, cycle(rng.sample(TOPICS, len(TOPICS)))):
        version = _NEW_VERSION if start > now - 5 * 86_400 else _OLD_VERSION
        session = DemoSession(rng, topic, rng.choice((OPUS, OPUS, SONNET)), version, _project(topic, now - start))
        for plot in _plots(rng, topic):
            start = session.play(plot, start) + min(rng.lognormvariate(5.8, 0.7), 900)
        yield session
    yield _long_session(rng, now)
    yield _latest_session(rng, now)


def _starts(rng: Random, now: float) -> Iterator[float]:
    midnight = datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0)
    for day in (midnight - timedelta(days=back) for back in range(_DAYS, -1, -1)):
        count = rng.randint(2, 4) if day.weekday() < 5 else rng.randint(0, 1)
        for hour in sorted(rng.sample(_START_HOURS, count)):
            yield (day + timedelta(hours=hour + rng.random())).timestamp()


def _project(topic: Topic, seconds_ago: float = 0) -> Project:
    """One project lints after each turn, and has lately added an MCP server with many tools."""
    if topic.project != "storefront":
        return Project()
    return Project(stop_hook_seconds=9) if seconds_ago > 8 * 86_400 else Project(43_000, 9)


def _plots(rng: Random, topic: Topic) -> list[Plot]:
    plots = [random_plot(rng, prompt) for prompt in topic.prompts[: rng.randint(3, 5)]]
    if rng.random() < 0.4:
        plots.insert(2, rng.choice(CHORES))
    return [*plots, COMMIT] if rng.random() < 0.4 else plots


def _long_session(rng: Random, now: float) -> DemoSession:
    prompts = ("Plan the split", "Move the order lines", "Backfill in batches", "Update the queries", "Write it up")
    topic, start = Topic("storefront", "Split the orders table", prompts), now - 30 * 3600
    session = DemoSession(rng, topic, OPUS, _NEW_VERSION, _project(topic))
    for plot, pause in zip(marathon(rng, prompts), (90, 840, 1300, 660, 5400, 45, 0), strict=True):
        start = session.play(plot, start) + pause
    return session


def _latest_session(rng: Random, now: float) -> DemoSession:
    prompts = ("Which tests failed this week?", "Run the checkout tests twenty times")
    topic = Topic("storefront", "Flaky checkout test", prompts)
    session = DemoSession(rng, topic, OPUS, _NEW_VERSION, _project(topic))
    plots = (random_plot(rng, prompts[0], 3), CHORES[0], CHORES[1], random_plot(rng, prompts[1], 2))
    for at, plot in enumerate(plots):
        session.play(plot, now - _LATEST_SESSION_SECONDS + 700 * at)
    session.play(SHOWPIECE, now - 420)
    return session


def _coming_turns(rng: Random, now: float) -> Iterator[DemoSession]:
    """Yield a session each time it has one more turn, without end. The first turn began a little before `now`."""
    start = now - 40
    while True:
        session = DemoSession(rng, rng.choice(TOPICS), SONNET, _NEW_VERSION, Project())
        for prompt in session.topic.prompts:
            start = session.play(random_plot(rng, prompt, 14), start) + 3
            yield session
