"""An option that is given twice adds up or is refused."""

import os
import shutil

import pytest

from looptally.cli.main import looptally as program
from tests.support import otlp
from tests.support.captures import BASIC, Capture
from tests.support.commands import looptally
from tests.support.pipeline import Pipeline
from tests.support.stores import totals

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", program.list_commands(None))
def test_every_option_that_takes_one_value_refuses_a_second(name):
    options = [each for each in program.get_command(None, name).params if each.param_type_name == "option"]
    single = [option.opts for option in options if not option.multiple and not option.is_flag]
    assert single or not options
    for spellings in single:
        said = looptally(name, f"{spellings[0]}=CANARY", spellings[-1], "CANARY", code=2)
        assert f"{spellings[0]} is given 2 times" in said.err
        assert "CANARY" not in said.err


def test_one_header_to_forward_is_not_given_two_values():
    # The ports would end the command if the headers did not.
    options = "--http-port 1 --grpc-port 1 --forward http://127.0.0.1:1 --forward-header a=1 --forward-header A=2"
    assert "names one header twice" in looptally("serve", *options.split(), code=1).err


def test_forget_erases_every_session_named_or_none(tmp_path):
    db = tmp_path / "store.db"
    with Pipeline(db) as pipeline:
        pipeline.spans(*(otlp.chat(n, session=f"session-{n}", trace=f"{n:032}") for n in (2, 3, 4)))

    looptally("forget", "--db", db, "--yes", "--session", "session-2", "--session", "misspelt", code=1)
    assert totals(db)["requests"] == 3

    looptally("forget", "--db", db, "--yes", "--yes", "--session", "session-2", "--session", "session-3")
    assert totals(db)["requests"] == totals(db, session="session-4")["requests"] == 1


@pytest.mark.parametrize("way", ["options", "variable"])
def test_import_reads_every_folder_named(tmp_path, monkeypatch, way):
    captures = BASIC, Capture("2.1.267-basic-protobuf")
    folders = [tmp_path / "my work", tmp_path / "my own"]
    for capture, folder in zip(captures, folders, strict=True):
        shutil.copytree(capture.folder / "projects", folder / "projects")
    if way == "variable":
        monkeypatch.setenv("LOOPTALLY_CLAUDE_DIR", os.pathsep.join(map(str, folders)))

    looptally("import", "--db", tmp_path / "db", *(f"--claude-dir={each}" for each in folders if way == "options"))

    assert totals(tmp_path / "db")["requests"] == sum(each.expected("history")["requests"] for each in captures)
