import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from mapping.filter.names import digest_of
from storage.reports.parameters import ParameterError
from tests.support import otlp
from tests.support.captures import BASIC
from tests.support.otlp import counter
from tests.support.pipeline import Pipeline
from tests.support.small_team import KEY, send_work

EPOCH = datetime.fromtimestamp(otlp.START // 10**9, UTC)
HOUR = 3_600_000
COUNTERS = (
    "active_ms",
    "lines_added",
    "lines_removed",
    "commits",
    "pull_requests",
    "edits_accepted",
    "edits_rejected",
)


@pytest.fixture(scope="module")
def team(new_location):
    with new_location() as location, Pipeline(location, "person", "team.id", KEY) as pipeline:
        send_work(pipeline.send)
        yield pipeline


def table(answer, *names):
    return [
        (*group["key"].values(), *(group[name] for name in names), group["totals"]["cost"]["usd"])
        for group in answer["groups"]
    ]


def test_the_whole_answer(team):
    answer = team.get("activity")
    assert answer.pop("totals") == team.totals()
    assert answer == {
        "people": 3,
        "sessions": 4,
        "uncounted_sessions": 1,
        "active_ms": 210_000,
        "lines_added": 700,
        "lines_removed": 70,
        "commits": 7,
        "pull_requests": 3,
        "edits_accepted": 14,
        "edits_rejected": 3,
        "groups": [],
        "pending": 0,
    }


def test_a_person_counts_once_in_each_group_and_in_the_whole(team):
    assert table(team.get("activity", group_by="day"), "people", "sessions", "commits") == [
        ("2026-05-28", 2, 2, 3, "3"),
        ("2026-05-29", 2, 2, 4, "12"),
    ]


def test_a_group_whose_sessions_sent_no_counters_has_null_and_not_zero(team):
    assert table(team.get("activity", group_by="label:team.id"), "people", "uncounted_sessions", "lines_added") == [
        ("ops", 1, 1, None, "8"),
        ("web", 1, 0, 500, "5"),
        ("data", 1, 0, 200, "2"),
    ]


@pytest.mark.parametrize(
    ("wanted", "commits", "usd"),
    [
        ({"label": ["team.id=web", "team.id=data"]}, 7, "7"),
        ({"person": digest_of("one@example.com", KEY), "since": "2026-05-29"}, 4, "4"),
        ({"until": "2026-05-29"}, 3, "3"),
        ({"client_version": "2.1.280", "label": "team.id=data"}, 2, "2"),
        ({"client_version": "2.1.100"}, None, None),
        ({"realm": "other"}, None, None),
    ],
)
def test_a_filter_narrows_the_counters_and_the_cost_alike(team, wanted, commits, usd):
    answer = team.get("activity", **wanted)
    assert (answer["commits"], answer["totals"]["cost"]["usd"]) == (commits, usd)


@pytest.mark.parametrize("asked", [{"group_by": "model"}, {"group_by": "session"}])
def test_what_counters_cannot_be_told_apart_by_is_refused(pipeline, asked):
    with pytest.raises(ParameterError):
        pipeline.get("activity", **asked)


def test_a_client_that_sends_only_counters_and_no_session_is_a_person(location):
    with Pipeline(location, "person", person_key=KEY) as pipeline:
        for address in ("one@example.com", "two@example.com"):
            pipeline.counters(counter("commit.count", 1.0, session=None, **{"user.email": address}))
        answer = pipeline.get("activity", group_by="realm")
    assert table(answer, "people", "sessions", "commits", "lines_added") == [("default", 2, 0, 2, 0, None)]


def test_the_same_session_in_two_realms_is_two(location):
    with Pipeline(location) as pipeline:
        for realm in ("red", "blue"):
            pipeline.spans(otlp.chat(), realm=realm)
        pipeline.counters(counter("commit.count", 1.0), realm="red")
        answer = pipeline.get("activity", group_by="realm")
    assert (answer["sessions"], answer["uncounted_sessions"]) == (2, 1)
    assert {group["key"]["realm"]: group["commits"] for group in answer["groups"]} == {"red": 1, "blue": None}


def points_of(capture):
    """As the official messages read them."""
    bodies = [export.body for export in capture.exports() if export.signal == "metrics"]
    for resource in (each for body in bodies for each in otlp.REQUESTS["metrics"].FromString(body).resource_metrics):
        for metric in (metric for scope in resource.scope_metrics for metric in scope.metrics):
            for point in metric.sum.data_points:
                yield metric.name, {each.key: each.value.string_value for each in point.attributes}, point.as_double


def test_a_recordings_counters_take_the_project_that_only_its_transcript_knows(db):
    with Pipeline(db, "project") as pipeline:
        pipeline.import_history(BASIC.folder)
        assert {pipeline.get("activity")[name] for name in COUNTERS} == {None}
        pipeline.replay(BASIC)
        pipeline.replay(BASIC)
        [group] = pipeline.get("activity", group_by="project")["groups"]
    sent = Counter()
    for name, attributes, value in points_of(BASIC):
        sent[name, attributes.get("type") == "added" or attributes.get("decision") == "accept"] += value
    assert group["key"]["project"]
    assert group["lines_added"] == sent["claude_code.lines_of_code.count", True] > 0
    assert group["edits_accepted"] == sent["claude_code.code_edit_tool.decision", True] > 0
    assert group["active_ms"] == round(sent["claude_code.active_time.total", False] * 1000) > 0


def test_a_session_on_two_projects_gives_its_counters_to_the_busier_one(db):
    with Pipeline(db, "project") as pipeline:
        for number, project in enumerate(("side", "main", "main"), 2):
            request = otlp.chat(number, (number * HOUR, number * HOUR + 1), trace=f"{number:032x}", cost_usd=1.0)
            pipeline.spans(request, resource={"vcs.repository.name": project})
        pipeline.counters(counter("commit.count", 1.0))
        assert table(pipeline.get("activity", group_by="project"), "commits") == [("main", 1, "2"), ("side", 0, "1")]


def test_an_idle_client_that_repeats_its_totals_is_not_active(pipeline):
    for hours in (1, 30):
        pipeline.counters(counter("commit.count", 2.0, (0, hours * HOUR), temporality=2))
    assert table(pipeline.get("activity", group_by="day"), "sessions", "commits") == [("2026-05-28", 1, 2, None)]


@pytest.mark.parametrize("temporality", [1, 2], ids=["delta", "cumulative"])
def test_any_range_and_zone_holds_exactly_its_growth(location, temporality):
    """The points come in a random order, and the process restarts twice."""
    chance, points, growth = random.Random(temporality), [], {}
    for run in range(3):
        start = end = run * 100 * HOUR
        so_far = 0
        for _ in range(25):
            before, end, added = end, end + chance.randrange(1, 4 * HOUR), chance.randrange(1, 9)
            so_far, growth[EPOCH + timedelta(milliseconds=end)] = so_far + added, added
            window, value = ((before, end), added) if temporality == 1 else ((start, end), so_far)
            points.append(counter("commit.count", float(value), window, temporality=temporality))
    chance.shuffle(points)
    with Pipeline(location) as pipeline:
        for at in range(0, len(points), 10):
            pipeline.counters(*points[at : at + 10])
        for zone in ("UTC", "Asia/Kathmandu", "America/Santiago") * 3:
            since, until = sorted(chance.sample(list(growth), 2))
            wanted = Counter()
            for moment, added in growth.items():
                wanted[str(moment.astimezone(ZoneInfo(zone)).date())] += added * (since <= moment < until)
            asked = {"since": since.isoformat(), "until": until.isoformat(), "tz": zone}
            groups = pipeline.get("activity", group_by="day", **asked)["groups"]
            assert {group["key"]["day"]: group["commits"] for group in groups} == +wanted
            assert pipeline.get("activity", **asked)["commits"] == wanted.total()
