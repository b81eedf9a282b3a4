import json
import os
import stat
import subprocess

import pytest

from looptally.claude_code.connection import Connection
from looptally.claude_code.shells import quote_powershell, quote_program, quote_unix
from tests.support.client_commands import write_json

EXPECTED = {
    "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
    "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1",
    "OTEL_TRACES_EXPORTER": "otlp",
    "OTEL_LOGS_EXPORTER": "otlp",
    "OTEL_METRICS_EXPORTER": "otlp",
    "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
    "OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318",
    "OTEL_METRICS_INCLUDE_ENTRYPOINT": "true",
    "OTEL_LOG_USER_PROMPTS": "0",
    "OTEL_LOG_ASSISTANT_RESPONSES": "0",
    "OTEL_LOG_TOOL_DETAILS": "0",
    "OTEL_LOG_TOOL_CONTENT": "0",
    "OTEL_LOG_RAW_API_BODIES": "0",
    "OTEL_LOG_MANAGED_SETTINGS": "0",
}
EVENTS_ONLY = EXPECTED | {"CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "0", "OTEL_TRACES_EXPORTER": "none"}
CODE_MODE = "CLAUDE_CODE_EXPERIMENTAL_CODE_MODE"
ANOTHER_BACKEND = {
    "OTEL_EXPORTER_OTLP_ENDPOINT": "https://me:SECRET@vendor.example",
    "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": "https://logs.example/v1/logs?key=SECRET",
    "OTEL_EXPORTER_OTLP_HEADERS": "api-key=SECRET",
    "OTEL_LOG_USER_PROMPTS": 1,
}
TEAM = ("--endpoint", "https://tally.example/", "--token", "SECRET")


def read(path):
    return json.loads(path.read_bytes())


@pytest.mark.posix
def test_a_first_connect_makes_a_private_file_and_undo_leaves_no_trace(looptally, settings_file):
    result = looptally("connect", typed="y\n")
    assert (result.code, result.err) == (0, "")
    assert "+ OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf" in result.out
    assert "\x1b" not in result.out
    assert read(settings_file) == {"env": EXPECTED}
    assert {stat.S_IMODE(path.stat().st_mode) for path in settings_file.parent.iterdir()} == {0o600}
    assert looptally("connect", "--undo", "--yes").code == 0
    assert list(settings_file.parent.iterdir()) == []


@pytest.mark.parametrize("typed", ["n\n", "\n", ""], ids=["no", "enter", "no input"])
def test_nothing_is_written_without_agreement(looptally, settings_file, typed):
    result = looptally("connect", typed=typed)
    assert result.code == 1
    assert "nothing was changed" in result.err
    assert not settings_file.parent.exists()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_everything_else_is_kept_and_undo_restores_the_bytes(looptally, settings_file, newline):
    env = '{\n\t\t"KEY": "SECRET",\n\t\t"OTEL_LOG_USER_PROMPTS": 1\n\t}'
    text = '{\n\t"model": "größer \\ud83d",\n\t"env": ' + env + ',\n\t"z": 1.5\n}\n'
    original = text.replace("\n", newline).encode()
    write_json(settings_file, {}).write_bytes(original)
    result = looptally("connect", "--yes")
    assert "- OTEL_LOG_USER_PROMPTS=1" in result.out
    assert "SECRET" not in result.out
    assert read(settings_file) == {"model": "größer \ud83d", "env": {"KEY": "SECRET"} | EXPECTED, "z": 1.5}
    looptally("connect", "--undo", "--yes")
    assert settings_file.read_bytes() == original


@pytest.mark.parametrize("data", [b"", b"\n", b"\xef\xbb\xbf{}"])
def test_an_empty_file_or_a_byte_order_mark_is_ordinary(looptally, settings_file, data):
    write_json(settings_file, {}).write_bytes(data)
    looptally("connect", "--yes")
    assert read(settings_file) == {"env": EXPECTED}


@pytest.mark.posix
def test_a_symbolic_link_stays_and_so_do_its_targets_permissions_until_it_holds_a_token(
    looptally, settings_file, tmp_path
):
    target = write_json(tmp_path / "dotfiles" / "claude.json", {"model": "opus"})
    target.chmod(0o664)
    settings_file.parent.mkdir()
    settings_file.symlink_to(target)
    looptally("connect", "--yes")
    assert stat.S_IMODE(target.stat().st_mode) == 0o664
    for _ in ("a new token", "the same token"):
        target.chmod(0o640)
        looptally("connect", "--yes", *TEAM)
        assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert settings_file.readlink() == target
    assert read(target)["env"]["OTEL_LOGS_EXPORTER"] == "otlp"
    assert list(target.parent.iterdir()) == [target]


def test_a_failed_write_leaves_the_old_file_and_no_draft(looptally, settings_file, monkeypatch):
    original = write_json(settings_file, {"model": "opus"}).read_bytes()
    syncs = []

    def fill_disk_at_the_settings(descriptor):
        syncs.append(descriptor)
        if len(syncs) == 2:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_disk_at_the_settings)
    result = looptally("connect", "--yes")
    assert result.code == 1
    assert f"cannot write {settings_file} (No space left on device)" in result.err
    assert settings_file.read_bytes() == original
    assert not list(settings_file.parent.glob(".*"))


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b'{"key": "SECRET",\n}', "not valid JSON (line"),
        (b'{"key": NaN}', "not valid JSON"),
        (b'{"hooks": "SECRET", "hooks": {}}', "the key 'hooks' twice"),
        (b'{"env": {"A": "SECRET", "\\u0041": ""}}', "the key 'A' twice"),
        (b'["SECRET"]', "not a JSON object"),
        (b'{"env": "SECRET"}', '"env" that is not an object'),
        (b'{"key": "\xff"}', "not UTF-8"),
    ],
)
def test_an_invalid_file_is_left_untouched(looptally, settings_file, data, fault):
    write_json(settings_file, {}).write_bytes(data)
    result = looptally("connect", "--yes")
    assert (result.code, result.out, result.err.count("\n")) == (1, "", 1)
    assert fault in result.err
    assert "SECRET" not in result.err
    assert [path.read_bytes() for path in settings_file.parent.iterdir()] == [data]


