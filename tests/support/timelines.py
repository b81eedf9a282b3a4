"""Checks that a turn's split, its rows and its headline give one account of its time."""

from collections import Counter
from itertools import pairwise

import pytest

from looptally.display.outline import rows_of, unix_ms, what_dominated

_FIRST_THAT_APPLIES = ("permission_wait", "model", "hooks", "tool")


def split_of_rows(loop, rows):
    """Sweep over the turn, and give each instant to the first part that some row draws there."""
    first, last = unix_ms(loop["timeline"]["start_time"]), unix_ms(loop["timeline"]["end_time"])
    edges = [(first, 0, ""), (last, 0, "")]
    for part, start, end in (stretch for row in rows for stretch in row.stretches):
        edges += [(min(max(time, first), last), step, part) for time, step in ((start, 1), (end, -1))]
    drawn, split = Counter(), Counter()
    for (time, step, part), (until, _, _) in pairwise(sorted(edges)):
        drawn[part] += step
        split[next((part for part in _FIRST_THAT_APPLIES if drawn[part] > 0), "other")] += until - time
    return split


def assert_one_account(loop):
    rows = rows_of(loop)
    split = split_of_rows(loop, rows)
    for part, ms in loop["time"]["parts"].items():
        assert split[part] == pytest.approx(ms or 0, abs=2), part
    untied = [stretch for row in rows if not row.step for stretch in row.stretches if stretch.part == "permission_wait"]
    place = {row.id: at for at, row in enumerate(rows)}
    for row in filter(lambda row: row.tool, rows):
        runs = [stretch for stretch in row.stretches if stretch.part == "tool"]
        assert not (runs and row.tool["outcome"] == "denied") or row.tool["may_include_wait"], "a denied call ran"
        if row.tool["may_include_wait"] and loop["time"]["basis"] == "transcript" and not row.tool["subagent_id"]:
            assert not any(run.start < wait.end - 1 and wait.end <= run.end for run in runs for wait in untied), "ran"
        for call in loop["calls"]:
            began = unix_ms(call["time"]) - (call["duration_ms"] or 0)
            is_later = began >= unix_ms(row.tool["time"]) and call["id"] != row.tool["asked_by"]
            if is_later and call["subagent_id"] == row.tool["subagent_id"] and call["duration_ms"]:
                assert place[row.id] < place[call["id"]], "a tool call stands below a later request"
    headline = what_dominated(loop, rows)
    if blamed := {row.name for row in rows if row.tool and headline.rstrip(").").endswith(row.name)}:
        part = "tool" if "running tools" in headline else "permission_wait"
        lengths = [(each.end - each.start, row.name) for row in rows for each in row.stretches if each.part == part]
        is_longest = any(name in blamed and length > max(lengths)[0] - 2 for length, name in lengths)
        assert is_longest or loop["subagents"] or loop["after_ms"], "the headline blames another tool"
