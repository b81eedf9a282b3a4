"""Every query of the dashboard, run as the read-only role. Grafana's macros are expanded here, as its manual says."""

import json
import re
from decimal import Decimal

import pytest

from tests.support import otlp
from tests.support.citus import CLUSTER_URL, Cluster
from tests.support.four_turns import TURNS, send_turn
from tests.support.paths import ROOT
from tests.support.pipeline import Pipeline
from tests.support.postgres import query
from tests.support.sql_reader import reader_url

DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
PANELS = {panel["title"]: panel["targets"][0]["rawSql"] for panel in DASHBOARD["panels"]}
VARIABLES = {variable["name"]: variable["query"] for variable in DASHBOARD["templating"]["list"]}
FEBRUARY_1, APRIL_1, DAY = 1_769_904_000, 1_775_001_600, 86_400


@pytest.fixture(scope="module")
def ask(postgres):
    """The range leaves out January's turn, and the chosen realm leaves out one more request."""
    server = Cluster(CLUSTER_URL) if CLUSTER_URL else postgres
    url = server.create_database()
    with Pipeline(url) as pipeline:
        for number, turn in enumerate(TURNS.values(), 1):
            send_turn(pipeline, number, *turn)
        at = (FEBRUARY_1 + DAY) * 1000 - otlp.START // 10**6
        pipeline.spans(otlp.chat(2, (at, at + 1), cost_usd=9.0), realm="other")
        pipeline.store.catch_up()

    def run(sql, by="model"):
        sql = (
            sql.replace("${realm:sqlstring}", "'default'")
            .replace("${by:sqlstring}", f"'{by}'")
            .replace("$__interval", str(DAY))
        )
        sql = re.sub(
            r"\$__unixEpochNanoFilter\((\w+)\)", rf"\1 >= {FEBRUARY_1}000000000 AND \1 <= {APRIL_1}000000000", sql
        )
        sql = re.sub(r"\$__timeGroupAlias\((\w+), (\d+)\)", r'floor(extract(epoch from \1)/\2)*\2 AS "time"', sql)
        return query(reader_url(url), sql)

    yield run
    server.drop_database(url)


def test_each_panel_gives_the_figures_of_the_authored_turns(ask):
    opus, haiku, days = "claude-opus-5", "claude-haiku-4-5", [FEBRUARY_1 + DAY * after for after in (0, 1, 37)]
    found = {title: ask(sql) for title, sql in PANELS.items()}
    assert [row[3:5] for row in found.pop("Most expensive turns")] == [
        (Decimal("0.3"), 500),
        (Decimal("0.2"), 9000),
        (Decimal("0.1"), 1000),
    ]
    assert found == {
        "Cost": [(Decimal("0.6"),)],
        "Sessions": [(3,)],
        "People": [(None,)],
        "Input read from cache": [(Decimal("0.6"),)],
        "Failed requests": [(0,)],
        "Cost over time": list(zip(days, (haiku, opus, opus), map(Decimal, ("0.1", "0.2", "0.3")), strict=True)),
        "Active sessions": [(day, 1) for day in days],
        "Requests": [(opus, Decimal("0.5"), 2, 0, None), (haiku, Decimal("0.1"), 1, 0, None)],
        "Turns": [(opus, 2, Decimal("0.2"), 500), (haiku, 1, Decimal("0.1"), 1000)],
        "Tools": [("Bash", 1, 1, 200, None), ("Edit", 1, 1, 200, None)],
    }


def test_the_menus_offer_what_works(ask):
    assert ask(VARIABLES["realm"]) == [("default",), ("other",)]
    assert [row[:2] for row in ask(PANELS["Turns"], "client_version")] == [("2.1.358", 2), ("2.1.280", 1)]
    for by in VARIABLES["by"].split(","):
        assert sum(cost for _, _, cost in ask(PANELS["Cost over time"], by)) == Decimal("0.6")
        assert sum(turns for _, turns, *_ in ask(PANELS["Turns"], by)) == 3


def test_each_unit_is_set_on_a_column_that_exists():
    for panel in DASHBOARD["panels"]:
        for override in panel["fieldConfig"]["overrides"]:
            assert f'AS "{override["matcher"]["options"]}"' in PANELS[panel["title"]]
