"""A transcript gives one wait for a whole turn. The split, the rows and the headline must agree on where it was."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from looptally.display.outline import rows_of, what_dominated
from tests.support.captures import CAPTURES, Capture
from tests.support.pipeline import Pipeline
from tests.support.properties import seeded
from tests.support.timed_turns import HOUR, Use, write_turn
from tests.support.timelines import assert_one_account

_NO = st.just(False)
_WAITS = st.just(0) | st.integers(1000, 3 * HOUR)
_USES = st.one_of(
    st.builds(Use, st.sampled_from(["Bash", "WebFetch", "Agent"]), _WAITS, st.integers(1, 600_000), _NO),
    st.builds(Use, st.sampled_from(["Edit", "Write"]), _WAITS, st.integers(1, 50), _NO),
    st.builds(Use, st.just("AskUserQuestion"), st.integers(1000, HOUR), st.just(0), _NO),
    st.builds(Use, st.sampled_from(["Bash", "Edit"]), _WAITS, st.just(0), st.just(True)),
)


def headline(loop):
    return what_dominated(loop, rows_of(loop))


def turn_of(folder, responses, **options):
    write_turn(folder, responses, **options)
    with Pipeline(folder / "store.db") as pipeline:
        pipeline.import_history(folder)
        (listed,) = pipeline.items("loops")
        return pipeline.loop(listed["id"])


@seeded
@given(st.lists(st.lists(_USES, min_size=1, max_size=3), min_size=1, max_size=5), st.booleans())
def test_a_turns_split_agrees_with_its_rows(tmp_path_factory, responses, has_duration):
    loop = turn_of(tmp_path_factory.mktemp("turn"), responses, has_duration=has_duration)
    uses = {f"toolu_{number}": use for number, use in enumerate(use for uses in responses for use in uses)}

    assert_one_account(loop)
    if has_duration:
        waited = sum(use.wait for use in uses.values())
        assert loop["time"]["parts"]["permission_wait"] == pytest.approx(waited, abs=500)
    assert all(uses[tool["tool_use_id"]].wait for tool in loop["tool_calls"] if tool["permission_wait"])


@pytest.mark.parametrize(
    ("version", "left_out", "wait"), [("2.1.49", 800, None), ("2.1.49", 4000, 4000), ("2.1.280", 800, 800)]
)
def test_an_older_clients_slow_prompt_hook_is_no_wait(tmp_path, version, left_out, wait):
    """The first response comes after a second, so a hook before it may have taken 800 ms, but not 4 s."""
    loop = turn_of(tmp_path, [[Use("Bash", left_out, 2000)]], version=version)
    assert (loop["time"]["parts"]["permission_wait"], loop["time"]["tool_includes_wait"]) == (wait, wait is None)


@pytest.mark.parametrize(
    ("responses", "ending"),
    [
        ([[Use("Bash", HOUR, 2000)], [Use("Bash", 0, 60_000)]], "waiting for permission to use Bash."),
        ([[Use("Bash", HOUR, 2000)], [Use("WebFetch", 0, HOUR * 3 // 4)]], "of that cannot be tied to a tool call."),
        ([[Use("Agent", HOUR, 2000)]], "1h 00m of that cannot be tied to a tool call."),
        ([[Use("Edit", HOUR, 10), Use("Bash", 0, 2000)]], "waiting for permission to use Edit."),
        ([[Use("AskUserQuestion", HOUR, 0)]], "waiting for a person (AskUserQuestion)."),
    ],
)
def test_the_headline_names_only_a_call_that_must_have_waited(tmp_path, responses, ending):
    assert headline(turn_of(tmp_path, responses)).endswith(ending)


@pytest.mark.parametrize(
    ("version", "spent_on"),
    [
        ("2.1.267", "running tools or waiting for permission (Bash)."),
        ("2.1.358", "waiting for permission to use Bash."),
    ],
)
def test_a_last_refusal_is_a_wait_only_if_the_client_tells_it_from_esc(pipeline, version, spent_on):
    pipeline.import_history(Capture(f"{version}-interactive-protobuf").folder)
    refused = pipeline.items("loops", outcome="denied")[0]
    assert headline(pipeline.loop(refused["id"])).endswith(spent_on)


def test_a_slow_refusal_that_the_client_counts_as_work_is_no_wait(tmp_path):
    loop = turn_of(tmp_path, [[Use("Bash", 0, 5000, is_denied=True)]])
    assert (loop["time"]["parts"]["permission_wait"], loop["time"]["parts"]["other"]) == (0, 5000)


@pytest.mark.parametrize("capture", [each for each in CAPTURES if "sub" in each.name or "inter" in each.name], ids=str)
def test_each_source_of_a_recording_gives_one_account(capture, pipeline):
    logs = [export for export in capture.exports() if export.signal == "logs"]
    for add in (
        lambda: pipeline.import_history(capture.folder),
        lambda: list(map(pipeline.send_recorded, logs)),
        lambda: pipeline.replay(capture),
    ):
        add()
        for loop in pipeline.items("loops", worked=True):
            assert_one_account(pipeline.loop(loop["id"]))
