"""What a release stored opens, whole, in this version."""

import pytest

from tests.storage import released
from tests.storage.released import FORGOTTEN, KEPT, OTHER_REALM
from tests.support.pipeline import Pipeline


@pytest.fixture(params=sorted(released.FOLDER.iterdir()), ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def old(release, location):
    released.restore(release, location)
    with Pipeline(location, keep="project") as pipeline:
        yield pipeline


def assert_totals_are_what_the_api_served(pipeline):
    totals, expected = pipeline.totals(realm="default"), [capture.expected("both") for capture in KEPT]
    assert totals["requests"] == sum(each["requests"] for each in expected)
    assert totals["tokens"] == {kind: sum(each["tokens"][kind] for each in expected) for kind in totals["tokens"]}


def test_it_shows_what_it_showed(old, release):
    shown = released.shown_at_release(release)

    assert_totals_are_what_the_api_served(old)
    for route in ("records", "counters"):
        now = old.items(route, realm="default")
        assert [{key: item[key] for key in then} for item, then in zip(now, shown[route], strict=True)] == shown[route]
    assert [old.loop(loop["id"])["first_seen"] for loop in shown["loops"]] == [x["first_seen"] for x in shown["loops"]]


def test_its_conflict_stands_and_its_last_write_is_folded(old):
    totals = old.totals(realm=OTHER_REALM)

    assert (totals["requests"], totals["gaps"]["conflict"]) == (1, 1)


def test_the_same_data_again_adds_nothing_and_brings_nothing_back(old):
    for capture in KEPT:
        old.replay(capture)
    for capture in (*KEPT, FORGOTTEN):
        old.import_history(capture.folder)

    assert old.get("identity", kind="span", realm="default")["identity_state"] == "consistent"
    assert_totals_are_what_the_api_served(old)


def test_it_can_be_rebuilt(old):
    old.store.rebuild()

    assert_totals_are_what_the_api_served(old)
