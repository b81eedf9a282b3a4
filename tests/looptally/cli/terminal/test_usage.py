import json
import re
import time
from datetime import datetime
from decimal import Decimal

import pytest

from mapping.filter.names import Keep
from tests.looptally.cli.terminal.reading import prose, row, sheet
from tests.support import otlp, transcripts
from tests.support.captures import BASIC
from tests.support.commands import looptally, on_terminal

HOUR = 3_600_000
OTHER_SESSION = "0b6f3a52-ffff-4d0a-9a41-5d2f8e6c1b90"


def test_the_table_and_the_sheet_show_what_the_api_served(basic_db):
    served = BASIC.expected("both")
    kinds = ("uncached_input", "cache_write", "cache_read", "input", "output")

    table = looptally("usage", "--db", basic_db).out
    (day,) = sheet("usage", "--db", basic_db)

    *counts, _from_cache, output, _time, cost = row(table, "Total")
    assert [*counts, output] == ["Total", "1", "8", "7", *(f"{served['tokens'][kind]:,}" for kind in kinds)]
    assert cost == "$0.050"
    assert {kind: int(day[f"{kind}_tokens"]) for kind in kinds} == served["tokens"]
    assert (day["cost_usd"], day["cost_basis"], day["bound"]) == ("0.050236", "vendor_reported", "observed")
    assert not {"≥", "~"} & set(table)


@pytest.mark.parametrize("grouping", ["hour", "week,model", "session", "project,agent,skill,mcp", "query_source"])
def test_the_rows_of_any_grouping_add_up_to_the_whole(grouping, full_db):
    whole = looptally("usage", "--db", full_db, "--format", "json").json()["totals"]

    rows = sheet("usage", "--db", full_db, "--group-by", grouping)

    assert list(rows[0])[: grouping.count(",") + 1] == grouping.split(",")
    assert sum(int(each["requests"]) for each in rows) == whole["requests"]
    assert sum(Decimal(each["cost_usd"] or 0) for each in rows) == Decimal(whole["cost"]["usd"])


def test_days_and_dates_are_those_of_the_zone(db, pipeline):
    # 20:26 and 22:26 UTC, which in Berlin lie on either side of midnight.
    pipeline.spans(otlp.chat(2), otlp.chat(3, (2 * HOUR, 2 * HOUR + 1)))

    def days(*options):
        return [(each["day"], each["requests"]) for each in sheet("usage", *options)]

    assert days() == [("2026-05-28", "2")]
    assert days("--tz", "Europe/Berlin") == [("2026-05-28", "1"), ("2026-05-29", "1")]
    assert days("--tz", "Europe/Berlin", "--since", "2026-05-29") == [("2026-05-29", "1")]
    assert days("--tz", "Europe/Berlin", "--until", "2026-05-29") == [("2026-05-28", "1")]


@pytest.mark.posix
def test_the_zone_is_the_local_one_by_default(pipeline):
    pipeline.spans(otlp.chat())

    _, shown = on_terminal("usage", "--db", pipeline.store.location, TZ="Pacific/Auckland", TERM="dumb")

    assert "(Pacific/Auckland)" in shown
    assert row(shown, "2026-05-29")


def test_an_age_counts_back_from_now(db, pipeline):
    now = (time.time_ns() - otlp.START) // 10**6
    pipeline.spans(*(otlp.chat(2 + n, (now - hours * HOUR,) * 2) for n, hours in enumerate((1, 100, 200))))

    for since, requests in (("2h", 1), ("yesterday", 1), ("7d", 2), ("2w", 3)):
        assert looptally("usage", "--since", since, "--format", "json").json()["totals"]["requests"] == requests


