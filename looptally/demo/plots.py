"""What the generated sessions are about, and what happens in a turn before the turn has times, ids or tokens."""

from random import Random
from typing import NamedTuple

OPUS, SONNET, HAIKU = "claude-opus-4-6", "claude-sonnet-4-6", "claude-haiku-4-5"


class PlannedToolCall(NamedTuple):
    tool: str
    seconds: float = 0.05
    wait: float = 0  # for a person's permission
    outcome: str = "success"
    agent: str | None = None
    steps: tuple["PlannedRequest", ...] = ()  # the subagent's
    in_background: bool = False
    result_tokens: int | None = None  # None is a random size


class PlannedRequest(NamedTuple):
    """One request, and the tools that its response asks for."""

    seconds: float
    uses: tuple[PlannedToolCall, ...] = ()
    retries: int = 0
    fails: bool = False


class Plot(NamedTuple):
    prompt: str
    steps: tuple[PlannedRequest, ...]
    command: str | None = None
    model: str | None = None  # the user switches to this model first


CHORES = (Plot("/compact", (PlannedRequest(38),), "compact"), Plot("/model", (), "model"), Plot("/cost", (), "cost"))
COMMIT = Plot(
    "Commit this",
    (
        PlannedRequest(2.4, (PlannedToolCall("Bash", 0.2),)),
        PlannedRequest(3.9, (PlannedToolCall("Bash", 0.6, wait=21),)),
        PlannedRequest(1.7),
    ),
)

_SEARCH = (
    PlannedRequest(1.8, (PlannedToolCall("Grep", 0.3), PlannedToolCall("Glob", 0.2))),
    PlannedRequest(3.4, (PlannedToolCall("Read"),)),
    PlannedRequest(6.1),
)
_CHECK = (PlannedRequest(2.6, (PlannedToolCall("Bash", 11),)), PlannedRequest(3))
# One turn with everything that the waterfall can show.
SHOWPIECE = Plot(
    "The checkout test is flaky, find the race and fix it",
    (
        PlannedRequest(5.2, (PlannedToolCall("Agent", agent="Explore", steps=_SEARCH),)),
        PlannedRequest(4.4, (PlannedToolCall("Bash", 8.6, wait=5.5, outcome="failure"),)),
        PlannedRequest(6.8, (PlannedToolCall("Edit", 0.1),), retries=2),
        PlannedRequest(2.9, (PlannedToolCall("Bash", wait=47, outcome="denied"),)),
        PlannedRequest(3.6, (PlannedToolCall("Bash", 9.4, wait=14),)),
        PlannedRequest(2.4, (PlannedToolCall("Agent", agent="general-purpose", in_background=True, steps=_CHECK),)),
        PlannedRequest(4.7),
    ),
)


def marathon(rng: Random, prompts: tuple[str, ...]) -> list[Plot]:
    """A day's work in one session: large files are read, a command keeps failing, and the model is changed."""
    reading = tuple(
        PlannedRequest(3.1, (PlannedToolCall("Read", result_tokens=size),)) for size in (24_000, 17_500, 21_000, 12_000)
    )
    stuck = tuple(
        PlannedRequest(4.2, (PlannedToolCall("Bash", 6, outcome="failure"),), retries=retries)
        for retries in (0, 3, 0, 3, 3)
    )
    work = [random_plot(rng, prompt, 9) for prompt in prompts]
    return [
        Plot("Read the schema and the three largest migrations", (*reading, PlannedRequest(12))),
        *work[:-1],
        Plot("Run the migration on a copy", (*stuck, PlannedRequest(8))),
        work[-1]._replace(model=SONNET),
    ]


def random_plot(rng: Random, prompt: str, steps: int | None = None) -> Plot:
    count = min(round(rng.lognormvariate(1.2, 0.7)), 16) if steps is None else steps
    work = [_step(rng, may_launch=True) for _ in range(count)]
    last = (
        PlannedRequest(rng.uniform(0.4, 1), retries=3, fails=True)
        if rng.random() < 0.015
        else PlannedRequest(rng.uniform(3, 14))
    )
    return Plot(prompt, (*work, last))


def _step(rng: Random, *, may_launch: bool) -> PlannedRequest:
    uses = [_use(rng, may_launch=may_launch)]
    while uses[0].tool in ("Read", "Grep") and rng.random() < 0.35:
        uses.append(PlannedToolCall("Read", rng.uniform(0.01, 0.09)))
    return PlannedRequest(
        rng.lognormvariate(1.6, 0.6), tuple(uses), retries=rng.choice((1, 2)) if rng.random() < 0.012 else 0
    )


