"""One source record that two releases read is one observation."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from mapping.filter.checks import opaque_id
from mapping.model import keys
from mapping.model.record import FIRST_PROFILE, Batch, Point
from storage.delivery import Delivery, FileProgress
from tests.support import otlp, records
from tests.support.captures import BASIC
from tests.support.pipeline import Pipeline
from tests.support.stores import stored_bytes


@pytest.fixture
def pipeline(location):
    with Pipeline(location) as opened:
        yield opened


def as_read_before(record):
    attributes = {key: 1 if key == keys.OUTPUT else value for key, value in record.attributes.items()}
    return replace(record, profile=FIRST_PROFILE, attributes=attributes)


@pytest.mark.parametrize("older_first", [True, False])
def test_the_newer_reading_counts(pipeline, tmp_path, older_first):
    with Pipeline(tmp_path / "source.db") as source:
        source.replay(BASIC)
        source.import_history(BASIC.folder)
        today, shown = list(source.store.every_record("default")), source.items("records")
    readings = [list(map(as_read_before, today)), today]

    for reading in readings if older_first else readings[::-1]:
        pipeline.store.write([Delivery("default", Batch(reading))])
        pipeline.store.catch_up()

    totals, expected = pipeline.totals(), BASIC.expected("both")
    assert (totals["requests"], totals["tokens"], totals["tools"]) == (8, expected["tokens"], expected["tools"])
    assert (totals["gaps"], pipeline.items("records")) == ({}, shown)


def test_a_conflict_within_the_older_profile_stands(pipeline):
    (record,) = pipeline.spans(otlp.chat()).records
    variants = [as_read_before(record), replace(record, profile=FIRST_PROFILE)]
    pipeline.store.write([Delivery("default", Batch(variants))])
    assert (pipeline.totals()["requests"], pipeline.get("identity")["conflicting_keys"]) == (0, 1)


def test_the_migration_rewrites_the_ids_that_the_first_profile_kept_whole(location):
    raw = "CANARY.example"
    span = replace(records.chat(1, output=7, session=raw), profile=FIRST_PROFILE)
    point = Point("commit.count", ((keys.SESSION, raw),), "delta", records.START, records.START + 1, 2.0)
    bookmark = FileProgress(1, 1, raw, 1, raw.encode())
    with Pipeline(location) as old:
        old.store.write([Delivery("default", Batch([span], [point]), files=[bookmark])])
        # The store as the migration's script leaves it.
        with old.store.database.writing() as tx:
            tx.run("INSERT INTO store_tallies VALUES ('pending', 'old_ids', 0, 0)")

    with Pipeline(location) as new:
        assert new.totals(session=opaque_id(raw))["tokens"]["output"] == 7
        [stored] = new.store.every_point("default")
        assert (stored.attributes, stored.value) == (((keys.SESSION, opaque_id(raw)),), 2.0)
        assert len(new.store.outbox("viewer").next_batch("default", 10).spans) == 1
        assert "CANARY" not in str([*new.store.every_record("default"), new.store.file_state("default", 1)])
    if isinstance(location, Path):
        assert b"CANARY" not in stored_bytes(location)