def test_unknown_is_a_dash_and_a_doubtful_figure_is_marked(db, pipeline):
    nothing_known = dict.fromkeys(otlp.USAGE) | {"success": False, "model": "claude-haiku-4-5"}
    pipeline.spans(
        otlp.interaction(),
        otlp.chat(2, model="claude-opus-5", cost_usd=0.0000042),
        otlp.chat(3, model="claude-sonnet-4-6"),
        otlp.chat(4, model="claude-opus-4-5", cost_usd=2.5, attempt=3),
        otlp.chat(5, **nothing_known),
    )

    table = looptally("usage", "--group-by", "model").out.partition("What differs")[0]

    assert "$0.0000042" in row(table, "claude-opus-5 ")
    # 300 in at $3, 600 read at $0.30, 100 written at $3.75 and 200 out at $15, each a million.
    assert "~$0.0045" in row(table, "claude-sonnet-4-6")
    assert "≥$2.50" in row(table, "claude-opus-4-5")
    assert row(table, "claude-haiku-4-5")[1:] == ["1", "0", *"\N{EN DASH}" * 7]
    assert "~ estimated: costs from list prices" in table
    assert "≥ at least: 1 request retried, 1 request without token counts." in table
    unknown = sheet("usage", "--group-by", "model", "--model", "claude-haiku-4-5")[0]
    assert (unknown["input_tokens"], unknown["cost_usd"], unknown["loops"]) == ("", "", "")


@pytest.mark.parametrize("command", ["usage", "show", "status"])
def test_an_unpriced_model_is_listed_with_a_way_that_works(command, db, pipeline, tmp_path):
    pipeline.spans(otlp.interaction(), otlp.chat(2, model="claude-opus-9"), otlp.chat(3, model="claude-opus-9"))

    said = prose(looptally(command).out)
    assert "No price is known for claude-opus-9 (2 requests)" in said
    assert "`looptally rebuild --prices FILE`" in said
    form = said[said.index("{") : said.rindex("}") + 1]
    (tmp_path / "prices.json").write_text(form.replace(": N", ": 10"))
    looptally("rebuild", "--prices", tmp_path / "prices.json")

    assert "No price" not in looptally(command).out
    assert re.search(r"Cost ~\n.*Total .* \$0\.024\n", looptally("usage").out, re.DOTALL)


def test_a_filter_from_a_variable_is_named_in_the_title(db, pipeline, monkeypatch):
    pipeline.spans(otlp.chat(2), otlp.chat(3, model="claude-sonnet-4-6"))
    monkeypatch.setenv("LOOPTALLY_ONLY_MODEL", "claude-opus-5")
    monkeypatch.setenv("LOOPTALLY_LABEL", "team.id")  # meant for `serve`

    table = looptally("usage", "--since", "2026-05-01").out

    assert table.splitlines()[0] == "Usage by day, from 2026-05-01 (UTC); model claude-opus-5"
    assert row(table, "Total")[1] == "1"


def test_a_session_can_be_named_by_its_start(db, pipeline):
    pipeline.spans(otlp.chat(2), otlp.chat(3, session=OTHER_SESSION), otlp.chat(4, session=OTHER_SESSION))

    assert sheet("usage", "--session", OTHER_SESSION[:10])[0]["requests"] == "2"
    assert "2 sessions start with" in looptally("usage", "--session", OTHER_SESSION[:8], code=1).err
    assert "no session ffffffff" in looptally("usage", "--session", "ffffffff", code=1).err


@pytest.mark.parametrize("command", ["usage", "loops", "tools"])
def test_finding_nothing_is_said_and_not_shown_as_zero(command, db, pipeline):
    assert "yet.\n`looptally import`" in looptally(command).out
    assert sheet(command) == []
    pipeline.spans(otlp.interaction(), otlp.chat(), otlp.tool())

    said = looptally(command, "--project", "shop").out

    assert "found: all time (UTC); project shop." in said
    assert "$" not in said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("usage --since lastweek", "--since must be a date"),
        ("usage --since 2026-02-01 --until 2026-01-01", "--until must not be before since"),
        ("usage --group-by projekt", "--group-by must be up to 8 of hour, day"),
        ("usage --label team", "--label must be KEY=VALUE"),
        ("usage --realm rde", "no realm rde"),
        ("status --tz Mars/Base", "--tz must be a time zone name"),
        ("sessions --format json --tz Mars/Base", "--tz must be a time zone name"),
        ("show 12ab", "no turn with this id"),
        ("show last", "no turn has made a request yet"),
    ],
)
def test_a_mistake_is_one_line_that_names_it(options, message, db):
    said = looptally(*options.split(), code=1)

    assert message in said.err
    assert (said.out, said.err.count("\n")) == ("", 1)


@pytest.mark.parametrize("command", ["usage", "loops", "show", "tools", "status", "tail"])
def test_a_report_never_creates_a_store(command, home):
    assert "there is no store" in looptally(command, code=1).err
    assert not list(home.iterdir())


