"""What happens in the generated sessions, before anything has times, ids or tokens. Times are in seconds."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import cycle
from random import Random
from typing import NamedTuple

OPUS, SONNET, HAIKU = "claude-opus-4-6", "claude-sonnet-4-6", "claude-haiku-4-5"
# This project lints after each turn, and has an MCP server with many tools.
HEAVY_PROJECT = "storefront"
_HOUR = 3600


class Step(NamedTuple):
    """One request, and the tool that its response asks for. Times and sizes are typical ones, and vary."""

    tool: str | None = None
    seconds: float = 0.05  # of the tool
    wait: float = 0  # for a person's permission
    outcome: str = "success"  # of the tool, or else of the request
    result_tokens: int = 1400
    retries: int = 0
    agent: str | None = None
    steps: Sequence["Step"] = ()  # the subagent's
    in_background: bool = False


class Turn(NamedTuple):
    prompt: str  # or a command
    steps: Sequence[Step]
    pause: float = 0  # before the turn
    model: str | None = None  # the user switches to this model first


class Session(NamedTuple):
    project: str
    title: str
    start: float
    model: str
    turns: Sequence[Turn]


_PROJECT_OF_TASK = {
    "Apply the cart's discount before tax": HEAVY_PROJECT,
    "Retry failed webhooks with a backoff": "billing-api",
    "Speed up product search on phones": HEAVY_PROJECT,
    "Profile the nightly import": "data-pipeline",
    "Upgrade the router to version 7": HEAVY_PROJECT,
    "Invoices are off by a cent, track it down": "billing-api",
    "Load the gallery lazily": HEAVY_PROJECT,
    "Write a backfill for the order history": "data-pipeline",
    "Add an endpoint for partial refunds": "billing-api",
}
_FOLLOW_UPS = (
    "Add a test for that",
    "Run the whole suite",
    "Fix the type errors",
    "What else calls this code?",
    "Delete what nothing uses any more",
    "Update the documentation",
    "Review the diff before I push",
)
_ANSWER = Step()
_EXPLORE = Step("Agent", agent="Explore", steps=(Step("Grep", 0.3), Step("Glob", 0.2), Step("Read"), _ANSWER))
_WEIGHT_OF_STEP = {
    Step("Read"): 26,
    Step("Grep", 0.2): 10,
    Step("Edit", 0.07): 16,
    Step("Edit", 0.07, wait=12): 5,
    Step("Edit", outcome="failure"): 1,
    Step("Write", retries=1): 2,
    Step("Bash", 4): 13,
    Step("Bash", 7, wait=18): 12,
    Step("Bash", 3, outcome="failure"): 3,
    Step("WebFetch", 2.5, wait=9): 3,
    Step("mcp__tracker__get_issue", 0.9): 3,
    _EXPLORE: 5,
}
_CHORES = (
    Turn("/compact", [_ANSWER], pause=60),
    Turn("/cost", [], pause=60),
    Turn("Commit this", [Step("Bash", 0.2), Step("Bash", 0.6, wait=21), _ANSWER], pause=90),
    Turn("Try it once more", [Step("Read"), Step(outcome="failure", retries=3)], pause=120),
)
# One turn with everything that the waterfall can show.
_SHOWPIECE = (
    _EXPLORE,
    Step("Bash", 8.6, wait=5.5, outcome="failure"),
    Step("Edit", 0.1, retries=2),
    Step("Bash", wait=47, outcome="denied"),
    Step("Bash", 9.4, wait=14),
    Step("Agent", agent="general-purpose", steps=[Step("Bash", 11), _ANSWER], in_background=True),
    _ANSWER,
)


def past_sessions(rng: Random, now: float) -> Iterator[Session]:
    """Two weeks of working hours. The last session has just ended, whatever the hour, so today is never empty."""
    tasks = cycle(_PROJECT_OF_TASK.items())
    midnight = datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0)
    for day in (midnight - timedelta(days=back) for back in range(14, -1, -1)):
        for hour in rng.sample((9, 11, 14, 16), rng.randint(2, 4) if day.weekday() < 5 else rng.randint(0, 1)):
            task, project = next(tasks)
            prompts = [task, *rng.sample(_FOLLOW_UPS, rng.randint(2, 4))]
            turns = [Turn(prompt, _work(rng, rng.randint(1, 7)), rng.uniform(60, 700)) for prompt in prompts]
            turns.insert(rng.randint(2, 5), rng.choices(_CHORES, (3, 2, 5, 1))[0])
            if (start := day.timestamp() + (hour + rng.random()) * _HOUR) < now - 3 * _HOUR:
                yield Session(project, task, start, SONNET if project == "data-pipeline" else OPUS, turns)

    reading = [Step("Read", result_tokens=19_000)] * 4
    stuck = [Step("Bash", 6, outcome="failure", retries=retries) for retries in (0, 3, 0, 3, 3)]
    long_day = (
        Turn("Read the schema and the three largest migrations", [*reading, _ANSWER]),
        Turn("Plan the split", _work(rng, 12), pause=90),
        Turn("Move the order lines", _work(rng, 12), pause=840),
        Turn("Backfill in batches", _work(rng, 12), pause=1300),
        Turn("Run the migration on a copy", [*stuck, _ANSWER], pause=5400),
        Turn("Write it up", _work(rng, 9), pause=45, model=SONNET),
    )
    yield Session(HEAVY_PROJECT, "Split the orders table", now - 30 * _HOUR, OPUS, long_day)
    latest = (
        Turn("Which tests failed this week?", _work(rng, 3)),
        Turn("The checkout test is flaky, find the race and fix it", _SHOWPIECE, pause=600),
    )
    yield Session(HEAVY_PROJECT, "Flaky checkout test", now - _HOUR / 2, OPUS, latest)


def busy_session(rng: Random, start: float) -> Session:
    """One long turn follows another."""
    task, project = rng.choice(list(_PROJECT_OF_TASK.items()))
    turns = [Turn(prompt, _work(rng, 14), pause=3) for prompt in (task, *rng.sample(_FOLLOW_UPS, 4))]
    return Session(project, task, start, SONNET, turns)


def _work(rng: Random, tool_calls: int) -> list[Step]:
    return [*rng.choices(list(_WEIGHT_OF_STEP), list(_WEIGHT_OF_STEP.values()), k=tool_calls), _ANSWER]
