"""Small inputs of kinds that are easy to count wrongly. Each folder's expected.json has the right figure, and why."""

import json

import pytest

from storage.prices.lists import read_price_file
from tests.support.commands import looptally
from tests.support.paths import DATA
from tests.support.pipeline import Pipeline

CASES = sorted((DATA / "inputs").iterdir())
AS_READ_BEFORE = "as-read-by-0.1.0.ndjson"


def check(case, db):
    wanted = json.loads((case / "expected.json").read_text("utf-8"))
    with Pipeline(db, keep="model" if "model" in wanted.get("args", ()) else "") as pipeline:
        if (case / "prices.json").exists():
            pipeline.store.set_prices(read_price_file(case / "prices.json"))
        for path in sorted(case.glob("otlp/*.json")):
            pipeline.send(path.stem.partition("-")[2], json.loads(path.read_text("utf-8")))
        pipeline.import_history(case)
        requests = [loop["totals"]["requests"] for loop in reversed(pipeline.items("loops"))]
        found = {
            "totals": pipeline.totals(),
            "loops": len(requests),
            "loop_requests": requests,
            "tool_names": [tool["name"] for tool in pipeline.items("tools")],
            "surfaces": len(pipeline.get("usage", group_by="surface")["groups"]),
        }
    figures = {key: value for key, value in wanted.items() if key not in ("why", "args")}
    assert the_part_of(found, figures) == figures, wanted["why"]


def the_part_of(found, wanted):
    return {key: the_part_of(found[key], part) for key, part in wanted.items()} if isinstance(wanted, dict) else found


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_right_figure(case, tmp_path):
    check(case, tmp_path / "store.db")


@pytest.mark.parametrize("case", [case for case in CASES if (case / AS_READ_BEFORE).exists()], ids=lambda c: c.name)
def test_also_where_the_first_release_had_read_it_wrongly(case, tmp_path):
    looptally("import", "--db", tmp_path / "store.db", case / AS_READ_BEFORE)
    check(case, tmp_path / "store.db")
