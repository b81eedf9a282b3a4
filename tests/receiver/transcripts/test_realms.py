"""History and live data of one machine meet in one realm."""

import pytest

from looptally import config
from tests.support import otlp
from tests.support.captures import BASIC
from tests.support.commands import looptally
from tests.support.pipeline import Pipeline
from tests.support.server import eventually
from tests.support.transcripts import TranscriptFile, response, user

SENDER, OTHER, READER = "s" * 20, "o" * 20, "r" * 20
TOKENS = ("--ingest-token", f"laptop={SENDER}", "--read-token", READER)


def sources_by_realm(db):
    with Pipeline(db) as pipeline:
        return [(loop["realm"], loop["sources"], loop["totals"]["requests"]) for loop in pipeline.items("loops")]


def send_live(db, realm):
    with Pipeline(db) as pipeline:
        pipeline.replay(BASIC, realm=realm)


@pytest.mark.parametrize("more", [(), ("--ingest-token", f"other={OTHER}", "--history-realm", "laptop")])
def test_a_server_imports_where_its_telemetry_goes_and_moves_earlier_imports_there(start_server, tmp_path, more):
    db = tmp_path / "store.db"
    looptally("import", "--db", db, "--claude-dir", BASIC.folder)
    shown = looptally("loops", "--db", db, "--format", "json").json()["items"][0]["id"]
    send_live(db, "laptop")

    start_server(*TOKENS, *more, "--history", "--claude-dir", BASIC.folder, db=db)

    eventually(lambda: sources_by_realm(db) == [("laptop", ["span", "event", "transcript"], 8)])
    assert looptally("show", shown, "--db", db, "--format", "json").json()["realm"] == "laptop"


def test_with_several_senders_the_realm_must_be_named():
    refused = looptally("serve", *TOKENS, "--ingest-token", f"other={OTHER}", "--history", code=1)
    assert "--history-realm with one of: laptop, other" in refused.err


def test_an_import_finds_the_realm_and_stays_there_whatever_realm_is_named(tmp_path):
    db = tmp_path / "store.db"
    send_live(db, "laptop")

    assert "realm laptop" in looptally("import", "--db", db, "--claude-dir", BASIC.folder).out
    assert sources_by_realm(db) == [("laptop", ["span", "event", "transcript"], 8)]
    assert "realm laptop" in looptally("import", "--db", db, "--claude-dir", BASIC.folder, "--realm", "x").out
    assert sources_by_realm(db) == [("laptop", ["span", "event", "transcript"], 8)]


@pytest.fixture
def two_sessions(claude, db):
    """The store is the one that `setup` would name, and each session has one request."""
    config.settings_file().parent.mkdir(parents=True)
    config.settings_file().write_text(f"db = '{db}'\nimport-first = ['{claude}']\ntz = 'UTC'")
    for number, session in enumerate(("secret", "other")):
        TranscriptFile(claude, session).add(user(), response(number))


def reported():
    groups = looptally("usage", "--since", "all", "--group-by", "realm,session", "--json").json()["groups"]
    return sorted((each["key"]["realm"], each["key"]["session"], each["totals"]["requests"]) for each in groups)


@pytest.fixture(params=["import", "setting", "token"])
def change_realm(request, db, monkeypatch):
    def change():
        if request.param == "import":
            looptally("import", "--realm", "me")
        elif request.param == "setting":
            monkeypatch.setenv("LOOPTALLY_HISTORY_REALM", "me")
        else:
            with Pipeline(db) as pipeline:
                pipeline.store.expect_telemetry("me")

    return change


@pytest.mark.parametrize("first", [(), ("--since", "2020-01-01")], ids=["whole", "period"])
def test_history_counts_once_after_a_change_of_realm(two_sessions, change_realm, first):
    looptally("import", *first)
    change_realm()
    assert reported() == [("me", "other", 1), ("me", "secret", 1)]


def test_an_export_from_before_a_move_follows_the_realm(two_sessions):
    looptally("import")
    before = looptally("export").out
    for realm in ("work", "me"):
        looptally("import", "--realm", realm)
    looptally("import", "-", stdin=before)
    assert reported() == [("me", "other", 1), ("me", "secret", 1)]


@pytest.mark.parametrize("only", [(), ("--realm", "default")], ids=["whole store", "one realm"])
def test_a_forgotten_session_stays_gone_after_a_change_of_realm(two_sessions, change_realm, only):
    looptally("import")
    looptally("forget", "--session", "secret", "--yes", *only)
    change_realm()
    looptally("import", "--keep", "project")
    assert reported() == [("me", "other", 1)]


def test_a_named_realm_of_imports_joins_the_telemetry_of_its_sessions(two_sessions, db):
    looptally("import", "--realm", "work")
    assert reported() == [("work", "other", 1), ("work", "secret", 1)]
    with Pipeline(db) as pipeline:
        pipeline.spans(otlp.chat(session="other", request_id="req_1"))
    assert reported() == [("default", "other", 1), ("default", "secret", 1)]


def test_a_realm_with_telemetry_is_never_moved_and_keeps_its_sessions(two_sessions, db):
    with Pipeline(db) as pipeline:
        pipeline.spans(otlp.chat(session="other", request_id="req_1"), realm="team")
        pipeline.spans(otlp.chat(3, session="colleague", trace="cd" * 16), realm="team")
    looptally("import", "--realm", "me")
    assert [(realm, requests) for realm, _, requests in sorted(sources_by_realm(db))] == [
        ("me", 1),
        ("team", 1),
        ("team", 1),
    ]

    # An import that names no realm takes this machine's earlier imports to its telemetry.
    assert reported() == [("team", "colleague", 1), ("team", "other", 1), ("team", "secret", 1)]


def test_a_session_that_was_forgotten_in_one_of_two_merged_realms_is_gone(any_db):
    with Pipeline(any_db) as pipeline:
        for realm in ("default", "me"):
            pipeline.spans(otlp.chat(session="secret"), otlp.chat(3, session="other", trace="cd" * 16), realm=realm)
        pipeline.store.forget("secret", ["default"])
        pipeline.store.move_realm("default", "me")
        assert [session["id"] for session in pipeline.items("sessions")] == ["other"]
