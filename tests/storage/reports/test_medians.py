import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from statistics import median_low
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest

from tests.support import otlp
from tests.support.otlp import chat, interaction
from tests.support.pipeline import Pipeline

EPOCH = datetime.fromtimestamp(otlp.START // 10**9, UTC)
MODELS = ("claude-opus-5", "claude-haiku-4-5")
two_digits = Context(prec=2, rounding=ROUND_HALF_UP).create_decimal


class Turn(NamedTuple):
    number: int
    start_ms: int
    ms: int
    usd: Decimal
    first_token_ms: int
    model: str
    session: str
    failed: bool

    @property
    def moment(self):
        return EPOCH + timedelta(milliseconds=self.start_ms)

    def spans(self):
        """The request ends as the turn starts, so that both fall in one period."""
        ids = {"trace": f"{self.number:032x}", "session": self.session}
        call = {"cost_usd": float(self.usd), "ttft_ms": self.first_token_ms, "success": not self.failed}
        return [
            chat(2, (self.start_ms, self.start_ms), request_id=f"req_{self.number}", model=self.model, **call, **ids),
            interaction(1, (self.start_ms, self.start_ms + self.ms), **ids),
        ]


def expected(turns):
    return {
        "turn_usd": two_digits(median_low(turn.usd for turn in turns)),
        "turn_ms": two_digits(median_low(turn.ms for turn in turns)),
        "first_token_ms": two_digits(median_low(turn.first_token_ms for turn in turns)),
        "failure_rate": round(sum(turn.failed for turn in turns) / len(turns), 6),
    }


def found(group):
    return {name: Decimal(value) for name, value in group["medians"].items()} | {"failure_rate": group["failure_rate"]}


@pytest.fixture(scope="module")
def scattered(new_location):
    """The spans come in a random order over many folds, so that stored spreads are added to and taken from."""
    chance = random.Random(1)
    turns = [
        Turn(
            number,
            number * 1_700_000 + chance.randrange(600_000),
            int(10 ** chance.uniform(2, 5.9)),
            Decimal(int(10 ** chance.uniform(2, 7))) / 10**6,
            int(10 ** chance.uniform(0, 4)),
            chance.choice(MODELS),
            f"session-{chance.randrange(3)}",
            chance.random() < 0.2,
        )
        for number in range(1, 151)
    ]
    spans = [span for turn in turns for span in turn.spans()]
    chance.shuffle(spans)
    with new_location() as location, Pipeline(location) as pipeline:
        for at in range(0, len(spans), 25):
            pipeline.spans(*spans[at : at + 25])
            pipeline.store.catch_up()
        yield pipeline, turns


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu"])
@pytest.mark.parametrize("grouping", ["day", "model", "session", "day,model", "day,session"])
def test_each_groups_median_is_the_true_one_to_two_digits(scattered, grouping, zone):
    pipeline, turns = scattered
    groups = defaultdict(list)
    for turn in turns:
        keys = turn._asdict() | {"day": str(turn.moment.astimezone(ZoneInfo(zone)).date())}
        groups[tuple(keys[name] for name in grouping.split(","))].append(turn)
    usage = pipeline.get("usage", group_by=grouping, tz=zone)
    assert {tuple(group["key"].values()): found(group) for group in usage["groups"]} == {
        key: expected(own) for key, own in groups.items()
    }
    assert found(usage) == expected(turns)


def test_a_range_with_ragged_ends_has_the_median_of_exactly_its_turns(scattered):
    pipeline, turns = scattered
    chance = random.Random(2)
    for length in (1, 2, 3, 10, 100):
        at = chance.randrange(len(turns) - length)
        since, until = turns[at].moment.isoformat(), turns[at + length].moment.isoformat()
        assert found(pipeline.get("usage", since=since, until=until)) == expected(turns[at : at + length])


def test_a_growing_turn_counts_once_with_its_last_cost(pipeline):
    for number in (2, 3, 4):
        pipeline.spans(chat(number, cost_usd=0.25))
        pipeline.store.catch_up()
    assert pipeline.get("usage")["medians"]["turn_usd"] == "0.75"


def test_a_turn_counts_under_its_first_model_and_an_idle_command_not_at_all(pipeline):
    helper = chat(3, (200, 300), model="claude-haiku-4-5", cost_usd=0.1, ttft_ms=50)
    pipeline.spans(interaction(1, (0, 4000)), chat(2, cost_usd=0.4, ttft_ms=70), helper)
    pipeline.spans(*(interaction(number, (number * 9000, number * 9000 + 5)) for number in (5, 6)))
    usage = pipeline.get("usage", group_by="model")
    assert usage["medians"]["turn_ms"] == 4000
    assert [group["medians"] for group in usage["groups"]] == [
        {"turn_usd": "0.5", "turn_ms": 4000, "first_token_ms": 70},
        {"turn_usd": None, "turn_ms": None, "first_token_ms": 50},
    ]


def test_a_forgotten_session_leaves_the_medians(location):
    with Pipeline(location) as pipeline:
        for number, session in ((1, "cheap"), (2, "dear")):
            pipeline.spans(*Turn(number, number * 2000, 1000, Decimal(number), 5, MODELS[0], session, False).spans())
        assert pipeline.get("usage")["medians"]["turn_usd"] == "1"
        pipeline.store.forget("cheap")
        assert pipeline.get("usage")["medians"]["turn_usd"] == "2"


def test_nothing_observed_has_no_median_and_no_rate(pipeline):
    usage = pipeline.get("usage")
    assert {usage["failure_rate"], *usage["medians"].values()} == {None}


@pytest.mark.parametrize("damaged", ["'[7,1]'", "'7'", "NULL"])
def test_a_rebuild_mends_a_wrong_histogram(pipeline, damaged):
    pipeline.spans(chat(ttft_ms=70))
    pipeline.store.catch_up()
    with pipeline.store.database.writing() as tx:
        tx.run(f"UPDATE sums SET first_token_ms = {damaged}")
    pipeline.rebuild()
    assert pipeline.get("usage")["medians"]["first_token_ms"] == 70
