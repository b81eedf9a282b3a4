"""Every place where the client has put a subagent's lines, and the copies that it makes."""

import json
import os

import pytest

from receiver.transcripts.discovery import find_transcripts
from tests.support import otlp
from tests.support.captures import Capture
from tests.support.otlp import SESSION
from tests.support.transcripts import TranscriptFile, response, result, subagent_file, tool_use, user

FORK = "f0f0f0f0-7c1e-4d0a-9a41-5d2f8e6c1b90"


def requests_by_loop(pipeline):
    return [loop["totals"]["requests"] for loop in pipeline.items("loops")][::-1]


def spend_of_subagents(pipeline):
    loop = pipeline.loop(pipeline.items("loops")[-1]["id"])
    return sorted(subagent["totals"]["requests"] for subagent in loop["subagents"])


@pytest.mark.parametrize("place", ["", f"{SESSION}/subagents/", f"{SESSION}/subagents/workflows/wf_1/"])
@pytest.mark.parametrize("evidence", ["sidecar", "result", "prompt"])
def test_a_subagents_file_joins_the_turn_that_launched_it(pipeline, claude, imported, place, evidence):
    launched = {"agentId": "a1"} if evidence == "result" else None
    TranscriptFile(claude).add(
        user(promptId="p1"), response(1, tool_use(1, "Agent")), result(1, toolUseResult=launched), user(), response(2)
    )
    sidecar = {"agentType": "Explore", "toolUseId": "toolu_1"} if evidence == "sidecar" else None
    task = user(promptId="p1" if evidence == "prompt" else None)
    subagent_file(claude, "a1", place, sidecar, ms=9000).add(task, response(3), response(4))
    assert imported()["requests"] == 4
    assert (requests_by_loop(pipeline), spend_of_subagents(pipeline)) == ([3, 1], [2])


def test_a_subagent_of_a_subagent(pipeline, claude, imported):
    TranscriptFile(claude).add(user(), response(1, tool_use(1, "Agent")))
    subagent_file(claude, "a2", sidecar={"toolUseId": "toolu_2"}, ms=900).add(user(), response(3), response(4))
    subagent_file(claude, "a1", sidecar={"toolUseId": "toolu_1"}, ms=500).add(user(), response(2, tool_use(2, "Agent")))
    imported()
    assert (requests_by_loop(pipeline), spend_of_subagents(pipeline)) == ([4], [1, 2])


def test_inline_sidechains_of_the_first_clients(pipeline, claude, imported):
    file = TranscriptFile(claude, version="1.0.98").add(user(), response(1, tool_use(1, "Task"), tool_use(2, "Task")))
    file.add(*[user(isSidechain=True, parentUuid=None)] * 2)
    for number, parent in ((2, 2), (3, 3), (4, 4)):
        file.add(response(number, isSidechain=True, parentUuid=file.lines[parent]["uuid"]))
    file.add(result(1, parentUuid=file.lines[1]["uuid"]), response(5))
    imported()
    assert (requests_by_loop(pipeline), spend_of_subagents(pipeline)) == ([5], [1, 2])


def test_a_subagent_that_nothing_launched_counts_outside_any_loop(pipeline, claude, imported):
    subagent_file(claude, "a1", "").add(user("Warmup"), response(1))
    assert (imported()["requests"], pipeline.items("loops")) == (1, [])


def test_a_sidecar_that_comes_later_is_read(pipeline, claude, imported):
    TranscriptFile(claude).add(user(), response(1, tool_use(1, "Agent")))
    subagent_file(claude, "a1", ms=500).add(user(), response(2))
    imported()
    subagent_file(claude, "a1", sidecar={"toolUseId": "toolu_1"})
    assert (imported()["requests"], requests_by_loop(pipeline)) == (2, [2])


def test_journals_and_what_tools_wrote_are_not_transcripts(pipeline, claude):
    for name in ("subagents/workflows/wf_1/journal.jsonl", "tool-results/out.jsonl", "notes.json"):
        TranscriptFile(claude, name=f"{SESSION}/{name}").add(response(1))
    assert pipeline.import_history(claude).files_read == 0