def _use(rng: Random, *, may_launch: bool) -> PlannedToolCall:
    if not may_launch:
        return PlannedToolCall(rng.choice(("Read", "Read", "Grep", "Glob")), rng.uniform(0.02, 0.4))
    tool = rng.choices(list(_TOOLS), [habit.weight for habit in _TOOLS.values()])[0]
    if tool == "Agent":
        steps = (*(_step(rng, may_launch=False) for _ in range(rng.randint(2, 4))), PlannedRequest(rng.uniform(4, 12)))
        return PlannedToolCall(tool, agent=rng.choice(("Explore", "Explore", "Plan", "general-purpose")), steps=steps)
    habit = _TOOLS[tool]
    wait = rng.lognormvariate(2.3, 1.1) if rng.random() < habit.asks else 0
    outcome = "denied" if wait and rng.random() < 0.03 else "failure" if rng.random() < habit.fails else "success"
    return PlannedToolCall(tool, habit.seconds * rng.lognormvariate(0, 0.9), wait, outcome)


class _ToolProfile(NamedTuple):
    weight: int
    seconds: float
    asks: float = 0
    fails: float = 0


_TOOLS = {
    "Read": _ToolProfile(24, 0.03, fails=0.015),
    "Bash": _ToolProfile(27, 4, asks=0.45, fails=0.12),
    "Edit": _ToolProfile(21, 0.07, asks=0.2, fails=0.04),
    "Grep": _ToolProfile(10, 0.2),
    "Write": _ToolProfile(5, 0.05, asks=0.4),
    "Agent": _ToolProfile(5, 0),
    "WebFetch": _ToolProfile(3, 2.5, asks=0.8, fails=0.1),
    "mcp__tracker__get_issue": _ToolProfile(3, 0.9, asks=0.3, fails=0.05),
}


class Topic(NamedTuple):
    project: str
    title: str
    prompts: tuple[str, ...]


_BY_PROJECT = {
    "storefront": {
        "Fix the cart's total": (
            "The cart total ignores discounts, find out why",
            "Apply the discount before tax",
            "Add a test for an empty basket",
            "What happens with two coupons at once?",
            "Remove the old coupon banner",
        ),
        "Speed up product search": (
            "Search takes two seconds on a phone, profile it",
            "Make the search box debounce its requests",
            "Cancel a request when the next one starts",
            "Cache the category list",
            "Measure it again",
        ),
        "Checkout redesign": (
            "Plan the move to a one-page checkout",
            "Move the address form into its own component",
            "Show the delivery date on the summary",
            "Keep the form's values after a failed payment",
            "Check the tab order and the labels",
        ),
        "Upgrade the router": (
            "Upgrade the router to version 7",
            "Fix the type errors",
            "Why does the product page render twice?",
            "Redirect the old category addresses",
            "Run the linter and fix what it finds",
        ),
        "Lighter product images": (
            "Find the heaviest images on the home page",
            "Serve thumbnails in three sizes",
            "Load the gallery lazily",
            "Stop the layout from jumping while they load",
            "Add a size budget to the build",
        ),
    },
    "billing-api": {
        "Retry failed webhooks": (
            "Retry failed webhooks with a backoff",
            "Give up after a day, and record why",
            "Return 409 for a repeated charge",
            "Test a receiver that times out",
            "Review the diff before I push",
        ),
        "Invoice rounding": (
            "Invoices are off by a cent, track it down",
            "Explain how proration works here",
            "Round once, at the end",
            "Cover currencies with no cents",
            "List the invoices that were affected",
        ),
        "Partial refunds": (
            "Write the migration for the refunds table",
            "Add the endpoint for a partial refund",
            "Refuse more than was paid",
            "Show refunds on the statement",
            "Update the API description",
        ),
        "Split the payments module": (
            "Map what depends on the payments module",
            "Move the card code into its own package",
            "Break the import cycle with accounts",
            "Delete what nothing calls any more",
            "Run the whole suite",
        ),
    },
    "data-pipeline": {
        "Nightly job is slow": (
            "Profile the nightly import",
            "Batch the writes and measure again",
            "Add an index for the overdue query",
            "Run the three regions side by side",
            "Alert when it takes over an hour",
        ),
        "Backfill the order history": (
            "Which jobs still read the old table?",
            "Write a backfill for the order history",
            "Make the backfill resumable",
            "Compare the row counts of both tables",
            "Document how to run it",
        ),
        "Schema checks": (
            "Reject rows with no timestamp",
            "Put rejected rows in a table of their own",
            "Why did Tuesday's load fail?",
            "Check the schema before the load starts",
            "Summarise the rejects in the daily report",
        ),
    },
}
TOPICS = tuple(
    Topic(project, title, prompts) for project, topics in _BY_PROJECT.items() for title, prompts in topics.items()
)
