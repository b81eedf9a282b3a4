"""A plan's windows, five-hour blocks and limit hits, on both engines."""

from datetime import UTC, datetime

import pytest

from tests.support import otlp
from tests.support.conversations import paid_in_all
from tests.support.pipeline import Pipeline
from tests.support.plans import HOUR, ms, project, reading, turn
from tests.support.transcripts import TranscriptFile, response, user

DAY = datetime(2026, 3, 2, tzinfo=UTC).timestamp()


def at(hours):
    return DAY + hours * HOUR


def text(hours):
    return f"{datetime.fromtimestamp(at(hours), UTC):%Y-%m-%dT%H:%M:%S}"


def hours(rfc3339):
    return round((datetime.fromisoformat(rfc3339).timestamp() - DAY) / HOUR, 3)


def spans_and_costs(blocks):
    return [(hours(each["start_time"]), hours(each["end_time"]), each["totals"]["cost"]["usd"]) for each in blocks]


@pytest.fixture
def pipeline(any_db):
    with Pipeline(any_db, keep="project") as opened:
        yield opened


def test_a_turn_that_began_before_the_window_is_listed_with_its_part_in_it(pipeline):
    pipeline.events(*turn(at(9) - 1.5, 50, 3, 4), *turn(at(10), 8))
    pipeline.counters(reading("five_hour", 20, at(9), at(10)))

    (window,) = pipeline.get("limits", until=text(11))["windows"]
    assert [(each["totals"]["cost"]["usd"], each["totals"]["requests"]) for each in window["loops"]] == [
        ("8", 1),
        ("7", 2),
    ]


def test_a_window_has_its_pace_and_what_consumed_it(pipeline):
    pipeline.events(*turn(at(8.9), 50), *turn(at(9.5), 1), *turn(at(10), 2), resource=project("web"))
    pipeline.events(*turn(at(10.5), 4, 5), *turn(at(11.5), 70), resource=project("api"))
    pipeline.counters(reading("five_hour", 20, at(9), at(10)), reading("five_hour", 60, at(9), at(10.75)))
    pipeline.counters(reading("seven_day", 10, at(-37), at(10.75)), reading("five_hour", 90, at(9), at(11.5)))

    five_hours, week = pipeline.get("limits", until=text(11))["windows"]

    # 60% in two hours leaves 40% for another 80 minutes.
    assert (five_hours["name"], five_hours["used_percent"], five_hours["percent_an_hour"]) == ("five_hour", 60, 30)
    assert [hours(five_hours[f"{each}_time"]) for each in ("reported", "runs_out", "reset")] == [10.75, 12.333, 14]
    assert five_hours["totals"]["cost"]["usd"] == "12"
    assert [(each["project"], each["share"]) for each in five_hours["projects"]] == [("api", 0.75), ("web", 0.25)]
    assert [loop["totals"]["cost"]["usd"] for loop in five_hours["loops"]] == ["9", "2", "1"]
    # 10% in two days is 35% in seven.
    assert (week["percent_at_reset"], week["runs_out_time"], week["totals"]["cost"]["usd"]) == (35, None, "62")


def test_only_an_open_window_counts_and_has_its_latest_figure(pipeline):
    pipeline.counters(reading("five_hour", 99, at(0), at(4)), reading("five_hour", 30, at(6), at(7)))
    pipeline.counters(reading("five_hour", 12, at(6), at(8)), reading("five_hour", 5, at(900), at(8.5)))

    def used(now):
        return [window["used_percent"] for window in pipeline.get("limits", until=text(now))["windows"]]

    assert [used(now) for now in (3, 4.5, 5.5, 9, 11.5)] == [[], [99], [], [12], []]


@pytest.mark.parametrize(("percent", "at_reset", "runs_out"), [(3, None, None), (25, 1250, 0.4), (100, 5000, None)])
def test_six_minutes_give_a_pace_only_if_much_is_used(pipeline, percent, at_reset, runs_out):
    pipeline.counters(reading("five_hour", percent, at(0), at(0.05)))
    (window,) = pipeline.get("limits", until=text(0.1))["windows"]
    assert window["percent_at_reset"] == at_reset
    assert (window["runs_out_time"] and hours(window["runs_out_time"])) == runs_out