@pytest.mark.posix
def test_a_link_that_leads_in_a_circle_is_followed_once(claude, imported):
    file = TranscriptFile(claude).add(user(), response(1))
    (file.path.parent / "again").symlink_to(claude / "projects")
    assert imported()["requests"] == 1


@pytest.mark.posix
def test_a_folder_past_the_longest_path_or_the_greatest_depth_is_counted(claude, monkeypatch):
    TranscriptFile(claude).add(user(), response(1))
    assert find_transcripts(claude).unreadable_folders == 0
    (claude / "projects" / ("deep/" * 13)).mkdir(parents=True)
    assert find_transcripts(claude).unreadable_folders == 1

    # Windows calls such a folder "not found", though its parent lists it.
    def scandir(path, real=os.scandir):
        return real(path + "-missing" if path.endswith("long") else path)

    (claude / "projects" / "long").mkdir()
    monkeypatch.setattr(os, "scandir", scandir)
    transcripts, unreadable_folders = find_transcripts(claude)
    assert (len(transcripts), unreadable_folders) == (1, 2)


def test_compaction_requests_come_from_the_record_file(pipeline):
    pipeline.import_history(Capture("2.1.358-interactive-protobuf").folder)
    (group,) = pipeline.get("usage", query_source="compact", group_by="model")["groups"]
    assert (group["key"]["model"], group["totals"]["tokens"]["output"]) == ("claude-opus-5-6", 221 + 224)


def fork_of(claude, original):
    """Clients before 2.1.358 leave no mark on a copy. The fork's own first line is later."""
    fork = TranscriptFile(claude, FORK, ms=60_000).add({"type": "queue-operation", "uuid": None})
    return fork.add(*(line | {"sessionId": FORK, "promptId": "overwritten"} for line in original.lines))


@pytest.mark.parametrize("ids", ["msg_", "chatcmpl-"])
@pytest.mark.parametrize("fork_first", [False, True])
def test_a_forks_copies_count_once_for_the_original(pipeline, claude, imported, ids, fork_first):
    original = TranscriptFile(claude).add(user(), response(1, tool_use(1), id=f"{ids}1", requestId=None), result(1))
    fork_of(claude, original).add(user(), response(2, id=f"{ids}2", requestId=None))
    if fork_first:
        moved = original.path.rename(claude / "away")
        imported()
        moved.rename(original.path)
    totals = imported()
    assert (totals["requests"], totals["tools"]["total"]) == (2, 1)
    assert [loop["session_id"] for loop in pipeline.items("loops")] == [FORK, SESSION]


def test_a_gateways_message_counts_once_when_its_copy_is_read_in_two_parts(claude, imported):
    line = response(1, id="chatcmpl-1", requestId=None)
    original = TranscriptFile(claude).add(user(), line, line)
    last = original.lines.pop()
    fork = fork_of(claude, original)
    imported()
    fork.add(last | {"sessionId": FORK})
    assert imported()["requests"] == 1


def test_a_gateway_may_repeat_its_ids_in_another_session(claude, imported):
    for session in (SESSION, FORK):
        TranscriptFile(claude, session).add(user(), response(1, id="1", requestId=None))
    assert imported()["requests"] == 2


def test_a_subagent_that_starts_with_a_copy_of_the_conversation_does_not_take_it_over(pipeline, claude, imported):
    main = TranscriptFile(claude).add(user(), response(1), response(2, tool_use(1, "Agent")))
    copies = [line | {"isSidechain": True, "agentId": "a1"} for line in main.lines]
    subagent_file(claude, "a1", sidecar={"agentType": "fork", "toolUseId": "toolu_1"}, ms=900).add(*copies, response(3))
    imported()
    assert (requests_by_loop(pipeline), spend_of_subagents(pipeline)) == ([3], [1])


