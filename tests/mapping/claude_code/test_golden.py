"""The whole canonical form of one record of each type, as three versions of the client sent or wrote it."""

import json
from pathlib import Path

import pytest

from mapping.canonical import to_json
from mapping.filter.names import Keep
from mapping.reimport import read_batch
from tests.support.captures import Capture

GOLDEN = Path(__file__).parent / "golden"
NAMES = ["2.1.100-retry-protobuf", "2.1.267-basic-protobuf", "2.1.358-contenton-protobuf"]


def stored(pipeline, name):
    pipeline.replay(Capture(name))
    pipeline.import_history(Capture(name).folder)
    return list(pipeline.store.every_record("default"))


@pytest.mark.parametrize("name", NAMES)
def test_a_recording_maps_to_its_reviewed_output(pipeline, golden, name):
    first_of_type = {}
    for record in sorted(stored(pipeline, name), key=lambda record: json.dumps(to_json(record), sort_keys=True)):
        first_of_type.setdefault(record.type, to_json(record))
    lines = [json.dumps(document, sort_keys=True) + "\n" for _, document in sorted(first_of_type.items())]
    golden(GOLDEN / f"{name}.jsonl", "".join(lines))


@pytest.mark.parametrize("name", NAMES)
def test_the_canonical_form_reads_back_as_the_same_record(pipeline, name):
    documents = [json.loads(json.dumps(to_json(record))) for record in stored(pipeline, name)]
    batch = read_batch(documents, Keep())
    assert [json.loads(json.dumps(to_json(record))) for record in batch.records] == documents
