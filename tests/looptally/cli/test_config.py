"""The settings file gives every option its default. Variables and options win over it."""

import subprocess
import sys

import pytest

from looptally import config
from tests.support import otlp
from tests.support.commands import looptally
from tests.support.pipeline import Pipeline


@pytest.fixture
def stores(tmp_path):
    """Three stores, which hold one, two and three requests."""
    for size in (1, 2, 3):
        with Pipeline(tmp_path / f"{size}.db") as pipeline:
            for realm in ("red", "green", "blue")[:size]:
                pipeline.spans(otlp.chat(), realm=realm)
    return {size: tmp_path / f"{size}.db" for size in (1, 2, 3)}


def settle_on(text):
    config.settings_file().parent.mkdir(parents=True, exist_ok=True)
    config.settings_file().write_bytes(text.encode() if isinstance(text, str) else text)


def requests(*options):
    return looptally("usage", "--format", "json", "--tz", "UTC", *options).json()["totals"]["requests"]


def test_an_option_beats_a_variable_which_beats_the_file(stores, monkeypatch):
    settle_on(f"db = '{stores[1]}'")
    assert requests() == 1
    monkeypatch.setenv("LOOPTALLY_DB", str(stores[2]))
    assert requests() == 2
    assert requests("--db", stores[3]) == 3


def test_the_variable_of_a_store_beats_a_server_in_the_file(stores, monkeypatch):
    settle_on("url = 'not a server'")
    assert "--url takes a URL" in looptally("usage", code=1).err
    monkeypatch.setenv("LOOPTALLY_DB", str(stores[2]))
    assert requests() == 2


@pytest.mark.parametrize(
    ("line", "expected"),
    [("realm = 'red'", 1), ("realm = ['red', 'blue']", 2), ("realm = []", 3), ("until = 2001-01-01", 0)],
)
def test_values_have_their_toml_types(stores, line, expected):
    settle_on(f"db = '{stores[3]}'\n{line}")
    assert requests() == expected


def test_a_key_for_reports_narrows_nothing_else(stores):
    settle_on(f"db = '{stores[3]}'\nrealm = 'red'")
    assert len(looptally("export").out.splitlines()) == 3
    assert "limits only reports" in looptally("prune", "--older-than", "1h", "--yes", code=1).err


def test_a_file_from_windows_with_a_home_path_and_underscores_is_read(home):
    settle_on('\ufeff# mine\r\n\r\ndb = "~/tally.db"\r\nhttp_port = 5000\r\n')
    assert (config.store_location(None), config.receiver_address()) == (str(home / "tally.db"), "http://127.0.0.1:5000")


@pytest.mark.skipif(sys.platform != "linux", reason="each system has its own place")
def test_the_file_is_in_the_users_folder_of_settings_unless_a_variable_names_it(home, monkeypatch):
    monkeypatch.setenv("LOOPTALLY_CONFIG", "~/other.toml")
    assert config.settings_file() == home / "other.toml"
    monkeypatch.delenv("LOOPTALLY_CONFIG")
    assert config.settings_file() == home / ".config/looptally/config.toml"


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("\ntoken = SECRET", " is not valid TOML (at line 2, column 9)"),
        (b"token = 'SECRET\xff'", " is not UTF-8 text"),
        ("token = ['SECRET']", ": token takes one value, not a list"),
        ("[serve]\ntoken = 'SECRET'", ": 'serve' must be text"),
        ("format = 'yaml'", ": format: 'yaml' is not one of"),
    ],
)
def test_a_fault_names_the_file_and_no_secret_and_leaves_the_help(text, fault):
    settle_on(text)
    message = looptally("usage", code=1).err
    assert f"{config.settings_file()}{fault}" in message
    assert "SECRET" not in message
    assert "--group-by" in looptally("usage", "--help").out


def test_the_help_shows_no_value_of_the_file():
    settle_on("token = 'SECRET'")
    assert "SECRET" not in looptally("usage", "--help").out


def test_places_are_found_without_a_large_library():
    code = "import sys; from looptally import config; config.store_location(None); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "tomllib" in loaded
    assert not {"click", "pydantic", "rich", "msgspec", "apsw"}.intersection(loaded)
