"""Two sides, against arithmetic on turns whose costs are known."""

import random
from datetime import datetime
from decimal import Decimal

import pytest

from storage.reports.comparison import CompareQuery
from tests.support import otlp
from tests.support.conversations import DAY, HOUR, Conversation
from tests.support.pipeline import Pipeline
from tests.support.two_days import FIRST_DAY, SECOND_DAY, send_two_days, turn


def measures(answer):
    return {each["name"]: (each["a"], each["b"], each["verdict"]) for each in answer["measures"]}


def factors(answer):
    return {each["name"]: Decimal(each["usd"]) for each in answer["factors"]}


@pytest.mark.parametrize(
    ("sides", "warnings"),
    [
        ({"at": SECOND_DAY}, ["client_version"]),
        ({"since": SECOND_DAY, "until": "2026-05-30"}, ["client_version"]),
        ({"by": "day", "a": [FIRST_DAY, FIRST_DAY, "2026-05-01"], "b": SECOND_DAY}, ["client_version"]),
        ({"by": "label:run", "a": "A", "b": "B", "label": ["run=A", "run=B"]}, ["client_version"]),
        ({"by": "client_version", "a": "2.1.99", "b": "2.1.358"}, []),
    ],
)
def test_every_way_to_name_the_sides(location, sides, warnings):
    with Pipeline(location, label="run") as pipeline:
        send_two_days(pipeline.send)
        answer = pipeline.get("compare", **sides)
    assert [(answer[side]["sessions"], answer[side]["totals"]["cost"]["usd"]) for side in "ab"] == [(6, "6"), (6, "12")]
    assert factors(answer) == {"turns": 0, "requests_per_turn": 0, "context_per_request": 0, "price_per_token": 6}
    assert measures(answer)["usd_per_turn"] == (1, 2, "higher")
    assert measures(answer)["ms_per_turn"] == (2000, 2000, "noise")
    assert measures(answer)["tool_failure_rate"] == (None, None, "too_few")
    assert answer["warnings"] == warnings


@pytest.mark.parametrize(
    ("since", "today", "before"),
    [
        ("week", "2026-05-27", ("2026-05-18", "2026-05-20")),  # Monday to Wednesday
        ("month", "2026-05-03", ("2026-04-01", "2026-04-03")),
        ("month", "2026-03-30", ("2026-01-30", "2026-02-28")),  # February is too short
        ("year", "2026-02-01", ("2025-01-01", "2025-02-01")),
        ("last-7-days", "2026-05-27", ("2026-05-14", "2026-05-20")),
        ("today", "2026-05-25", ("2026-05-24", "2026-05-24")),
    ],
)
def test_the_period_before_has_the_same_days(since, today, before):
    def at(day, hour):
        return int(datetime.fromisoformat(f"{day}T{hour}:00Z").timestamp()) * 10**9

    [a], _ = CompareQuery(since=since, now=at(today, "09")).sides
    assert (a.start, a.end) == (at(before[0], "00"), at(before[1], "09"))


def test_each_factor_takes_its_share(pipeline):
    """B has two turns for one, three requests in each for one, half the context, and a third of the price."""
    uncached = {"cache_read_tokens": 0, "cache_creation_tokens": 0}
    pipeline.spans(*turn(1, 0, 6.0, "a", input_tokens=1000, **uncached))
    for number in (2, 3):
        call = {"input_tokens": 500, "trace": f"{number:032x}", "session": "b", "cost_usd": 1.0, **uncached}
        more = [otlp.chat(n, request_id=f"req_{number}_{n}", **call) for n in (3, 4)]
        pipeline.spans(*turn(number, 0, 1.0, "b", input_tokens=500, **uncached), *more)
    answer = pipeline.get("compare", by="session", a="a", b="b")
    assert factors(answer) == {"turns": 6, "requests_per_turn": 24, "context_per_request": -18, "price_per_token": -12}
    from_nothing = pipeline.get("compare", by="session", a="none", b="b")
    assert factors(from_nothing) == {"turns": 6, "requests_per_turn": 0, "context_per_request": 0, "price_per_token": 0}


def test_many_turns_of_few_sessions_are_too_few(pipeline):
    pipeline.spans(*(span for n in range(1, 41) for span in turn(n, n % 2 * DAY + n * 5000, 1.0 + n % 2, f"s{n % 8}")))
    assert measures(pipeline.get("compare", at=SECOND_DAY))["usd_per_turn"] == (1, 2, "too_few")


def test_realms_are_sides_and_another_model_is_a_warning(pipeline):
    pipeline.spans(*turn(1, 0, 6.0), realm="red")
    pipeline.spans(*turn(2, 0, 1.0, model="claude-haiku-4-5"), realm="blue")
    answer = pipeline.get("compare", by="realm", a="red", b="blue")
    assert (sum(factors(answer).values()), answer["warnings"]) == (-5, ["model_mix"])


def test_a_turn_counts_whole_under_its_first_model(pipeline):
    helper = otlp.chat(3, (500, 2500), trace=f"{1:032x}", session="s1", model="claude-haiku-4-5", cost_usd=3.0)
    pipeline.spans(*turn(1, 0, 2.0), helper, *turn(2, 0, 1.0, model="claude-haiku-4-5"))
    answer = pipeline.get("compare", by="model", a="claude-opus-5", b="claude-haiku-4-5")
    assert measures(answer)["usd_per_turn"][:2] == (5, 1)


def test_a_larger_start_and_rebuilds_are_found(pipeline, claude):
    for n in range(12):
        is_later = n >= 6
        talk = Conversation(claude, f"s{n}", start=10_000 + 20_000 * is_later + n % 3 * 1000, ms=is_later * DAY)
        talk.turn().pause(HOUR * is_later).turn()
    pipeline.import_history(claude)
    answer = pipeline.get("compare", at=SECOND_DAY)
    assert measures(answer)["start_tokens"] == (11_000, 31_000, "higher")
    assert measures(answer)["rebuild_share"][::2] == (0, "higher")
    for side in "ab":
        assert sum(Decimal(each[f"{side}_usd"]) for each in answer["causes"]) == Decimal(
            answer[side]["totals"]["cost"]["usd"]
        )


@pytest.mark.slow
def test_long_tailed_noise_raises_few_alarms_and_a_sample_finds_a_change(pipeline):
    chance, sessions = random.Random(1), [f"s{n}" for n in range(1, 901)]
    costs = {n: round(chance.lognormvariate(0, 1.2), 3) * (1 if n <= 450 else 2) for n in range(1, 901)}
    pipeline.spans(*(span for n, cost in costs.items() for span in turn(n, (n > 450) * DAY, cost)))
    answer = pipeline.get("compare", at=SECOND_DAY)
    assert (answer["a"]["sessions"], answer["b"]["sessions"]) == (450, 450)
    assert measures(answer)["usd_per_turn"][1:] == (pytest.approx(sum(list(costs.values())[450:]) / 450), "higher")
    for size in (6, 30):
        draws = [chance.sample(sessions[:450], 60) for _ in range(60)]
        verdicts = [measures(pipeline.get("compare", by="session", a=d[:size], b=d[size:])) for d in draws]
        assert sum(each["usd_per_turn"][2] != "noise" for each in verdicts) <= 6
