"""`/status` and the first-run page, while data fails to arrive in each way."""

import json
import re
import shlex
import shutil
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.looptally.cli.terminal.reading import prose
from tests.looptally.forwarding.viewer import Reply, Viewer
from tests.looptally.web.pages.turns import tiles
from tests.support import otlp
from tests.support.captures import BASIC
from tests.support.server import JSON, Server
from tests.system.access.team import INGEST, READ_ALL, READ_RED, UNKNOWN, bearer

A_TIME = r"\d\d:\d\d:\d\d"
TOKENS = [
    *(part for realm, token in INGEST.items() for part in ("--ingest-token", f"{realm}={token}")),
    *("--read-token", READ_ALL, "--read-token", f"red={READ_RED}", "--read-token", "rde=SECRET-read-misspelt"),
]


def export(server, token, path="/v1/traces", headers=JSON):
    return server.request("POST", path, json.dumps(otlp.traces(otlp.chat())), headers | bearer(token)).status


def trouble(page, words):
    return page.locator("#diagnoses li", has_text=words)


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """Blue sends only log events, green the wrong type, and red every wrong token and path."""
    with Server(tmp_path_factory.mktemp("team"), *TOKENS) as server:
        request = otlp.event("api_request", 0, model="claude-opus-5", **otlp.USAGE)
        for _ in range(16):
            server.send("logs", otlp.logs(request), bearer(INGEST["blue"]))
            assert export(server, INGEST["green"], headers={"content-type": "text/plain"}) == 415
        assert [export(server, token) for token in (UNKNOWN, UNKNOWN, READ_RED)] == [401, 401, 403]
        for path in ("/otlp/v1/traces", "/api/v1/traces", "/otlp"):
            assert export(server, INGEST["red"], path) == 404
        assert server.request("POST", "/sign-in", b"token=mistyped").status == 401
        assert server.request("GET", "/favicon.ico").status == 401
        # Refusals are otherwise stored up to two seconds later, and the terminal reads the store itself.
        assert server.request("GET", "/api/v1/status", headers=bearer(READ_ALL)).status == 200
        yield server


def test_the_operator_sees_each_cause_with_its_realm_time_and_remedy(team, open_page):
    page = open_page(team, "/status", extra_http_headers=bearer(READ_ALL))
    for cause, occurrence, remedy in (
        ("neither protobuf nor JSON", "Realm green, 16 times", "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"),
        ("does not know", "From an unknown realm, 2 times", "--token INGEST_TOKEN"),
        ("with a read token", "Realm red, 1 time", "--token INGEST_TOKEN"),
        ("a path other than", "Realm red, 3 times", "OTEL_EXPORTER_OTLP_ENDPOINT"),
        ("without traces", "Realm blue", "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA=1"),
    ):
        expect(trouble(page, cause)).to_contain_text(
            re.compile(f"{occurrence}, last seen .*{A_TIME}.*{remedy}", re.DOTALL)
        )
    expect(trouble(page, "without a token")).to_have_count(0)
    assert tiles(page)["Refused exports"] == "22"

    page.get_by_label("Realm", exact=True).select_option("green")
    expect(page).to_have_url("/status?realm=green")
    expect(page.locator("#diagnoses b")).to_have_text([re.compile("nor JSON"), re.compile("does not know")])
    expect(page.locator("#diagnoses")).not_to_contain_text(re.compile("Realm (red|blue)"))


def test_a_realms_reader_sees_their_own_faults_and_that_tokens_are_refused(team, open_page):
    page = open_page(team, "/status", extra_http_headers=bearer(READ_RED), viewport={"width": 320, "height": 700})
    expect(trouble(page, "with a read token")).to_contain_text("Realm red, 1 time")
    expect(trouble(page, "does not know")).to_contain_text(re.compile(f"From an unknown realm, last seen .*{A_TIME}"))
    expect(page.locator("main")).not_to_contain_text(re.compile("green|blue"))
    assert tiles(page)["Refused exports"] == "≥4"
    assert page.evaluate("document.documentElement.scrollWidth") == 320

    page.goto("/")
    expect(page.locator("#connect")).to_contain_text("The read token that opens these pages cannot send")
    expect(trouble(page, "with a read token")).to_be_visible()
    expect(page.locator("#connect")).not_to_contain_text("--db")


def test_a_read_token_for_a_realm_that_nobody_can_send_to(team, open_page):
    page = open_page(team, "/status", extra_http_headers=bearer("SECRET-read-misspelt"))
    expect(trouble(page, "No ingest token has this realm's name")).to_contain_text("Realm rde")