def test_a_sidecar_may_be_damaged(pipeline, claude, imported):
    file = subagent_file(claude, "a1").add(user(), response(1))
    file.path.with_suffix(".meta.json").write_text(json.dumps({"agentType": "Explore"})[:-3])
    assert imported()["requests"] == 1


def test_a_transcript_that_the_client_set_aside_still_counts_once(claude, imported):
    kept = TranscriptFile(claude).add(user(), response(1))
    for name, number in ((".jsonl.superseded-1790000000", 2), (".orphaned-1790000000-ab12.jsonl", 3)):
        aside = TranscriptFile(claude, name=f"{SESSION}{name}").write(kept.path.read_bytes())
        aside.add(response(number, parentUuid=kept.lines[-1]["uuid"]))
    assert imported()["requests"] == 3


@pytest.mark.parametrize("with_own_file", [False, True])
def test_a_subagent_in_progress_lines_counts_once_in_its_turn(pipeline, claude, imported, with_own_file):
    work = [response(2, tool_use(2, "Read")), result(2)]
    agent = subagent_file(claude, "a1b2c3d", ms=200).add(*work)
    if not with_own_file:
        agent.path.unlink()
    relayed = [
        {"type": "progress", "parentToolUseID": "toolu_1", "data": {"agentId": "a1b2c3d", "message": line}}
        for line in agent.lines
    ]
    TranscriptFile(claude).add(user(), response(1, tool_use(1, "Task", subagent_type="Explore")), *relayed, result(1))
    imported()
    (loop,) = pipeline.items("loops")
    (subagent,) = pipeline.loop(loop["id"])["subagents"]
    assert (loop["totals"]["requests"], loop["totals"]["tools"]["success"]) == (2, 2)
    assert (subagent["totals"]["requests"], subagent["launched_by"] is not None) == (1, True)


def test_an_agent_that_an_old_client_resumes_works_for_the_later_turn(pipeline, claude, imported):
    file, launch = TranscriptFile(claude), {"toolUseResult": {"agentId": "a1"}}
    file.add(user(), response(1, tool_use(1, "Task"))).at(1000).add(result(1, **launch))
    file.at(60_000).add(user(), response(2, tool_use(2, "Task"))).at(70_000).add(result(2, **launch))
    subagent_file(claude, "a1", ms=200).add(user(), response(3)).at(61_000).add(user(), response(4), response(5))
    imported()
    assert [loop["totals"]["requests"] for loop in pipeline.items("loops")] == [3, 2]


def test_further_forks_take_no_room(pipeline, claude, imported):
    original = TranscriptFile(claude).add(*(line for n in range(20) for line in (user(), response(n))))
    for fork in range(5):
        copies = [json.dumps(line | {"sessionId": f"fork-{fork}", "forkedFrom": "x"}) for line in original.lines]
        TranscriptFile(claude, f"fork-{fork}").write("\n".join([*copies, ""]).encode())
    assert imported()["requests"] == 20
    assert len(list(pipeline.store.every_record("default"))) == 20 * 3 + 6 * 2  # each turn's three, each session's two


@pytest.mark.posix
@pytest.mark.parametrize("seconds", [10**10, -5])
def test_a_modification_time_may_be_anything(claude, imported, seconds):
    os.utime(TranscriptFile(claude).add(user(), response(1)).path, (seconds, seconds))
    assert imported()["requests"] == 1


@pytest.mark.parametrize(
    ("entrypoint", "surface"),
    [
        ("cli", "terminal"),
        ("sdk-py", "sdk"),
        ("claude-desktop", "desktop"),
        ("local-agent", "cowork"),
        ("claude-vscode", "editor"),
    ],
)
def test_the_surface_comes_from_either_source(pipeline, claude, imported, entrypoint, surface):
    TranscriptFile(claude, entrypoint=entrypoint).add(user(), response(1))
    pipeline.spans(otlp.chat(session="live", **{"app.entrypoint": entrypoint}))
    imported()
    assert pipeline.totals(surface=surface)["requests"] == 2
