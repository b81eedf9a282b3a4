"""What a release stored opens, whole, in this version."""

import gzip
import os

import pytest

from tests.storage import released
from tests.storage.released import FORGOTTEN, KEPT, OTHER_REALM
from tests.support import otlp
from tests.support.commands import looptally
from tests.support.pipeline import Pipeline
from tests.support.records import one_value
from tests.support.server import eventually


@pytest.fixture
def location(location, request):
    if "citus" in request.node.callspec.params.values():
        pytest.skip("no release has written a distributed store")
    return location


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
    assert totals["tokens"] == {kind: sum(each["tokens"][kind] for each in expected) for kind in expected[0]["tokens"]}


def test_it_shows_what_it_showed(old, release):
    shown = released.shown_at_release(release)
    for record in shown["records"]:
        if record["name"] == "invoke_agent claude_code":
            record["attributes"]["gen_ai.agent.name"] = "claude_code"  # follows from the name, and is not stored

    assert_totals_are_what_the_api_served(old)
    for route in ("records", "counters"):
        now = old.items(route, realm="default")
        assert [{key: item[key] for key in then} for item, then in zip(now, shown[route], strict=True)] == shown[route]
    assert [old.loop(loop["id"])["first_seen"] for loop in shown["loops"]] == [x["first_seen"] for x in shown["loops"]]


def test_its_spans_are_forwarded_once_and_then_the_new_ones(old):
    old.spans(otlp.interaction())
    stored = [record["span_id"] for record in old.items("records", realm="default") if record["record_kind"] == "span"]
    outbox, sent = old.store.outbox("viewer"), []
    while batch := outbox.next_batch("default", 5):
        sent += [span.span_id.hex() for span in batch.spans]
        outbox.mark_done(batch)

    assert sorted(sent) == sorted(stored)
    assert sent[-1] == otlp.interaction()["spanId"]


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


def test_the_ledger_tables_of_the_release_are_gone(old):
    """Erasure would not reach them."""
    is_sqlite = old.store.database.engine == "sqlite"
    listing = "SELECT name FROM sqlite_schema" if is_sqlite else "SELECT tablename FROM pg_tables"
    with old.store.database.reading() as tx:
        tables = {name for (name,) in tx.rows(listing)}

    assert "segments" in tables
    assert tables.isdisjoint({"census", "presence", "stretches", "breakdowns", "tool_bins", "dimension_bins"})


def test_it_can_be_rebuilt(old):
    old.rebuild()

    assert_totals_are_what_the_api_served(old)


def test_its_export_adds_nothing_to_it_and_gives_a_new_store_the_same(old, release, location, tmp_path):
    text = gzip.decompress((release / "export.jsonl.gz").read_bytes())
    for place in (location, tmp_path / "new.db"):
        looptally("import", "--db", place, "-", stdin=text)
    with Pipeline(tmp_path / "new.db") as new:
        for pipeline in (old, new):
            pipeline.replay(KEPT[2])
            assert_totals_are_what_the_api_served(pipeline)
            assert pipeline.get("identity", realm="default")["conflicting_keys"] == 0


@pytest.mark.parametrize("name", ["0.1.0", "0.3.0"], ids=["older schema", "only an older ledger"])
def test_a_report_finishes_the_upgrade_and_says_so(location, name):
    released.restore(released.FOLDER / name, location)

    first, second = (looptally("usage", "--db", location, "--format", "json", "--since", "2020-01-01") for _ in "12")

    assert first.json()["pending"] == 0
    assert first.json()["totals"] == second.json()["totals"]
    assert ("rebuilding the ledger" in first.err, second.err) == (True, "")


def test_a_server_rebuilds_by_itself_and_takes_exports_meanwhile(location, start_server):
    released.restore(released.FOLDER / "0.1.0", location)
    with Pipeline(location) as opened:
        assert opened.store.left_to_rebuild() == one_value(opened.store, "SELECT COUNT(*) FROM records")

    server = start_server(db=location)
    server.send("traces", otlp.traces(otlp.chat(9, session="new")))

    eventually(lambda: "rebuilding the ledger" in server.log.read_text())
    with Pipeline(location) as opened:
        eventually(lambda: not opened.store.left_to_rebuild())
    assert server.get("usage?session=new")["totals"]["requests"] == 1


def test_a_read_only_copy_can_be_read(release, tmp_path, monkeypatch):
    released.restore(release, path := tmp_path / "copy.db")
    before = path.read_bytes()
    # Permissions do not hold for root, so the system's answer is given here.
    monkeypatch.setattr(os, "access", lambda *_: False)

    usage = looptally("usage", "--db", path, "--realm", "default", "--format", "json", "--since", "2020-01-01").json()

    assert usage["totals"]["requests"] == sum(capture.expected("both")["requests"] for capture in KEPT)
    assert looptally("export", "--db", path).out.count("\n") > 100
    assert (path.read_bytes(), [file.name for file in tmp_path.iterdir()]) == (before, ["copy.db"])