def test_a_realm_that_has_sent_nothing_is_named_until_it_does(start_server, open_page):
    server = start_server(*TOKENS)
    page = open_page(server, "/status", extra_http_headers=bearer(READ_ALL))
    silent = trouble(page, "No telemetry has come").locator(".soft")
    expect(silent).to_have_text(["Realm blue", "Realm green", "Realm red"])
    assert [export(server, INGEST[realm]) for realm in ("red", "blue")] == [200, 200]
    expect(silent).to_have_text(["Realm green"])
    expect(page.locator("#by-realm tbody th")).to_have_text(["blue", "red"])


def test_the_terminal_says_the_same(team):
    for source in ((), ("--url", team.url, "--token", READ_ALL)):
        shown = prose(team.run("status", *source).stdout)
        assert re.search(f"protobuf nor JSON. Realm green, 16 times, last seen \\S+ {A_TIME} Set `OTEL_", shown)


def test_an_open_page_says_that_the_store_cannot_be_written_and_then_that_it_was(server, open_page):
    server.send("logs", otlp.logs(otlp.event("user_prompt", 0)))
    page = open_page(server, "/status")
    expect(page.locator("#diagnoses h2")).to_have_text("This server has seen no fault")
    expect(page.locator("#diagnoses")).to_contain_text("http/protobuf sent to the gRPC port")
    with closing(sqlite3.connect(server.db, isolation_level=None)) as other_program:
        other_program.execute("BEGIN IMMEDIATE")
        assert export(server, "") == 503
        expect(trouble(page, "cannot be written")).to_contain_text(
            re.compile(f"Since .*{A_TIME}.*{server.db}", re.DOTALL)
        )
        expect(page.locator(".tile", has_text="Refused exports").locator(".figure")).to_have_text("1")
    expect(trouble(page, "cannot be written")).to_have_count(0)
    expect(trouble(page, "could not be written")).to_contain_text("1 time")
    assert tiles(page)["Refused exports"] == "1"


def test_transcripts_that_cannot_be_imported_are_named_until_they_are(start_server, tmp_path, open_page):
    (projects := tmp_path / "claude" / "projects").mkdir(parents=True)
    server = start_server("--history", "--claude-dir", projects.parent)
    page = open_page(server, "/status")
    with closing(sqlite3.connect(server.db, isolation_level=None)) as other_program:
        other_program.execute("BEGIN IMMEDIATE")
        shutil.copytree(BASIC.folder / "projects", projects, dirs_exist_ok=True)
        expect(trouble(page, "Transcripts are not imported")).to_contain_text("locked by another program")
    expect(page.locator("#diagnoses")).to_contain_text("No turn has come as telemetry")


def test_the_page_outlives_its_store(start_server, postgres, open_page):
    url = postgres.create_database()
    server = start_server(*TOKENS, db=url)
    postgres.drop_database(url)
    assert export(server, INGEST["red"]) == export(server, INGEST["blue"]) == 200
    name = url.rpartition("/")[2].partition("?")[0]
    for token, records, is_told_where in ((READ_ALL, 2, True), (READ_RED, 1, False)):
        page = open_page(server, "/status", extra_http_headers=bearer(token), expected_errors=["503"])
        # In time, the ledger's own failure is listed between them.
        expect(page.locator("#diagnoses b")).to_contain_text(["cannot be read", "wait in the spool"])
        assert f"wait in the spool ({records})" in page.content()
        assert (name in page.content()) == is_told_where


def test_forwarding_says_since_when_it_counts_and_why_it_fails(start_server, open_page):
    with Viewer() as viewer:
        viewer.answer = lambda spans: Reply(400 if spans else 200, body=b"CANARY")
        server = start_server("--forward", viewer.url)
        server.send("traces", otlp.traces(otlp.chat(2)))
        page = open_page(server, "/status")
        expect(trouble(page, "rejected spans: it answered 400")).to_contain_text(re.compile(f"1 time, .*{A_TIME}"))
        expect(page.locator("#forwarding")).to_contain_text(re.compile(r"Since the server started \(.*1 rejected"))
        viewer.answer = lambda spans: Reply(401)
        server.send("traces", otlp.traces(otlp.chat(3)))
        expect(trouble(page, "not forwarded")).to_contain_text("answered 401; check --forward-header")
        assert "CANARY" not in page.content()


def test_the_first_run_page_imports_into_this_store_and_sees_the_server_go(start_server, tmp_path, open_page):
    db = str(tmp_path / "my store.db")
    server = start_server("--keep", "project", db=db)
    page = open_page(server, expected_errors=["ERR_"])
    command = shlex.split(page.locator("#import").inner_text())
    assert command == ["looptally", "import", "--db", db, "--keep", "project"]
    assert export(server, "", "/otlp/v1/traces") == 404
    expect(trouble(page, "a path other than")).not_to_contain_text("Realm")
    expect(page.get_by_text("Listening")).to_be_visible()
    server.stop()
    expect(page.get_by_text("The server does not answer")).to_be_visible()
    expect(page.get_by_text("Listening")).to_be_hidden()
