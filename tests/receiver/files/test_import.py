import codecs
import json

import pytest

from mapping.filter.names import Keep
from mapping.reimport import read_batch
from receiver.files import documents
from receiver.import_writer import ImportWriter
from storage.delivery import Delivery
from tests.support import otlp
from tests.support.captures import BASIC, Capture
from tests.support.commands import looptally
from tests.support.pipeline import Pipeline
from tests.support.stores import EVERY_NAME, answers, stored_bytes, totals

AS_JSON = Capture("2.1.358-basic-json")
REQUEST = json.dumps(otlp.traces(otlp.chat())).encode()


def export_of(db, fill, **kept):
    with Pipeline(db.with_name("source.db"), **kept) as pipeline:
        fill(pipeline)
    return looptally("export", "--db", db.with_name("source.db")).out.encode()


def import_bytes(db, data, *options, code=0):
    path = db.with_name("records.jsonl")
    path.write_bytes(data)
    return looptally("import", "--db", db, path, *options, code=code)


def test_the_collectors_file_gives_the_totals_that_the_api_served(db):
    requests = [json.dumps(json.loads(export.body)).encode() for export in AS_JSON.exports()]

    import_bytes(db, b"\n".join(requests) + b"\n")

    expected, found = AS_JSON.expected("live"), totals(db)
    assert (found["tokens"], found["tools"]) == (expected["tokens"], expected["tools"])
    assert float(found["cost"]["usd"]) == pytest.approx(expected["cost_usd"])
    assert answers(db)["counters"]


@pytest.mark.parametrize("indent", [0, 2, "\t"])
def test_a_pretty_printed_document_is_one_request(indent, db):
    text = json.dumps(otlp.traces(otlp.chat(), otlp.chat(3)), indent=indent)

    import_bytes(db, codecs.BOM_UTF8 + b"\r\n" + text.replace("\n", "\r\n\r\n").encode())

    assert totals(db)["requests"] == 2


def test_a_damaged_pretty_document_is_one_fault(db):
    said = import_bytes(db, json.dumps(otlp.traces(otlp.chat()), indent=2).encode()[:-9], code=1)

    assert said.err.count("\n") == 1
    assert "line 1: not a JSON object" in said.err


def test_line_ends_a_byte_order_mark_and_blank_lines_change_nothing(db):
    clean = export_of(db, lambda pipeline: pipeline.replay(BASIC))

    said = import_bytes(db, codecs.BOM_UTF8 + b"\r\n" + clean.rstrip().replace(b"\n", b"\r\n \r\n"))

    assert not said.err
    assert answers(db) == answers(db.with_name("source.db"))


def test_bad_lines_are_named_by_number_and_the_rest_is_kept(db):
    good = json.loads(export_of(db, lambda pipeline: pipeline.spans(otlp.chat(3))))
    lines = [
        b'{"CANARY": ',
        b"",
        REQUEST,
        b'{"CANARY": 1}',
        b'["CANARY\xff"]',
        json.dumps(good | {"realm": "CANARY realm"}).encode(),
        json.dumps(good | {"name": "CANARY"}).encode(),
        json.dumps(good | {"span_id": "CANARY"}).encode(),
        json.dumps(good).encode(),
    ]

    said = import_bytes(db, b"\n".join(lines), code=1)

    assert [line.split(", line ")[1].split(":")[0] for line in said.err.splitlines()] == list("145678")
    assert "CANARY" not in said.out + said.err
    assert totals(db)["requests"] == 2
    assert b"CANARY" not in stored_bytes(db)


def test_a_line_past_the_limit_is_skipped(db, monkeypatch):
    monkeypatch.setattr(documents, "MAX_BODY_BYTES", len(REQUEST) + 10)

    said = import_bytes(db, b"{\n" + REQUEST + b"\n" + b"x" * 10_000 + b"\n" + REQUEST, code=1)

    assert "line 3: longer than" in said.err
    assert "Read 2 records (1 new)" in said.out


def test_a_missing_file_stops_the_import_before_it_starts(db, tmp_path):
    (tmp_path / "good").write_bytes(REQUEST)

    said = looptally("import", "--db", db, tmp_path / "good", tmp_path / "gone", code=1)

    assert "gone: No such file" in said.err
    assert not db.exists()


def test_realm_and_range_apply_to_files_and_transcripts(db):
    text = export_of(db, lambda pipeline: pipeline.spans(otlp.chat(3), otlp.chat(4, (5000, 5001)), realm="red"))

    import_bytes(db, text + REQUEST, "--realm", "blue", "--until", "2026-05-28T20:26:41Z")
    looptally("import", "--db", db, "--claude-dir", BASIC.folder, "--realm", "green")

    found = [totals(db, realm=realm)["requests"] for realm in ("red", "default", "blue", "green")]
    assert found == [0, 0, 2, BASIC.expected("history")["requests"]]
    assert "--realm takes a name" in import_bytes(db, text, "--realm", "a b", code=1).err


def test_names_pass_only_when_chosen_and_the_summary_says_how(db):
    resource = {"vcs.repository.name": "shop-front", "team.id": "payments"}
    text = export_of(db, lambda p: p.spans(otlp.chat(), resource=resource), keep="project", label="team.id")

    said = import_bytes(db, text)
    assert "Names were left out. To keep them, import again with: --keep project --label team.id" in said.out
    assert b"shop-front" not in stored_bytes(db)
    assert b"payments" not in stored_bytes(db)

    assert "left out" not in import_bytes(db, text, "--keep", "project", "--label", "team.id").out
    assert totals(db, project="shop-front", label="team.id=payments") == totals(db)
    assert totals(db)["requests"] == 1


@pytest.mark.parametrize("planted", ["CANARY rm -rf /home/me", ["CANARY a"], {"CANARY": 1}, -1, 1e300, [], None])
def test_an_edited_export_passes_the_same_checks_as_the_wire(planted, db):
    capture = Capture("2.1.358-contenton-protobuf")
    text = export_of(db, lambda pipeline: (pipeline.replay(capture), pipeline.import_history(capture.folder)))
    documents_by_name = {document["name"]: document for document in map(json.loads, text.splitlines())}
    edited = []
    for document in documents_by_name.values():
        edits = [{key: planted} for key in document]
        edits += [
            {"attributes": document["attributes"] | {key: planted}} for key in [*document["attributes"], "CANARY"]
        ]
        edited += [document | edit for edit in edits]
    batch = read_batch(edited, Keep())

    with Pipeline(db, EVERY_NAME) as pipeline:
        ImportWriter(pipeline.store).write(Delivery("default", batch))
        assert [pipeline.loop(loop["id"]) for loop in pipeline.items("loops")]
        assert pipeline.items("counters")
    assert b"CANARY" not in stored_bytes(db)
