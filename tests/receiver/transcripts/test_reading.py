"""Files that are damaged, half written, growing, replaced or saved by another program."""

import codecs
import shutil
import tracemalloc

import pytest

from receiver.transcripts import reading
from tests.support.captures import Capture
from tests.support.otlp import SESSION
from tests.support.pipeline import Pipeline
from tests.support.snapshot import ledger_of
from tests.support.transcripts import TranscriptFile, response, result, tool_use, user

SUBAGENTS = Capture("2.1.267-subagent-protobuf")
RESAVED = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "blank lines": lambda data: b"\n \t\n" + data.replace(b"\n", b"\n\n"),
    "no last line break": bytes.rstrip,
    "all at once": lambda data: codecs.BOM_UTF8 + b"\r\n" + data.replace(b"\n", b"\r\n\r\n") + b" ",
}


def files_of(folder):
    return sorted(path for path in (folder / "projects").rglob("*") if path.is_file())


def clean_ledger(capture, tmp_path):
    with Pipeline(tmp_path / "clean.db") as clean:
        clean.import_history(capture.folder)
        return ledger_of(clean)


@pytest.mark.parametrize("change", RESAVED)
def test_a_file_that_was_saved_again_gives_the_same_ledger(pipeline, claude, tmp_path, change):
    shutil.copytree(SUBAGENTS.folder, claude)
    for path in claude.rglob("*.jsonl"):
        path.write_bytes(RESAVED[change](path.read_bytes()))
    assert pipeline.import_history(claude).damage == []
    assert ledger_of(pipeline) == clean_ledger(SUBAGENTS, tmp_path)


@pytest.mark.parametrize("name", ["2.1.100-subagent", "2.1.358-interactive", "2.1.358-resume"])
def test_files_that_grow_by_bytes_give_the_totals_of_whole_ones(pipeline, claude, tmp_path, name):
    capture = Capture(f"{name}-protobuf")
    shutil.copytree(capture.folder, claude)
    whole = {path: path.read_bytes() for path in files_of(claude)}
    for part in range(1, 14):
        for path, data in whole.items():
            path.write_bytes(data[: len(data) * part // 13] if ".jsonl" in path.name else data)
        assert pipeline.import_history(claude).damage == []
    grown, clean = ledger_of(pipeline), clean_ledger(capture, tmp_path)
    assert [grown[part] for part in ("loops", "usage", "tools")] == [
        clean[part] for part in ("loops", "usage", "tools")
    ]


@pytest.mark.parametrize(
    "damage",
    [
        b'{"type": "assistant", "message": {"content": "CANARY',
        b'["CANARY"]',
        b'{"type": "user", "message": "CANARY"}',
        b"\x00\x00\xffCANARY",
        b'{"toolUseResult": ' + b"[" * 100_000,
        b'{"type": "assistant", "uuid": "u1", "timestamp": "CANARY", "message": {"id": "msg_9"}}',
        b'{"type": "assistant", "timestamp": "2026-01-01T00:00:00Z", "message": {"model": "CANARY"}}',
    ],
    ids=["cut", "array", "shape", "binary", "deep", "undated", "no id"],
)
def test_a_damaged_line_is_reported_by_number_and_the_rest_goes_on(pipeline, claude, damage):
    file = TranscriptFile(claude).add(user())
    pipeline.import_history(claude)
    file.write(b"\n" + damage + b"\n").add(response(1))
    assert list(map(str, pipeline.import_history(claude).damage)) == [f"line 3 of session {SESSION}: damaged"]
    assert (pipeline.totals()["requests"], pipeline.get("status")["drops"]) == (1, {"damaged_line": 1})


def test_a_line_of_an_unknown_type_is_no_damage(pipeline, claude):
    TranscriptFile(claude).add({"type": "novel", "message": "text", "attachment": 5}, {"type": "summary"})
    assert pipeline.import_history(claude).damage == []


def test_half_an_emoji_does_not_cost_its_line(claude, imported):
    text = {"type": "text", "text": "\ude00 \\ud83d \U0001f600 \ud83d"}
    TranscriptFile(claude).add(user("\ud83d"), response(1, text, tool_use(1)), result(1, "\ud83d"))
    totals = imported()
    assert (totals["requests"], totals["tools"]["success"]) == (1, 1)


def test_a_line_past_the_limit_is_skipped_alone(pipeline, claude, monkeypatch):
    monkeypatch.setattr(reading, "MAX_LINE_BYTES", 2**20)
    TranscriptFile(claude).add(user("x" * 3 * 2**20), response(1))
    assert list(map(str, pipeline.import_history(claude).damage)) == [f"line 1 of session {SESSION}: longer than 1 MiB"]
    assert pipeline.totals()["requests"] == 1


def test_a_half_written_line_is_read_next_time(pipeline, claude, imported):
    file = TranscriptFile(claude).add(user())
    line = file.encode(response(1))
    file.write(line[:50])
    report = pipeline.import_history(claude)
    assert (report.damage, report.unfinished_files, pipeline.totals()["requests"]) == ([], 1, 0)
    file.write(line[50:])
    assert imported()["requests"] == 1


def test_only_what_is_new_is_read(pipeline, claude):
    file = TranscriptFile(claude).add(user(), *map(response, range(50)))
    TranscriptFile(claude, "other").add(user())
    pipeline.import_history(claude)
    assert pipeline.import_history(claude).files_read == 0
    file.add(response(50))
    report = pipeline.import_history(claude)
    assert (report.files_read, report.records_read) == (1, 3)  # the message, and the turn's and the session's new end
    assert pipeline.items("loops", session=SESSION)[0]["totals"]["requests"] == 51


@pytest.mark.parametrize("numbers", [[4], [4, 5, 6, 7, 8]])
def test_a_replaced_file_is_read_from_its_start(claude, imported, numbers):
    path = TranscriptFile(claude).add(user(), response(1), response(2)).path
    imported()
    path.unlink()
    TranscriptFile(claude).add(user(), *map(response, numbers))
    assert imported()["requests"] == 2 + len(numbers)


def test_imported_rows_outlive_their_files(pipeline, claude, imported):
    path = TranscriptFile(claude).add(user(), response(1)).path
    before = imported()
    path.unlink()
    pipeline.rebuild()
    assert imported() == before
    assert before["requests"] == 1


def test_an_interrupted_import_goes_on_where_it_stopped(pipeline, claude, imported):
    TranscriptFile(claude).add(*(line for number in range(400) for line in (user(), response(number))))
    first = pipeline.import_history(claude, stopping=lambda: True)
    assert 0 < pipeline.totals()["requests"] < 400
    assert first.records_read + pipeline.import_history(claude).records_read < 400 * 3 + 10
    assert (pipeline.totals()["tokens"]["output"], len(pipeline.items("loops"))) == (400 * 200, 400)


def test_a_range_leaves_the_rest_for_a_later_import(claude, imported):
    day = 86_400_000
    for number in range(3):
        TranscriptFile(claude, f"s{number}", ms=number * day).add(user(), response(number))
    assert imported(since="2026-05-29", until="2026-05-30")["requests"] == 1
    assert imported(until="2026-05-30")["requests"] == 2
    assert imported()["requests"] == 3


def test_memory_does_not_grow_with_a_file(pipeline, claude):
    file = TranscriptFile(claude).add(user())
    for number in range(100):
        file.add(response(number, tool_use(number), model="local"), result(number, "x" * 400_000))
    tracemalloc.start()
    try:
        pipeline.import_history(claude)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert pipeline.totals()["tools"]["success"] == 100
    assert peak < file.path.stat().st_size / 5