def test_a_block_opens_on_the_hour_of_its_first_request_whatever_the_range(pipeline):
    for when, cost in ((9.6, 1), (13.9, 2), (14.2, 4), (18.5, 8), (23.1, 16)):
        pipeline.events(*turn(at(when), cost))
    pipeline.events(*turn(at(21)))  # a command that made no request

    whole = pipeline.get("limits")

    assert spans_and_costs(whole["blocks"]) == [(23, 28, "16"), (14, 19, "12"), (9, 14, "3")]
    assert (whole["windows"], whole["limit_hits"]) == ([], [])
    assert pipeline.get("limits", since=text(13), until=text(15))["blocks"] == whole["blocks"][1:]
    assert pipeline.get("limits", limit=1)["blocks"] == whole["blocks"][:1]


def test_a_hit_is_a_blocks_first_refusal_and_outlives_the_list_of_blocks(pipeline):
    pipeline.events(*turn(at(1), 7, 500), *turn(at(2.5), 3, 429), *turn(at(3.5), 429), *turn(at(5), 20))
    pipeline.events(*turn(at(30), 1, 500))

    answer = pipeline.get("limits", limit=1)

    assert [block["limit_hit"] for block in answer["blocks"]] == [None]
    assert spans_and_costs(answer["limit_hits"]) == [(1, 6, "30")]
    hit = answer["limit_hits"][0]["limit_hit"]
    assert (hours(hit["time"]), hit["requests"], hit["totals_before"]["cost"]["usd"]) == (2.501, 2, "10")
    assert pipeline.loop(hit["loop_id"])["totals"]["cost"]["usd"] == "3"


def test_after_a_reset_in_mid_window_the_pace_starts_again(pipeline):
    for percent, moment in ((92, 1), (2, 2), (31, 2.8), (32, 2.7), (42, 3)):
        pipeline.counters(reading("five_hour", percent, at(0), at(moment)))

    (window,) = pipeline.get("limits", until=text(3.25))["windows"]

    # 40% in 75 minutes is 32% an hour, and 105 minutes are left.
    assert (window["used_percent"], window["percent_an_hour"], window["percent_at_reset"]) == (42, 32, 98)


def test_each_kind_of_limit_has_its_own_hit_and_a_throttle_has_none(pipeline):
    throttle = "Server is temporarily limiting requests (not your usage limit)"
    pipeline.events(*turn(at(1), 1, 429, error=throttle), *turn(at(30), 429, error=throttle))
    pipeline.events(*turn(at(2), 2, 429, 429, error="You've hit your session limit · resets 2pm"))
    pipeline.events(*turn(at(3), 4, 429, error="You've hit your monthly spend limit"))

    answer = pipeline.get("limits")

    (block,) = answer["limit_hits"]
    hits = [(hit["kind"], hit["requests"], hit["totals_before"]["cost"]["usd"]) for hit in block["hits"]]
    assert hits == [("five_hour", 2, "3"), ("spend", 1, "7")]
    assert [(each["throttled_requests"], each["limit_hit"]) for each in answer["blocks"]] == [
        (1, None),
        (1, block["hits"][0]),
    ]


@pytest.mark.parametrize(
    ("limit", "window", "opened", "costs"),
    [
        ("session", None, 30, ["9", "2"]),
        ("session", "five_hour", 30.5, ["2"]),
        ("weekly", None, 32 - 168, ["20", "9", "2"]),
        ("weekly", "seven_day", 10, ["9", "2"]),
    ],
)
def test_a_hit_says_what_used_its_window_up(pipeline, limit, window, opened, costs):
    pipeline.events(*turn(at(1), 20), *turn(at(30.1), 4, 5), *turn(at(31), 2), *turn(at(33), 50))
    pipeline.events(*turn(at(32) - 1, 429, error=f"You've hit your {limit} limit"))
    if window:
        pipeline.counters(reading(window, 99, at(opened), at(31.5)))

    used = pipeline.get("limits")["limit_hits"][0]["limit_hit"]["used_by"]

    assert hours(used["start_time"]) == opened
    assert [loop["totals"]["cost"]["usd"] for loop in used["loops"]] == costs
    assert paid_in_all(used) == int(used["totals"]["cost"]["usd"]) == sum(map(int, costs))


