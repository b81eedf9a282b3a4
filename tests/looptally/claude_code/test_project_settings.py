"""Which files and variables count, as Claude Code 2.1.358 does it."""

import subprocess

import pytest

from looptally.claude_code.settings import Configuration
from tests.support.client_commands import write_json

TRACES, SESSION_ID = "OTEL_TRACES_EXPORTER", "OTEL_METRICS_INCLUDE_SESSION_ID"
SHARED, LOCAL = ".claude/settings.json", ".claude/settings.local.json"


@pytest.fixture
def in_force(managed, project, settings_file):
    return lambda name: Configuration(settings_file.parent).get(name)


def git(folder, *arguments):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


@pytest.mark.parametrize(
    ("name", "value", "beats_user", "beats_shell"),
    [
        (SESSION_ID, "false", True, True),
        (TRACES, "none", True, False),
        ("OTEL_LOG_USER_PROMPTS", "0", True, False),
        ("OTEL_LOG_USER_PROMPTS", "1", False, False),
        (TRACES, "console", False, False),
        ("CLAUDE_CODE_ENABLE_TELEMETRY", "0", False, False),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=b", False, False),
        ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "https://a.example", False, False),
    ],
)
def test_what_a_project_may_set(in_force, project, settings_file, monkeypatch, name, value, beats_user, beats_shell):
    write_json(settings_file, {"env": {name: "own"}})
    write_json(project / SHARED, {"env": {name: value}})
    assert in_force(name) == (value if beats_user else "own")
    monkeypatch.setenv(name, "own")
    assert in_force(name) == (value if beats_shell else "own")


@pytest.mark.parametrize("start", ["sub/deeper", "worktree"])
@pytest.mark.posix
def test_only_the_local_file_is_read_at_the_repositorys_root(in_force, project, monkeypatch, start):
    write_json(project / SHARED, {"env": {TRACES: "none"}})
    write_json(project / LOCAL, {"env": {SESSION_ID: "false"}})
    git(project, "init")
    git(project, "commit", "--allow-empty", "--message", "first")
    git(project, "worktree", "add", "worktree")
    write_json(project / start / LOCAL, {"env": {SESSION_ID: "true"}})
    monkeypatch.chdir(project / start)
    assert (in_force(TRACES), in_force(SESSION_ID)) == ("", "false")


def test_a_home_that_is_a_repository_is_no_root(in_force, home, monkeypatch):
    write_json(home / LOCAL, {"env": {TRACES: "none"}})
    git(home, "init")
    (home / "sub").mkdir()
    monkeypatch.chdir(home / "sub")
    assert in_force(TRACES) == ""


def test_a_hidden_managed_file_is_skipped(in_force, managed):
    write_json(managed / "managed-settings.d" / ".hidden.json", {"env": {TRACES: "none"}})
    write_json(managed / "managed-settings.d" / "shown.json", {"env": {SESSION_ID: "false"}})
    assert (in_force(TRACES), in_force(SESSION_ID)) == ("", "false")
