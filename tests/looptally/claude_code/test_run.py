import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from looptally.claude_code.launch import client_command, find_program
from mapping.model.errors import UserError
from tests.support.client_commands import write_json

pytestmark = pytest.mark.posix

RESOURCE = "OTEL_RESOURCE_ATTRIBUTES"
INSTANCE = "agent_harness.source.instance.id"


@pytest.fixture
def command(own_process, closed_endpoint, monkeypatch):
    monkeypatch.setenv("LOOPTALLY_ENDPOINT", closed_endpoint)
    return [*own_process, "run"]


@pytest.fixture
def run(command):
    def start(*arguments):
        done = subprocess.run([*command, *arguments], capture_output=True, text=True)
        return json.loads(done.stdout or "{}") | {"code": done.returncode, "err": done.stderr}

    return start


def attributes(env):
    return dict(pair.split("=") for pair in env[RESOURCE].split(","))


def test_a_receiver_that_is_down_is_mentioned_and_the_client_starts(run, closed_endpoint):
    seen = run()
    assert (seen["code"], seen["arguments"]) == (0, [])
    assert f"nothing listens at {closed_endpoint}" in seen["err"]
    assert seen["env"]["OTEL_EXPORTER_OTLP_ENDPOINT"] == closed_endpoint
    assert seen["env"]["CLAUDE_CODE_ENABLE_TELEMETRY"] == "1"


def test_each_process_gets_a_new_token_beside_the_users_attributes(run, monkeypatch):
    monkeypatch.setenv(RESOURCE, f"team.id=blue,{INSTANCE}=inherited")
    first, second = attributes(run("--project", "my shop,x=1")["env"]), attributes(run()["env"])
    assert len({first.pop(INSTANCE), second.pop(INSTANCE), "inherited"}) == 3
    assert first == {"team.id": "blue", "agent_harness.project.name": "my%20shop%2Cx%3D1"}
    assert second == {"team.id": "blue"}


@pytest.mark.parametrize(
    ("given", "passed"),
    [
        (
            ["--project=a", "-p", "two words", "--help", "--project", "b"],
            ["-p", "two words", "--help", "--project", "b"],
        ),
        (["-p", "--", "-h"], ["-p", "--", "-h"]),
        (["--", "--help"], ["--help"]),
    ],
)
def test_arguments_pass_through(run, given, passed):
    assert run(*given)["arguments"] == passed