def test_of_refusals_that_name_no_limit_the_last_run_is_the_hit(pipeline):
    pipeline.events(*turn(at(1), 1, 429), *turn(at(2), 2, 429), *turn(at(3), 429))
    hit = pipeline.get("limits")["limit_hits"][0]["limit_hit"]
    assert (hit["kind"], hours(hit["time"]), hit["totals_before"]["cost"]["usd"]) == ("unknown", 2.001, "3")


@pytest.mark.parametrize(
    ("failure", "kinds"),
    [
        ({"status_code": 400, "error_class": "credit_balance_low"}, ["credit"]),
        ({"status_code": 400, "error_class": "usage_cap_reached"}, ["spend"]),
        ({"status_code": 402, "error_class": "client_error"}, ["credit"]),
        ({"status_code": 400, "error_class": "next_months", "error.type": "billing_error"}, ["credit"]),
        ({"status_code": 401, "error_class": "invalid_api_key"}, []),
    ],
)
def test_a_span_shows_lack_of_credit(pipeline, failure, kinds):
    pipeline.spans(otlp.span("llm_request", 2, 0, (ms(at(1)), ms(at(1) + 1)), success=False, **failure))
    assert [hit["kind"] for hit in pipeline.get("limits")["blocks"][0]["hits"]] == kinds


@pytest.mark.parametrize(
    ("message", "kinds"),
    [
        ("You've hit your weekly limit · resets Mon 12:00am", ["seven_day"]),
        ("Opus weekly limit reached", ["model"]),
        ("You've hit your org's monthly usage limit", ["spend"]),
        ("Credit balance is too low", ["credit"]),
        ("Claude AI usage limit reached|1760004000", ["plan"]),
        ("API Error: Request rejected (429)", []),
        ("API Error: Rate limit reached", ["unknown"]),
    ],
)
def test_a_transcript_names_the_limit_that_telemetry_does_not(pipeline, claude, message, kinds):
    refusal = response(1, {"type": "text", "text": message}, model="<synthetic>", isApiErrorMessage=True)
    TranscriptFile(claude).add(user(), refusal)
    pipeline.import_history(claude)
    pipeline.events(
        otlp.event("api_error", 1, 2000, request_id=refusal["requestId"], status_code=429, error="CANARY refused")
    )

    (block,) = pipeline.get("limits")["blocks"]
    assert (block["totals"]["requests"], [hit["kind"] for hit in block["hits"]]) == (1, kinds)


def test_realms_share_neither_windows_nor_blocks(pipeline):
    pipeline.events(*turn(at(1), 1), realm="ann")
    pipeline.events(*turn(at(3), 2), realm="bob")
    pipeline.counters(reading("five_hour", 40, at(0), at(3)), realm="bob")

    answer = pipeline.get("limits", until=text(4))

    assert [(each["realm"], each["totals"]["cost"]["usd"]) for each in answer["windows"]] == [("bob", "2")]
    assert spans_and_costs(answer["blocks"]) == [(3, 8, "2"), (1, 6, "1")]
    assert pipeline.get("limits", until=text(4), realm="ann")["windows"] == []


def test_the_filter_keeps_nothing_of_a_reading_but_its_numbers_and_its_window(pipeline):
    batch = pipeline.counters(otlp.counter("statusline.limit_used", 5, window="CANARY", plan="CANARY"))
    (point,) = batch.points
    assert dict(point.attributes) == {"window": "_OTHER", "agent_harness.source.namespace": "default"}
