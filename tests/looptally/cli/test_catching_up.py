"""Reports on the store that the settings file names import what is new first. No other store does."""

from datetime import UTC, datetime, timedelta

import pytest

from looptally import config
from receiver.transcripts import reading
from storage.errors import StoreError
from storage.store import Store
from tests.support import otlp
from tests.support.commands import looptally
from tests.support.transcripts import TranscriptFile, response, user


@pytest.fixture
def transcript(claude, db, monkeypatch):
    monkeypatch.setenv("LOOPTALLY_TZ", "UTC")
    config.settings_file().parent.mkdir(parents=True)
    config.settings_file().write_text(f"db = '{db}'\nimport-first = ['{claude}']\nkeep = 'project'")
    file = TranscriptFile(claude).add(user(), response(1))
    looptally("import")
    return file


def requests_by_project(*options):
    groups = looptally("usage", "--group-by", "project", "--format", "json", *options).json()["groups"]
    return {group["key"]["project"]: group["totals"]["requests"] for group in groups}


def test_a_grown_and_a_new_transcript_are_counted_with_the_remembered_names(transcript, claude):
    transcript.add(user(), response(2))
    TranscriptFile(claude, session="other", cwd="/code/blog").add(user(), response(3))
    assert requests_by_project() == {"shop": 2, "blog": 1}


def test_the_list_of_sessions_is_up_to_date_too(transcript):
    transcript.add(user(), response(2))
    (session,) = looptally("sessions", "--format", "json").json()["items"]
    assert session["totals"]["requests"] == 2


def test_a_session_that_was_missed_is_exported(transcript, claude):
    TranscriptFile(claude, session="missed").add(user(), response(2))
    assert '"missed"' in looptally("export").out


def test_a_session_that_was_missed_can_be_forgotten(transcript, claude):
    TranscriptFile(claude, session="missed", cwd="/code/blog").add(user(), response(2))
    looptally("forget", "--session", "missed", "--yes")
    assert requests_by_project() == {"shop": 1}


def test_what_was_missed_is_pruned_too(transcript, claude):
    TranscriptFile(claude, session="missed", cwd="/code/blog").at(-400 * 86_400_000).add(user(), response(2))
    a_month_before = datetime.fromtimestamp(otlp.START / 1e9, UTC).date() - timedelta(days=30)
    looptally("prune", "--older-than", a_month_before.isoformat(), "--yes")
    assert requests_by_project() == {"shop": 1}


def test_another_store_stays_as_it_is_and_another_spelling_is_the_same_store(transcript, db, monkeypatch):
    copy = db.with_name("copy.db")
    looptally("backup", copy)
    transcript.add(user(), response(2))
    assert requests_by_project("--db", copy) == {"shop": 1}
    monkeypatch.setenv("LOOPTALLY_DB", str(copy))
    assert requests_by_project() == {"shop": 1}
    monkeypatch.chdir(db.parent)
    assert requests_by_project("--db", db.name) == {"shop": 2}


@pytest.mark.parametrize("keep", ["project", "project,branch,skill"])
def test_no_file_is_opened_when_nothing_is_new_even_after_an_import_with_more_names(transcript, keep, monkeypatch):
    looptally("import", "--keep", keep)
    monkeypatch.setattr(reading, "read_transcript", lambda *_: pytest.fail("a transcript was read"))
    assert requests_by_project() == {"shop": 1}
    assert "Nothing new" in looptally("import", "--keep", "none").out


def test_a_file_is_read_again_for_a_name_that_it_was_not_read_with(transcript):
    looptally("import", "--keep", "branch,skill")
    assert requests_by_project() == {"shop": 1}


def test_a_store_that_cannot_be_written_answers_with_a_warning(transcript, monkeypatch):
    def refuse(*_):
        raise StoreError("the disk is full")

    transcript.add(user(), response(2))
    monkeypatch.setattr(Store, "write_import", refuse)
    result = looptally("usage", "--format", "json")
    assert result.json()["totals"]["requests"] == 1
    assert "may be out of date: the disk is full" in result.err
