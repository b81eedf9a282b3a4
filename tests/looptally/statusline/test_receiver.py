"""The status line and a real receiver."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from datetime import datetime, timedelta

import pytest

from looptally.statusline import command
from tests.looptally.statusline.inputs import cache, limits, status
from tests.support import otlp
from tests.support.plans import HOUR, turn
from tests.support.server import COMMAND, eventually

READ, INGEST = "read-token-0123456789", "ingest-token-0123456789"


@pytest.fixture(autouse=True)
def midday(monkeypatch):
    """Choose a zone in which the day neither began nor ends within the hour."""
    monkeypatch.setenv("LOOPTALLY_TZ", f"Etc/GMT{time.gmtime().tm_hour - 12:+}")


@pytest.fixture
def server(start_server, monkeypatch):
    started = start_server()
    monkeypatch.setenv("LOOPTALLY_HTTP_PORT", str(started.http_port))
    return started


def spend(server, ago, *costs, **values):
    server.send("logs", otlp.logs(*turn(time.time() - ago, *costs, **values)))
    server.totals()


def used(server):
    return {window["name"]: window["used_percent"] for window in server.get("limits")["windows"]}


def test_today_counts_a_turn_once_whether_or_not_its_telemetry_has_come(draw, server, monkeypatch):
    spend(server, 24 * HOUR, 100, session="other")
    spend(server, HOUR, 10, session="other")
    assert draw(status()) == ["today $10.00"]
    assert draw(status(3, "a")) == ["turn $3.00", "today $13.00"]
    spend(server, 60, 3)
    assert draw(status(3, "a")) == ["turn $3.00", "today $13.00"]
    assert draw(status(5, "b")) == ["turn $2.00", "today $15.00"]

    server.kill()
    assert draw(status(6, "b")) == ["turn $3.00", "today ≥$16.00", "receiver down: run looptally doctor"]
    tomorrow = command._now() + timedelta(days=1)
    monkeypatch.setattr(command, "_now", lambda: tomorrow)
    server.start()
    assert draw(status(7.5, "b")) == ["turn $4.50", "today $1.50"]


def test_a_cold_start_is_priced_as_the_model_was_last_paid_for(draw, server):
    # At $5 a million: 300 uncached, 600 read at a tenth, 100 written at 1.25 times, and 200 output at five times.
    spend(server, 120, 0.007425)
    spend(server, 60, 0.001485, model="claude-haiku-4-5", session="other")

    def cache_part(of, **changes):
        return draw(status(prompt_cache=of, **changes))[-1]

    assert cache_part(cache(ttl="5m")).endswith(", then ~$1.25")
    assert cache_part(cache(-1, ttl="1h")) == "cache cold, ~$2.00 to restart"
    assert cache_part(cache(-1), fast_mode=True) == "cache cold"
    assert cache_part(cache(-1), model={"id": "claude-sonnet-5"}) == "cache cold"


def test_limits_reach_the_store_as_numbers_also_after_an_outage(draw, server):
    figures = limits(42, 18.5) | {"CANARY": {"used_percentage": 1, "resets_at": 2**32}}
    draw(status(1, "a", rate_limits=figures))
    assert used(server) == {"five_hour": 42, "seven_day": 18.5}
    reset = server.get("limits")["windows"][0]["reset_time"]
    assert datetime.fromisoformat(reset).timestamp() == figures["five_hour"]["resets_at"]

    draw(status(1, "a", rate_limits=figures))
    assert server.get("status")["signals"]["metrics"]["records"] is None
    assert "nothing_yet" in str(server.get("status")["diagnoses"])
    server.kill()
    figures["five_hour"]["used_percentage"] = 50
    draw(status(2, "a", rate_limits=figures))
    server.start()
    draw(status(2, "a", rate_limits=figures))
    assert used(server) == {"five_hour": 50, "seven_day": 18.5}
    assert b"five_hour" in server.written()
    assert b"CANARY" not in server.written()


def test_a_reset_lowers_the_limit_and_an_idle_session_does_not_bring_the_old_figure_back(draw, server):
    old = limits(42, 92)
    new = old | {"seven_day": old["seven_day"] | {"used_percentage": 3}}
    draw(status(1, "a", rate_limits=old, session_id="idle"))
    draw(status(1, "b", rate_limits=new))

    # Its five-hour window ends, and then it is cleared.
    draw(status(1, "a", rate_limits={"seven_day": old["seven_day"]}, session_id="idle"))
    draw(status(0, rate_limits=old, session_id="cleared"))
    assert used(server)["seven_day"] == 3


@pytest.mark.posix
def test_a_slow_connection_is_not_a_receiver_that_is_down(draw, monkeypatch):
    def time_out(*_):
        raise TimeoutError

    monkeypatch.setattr(socket, "create_connection", time_out)
    assert draw(status(2)) == ["session $2.00"]


def test_it_finds_the_receiver_that_connect_chose_and_uses_its_tokens(draw, start_server, claude, monkeypatch):
    server = start_server("--read-token", READ, "--ingest-token", f"me={INGEST}")
    server.headers = {"authorization": f"Bearer {READ}"}
    claude.mkdir()
    (claude / "settings.json").write_text(json.dumps({"env": {"OTEL_EXPORTER_OTLP_ENDPOINT": server.url}}))
    monkeypatch.delenv("LOOPTALLY_HTTP_PORT")
    assert draw(status(2)) == ["session $2.00"]

    monkeypatch.setenv("LOOPTALLY_TOKEN", READ)
    monkeypatch.setenv("LOOPTALLY_CLIENT_TOKEN", INGEST)
    assert draw(status(2, rate_limits=limits()))[1] == "today $0.00"
    assert used(server)["five_hour"] == 42


def test_another_machine_is_never_contacted(draw, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket, "create_connection", lambda *arguments: attempts.append(arguments))
    monkeypatch.setenv("LOOPTALLY_ENDPOINT", "http://tally.invalid:4318")
    assert draw(status(2, rate_limits=limits()))[0] == "session $2.00"
    assert attempts == []


def test_a_receiver_that_never_answers_is_given_up(draw, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("LOOPTALLY_HTTP_PORT", str(silent.getsockname()[1]))
        assert draw(status(2), timeout=0.2) == ["session $2.00"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a receiver who its sender is")
def test_the_limits_reach_a_receiver_that_answers_after_the_line_was_drawn(start_server):
    server = start_server()
    given = json.dumps(status(2, "a", rate_limits=limits()))
    server.process.send_signal(signal.SIGSTOP)
    try:
        env = os.environ | {"LOOPTALLY_ENDPOINT": server.url}
        subprocess.run([*COMMAND, "statusline"], input=given, env=env, text=True, capture_output=True, check=True)
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert eventually(lambda: used(server))["five_hour"] == 42