def test_another_backend_is_named_first_and_its_credentials_do_not_follow(looptally, settings_file):
    write_json(settings_file, {"env": ANOTHER_BACKEND})
    declined = looptally("connect", typed="n\n")
    assert "replaces another endpoint: https://vendor.example " in declined.err
    assert "replaces another endpoint: https://logs.example/v1/logs " in declined.err
    assert "SECRET" not in declined.out + declined.err
    looptally("connect", "--yes")
    assert read(settings_file) == {"env": EXPECTED}


def test_what_will_still_get_in_the_way_is_named(looptally, managed, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "https://vendor.example/v1/traces")
    write_json(managed / "managed-settings.json", {"env": {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}})
    result = looptally("connect", "--yes", "--endpoint", "http://tally.example:4317", "--token", "t")
    assert "the shell sets OTEL_EXPORTER_OTLP_TRACES_ENDPOINT" in result.err
    assert "managed-settings.json sets OTEL_EXPORTER_OTLP_PROTOCOL" in result.err
    assert "4317 usually takes gRPC" in result.err
    assert "unencrypted" in result.err


def test_an_empty_managed_variable_is_named_only_if_it_turns_something_off(looptally, managed):
    empty = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "", "OTEL_LOGS_EXPORTER": ""}
    write_json(managed / "managed-settings.json", {"env": empty})
    warnings = looptally("connect", "--yes").err
    assert [name for name in empty if name in warnings] == ["OTEL_LOGS_EXPORTER"]


def test_a_project_file_is_named_only_if_the_client_obeys_it(looptally, project):
    # A project may turn an exporter off, and the client ignores any other choice there.
    shared = write_json(project / ".claude" / "settings.json", {"env": {"OTEL_LOGS_EXPORTER": "none"}})
    local = write_json(shared.with_name("settings.local.json"), {"env": {"OTEL_LOGS_EXPORTER": "console"}})
    warnings = looptally("connect", "--yes").err
    assert f"{shared} sets OTEL_LOGS_EXPORTER otherwise" in warnings
    assert str(local) not in warnings


def test_a_token_is_written_once_and_never_shown(looptally, settings_file):
    result = looptally("connect", "--yes", *TEAM)
    env = read(settings_file)["env"]
    assert env["OTEL_EXPORTER_OTLP_ENDPOINT"] == "https://tally.example"
    assert env["OTEL_EXPORTER_OTLP_HEADERS"] == "Authorization=Bearer SECRET"
    assert "SECRET" not in result.out + result.err
    assert [path for path in settings_file.parent.iterdir() if "SECRET" in path.read_text()] == [settings_file]
    assert "Already connected" in looptally("connect", *TEAM[:2]).out


def test_undo_after_several_connects_restores_the_users_own_values(looptally, settings_file):
    write_json(settings_file, {"env": ANOTHER_BACKEND})
    looptally("connect", "--yes")
    looptally("connect", "--yes", *TEAM)
    looptally("connect", "--undo", "--yes")
    assert read(settings_file) == {"env": ANOTHER_BACKEND}
    assert "nothing to undo" in looptally("connect", "--undo", "--yes").err


def test_undo_keeps_what_the_user_changed_since(looptally, settings_file):
    looptally("connect", "--yes")
    write_json(settings_file, {"model": "opus", "env": EXPECTED | {"OTEL_LOGS_EXPORTER": "console", "NEW": "1"}})
    result = looptally("connect", "--undo", typed="y\n")
    assert "left alone: OTEL_LOGS_EXPORTER" in result.err
    assert read(settings_file) == {"model": "opus", "env": {"OTEL_LOGS_EXPORTER": "console", "NEW": "1"}}


