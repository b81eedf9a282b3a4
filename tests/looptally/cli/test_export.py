import json
import stat

import pytest

from tests.support import otlp
from tests.support.captures import BASIC, CAPTURES
from tests.support.commands import looptally
from tests.support.pipeline import Pipeline
from tests.support.stores import EVERY_NAME, answers, totals

pytestmark = pytest.mark.slow

TOKEN = {"agent_harness.source.instance.id": "process-1"}


def exported(db, *options):
    return [json.loads(line) for line in looptally("export", "--db", db, *options).out.splitlines()]


@pytest.mark.parametrize("capture", CAPTURES, ids=str)
def test_export_then_import_gives_equal_records_and_totals(capture, db, tmp_path):
    with Pipeline(db, EVERY_NAME) as pipeline:
        pipeline.replay(capture)
        pipeline.import_history(capture.folder)
    looptally("export", "--db", db, tmp_path / "all.jsonl")

    said = looptally("import", "--db", tmp_path / "copy.db", "--keep", EVERY_NAME, tmp_path / "all.jsonl")

    assert "left out" not in said.out.lower()
    copy = answers(tmp_path / "copy.db")
    assert copy == answers(db)
    assert copy["usage"]["totals"]["requests"] == capture.expected("both")["requests"]


def test_realms_keys_conflicts_and_counters_survive(any_db, tmp_path):
    with Pipeline(tmp_path / "first.db") as pipeline:
        pipeline.spans(otlp.interaction(), otlp.chat(), otlp.chat(3), otlp.chat(3, output_tokens=9), realm="red")
        pipeline.events(otlp.event("user_prompt", 1), resource=TOKEN, realm="blue")
        pipeline.events(*[otlp.event("user_prompt", 7, session="other")] * 2, realm="blue")
        pipeline.counters(otlp.counter("commit.count", 2.0), resource=TOKEN, realm="blue")
    text = looptally("export", "--db", tmp_path / "first.db").out

    looptally("import", "--db", any_db, "-", stdin=text)

    assert answers(any_db) == answers(tmp_path / "first.db")
    assert looptally("export", "--db", any_db).out == text
    with Pipeline(any_db) as pipeline:
        red, blue = (pipeline.get("identity", realm=realm) for realm in ("red", "blue"))
        assert (red["consistent_records"], red["conflicting_keys"]) == (2, 1)
        assert (blue["consistent_records"], blue["unavailable_identity_records"]) == (1, 2)
        assert [counter["value"] for counter in pipeline.items("counters")] == [2]


def test_a_second_import_adds_no_keyed_record(db, tmp_path):
    with Pipeline(db) as pipeline:
        pipeline.replay(BASIC)
        pipeline.import_history(BASIC.folder)
    before = answers(db)
    looptally("export", "--db", db, tmp_path / "all.jsonl")

    assert "(0 new)" in looptally("import", "--db", db, tmp_path / "all.jsonl").out

    after = answers(db)
    for found in (before, after):
        identity = "agent_harness.source.record.identity"
        found["records"] = [item for item in found["records"] if item["attributes"][identity] != "unavailable"]
    assert after == before
    assert totals(db)["cost"]["usd"] == "0.050236"


def test_a_range_and_a_realm_narrow_the_export(db):
    with Pipeline(db) as pipeline:
        pipeline.spans(*(otlp.chat(2 + n, (n * 1000, n * 1000 + 1)) for n in range(3)), realm="red")
        pipeline.counters(*(otlp.counter("commit.count", 1.0, (0, ms)) for ms in (1000, 2000)), realm="red")
        pipeline.spans(otlp.chat(9, (1000, 1001)), realm="blue")

    second = ["--since", "2026-05-28T22:26:41", "--until", "2026-05-28T22:26:42", "--tz", "Europe/Berlin"]
    lines = exported(db, *second, "--realm", "red")

    assert [(line["realm"], line["record_kind"]) for line in lines] == [("red", "span"), ("red", "counter")]
    assert lines[0]["span_id"] == f"{3:016x}"
    assert "no realm rde; it has: blue, red" in looptally("export", "--db", db, "--realm", "rde", code=1).err


@pytest.mark.posix
@pytest.mark.parametrize("command", ["export", "backup"])
def test_the_file_is_private_and_never_replaces_another(command, db, tmp_path):
    with Pipeline(db) as pipeline:
        pipeline.spans(otlp.chat())
    (tmp_path / "empty").touch()

    looptally(command, "--db", db, tmp_path / "new")

    assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == 0o600
    for taken in (db, tmp_path / "empty", tmp_path / "new"):
        before = taken.read_bytes()
        assert "exists and was left untouched" in looptally(command, "--db", db, taken, code=1).err
        assert taken.read_bytes() == before
    assert "No such file or directory" in looptally(command, "--db", db, tmp_path / "no" / "folder", code=1).err


@pytest.mark.parametrize(
    "command",
    ["export", "backup copy.db", "rebuild", "prune --older-than 1d --yes", "forget --session s-1 --yes"],
)
def test_only_import_creates_a_store(command, db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert "there is no store" in looptally(*command.split(), "--db", db, code=1).err
    assert not list(tmp_path.iterdir())