def test_the_exit_code_passes_through(run):
    assert run("fail")["code"] == 7


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 42), (signal.SIGTERM, -signal.SIGTERM)])
def test_signals_reach_the_client(command, sent, code):
    with subprocess.Popen([*command, "wait"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.send_signal(sent)
        assert process.wait(10) == code


def test_the_shells_redirects_credentials_and_content_switches_are_set_aside(run, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "https://vendor.example/SECRET")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "api-key=SECRET")
    monkeypatch.setenv("OTEL_LOG_USER_PROMPTS", "1")
    env = run()["env"]
    assert [name for name in env if name.startswith("OTEL") and "SECRET" in env[name]] == []
    assert env["OTEL_LOG_USER_PROMPTS"] == "0"


def test_a_settings_file_that_would_win_is_overridden_from_a_private_file(run, settings_file):
    env = {RESOURCE: "team.id=blue", "OTEL_EXPORTER_OTLP_HEADERS": "api-key=theirs"}
    original = write_json(settings_file, {"env": env}).read_bytes()
    earlier_file = Path(run()["arguments"][1])
    seen = run("--token", "SECRET", "-p")
    option, file, *rest = seen["arguments"]
    assert (option, rest) == ("--settings", ["-p"])
    assert stat.S_IMODE(Path(file).stat().st_mode) == 0o600
    assert seen["settings"]["env"]["OTEL_EXPORTER_OTLP_HEADERS"] == "Authorization=Bearer SECRET"
    assert list(attributes(seen["settings"]["env"])) == ["team.id", INSTANCE]
    assert not earlier_file.exists()
    assert settings_file.read_bytes() == original


def test_the_users_own_settings_option_stays_and_the_token_goes_to_no_other_receiver(run, settings_file):
    write_json(settings_file, {"env": {"OTEL_EXPORTER_OTLP_ENDPOINT": "https://vendor.example"}})
    seen = run("--token", "SECRET", "--settings=mine.json")
    assert seen["arguments"] == ["--settings=mine.json"]
    assert f"{settings_file} sets OTEL_EXPORTER_OTLP_ENDPOINT otherwise" in seen["err"]
    assert "OTEL_EXPORTER_OTLP_HEADERS" not in seen["env"]


def test_after_connect_it_uses_that_endpoint_and_token(run, looptally, closed_endpoint, monkeypatch):
    looptally("connect", "--yes", "--token", "SECRET")
    monkeypatch.delenv("LOOPTALLY_ENDPOINT")
    seen = run()
    assert seen["arguments"] == []
    assert seen["env"]["OTEL_EXPORTER_OTLP_ENDPOINT"] == closed_endpoint
    assert seen["env"]["OTEL_EXPORTER_OTLP_HEADERS"] == "Authorization=Bearer SECRET"


def test_code_mode_gets_a_warning_unless_tracing_is_left_off(run, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_EXPERIMENTAL_CODE_MODE", "1")
    assert "Code Mode" in run()["err"]
    seen = run("--events-only", "--project", "shop", "-p")
    assert (seen["arguments"], seen["env"]["CLAUDE_CODE_ENHANCED_TELEMETRY_BETA"]) == (["-p"], "0")
    assert "Code Mode" not in seen["err"]


def test_after_an_events_only_connect_tracing_stays_off(run, looptally, closed_endpoint, monkeypatch):
    looptally("connect", "--yes", "--events-only")
    monkeypatch.delenv("LOOPTALLY_ENDPOINT")
    seen = run()
    assert (seen["arguments"], seen["env"]["OTEL_EXPORTER_OTLP_ENDPOINT"]) == ([], closed_endpoint)
    assert seen["env"]["CLAUDE_CODE_ENHANCED_TELEMETRY_BETA"] == "0"


def test_managed_settings_that_take_the_token_away_are_mentioned(run, managed):
    write_json(managed / "managed-settings.json", {"env": {RESOURCE: "team.id=blue"}})
    seen = run()
    assert seen["code"] == 0
    assert f"sets {RESOURCE} otherwise" in seen["err"]


def test_a_missing_client_is_one_line(run, monkeypatch, project):
    monkeypatch.setenv("PATH", str(project))
    seen = run()
    assert (seen["code"], seen["err"].count("\n")) == (1, 1)
    assert "no `claude` on PATH" in seen["err"]


@pytest.mark.parametrize(("platform", "name"), [("linux", "claude"), ("win32", "claude.CMD")])
def test_the_client_never_comes_from_the_current_folder(project, tmp_path, monkeypatch, platform, name):
    installed = tmp_path / "installed"
    for folder in (project, project / "bin", installed):
        folder.mkdir(exist_ok=True)
        (folder / name).touch(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", os.pathsep.join(["", ".", "bin", str(installed)]))
        patch.setattr(sys, "platform", platform)
        found = find_program("claude")
    assert found == str(installed / name)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (r'"%dp0%\node_modules\c\bin\claude.exe"   %*', ["node_modules/c/bin/claude.exe"]),
        (r'title %COMSPEC% & "%_prog%"  "%dp0%\node_modules\c\cli.js" %*', ["node", "node_modules/c/cli.js"]),
        (r'"%~dp0\node.exe"  "%~dp0\global\cli.js" %*', ["node", "global/cli.js"]),
    ],
)
def test_arguments_go_around_a_package_managers_batch_file(tmp_path, monkeypatch, line, words):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "node").touch(0o755)
    (tmp_path / "claude.CMD").write_text(f"@ECHO off\r\n{line}\r\n")
    expected = [*(str(tmp_path / word) for word in words), "-p", "one\ntwo & three"]
    assert client_command(str(tmp_path / "claude.CMD"), ["-p", "one\ntwo & three"]) == expected


def test_any_other_batch_file_gets_only_arguments_that_it_leaves_whole(tmp_path):
    (batch := tmp_path / "claude.bat").write_text("wrapper %*")
    assert client_command(str(batch), ["-p", "two words"]) == [str(batch), "-p", "two words"]
    with pytest.raises(UserError, match="give the prompt on stdin"):
        client_command(str(batch), ["-p", "one\ntwo"])
