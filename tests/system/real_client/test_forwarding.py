"""From the real client through looptally into a real trace viewer, whose own API must tell what was served."""

import json
from collections import Counter

import pytest

from looptally.claude_code.variables import CONTENT_SWITCHES, essential_variables
from tests.recorder.scripts import Reply, Tool, bash, use
from tests.support.peers import Phoenix
from tests.support.server import eventually
from tests.system.real_client.machine import HTTP

pytestmark = [pytest.mark.real_client, pytest.mark.interop]

_SPANS = """{ projects { edges { node { spans(first: 100) { edges { node {
    name spanKind spanId parentId attributes tokenCountPrompt tokenCountCompletion
} } } } } } }"""


@pytest.fixture(scope="session")
def phoenix():
    viewer = Phoenix()
    if not viewer.is_installed:
        viewer.install()
    return viewer


def spans_in(phoenix):
    projects = phoenix.ask("/graphql", {"query": _SPANS})["data"]["projects"]["edges"]
    return [edge["node"] for project in projects for edge in project["node"]["spans"]["edges"]]


def test_phoenix_shows_the_served_tokens_and_each_tool_once_but_no_content(phoenix, machine):
    file = machine.put("CANARY.txt", "CANARY in a file\n")
    machine.api.scripts["main"] = [
        use(Tool("Read", {"file_path": str(file)})),
        use(bash("echo CANARY >&2; exit 3", "error")),
        Reply("CANARY is done."),
    ]
    machine.env |= essential_variables(HTTP) | dict.fromkeys(CONTENT_SWITCHES, "1")
    home = machine.folder / "phoenix"
    with phoenix.running(home):
        machine.serve("--forward", phoenix.url)
        report = machine.turn("CANARY [[main]]")
        stored = [record for record in machine.get("records?limit=1000")["items"] if record["record_kind"] == "span"]
        eventually(lambda: phoenix.spans() == len(stored), 90, pause=0.5)
        spans = spans_in(phoenix)

    served = machine.served()["tokens"]
    requests = [span for span in spans if span["spanKind"] == "llm"]
    details = [json.loads(span["attributes"])["llm"]["token_count"]["prompt_details"] for span in requests]
    assert len(requests) == len(machine.api.requests) == 3
    assert sum(span["tokenCountPrompt"] for span in requests) == served["input"]
    assert sum(span["tokenCountCompletion"] for span in requests) == served["output"]
    for kind in ("cache_read", "cache_write"):
        assert sum(each[kind] for each in details) == served[kind]
    tools = Counter(span["name"] for span in spans if span["spanKind"] == "tool")
    assert tools == {"execute_tool Read": 1, "execute_tool Bash": 1}
    (root,) = [span for span in spans if span["parentId"] not in {each["spanId"] for each in spans}]
    assert root["spanKind"] == "agent"
    written = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert report["session_id"].encode() in written
    assert b"CANARY" not in written
