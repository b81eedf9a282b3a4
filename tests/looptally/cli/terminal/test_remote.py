import http.server
import shutil
import threading

import pytest

from tests.support import otlp
from tests.support.commands import looptally
from tests.support.pipeline import Pipeline
from tests.support.server import Server, free_ports

pytestmark = pytest.mark.slow

READ, READ_RED, INGEST = (f"{role}-0123456789abcdef" for role in ("read", "red", "ingest"))
LONG_TURN_TOOLS = 1100


@pytest.fixture(scope="module")
def team(full_db, tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    with Pipeline(shutil.copy(full_db, folder / "store.db")) as pipeline:
        pipeline.spans(otlp.interaction(), otlp.chat(), *map(otlp.tool, range(3, 3 + LONG_TURN_TOOLS)), realm="red")
        pipeline.store.catch_up()
    tokens = ("--read-token", READ, "--read-token", f"red={READ_RED}", "--ingest-token", f"red={INGEST}")
    with Server(folder, *tokens) as server:
        server.headers = {"authorization": f"Bearer {READ}"}
        yield server


@pytest.fixture
def stranger():
    """Start a loopback server that gives one reply to everything, and notes the paths."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            self.wfile.write(server.reply)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("command", "route"),
    [
        ("usage", "usage?group_by=day"),
        ("usage --group-by hour,model --tz Asia/Kolkata", "usage?group_by=hour,model&tz=Asia/Kolkata"),
        ("usage --project work --agent Explore", "usage?group_by=day&project=work&agent=Explore"),
        ("loops --limit 30 --sort cost --outcome failure", "loops?limit=30&sort=cost&outcome=failure"),
        ("loops --realm red", "loops?realm=red"),
        ("tools --since 2026-06-01", "tools?since=2026-06-01"),
    ],
)
def test_a_store_and_a_server_give_the_apis_answer(command, route, team):
    local, remote = (*command.split(), "--db", team.db), (*command.split(), "--url", team.url, "--token", READ)

    assert looptally(*local, "--format", "json").json() == team.get(route)
    for output in ("json", "csv", "table"):
        assert looptally(*remote, "--format", output).out == looptally(*local, "--format", output).out


def test_a_loop_and_the_status_equal_the_apis(team):
    remote = ("--url", team.url, "--token", READ, "--format", "json")
    (latest,) = team.get("loops?limit=1&worked=true")["items"]

    assert looptally("show", "last", *remote).json() == team.get(f"loops/{latest['id']}")
    assert looptally("status", *remote).json() == team.get("status")
    assert "no turn with this id" in looptally("show", "0" * 16, *remote, code=1).err


def test_a_long_turn_is_fetched_whole_and_a_token_sees_only_its_realm(team, monkeypatch):
    monkeypatch.setenv("LOOPTALLY_URL", team.url)
    monkeypatch.setenv("LOOPTALLY_TOKEN", READ_RED)

    loop = looptally("show", "--format", "json").json()

    assert (loop["realm"], len(loop["tool_calls"]), loop["next_cursor"]) == ("red", LONG_TURN_TOOLS, None)
    assert loop == looptally("show", loop["id"], "--format", "json", "--db", team.db).json()


def test_what_is_typed_beats_a_variable(team, basic_db, monkeypatch):
    monkeypatch.setenv("LOOPTALLY_URL", team.url)
    assert str(basic_db) in looptally("status", "--db", basic_db).out

    monkeypatch.setenv("LOOPTALLY_DB", str(basic_db))
    assert team.url in looptally("status", "--url", team.url, "--token", READ).out
    assert "not both" in looptally("status", "--url", team.url, "--db", basic_db, code=1).err


@pytest.mark.parametrize(
    ("token", "message"),
    [("", "wants a read token"), ("CANARY", "does not know this token"), (INGEST, "read tokens read"), ("é", "ASCII")],
)
def test_a_refused_token_is_explained_and_not_repeated(token, message, team):
    said = looptally("usage", "--url", team.url, "--token", token, code=1)

    assert message in said.err
    assert not token or token not in said.err


def test_a_wrong_address_is_explained(team):
    for url, message in (
        (f"http://127.0.0.1:{free_ports(1)[0]}", "is `looptally serve` running there?"),
        (f"http://127.0.0.1:{team.grpc_port}", "takes its HTTP port"),
        (f"{team.url}/api/v1", "answered 404"),
        (team.url.removeprefix("http://"), "--url takes a URL"),
        (team.url.replace("//", "//me:CANARY@"), "no password"),
    ):
        said = looptally("usage", "--url", url, "--token", READ, code=1).err
        assert message in said
        assert "CANARY" not in said


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.0 200 OK\r\n\r\n<html>",
        b'HTTP/1.0 200 OK\r\n\r\n{"pending": 0, "totals": []}',
        b"HTTP/1.0 302 Found\r\nLocation: /elsewhere\r\n\r\n",
        b'HTTP/1.0 500 Oops\r\n\r\n{"message": "\\u001b[2J"}',
    ],
)
def test_another_kind_of_server_gets_one_request_and_gives_one_clean_line(reply, stranger):
    stranger.reply = reply

    said = looptally("usage", "--url", stranger.url, "--token", READ, code=1)

    assert said.err.rstrip("\n").isprintable()
    assert len(stranger.paths) == 1


def test_a_proxy_is_used_for_other_machines_only(team, stranger, monkeypatch):
    stranger.reply = b"HTTP/1.0 502 Bad Gateway\r\n\r\n"
    monkeypatch.setenv("http_proxy", stranger.url)
    monkeypatch.setenv("no_proxy", "")

    looptally("status", "--url", team.url, "--token", READ)
    assert "answered 502" in looptally("status", "--url", "http://tally.invalid", code=1).err
    assert [path.rstrip("?") for path in stranger.paths] == ["http://tally.invalid/api/v1/status"]
