"""What the status line says from the client's figures alone, and that it never fails."""

import json
import os
import subprocess
import time
from datetime import UTC, datetime

import pytest

from tests.looptally.statusline.inputs import cache, everything, limits, status
from tests.support.server import COMMAND

DOWN = "receiver down: run looptally doctor"


def clock(seconds, form="%H:%M"):
    return datetime.fromtimestamp(seconds, UTC).strftime(form)


def started(data, *python_options, **popen):
    command = [COMMAND[0], *python_options, *COMMAND[1:], "statusline"]
    return subprocess.run(command, input=data, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | popen)


def test_with_the_receiver_down_it_has_all_that_the_client_knows(draw, monkeypatch):
    monkeypatch.setenv("LOOPTALLY_TZ", "UTC")
    document = everything()
    resets = [limit["resets_at"] for limit in document["rate_limits"].values()]
    draw(status())

    assert draw(document) == [
        "turn $1.50",
        "context 84.2k (42%)",
        f"cache warm to {clock(document['prompt_cache']['expires_at'])}",
        f"5h 42% to {clock(resets[0])}",
        f"week 18% to {clock(resets[1], '%a')}",
        DOWN,
    ]


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        (
            [(0, None), (1, "a"), (3, "a"), (3, "a"), (7, "b"), (8.5, "b")],
            [None, "turn $1.00", "turn $3.00", "turn $3.00", "turn $4.00", "turn $5.50, over $5"],
        ),
        # Installed in mid-session, it cannot know where this turn began.
        ([(10, "a"), (12, "a"), (15, "b")], ["session $10.00", "session $12.00", "turn $3.00"]),
        # Resumed, with the earlier total and without.
        ([(0, "a"), (2, "a"), (9, None), (10, "b")], ["turn $0.00", "turn $2.00", "session $9.00", "turn $1.00"]),
        ([(0, "a"), (2, "a"), (0, None), (1, "b")], ["turn $0.00", "turn $2.00", None, "turn $1.00"]),
        # Open in two terminals, each with a total of its own.
        (
            [(0, "a"), (5, "a"), (0, None), (1, "b"), (7, "c"), (4, "d"), (8, "c")],
            ["turn $0.00", "turn $5.00", None, "turn $1.00", "turn $2.00", "turn $3.00", "turn $3.00"],
        ),
        # An older client names no prompt.
        ([(0, None), (2, None)], [None, "session $2.00"]),
    ],
)
def test_a_turn_costs_what_the_clients_total_grew_by(draw, runs, expected):
    assert [draw(status(*run))[0] for run in runs] == [each or DOWN for each in expected]


def test_terminals_with_close_totals_are_told_apart_by_their_start(draw):
    def drawn(hours_open, usd, prompt):
        return draw(status(prompt=prompt, cost={"total_cost_usd": usd, "total_duration_ms": hours_open * 3_600_000}))

    drawn(2, 5, "a")
    drawn(1, 6, None)
    assert drawn(2, 8, "b")[0] == "turn $3.00"


def test_sessions_side_by_side_keep_their_own_turns(draw):
    for session in ("one", "../two"):
        draw(status(session_id=session))
    assert draw(status(5, "a", session_id="one"))[0] == "turn $5.00"
    assert draw(status(2, "a", session_id="../two"))[0] == "turn $2.00"


def test_what_has_expired_is_cold_or_gone(draw):
    passed = {"five_hour": {"used_percentage": 99, "resets_at": time.time() - 1}}
    assert draw(status(prompt_cache=cache(-5) | {"warm": True}, rate_limits=passed)) == ["cache cold", DOWN]
    assert draw(status(prompt_cache={"warm": False, "caching_observed": False})) == [DOWN]


