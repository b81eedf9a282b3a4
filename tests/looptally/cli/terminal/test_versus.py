import pytest

from tests.looptally.cli.terminal.reading import prose, row, sheet
from tests.support.commands import looptally
from tests.support.two_days import SECOND_DAY, send_two_days


@pytest.fixture(autouse=True)
def two_days(db, pipeline):
    send_two_days(pipeline.send)


@pytest.mark.parametrize(
    "sides",
    [[SECOND_DAY], ["client_version=2.1.99,2.1.358"], ["previous", "--since", SECOND_DAY, "--until", "2026-05-30"]],
)
def test_why_compares_two_sides(sides):
    shown = looptally("why", "--tz", "UTC", "--versus", *sides).out
    assert "$12.00 for 6 turns of 6 sessions" in prose(shown)
    assert row(shown, "Cost a turn")[1:] == ["$1.00", "$2.00", "↑ 100%"]
    assert row(shown, "Time a turn")[1:] == ["2.0 s", "2.0 s", "within noise"]
    assert "Why B cost $6.00 more" in shown
    assert row(shown, "Price a token")[1:] == ["+$6.00"]


def test_a_fall_is_a_number_in_csv():
    rows = sheet("why", "--versus", "client_version=2.1.358,2.1.99")
    assert [each["usd"] for each in rows if each["kind"] == "factor"] == ["0", "0", "0", "-6"]


def test_an_empty_side_and_a_bad_one_are_named():
    assert "client_version 9" in prose(looptally("why", "--versus", "client_version=2.1.99,9").out)
    assert "versus: needs a value for each side" in looptally("why", "--versus", "model=opus-5", code=1).err


def test_usage_compares_the_two_newest_client_versions():
    asked = ("usage", "--group-by")
    assert row(looptally(*asked, "client_version").out, "Cost a turn")[1:] == ["$1.00", "$2.00", "↑ 100%"]
    assert [each["median_turn_usd"] for each in sheet(*asked, "client_version")] == ["2", "1"]
    assert "What differs" not in looptally(*asked, "day,client_version").out
