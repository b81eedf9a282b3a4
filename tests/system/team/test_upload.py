"""`import --url`: a laptop sends its history with only its ingest token."""

import gzip
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from looptally.readers.remote import RemoteReader
from mapping.canonical import to_json
from tests.support.captures import BASIC, Capture
from tests.support.commands import looptally
from tests.support.conversations import DAY, Conversation
from tests.support.records import chat
from tests.support.server import JSON, Reply

INGEST, READ = "token-that-writes-payments", "token-that-reads-every-realm"
AS_SENDER = {"authorization": f"Bearer {INGEST}"}


@pytest.fixture
def team(start_server):
    server = start_server(f"--ingest-token=payments={INGEST}", "--read-token", READ)
    server.headers = {"authorization": f"Bearer {READ}"}
    return server


def upload(server, *arguments, token=INGEST, **options):
    return looptally("import", "--url", server.url, "--token", token, *arguments, **options)


def test_history_counts_once_beside_live_data_and_is_sent_once(team, home):
    sent = upload(team, "--claude-dir", BASIC.folder, "--keep", "project").out
    assert sent.startswith("Sent ")
    assert "name_not_kept" in sent
    [group] = team.get("usage?group_by=realm,project")["groups"]
    assert group["key"] == {"realm": "payments", "project": None}
    assert group["totals"]["tokens"] == BASIC.expected("history")["tokens"]

    readers, team.headers = team.headers, AS_SENDER
    team.replay(BASIC)
    team.headers = readers
    assert upload(team, "--claude-dir", BASIC.folder).out.startswith("Nothing new")
    shutil.rmtree(home / ".local/share/looptally/uploads")
    assert upload(team, "--claude-dir", BASIC.folder).out.startswith("Sent ")
    assert team.totals()["tokens"] == BASIC.expected("both")["tokens"]


def test_an_upload_goes_on_where_it_stopped(team, claude):
    shutil.copytree(BASIC.folder / "projects", claude / "projects")
    [transcript] = claude.glob("projects/*/*.jsonl")
    whole = transcript.read_bytes()
    transcript.write_bytes(whole[: len(whole) // 2])
    upload(team)
    transcript.write_bytes(whole)
    team.kill()
    assert "no answer" in upload(team, code=1).err
    team.start()
    upload(team)
    assert team.totals()["tokens"] == BASIC.expected("history")["tokens"]
    assert team.metrics()['looptally_records_total{signal="history"}'] < len(team.items("records"))


def test_a_server_that_answers_503_for_a_while_gets_everything(team, monkeypatch):
    """Twelve refusals outlast the first import, and the second one waits for the last two."""
    waits, refusals = [], [Reply(503, {}, b"")] * 12
    monkeypatch.setattr("looptally.cli.upload.time", SimpleNamespace(sleep=waits.append))

    class BusyFront(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            headers = JSON | AS_SENDER | {"content-encoding": "gzip"}
            reply = refusals.pop() if refusals else team.request("POST", self.path, body, headers)
            self.send_response(reply.status)
            self.end_headers()
            self.wfile.write(reply.body)

    with HTTPServer(("127.0.0.1", 0), BusyFront) as front:
        front.url = f"http://127.0.0.1:{front.server_port}"
        threading.Thread(target=front.serve_forever, args=[0.01], daemon=True).start()
        assert "import again to send the rest" in upload(front, "--claude-dir", BASIC.folder, code=1).err
        assert team.totals()["requests"] == 0
        assert upload(front, "--claude-dir", BASIC.folder).out.startswith("Sent ")
        front.shutdown()
    assert len(waits) == 12
    assert team.totals()["tokens"] == BASIC.expected("history")["tokens"]


def test_content_is_filtered_before_it_is_sent(team, monkeypatch):
    capture, sent, send = Capture("2.1.358-contenton-protobuf"), [], RemoteReader.send

    def record(reader, path, headers, body):
        sent.append(gzip.decompress(body))
        return send(reader, path, headers, body)

    monkeypatch.setattr(RemoteReader, "send", record)
    assert any(b"CANARY" in path.read_bytes() for path in capture.folder.rglob("*.jsonl"))
    upload(team, "--claude-dir", capture.folder)
    assert b"ai.message.completed" in b"".join(sent)
    assert b"CANARY" not in b"".join(sent)


def test_a_session_that_was_forgotten_here_is_not_sent(team):
    looptally("import", "--claude-dir", BASIC.folder)
    [transcript] = BASIC.folder.glob("projects/*/*.jsonl")
    looptally("forget", "--session", transcript.stem, "--yes")
    other = Capture("2.1.358-subagent-protobuf")
    assert "pruned or forgotten" in upload(team, "--claude-dir", BASIC.folder, "--claude-dir", other.folder).out
    assert team.totals()["tokens"] == other.expected("history")["tokens"]


def test_history_that_was_pruned_here_is_not_sent_unless_its_file_is_named(team, claude, tmp_path):
    Conversation(claude, "old").turn()
    Conversation(claude, "recent", ms=10 * DAY).turn()
    looptally("import")
    looptally("export", tmp_path / "archive.jsonl")
    looptally("prune", "--older-than", "2026-06-02", "--yes")
    assert "pruned or forgotten" in upload(team).out
    assert team.totals()["requests"] == 1
    upload(team, tmp_path / "archive.jsonl")
    assert team.totals()["requests"] == 2


def test_a_store_moves_by_export_and_a_second_upload_adds_no_copies(team, pipeline, tmp_path):
    pipeline.replay(BASIC)
    looptally("export", "--db", pipeline.store.location, tmp_path / "laptop.jsonl")
    for _ in range(2):
        upload(team, tmp_path / "laptop.jsonl")
    assert team.totals()["tokens"] == BASIC.expected("live")["tokens"]
    assert team.get("identity") == pipeline.get("identity")
    assert team.items("counters") == pipeline.get("counters")["items"]


def test_the_server_checks_every_value_again(team):
    record = to_json(chat(1)) | {"realm": "search"}
    record["attributes"] |= {"prompt": "CANARY", "gen_ai.usage.output_tokens": "CANARY"}
    erasure = {"record_kind": "erasure", "pruned_before": "2100-01-01T00:00:00Z"}
    reply = team.request("POST", "/v1/records", json.dumps([record, erasure, "CANARY"]), JSON | AS_SENDER)
    assert reply.json() == {"dropped": {"invalid_value": 1, "malformed_record": 2}}
    [group] = team.get("usage?group_by=realm")["groups"]
    assert (group["key"]["realm"], group["totals"]["requests"]) == ("payments", 1)
    for body, status in (("CANARY", 400), ("{}", 400), (json.dumps([0] * 20_001), 413)):
        assert team.request("POST", "/v1/records", body, JSON | AS_SENDER).status == status
    assert b"CANARY" not in team.written()


def test_a_wrong_token_or_option_is_named(team):
    for token, fault in (("not-a-token-of-this-server", "does not know this token"), (READ, "ingest tokens write")):
        assert fault in upload(team, "--claude-dir", BASIC.folder, token=token, code=1).err
    assert "the token decides the realm" in upload(team, "--realm", "search", code=1).err
    assert team.totals()["requests"] == 0


def test_the_address_for_reports_sends_nothing(team, monkeypatch, db):
    monkeypatch.setenv("LOOPTALLY_URL", team.url)
    assert looptally("import", "--db", db, "--claude-dir", BASIC.folder).out.startswith("Imported ")