def test_a_narrow_terminal_keeps_the_turn_and_the_warnings_longest(draw, monkeypatch):
    document = everything() | {"rate_limits": limits(week=99.9)}
    lines = {}
    for columns in range(20, 150):
        monkeypatch.setenv("COLUMNS", str(columns))
        lines[columns] = " · ".join(draw(document))
        assert len(lines[columns]) <= columns - 4
    assert lines[30] == "session $1.50 · week 99%"
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.delenv("NO_COLOR")
    assert draw(document) == ["session $1.50", "\x1b[31mweek 99%\x1b[0m"]


def paths_in(node, path=()):
    yield path
    for key, child in node.items() if isinstance(node, dict) else ():
        yield from paths_in(child, (*path, key))


def replaced(node, path, value):
    return node | {path[0]: replaced(node[path[0]], path[1:], value)} if path else value


ODD = [None, True, -1, 0, 1e-300, 1e308, 10**400, float("nan"), float("inf"), "", "7", "\x1b[2J\n\ud800", [], [1], {}]


def test_any_value_in_any_field_spoils_no_other_part(draw):
    document = everything()
    for path in list(paths_in(document))[1:]:
        for value in ODD:
            line = " · ".join(draw(replaced(document, path, value)))
            assert line.isprintable()
            assert len(line) < 200
            assert ("context 84.2k" in line or path[0] == "context_window") and (
                "5h 42%" in line or path[0] == "rate_limits"
            )


@pytest.mark.parametrize("data", [b"", b"\xff\x00", b"[" * 100_000, b'{"cost": ', b"null", b" " * 2**21], ids=len)
def test_input_that_is_no_json_object_still_gives_a_line(data):
    done = started(data)
    assert (done.returncode, done.stdout.decode().strip(), done.stderr) == (0, DOWN, b"")


def test_a_broken_settings_file_or_cache_folder_leaves_the_clients_figures(draw, home, monkeypatch):
    (home / "file").write_text("not = = toml")
    monkeypatch.setenv("LOOPTALLY_CONFIG", str(home / "file"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "file"))
    assert draw(status(2, "a")) == ["session $2.00", "bad settings: run looptally doctor"]


@pytest.mark.posix
def test_a_closed_pipe_is_no_error():
    reading, writing = os.pipe()
    os.close(reading)
    done = started(b"{}", stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.posix
def test_it_remembers_numbers_only_and_not_for_long(draw, home):
    draw(status(session_id="CANARY-1"))
    (old,) = home.rglob("*.json")
    os.utime(old, (0, 0))
    draw(everything() | {"session_id": "CANARY-2", "prompt_id": "CANARY"})

    (new,) = home.rglob("*.json")
    assert new != old
    assert "CANARY" not in new.name
    kept = json.loads(new.read_text())
    (terminal,) = kept.pop("terminals")
    assert {type(value) for value in (kept | terminal).values()} <= {int, float, type(None)}
    new.write_text('{"session_usd": "damaged"')
    assert draw(status(3, "a", session_id="CANARY-2"))[0] == "session $3.00"


def test_it_loads_no_large_library():
    done = started(json.dumps(everything()).encode(), "-X", "importtime")
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.decode().splitlines()}
    assert b"context 84.2k" in done.stdout
    assert "looptally" in loaded
    assert loaded.isdisjoint(("click", "pydantic", "rich", "grpc", "msgspec", "apsw", "http", "ssl", "dataclasses"))


@pytest.mark.parametrize(
    ("setting", "usd", "turn", "trouble"),
    [
        ("", 5, "turn $5.00", DOWN),
        ("", 84.5, "turn $84.50, over $5", DOWN),
        ("0.5", 1.5, "turn $1.50, over $0.5", DOWN),
        ("0", 84.5, "turn $84.50", DOWN),
        ("much", 6, "turn $6.00, over $5", "turn-warning is no number: run looptally doctor"),
    ],
)
def test_a_turn_that_passes_the_setting_is_marked(draw, monkeypatch, setting, usd, turn, trouble):
    monkeypatch.setenv("LOOPTALLY_TURN_WARNING", setting)
    draw(status())
    assert draw(status(usd, "p1")) == [turn, trouble]
