"""Names from the command line to a report."""

import json
import re
import shutil

import pytest

from tests.support import otlp
from tests.support import titled_transcripts as transcripts
from tests.support.captures import Capture
from tests.support.commands import looptally
from tests.support.pipeline import Pipeline
from tests.support.server import eventually
from tests.support.stores import answers, stored_bytes, totals

NAMED = Capture("2.1.358-contentoff-protobuf")
# What the recording's transcripts name.
NAMES = {
    "project": {"CANARY_cwd"},
    "workspace": {"/mnt/CANARY_cwd"},
    "branch": {"CANARY_branch"},
    "agent": {"CANARY-agent"},
    "skill": {"CANARY-skill"},
    "mcp": {"CANARY_mcpserver"},
}


@pytest.fixture
def db(tmp_path):
    return tmp_path / "store.db"


def requests_by(db, grouping, *filters):
    groups = looptally("usage", "--db", db, "--group-by", grouping, *filters, "--format", "json").json()["groups"]
    return {group["key"][grouping]: group["totals"]["requests"] for group in groups}


def live(db, keep=""):
    with Pipeline(db, keep) as pipeline:
        pipeline.replay(NAMED)


@pytest.mark.parametrize("kind", NAMES)
def test_turning_a_name_on_and_importing_again_fills_it_in_and_counts_nothing_twice(kind, db):
    live(db)
    assert "Names were left out" in looptally("import", "--db", db, "--claude-dir", NAMED.folder).out
    before = totals(db)
    assert b"CANARY" not in stored_bytes(db)

    looptally("import", "--db", db, "--claude-dir", NAMED.folder, "--keep", kind)

    groups = requests_by(db, kind)
    assert {name for name in groups if "CANARY" in str(name)} == NAMES[kind]
    assert totals(db) == before
    assert sum(groups.values()) == NAMED.expected("both")["requests"]
    for name in NAMES[kind]:
        assert requests_by(db, kind, f"--{kind}", name) == {name: groups[name]}
        assert looptally("loops", "--db", db, f"--{kind}", name, "--format", "json").json()["items"]


def test_a_later_import_without_the_name_takes_nothing_away(db):
    looptally("import", "--db", db, "--claude-dir", NAMED.folder, "--keep", "project", "--keep", "mcp,skill")
    named = answers(db)["usage"]

    looptally("import", "--db", db, "--claude-dir", NAMED.folder)

    assert answers(db)["usage"] == named
    assert None not in requests_by(db, "project")


def test_names_can_be_added_one_import_at_a_time(db, tmp_path):
    looptally("import", "--db", tmp_path / "at-once.db", "--claude-dir", NAMED.folder, "--keep", ",".join(NAMES))

    for kind in NAMES:
        looptally("import", "--db", db, "--claude-dir", NAMED.folder, "--keep", kind)

    for kind in NAMES:
        assert requests_by(db, kind) == requests_by(tmp_path / "at-once.db", kind)


def test_grouping_by_a_name_that_is_not_kept_says_how_to_keep_it(db):
    live(db)

    for grouping, option in (("project", "--keep project"), ("label:team.id", "--label team.id")):
        assert option in looptally("usage", "--db", db, "--group-by", grouping).out


@pytest.mark.parametrize("directory", ["/code/shop", "/code/shop/", r"C:\code\shop"])
def test_a_transcripts_project_is_the_directory_where_it_began(directory, db, tmp_path):
    moved_on = transcripts.answer() | {"cwd": "/code/shop/tests"}
    transcripts.write_session(tmp_path, otlp.SESSION, [transcripts.typed("a"), moved_on], directory)

    looptally("import", "--db", db, "--claude-dir", tmp_path, "--keep", "project")

    assert requests_by(db, "project") == {"shop": 1}
    assert directory.encode() not in stored_bytes(db)


@pytest.mark.parametrize("transcript_first", [True, False])
@pytest.mark.parametrize(
    ("resource", "project"),
    [
        ({}, "shop"),
        ({"vcs.repository.name": "storefront"}, "storefront"),
        ({"vcs.repository.name": "storefront", "agent_harness.project.name": "my sale"}, "my sale"),
    ],
    ids=["twin", "repository", "run --project"],
)
def test_a_live_call_takes_the_best_project_it_has(resource, project, transcript_first, db, tmp_path):
    transcripts.write_session(
        tmp_path, otlp.SESSION, [transcripts.typed("a"), transcripts.answer() | {"requestId": "req_2"}]
    )
    with Pipeline(db, "project") as pipeline:
        steps = [
            lambda: pipeline.import_history(tmp_path),
            # The second request has no twin, and belongs to the same turn.
            lambda: pipeline.spans(otlp.interaction(), otlp.chat(2), otlp.chat(3, input_tokens=7), resource=resource),
        ]
        for step in steps if transcript_first else reversed(steps):
            step()
            pipeline.store.catch_up()

    assert requests_by(db, "project") == {project: 2}


def test_serve_keeps_the_chosen_names_and_labels_and_no_others(start_server, tmp_path):
    folder = shutil.copytree(NAMED.folder / "projects", tmp_path / "projects").parent
    options = ("--keep", "project", "--history", "--claude-dir", folder)
    server = start_server(*options, env={"LOOPTALLY_LABEL": "team.id,cost.center"})
    for number, team in enumerate(("payments", "payments", "search", None), 1):
        resource = {"team.id": team, "cost.center": 7, "team.floor": "CANARY_floor", "vcs.repository.name": "shop"}
        server.send("traces", otlp.traces(otlp.chat(number + 1, trace=f"{number:032x}"), resource=resource))
    imported = NAMED.expected("history")["requests"]
    eventually(lambda: server.totals()["requests"] == 4 + imported)

    assert requests_by(server.db, "project") == {"shop": 4, "CANARY_cwd": imported}
    assert requests_by(server.db, "label:team.id", "--project", "shop") == {"payments": 2, "search": 1, None: 1}
    both = ("--label", "team.id=search", "--label", "cost.center=7")
    assert requests_by(server.db, "project", *both) == {"shop": 1}
    assert set(re.findall(rb"CANARY[-_][a-z]{3}", server.written())) == {b"CANARY_cwd"}


def test_import_adds_a_label_to_the_names_of_a_collectors_file(db):
    request = json.dumps(otlp.traces(otlp.chat(), resource={"team.id": "payments", "vcs.repository.name": "shop"}))
    looptally("import", "--db", db, "--keep", "project", "-", stdin=request)

    looptally("import", "--db", db, "--label", "team.id", "-", stdin=request)

    assert requests_by(db, "label:team.id", "--project", "shop") == {"payments": 1}


@pytest.mark.parametrize("command", ["serve", "import"])
@pytest.mark.parametrize(
    ("option", "message"),
    [("--keep prompts", "only project, workspace"), ("--label user.email", "never kept"), ("--label a=b", "the key")],
)
def test_what_cannot_be_kept_is_refused_before_a_store_is_made(command, option, message, db):
    assert message in looptally(command, "--db", db, *option.split(), code=1).err
    assert not db.exists()