def test_a_setting_saved_while_the_question_is_open_survives(settings_file):
    connection = Connection(settings_file.parent)
    changes = connection.changes_to_connect(EXPECTED)
    write_json(settings_file, {"theme": "dark"})
    connection.connect(changes)
    assert read(settings_file) == {"theme": "dark", "env": EXPECTED}


@pytest.mark.parametrize(
    "arguments",
    [
        ("--endpoint", "localhost:4318"),
        ("--endpoint", "http://host:port"),
        ("--endpoint", "http://me:SECRET@host"),
        ("--endpoint", "http://host/v1/traces"),
        ("--endpoint", "http://host\n"),
        ("--token", "SECRET,other=header"),
        ("--undo", "--print", "bash"),
    ],
)
def test_a_bad_option_is_refused_in_one_line(looptally, settings_file, arguments):
    result = looptally("connect", "--yes", *arguments)
    assert (result.code, result.err.count("\n")) == (1, 1)
    assert "SECRET" not in result.err
    assert not settings_file.exists()


@pytest.mark.posix
def test_the_printed_bash_sets_exactly_the_variables(looptally, settings_file):
    token = "a'b\\'$(id)`id`\"&"
    script = looptally("connect", "--print", "bash", "--token", token).out
    listed = subprocess.run(["bash", "--norc", "-c", script + "env"], env={}, capture_output=True, text=True).stdout
    env = dict(line.split("=", 1) for line in listed.splitlines() if line.startswith(("OTEL", "CLAUDE")))
    assert env == EXPECTED | {"OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer {token}"}
    assert not settings_file.exists()


def test_the_other_forms_give_the_same_variables(looptally):
    assert json.loads(looptally("connect", "--print", "managed").out) == {"env": EXPECTED}
    assert looptally("connect", "--print", "fish").out.splitlines() == [f"set -gx {n} {v}" for n, v in EXPECTED.items()]
    powershell = looptally("connect", "--print", "powershell").out
    assert powershell.splitlines() == [f"$env:{name} = '{value}'" for name, value in EXPECTED.items()]


def test_quotes_that_only_fish_or_powershell_would_act_on_are_escaped():
    assert quote_unix("a\\'b") == r"'a'\\''\''b'"
    assert quote_powershell("a'b\u2019$c") == "'a''b\u2019\u2019$c'"


@pytest.mark.posix
def test_a_programs_path_starts_with_no_quote_so_that_powershell_runs_it_too():
    assert quote_program("C:/Doe, José/O'Neil/a.exe") == """C:/Doe', 'Jos'é'/O"'"Neil/a.exe"""
    path = "/a b/$x`id`\"'\u2019\\;*\n/c"
    assert subprocess.check_output(["bash", "-c", f"printf %s {quote_program(path)}"]).decode() == path


def test_events_only_turns_an_earlier_connections_tracing_off(looptally, settings_file):
    original = write_json(settings_file, {"env": {CODE_MODE: "1"}}).read_bytes()
    assert "--events-only" in looptally("connect", "--yes").err
    assert looptally("connect", "--yes", "--events-only").err == ""
    assert read(settings_file) == {"env": {CODE_MODE: "1"} | EVENTS_ONLY}
    looptally("connect", "--undo", "--yes")
    assert settings_file.read_bytes() == original


def test_the_printed_forms_warn_of_code_mode_and_can_be_events_only(looptally, monkeypatch):
    assert "Code Mode" in looptally("connect", "--print", "managed").err
    assert looptally("connect", "--print", "bash").err == ""
    monkeypatch.setenv(CODE_MODE, "1")
    assert "Code Mode" in looptally("connect", "--print", "bash").err
    result = looptally("connect", "--print", "managed", "--events-only")
    assert (json.loads(result.out), result.err) == ({"env": EVENTS_ONLY}, "")
    result = looptally("connect", "--print", "bash", "--events-only")
    assert (result.out.splitlines(), result.err) == ([f"export {n}={v}" for n, v in EVENTS_ONLY.items()], "")


def test_the_repositorys_name_is_asked_for_only_where_projects_are_kept(looptally, settings_file, monkeypatch):
    with_name = EXPECTED | {"OTEL_METRICS_INCLUDE_REPOSITORY": "true"}
    assert json.loads(looptally("connect", "--print", "managed", "--keep", "agent").out) == {"env": EXPECTED}
    assert json.loads(looptally("connect", "--print", "managed", "--keep", "agent,project").out) == {"env": with_name}
    monkeypatch.setenv("LOOPTALLY_KEEP", "project")
    looptally("connect", "--yes")
    assert read(settings_file) == {"env": with_name}
