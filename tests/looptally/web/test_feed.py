"""The feed of changes over HTTP."""

import json
from contextlib import ExitStack, closing

import pytest

from tests.support import otlp
from tests.support.captures import Capture
from tests.support.follower import Follower, by_id, over_http

pytestmark = pytest.mark.slow


def test_a_cursor_outlives_a_restart_and_works_on_every_receiver(start_server, any_db):
    first, second = (start_server(db=str(any_db)) for _ in range(2))
    follower = Follower()
    for number, export in enumerate(Capture("2.1.358-interactive-protobuf").exports()):
        writer, reader = (first, second) if number % 2 else (second, first)
        writer.deliver(export)
        follower.follow(over_http(reader))
    assert follower.loops == by_id(first.items("loops"))

    first.kill()
    second.send("traces", otlp.traces(otlp.interaction(), otlp.chat()))
    first.start()
    assert follower.follow(over_http(first)) == by_id(second.items("loops"))
    assert len(follower.changed) == 1


def test_the_cursor_of_another_store_is_gone(start_server):
    old, new = start_server(), start_server()
    old.send("traces", otlp.traces(otlp.interaction()))
    cursor = old.get("changes")["cursor"]
    new.send("traces", otlp.traces(otlp.interaction()))
    reply = new.request("GET", f"/api/v1/changes?cursor={cursor}")
    assert (reply.status, list(reply.json())) == (410, ["message"])


def start_waiting(opened, server, count, query=""):
    connections = [opened.enter_context(closing(server.connection())) for _ in range(count)]
    for connection in connections:
        connection.request("GET", f"/api/v1/changes?wait=30{query}")
    return connections


def test_more_followers_wait_than_the_server_has_threads(server):
    with ExitStack() as opened:
        waiting = start_waiting(opened, server, 40, "&session=wanted")
        server.send("traces", otlp.traces(otlp.interaction()))
        assert len(server.items("loops")) == 1
        server.send("traces", otlp.traces(otlp.interaction(trace="cd" * 16, session="wanted")))
        for connection in waiting:
            assert [loop["session_id"] for loop in json.load(connection.getresponse())["items"]] == ["wanted"]


def test_a_wait_ends_empty(server):
    assert server.get("changes?wait=1")["items"] == []


@pytest.mark.posix
def test_a_server_that_stops_answers_those_who_wait(server):
    with ExitStack() as opened:
        [waiting] = start_waiting(opened, server, 1)
        server.get("status")
        assert server.stop() == 0
        # A request that outlasts the server's time to drain is cut off with no answer.
        assert json.load(waiting.getresponse())["items"] == []
