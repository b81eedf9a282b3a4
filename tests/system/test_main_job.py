"""The product's main job, from outside. It is also run on the oldest and on the newest libraries."""

import json
import re
import ssl

import pytest

from tests.support.captures import BASIC, Capture
from tests.support.postgres import postgres, postgres_url  # noqa: F401
from tests.support.server import Server, eventually

pytestmark = pytest.mark.main_job

LIVE = [BASIC, Capture("2.1.358-basic-json"), Capture("2.1.358-basic-grpc")]
PAST = Capture("2.1.267-basic-protobuf")


def output_of(server, *arguments, **options):
    ended = server.run(*arguments, **options)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_exports_and_transcripts_are_counted_and_shown(request, start_server, engine):
    server = start_server(db=request.getfixturevalue("postgres_url") if engine == "postgres" else None)
    for capture in LIVE:
        server.replay(capture)
    output_of(server, "import", "--claude-dir", PAST.folder)

    expected = [*(capture.expected("live") for capture in LIVE), PAST.expected("history")]
    totals = server.totals()
    assert totals["requests"] == sum(each["requests"] for each in expected)
    assert totals["tokens"]["output"] == sum(each["tokens"]["output"] for each in expected)
    # The transcripts are priced by the library, so this also holds it to the data model that we read.
    assert totals["cost"]["basis"] == "mixed"
    assert float(totals["cost"]["usd"]) == pytest.approx(
        sum(capture.expected("live")["cost_usd"] for capture in [*LIVE, PAST])
    )

    dearest = server.items("loops?sort=cost")[0]["id"]
    for path in ("/", "/loops", f"/loops/{dearest}", "/usage", "/tools", "/status", "/static/style.css", "/metrics"):
        assert server.request("GET", path).status == 200, path
    assert dearest in server.request("GET", "/loops").body.decode()
    assert server.request("GET", "/api/v1/usage?since=never").status == 422

    assert json.loads(output_of(server, "usage", "--format", "json"))["totals"] == totals
    assert "Bash" in output_of(server, "show", dearest, "--url", server.url)
    assert server.stop() == 0
    assert not re.search("error|warning", server.log.read_text(), re.IGNORECASE)


def test_a_server_with_tls_takes_exports_and_forwards_them(tmp_path, server, certificate):
    options = ("--tls-cert", certificate[0], "--tls-key", certificate[1], "--forward", server.url)
    secure = Server(tmp_path, *options)
    secure.tls = ssl.create_default_context(cafile=certificate[0])
    with secure:
        secure.replay(LIVE[-1])
        assert secure.totals()["requests"] == LIVE[-1].expected("live")["requests"]
        eventually(lambda: server.get("status")["drops"].get("foreign_record"))


def test_the_command_line_helps_and_refuses(tmp_path):
    idle = Server(tmp_path)
    assert "Your data:" in output_of(idle, "--help")
    assert re.search(r"--format .*table\|json\|csv", output_of(idle, "usage", "--help"))
    assert re.search(r"--token TOKEN", output_of(idle, "doctor", "--help"))
    refused = idle.run("status", "--tz", "UTC", "--tz", "UTC")
    assert (refused.returncode, "--tz is given 2 times" in refused.stderr) == (2, True)