def test_an_answer_that_is_behind_says_so(db, pipeline, monkeypatch):
    # New records extend the wait, so the time must have run out by more than that.
    monkeypatch.setattr("looptally.readers.reader.CATCH_UP_SECONDS", -60)
    pipeline.spans(otlp.chat(2), otlp.chat(3))

    said = looptally("usage", "--format", "json")

    assert json.loads(said.out)["pending"] == 2
    assert "2 records" in said.err


def test_a_range_and_a_format_can_be_written_the_short_way(db, pipeline):
    pipeline.spans(otlp.chat())

    for since, requests in (("ALL", 1), ("2026-05", 1), ("2026-06", 0)):
        assert looptally("usage", "--since", since, "--json").json()["totals"]["requests"] == requests


def test_a_sign_that_most_rows_have_stands_once_and_the_exceptions_keep_theirs(db, pipeline):
    sessions = [f"session-{n}" for n in range(4)]
    for n, id in enumerate(sessions):
        ids, cost = {"session": id, "trace": f"{n + 1:032x}"}, 2.0 if n == 3 else None
        request = otlp.chat(request_id=f"req_{n}", model="claude-sonnet-4-6", cost_usd=cost, **ids)
        pipeline.spans(otlp.interaction(**ids), request)

    table = looptally("usage", "--group-by", "session").out

    assert "Cost ~" in table
    assert "$0.0045" in row(table, "session-0")
    assert "=$2.00" in row(table, "session-3")
    assert "= exact." in table


def test_a_long_table_has_titles_and_a_row_for_the_rest(db, pipeline, tmp_path):
    pipeline.spans(*(otlp.chat(2 + n, session=f"session-{n}", cost_usd=float(n)) for n in range(1, 5)))
    pipeline.spans(otlp.chat(20, cost_usd=50.0))
    transcripts.TranscriptFile(tmp_path).add(transcripts.user("Mend the login"))

    table = looptally("usage", "--group-by", "session", "--limit", "2", "--claude-dir", tmp_path).out

    rows = re.findall(r"^(\S.*?)  .*\$([\d.]+)", table, re.MULTILINE)
    assert rows == [("0b6f3a52 Mend the login", "50.00"), ("session-4", "4.00"), ("3 more", "6.00"), ("Total", "60.00")]
    assert "Mend" not in looptally("usage", "--group-by", "session", "--claude-dir", tmp_path, "--json").out


def test_a_narrow_table_keeps_the_cache_and_tells_long_names_apart(db, pipeline, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    pipeline.keep = Keep.parse(["project"], [])
    for n, end in enumerate(("frontend", "backend")):
        project = {"agent_harness.project.name": f"customer-billing-platform-migration-second-phase-{end}"}
        pipeline.spans(otlp.chat(2 + n, trace=f"{n + 1:032x}"), resource=project)

    table = looptally("usage", "--group-by", "project").out

    assert [word in table for word in ("frontend", "backend", "write", "read", "All")] == [True] * 4 + [False]


def test_a_period_says_where_the_range_cuts_it_and_which_of_two_equal_hours_it_is(db, pipeline):
    first = int(datetime.fromisoformat("2026-11-01T01:30-04:00").timestamp() * 1000) - otlp.START // 10**6
    pipeline.spans(*(otlp.chat(2 + n, (first + n * HOUR,) * 2) for n in range(2)))

    hours = looptally("usage", "--group-by", "hour", "--tz", "America/New_York").out
    months = looptally("usage", "--group-by", "month", "--since", "2026-11-01T05:00").out

    assert re.findall(r"2026-11-01 01:00 (\w+)", hours) == ["EDT", "EST"]
    assert "2026-11 (from 1 Nov 05:00)" in months


def test_spend_by_agent_names_the_main_thread(db, pipeline):
    pipeline.spans(otlp.chat(2, cost_usd=2.0), otlp.chat(3, agent_id="a1", cost_usd=1.0))

    table = looptally("usage", "--group-by", "agent").out

    assert re.findall(r"^(\S.*?)  .*\$([\d.]+)", table, re.MULTILINE)[:2] == [
        ("Main thread", "2.00"),
        ("Unnamed subagents", "1.00"),
    ]
