"""Two weeks of sessions in this machine's working hours, and a turn that is always under way."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from random import Random

from looptally.demo.plots import CHORES, PROJECTS, SHOWPIECE, random_plot
from looptally.demo.sessions import OPUS, SONNET, Session, Sources, Turn

_DAYS = 14
_VERSIONS = ("2.1.351", "2.1.358")
_START_HOURS = (9, 11, 14, 16)
_LATEST_SESSION_SECONDS = 3600
# By the session's place in the calendar, counted from the newest.
_OTHER_SOURCES: dict[int, Sources] = {2: "both", 3: "events", 5: "history", 8: "both", 19: "history", 23: "events"}


def past_sessions(rng: Random, now: float) -> list[Session]:
    """The last has just ended, whatever the day and hour, so that today is never empty."""
    starts = [start for start in _starts(rng, now) if start < now - 3 * _LATEST_SESSION_SECONDS]
    sessions = []
    for at, start in enumerate(starts):
        project = rng.choices(list(PROJECTS), (5, 4, 2))[0]
        version = _VERSIONS[start > now - 5 * 86_400]
        sources = _OTHER_SOURCES.get(len(starts) - at, "live")
        session = Session(rng, project, rng.choice((OPUS, OPUS, SONNET)), version, sources)
        for number in range(rng.randint(3, 7)):
            is_chore = number > 1 and sources == "live" and rng.random() < 0.15
            turn = session.play(rng.choice(CHORES) if is_chore else random_plot(rng, project), start)
            start = turn.end + min(rng.lognormvariate(5, 0.9), 1200)
        sessions.append(session)
    return [*sessions, _latest_session(rng, now)]


def _starts(rng: Random, now: float) -> Iterator[float]:
    midnight = datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0)
    for day in (midnight - timedelta(days=back) for back in range(_DAYS, -1, -1)):
        count = rng.randint(2, 4) if day.weekday() < 5 else rng.randint(0, 1)
        for hour in sorted(rng.sample(_START_HOURS, count)):
            yield (day + timedelta(hours=hour + rng.random())).timestamp()


def _latest_session(rng: Random, now: float) -> Session:
    session = Session(rng, "storefront", OPUS, _VERSIONS[-1])
    session.title = "Flaky checkout test"
    plots = (random_plot(rng, session.project, 3), CHORES[0], CHORES[1], random_plot(rng, session.project, 2))
    for at, plot in enumerate(plots):
        session.play(plot, now - _LATEST_SESSION_SECONDS + 700 * at)
    session.play(SHOWPIECE, now - 420)
    return session


def coming_turns(rng: Random, now: float) -> Iterator[tuple[Session, Turn]]:
    """Yield turns without end, each starting as the one before ends. The first began a little before `now`."""
    start = now - 40
    while True:
        session = Session(rng, rng.choice(list(PROJECTS)), SONNET, _VERSIONS[-1])
        for _ in range(8):
            turn = session.play(random_plot(rng, session.project, 14), start)
            yield session, turn
            start = turn.end + 3
