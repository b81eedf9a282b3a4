"""People read of turns, requests and tool calls. `loop` and `calls` are only names of commands, routes and fields."""

import html
import re

import pytest

from looptally.cli.main import looptally as program
from looptally.mcp_server.server import listed_tools
from tests.support.captures import Capture
from tests.support.commands import looptally
from tests.support.pipeline import Pipeline
from tests.support.server import Server

_NAMES = re.compile(r"`[^`]*`|looptally loops|^ +loops  |\S*[/_]\S*", re.MULTILINE)
_OTHER_WORDS = re.compile(r".{0,40}\b(?:loops?|(?<!tool )calls?|side requests?|rough)\b.{0,40}", re.IGNORECASE)
_NOT_PROSE = re.compile(r"<(code|pre|script)\b.*?</\1>", re.DOTALL)


def other_words(text):
    return _OTHER_WORDS.findall(" ".join(_NAMES.sub("", text).split()))


def prose_of(page):
    labels = re.findall(r'(?:aria-label|title|placeholder)="([^"]*)"', page)
    return html.unescape(" ".join([re.sub("<[^>]*>", " ", _NOT_PROSE.sub("", page)), *labels]))


def descriptions_in(value):
    if isinstance(value, list):
        return " ".join(map(descriptions_in, value))
    if not isinstance(value, dict):
        return ""
    own = value.get("description")
    return f"{own if isinstance(own, str) else ''} {descriptions_in(list(value.values()))}"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    with Pipeline(folder / "store.db") as pipeline:
        for name in ("subagent", "retry", "sigkill", "causes"):
            pipeline.replay(Capture(f"2.1.358-{name}-protobuf"))
        for name in ("unpriced", "interactive"):
            pipeline.import_history(Capture(f"2.1.358-{name}-protobuf").folder)
    with Server(folder) as server:
        yield server


def test_the_check_tells_prose_from_names():
    assert other_words("`looptally loops` and /loops/1 list 3 tool calls in `calls`") == []
    assert all(map(other_words, ("Costliest loops", "3 calls", prose_of('<a aria-label="This loop">'))))


def test_pages(site):
    paths = [f"/{name}?since=all" for name in ("", "why", "loops", "sessions", "tools", "usage", "activity")]
    paths += ["/status", "/loops?tool=LSP", "/usage?group_by=model", "/loops/0123456789abcdef"]
    paths += [f"/{route}/{each['id']}" for route in ("loops", "sessions") for each in site.items(route)]
    for path in paths:
        reply = site.request("GET", path)
        assert reply.status == (404 if "0123456789abcdef" in path else 200)
        assert other_words(prose_of(reply.body.decode())) == [], path


def test_reports_in_the_terminal(site):
    commands = [[name] for name in ("why", "usage", "loops", "tools", "status", "activity", "limits")]
    commands += [["show", each["id"]] for each in site.items("loops")]
    for command in commands:
        # A heading has its first word on a line of its own.
        said = re.sub(r"(?m)^(.*\bTool\b.*\n.*  )calls\b", r"\1", looptally(*command, "--url", site.url).out)
        assert other_words(said) == [], command


def test_help():
    for command in ([], *([name] for name in program.list_commands(None))):
        assert other_words(looptally(*command, "--help").out) == [], command


def test_descriptions_of_the_api_and_of_the_mcp_tools(site):
    described = descriptions_in([site.request("GET", "/openapi.json").json(), [t.model_dump() for t in listed_tools()]])
    assert "tool call" in described
    assert other_words(described) == []
