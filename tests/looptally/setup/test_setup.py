"""`setup` on a machine with no service manager."""

import json
import os
import shlex
import socket
import stat
import subprocess
import threading
import time
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from looptally import config
from looptally.claude_code.launch import RunOptions, prepare_launch
from looptally.claude_code.settings import Configuration
from looptally.setup import plan
from looptally.setup.plan import has_own_receiver, usable_port
from mapping.filter.names import Keep
from mapping.model.errors import UserError
from tests.support import otlp
from tests.support.client_commands import write_json
from tests.support.server import Server
from tests.support.transcripts import TranscriptFile, response, user

ENDPOINT, REPOSITORY = "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_METRICS_INCLUDE_REPOSITORY"
TELEMETRY = "CLAUDE_CODE_ENABLE_TELEMETRY"
HOUR_MS = 3_600_000


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and ".db" not in path.name}


def client_settings(claude):
    return json.loads((claude / "settings.json").read_text())


def said(result):
    return " ".join(result.out.split())


def remembered():
    return tomllib.loads(config.settings_file().read_text())


def projects(looptally):
    answer = json.loads(looptally("usage", "--group-by", "project", "--format", "json", "--tz", "UTC").out)
    return {group["key"]["project"]: group["totals"]["requests"] for group in answer["groups"]}


def hours_ago(hours):
    return (time.time_ns() - otlp.START) // 10**6 - hours * HOUR_MS


def test_one_answer_imports_connects_and_remembers(set_up, looptally, claude, ports):
    transcript = TranscriptFile(claude).add(user(), response(1))
    result = set_up(typed="\n")

    assert result.out.count("[Y/n]") == 1
    assert "keep `looptally serve --history` running" in result.out
    env = client_settings(claude)["env"]
    assert (env[ENDPOINT], env[REPOSITORY]) == (f"http://127.0.0.1:{ports[0]}", "true")
    transcript.add(user(), response(2))
    assert projects(looptally) == {"shop": 2}
    assert "Nothing new" in looptally("import").out
    assert "Already connected" in looptally("connect").out


def test_it_ends_with_last_weeks_cost_and_its_top_finding(set_up, claude):
    TranscriptFile(claude, session="old", ms=hours_ago(24 * 8)).add(user(), response("old"))
    cold = {"input_tokens": 0, "cache_read_input_tokens": 0, "cache_creation_input_tokens": 160_000, "output_tokens": 0}
    transcript = TranscriptFile(claude)
    for turn in range(10):
        transcript.at(hours_ago(48 - 3 * turn)).add(user(), response(turn, usage=cold))
    ending = set_up("--yes").out.partition("The last 7 days cost ")[2]

    # Ten times 160,000 tokens at Haiku's $1.25 a million; nine of them could have been read at $0.10.
    assert ending.startswith("~$2.00, in 10 turns and 10 requests.")
    assert "Cold restarts: cost ~$1.66" in ending


@pytest.mark.parametrize("typed", ["n\n", ""], ids=["no", "no input"])
def test_nothing_is_written_without_agreement(set_up, home, typed):
    assert "nothing was changed" in set_up(typed=typed, code=1).err
    assert list(home.iterdir()) == []


def test_a_second_run_changes_nothing_and_undo_leaves_only_the_data(set_up, looptally, home, claude):
    write_json(claude / "settings.json", {"model": "opus", "env": {"OTEL_LOG_USER_PROMPTS": "1", "OWN": "x"}})
    TranscriptFile(claude).add(user(), response(1))
    config.settings_file().parent.mkdir(parents=True)
    config.settings_file().write_bytes(b"# mine\r\nretain = '900w'  # long\r\nkeep = ['project']\r\n")
    before = files_in(home)
    set_up("--yes")
    after = files_in(home)
    assert looptally("setup", "--yes").code == 0
    assert files_in(home) == after != before

    assert looptally("setup", "--undo", typed="n\n").code == 1
    assert files_in(home) == after
    assert config.default_store() in looptally("setup", "--undo", "--yes").out
    assert files_in(home) == before
    assert projects(looptally) == {"shop": 1}
    assert "nothing to undo" in looptally("setup", "--undo").out


def test_on_a_new_machine_undo_leaves_no_file(set_up, looptally, home):
    assert "nothing to count yet" in set_up("--yes").out
    looptally("setup", "--undo", "--yes")
    assert files_in(home) == {}


def test_choices_hold_for_later_runs_and_can_be_changed(set_up, looptally, home, project):
    other = home / "other"
    TranscriptFile(other).add(user(), response(1))
    set_up("--yes", "--keep", "none", "--no-statusline", "--events-only", "--db", "my.db", "--claude-dir", other)
    looptally("setup", "--yes")

    assert remembered()["db"] == str(project / "my.db")
    assert projects(looptally) == {None: 1}
    assert client_settings(other).keys() == {"env"}
    assert REPOSITORY not in client_settings(other)["env"]
    assert client_settings(other)["env"]["OTEL_TRACES_EXPORTER"] == "none"

    looptally("setup", "--yes", "--keep", "project", "--statusline", "--no-events-only")
    assert projects(looptally) == {"shop": 1}
    assert client_settings(other).keys() == {"env", "statusLine"}
    assert client_settings(other)["env"]["OTEL_TRACES_EXPORTER"] == "otlp"
    looptally("setup", "--undo", "--yes")
    assert not (other / "settings.json").exists()
    assert not config.settings_file().exists()


def test_a_second_claude_folder_is_followed_and_undone_with_the_first(set_up, looptally, home, claude, monkeypatch):
    set_up("--yes")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "work"))
    set_up("--yes")
    TranscriptFile(claude).add(user(), response(1))
    TranscriptFile(home / "work", session="other", cwd="/code/blog").add(user(), response(2))
    assert projects(looptally) == {"shop": 1, "blog": 1}
    looptally("setup", "--undo", "--yes")
    assert not list(home.glob("*/settings.json"))


@pytest.mark.posix
def test_the_status_line_starts_this_installation_whatever_the_path(set_up, claude):
    set_up("--yes")
    *program, last = shlex.split(client_settings(claude)["statusLine"]["command"])
    assert last == "statusline"
    assert subprocess.run([*program, "--version"], capture_output=True, text=True).stdout.startswith("looptally ")


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_status_line_of_the_users_is_never_replaced_or_removed(set_up, looptally, claude, when):
    theirs = {"type": "command", "command": "looptally statusline"}
    if when == "after":
        set_up("--yes")
    write_json(claude / "settings.json", (client_settings(claude) if when == "after" else {}) | {"statusLine": theirs})
    assert "You have one, and it stays" in set_up("--yes").out
    assert "It stays, and runs looptally" in said(looptally("setup", "--undo", "--yes"))
    assert client_settings(claude) == {"statusLine": theirs}
    assert [path.name for path in claude.iterdir()] == ["settings.json"]


def test_disconnecting_leaves_the_status_line_for_setup_to_remove(set_up, looptally, claude):
    set_up("--yes")
    looptally("connect", "--undo", "--yes")
    assert client_settings(claude).keys() == {"statusLine"}
    looptally("setup", "--undo", "--yes")
    assert list(claude.iterdir()) == []


def test_telemetry_that_goes_to_another_receiver_stays_there(set_up, looptally, claude):
    looptally("connect", "--yes", "--endpoint", "https://tally.example", "--token", "SECRET")
    theirs = client_settings(claude)["env"]
    result = set_up("--yes")
    assert f"{ENDPOINT}=https://tally.example" in result.out
    assert client_settings(claude)["env"] == theirs
    assert "keeps going to https://tally.example" in said(looptally("setup", "--undo", "--yes"))
    assert client_settings(claude) == {"env": theirs}


@pytest.mark.parametrize("switch", [{TELEMETRY: "1"}, {}], ids=["on", "off"])
@pytest.mark.parametrize(
    "theirs",
    [
        {"OTEL_METRICS_EXPORTER": "prometheus"},
        {"OTEL_LOGS_EXPORTER": "console, otlp"},
        {"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"},
        {"OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": "https://logs.example/v1/logs"},
        {"BETA_TRACING_ENDPOINT": "https://traces.example"},
    ],
    ids=min,
)
def test_any_other_telemetry_is_left_alone_and_named(set_up, claude, switch, theirs):
    write_json(claude / "settings.json", {"env": switch | theirs})
    name, value = next(iter(theirs.items()))
    assert f"{name}={value}" in said(set_up("--yes"))
    assert client_settings(claude)["env"] == switch | theirs


@pytest.mark.parametrize(("name", "connects"), [(ENDPOINT, True), ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", False)])
def test_another_programs_endpoint_in_the_shell_never_gets_the_telemetry(set_up, claude, monkeypatch, name, connects):
    monkeypatch.setenv(name, "https://vendor.example")
    set_up("--yes")
    assert ("env" in client_settings(claude)) == connects


@pytest.mark.parametrize(
    "original",
    [
        b"{}",
        b"{ }\n",
        b'{"env":{},"big":1e400,"exact":0.10000000000000000001}',
        b'\xef\xbb\xbf\r\n{\r\n\r\n\t"list": ["a", "}"] ,\r\n\t"env": {\r\n\t},\r\n\t"\\u00e9": {"env": 1}\r\n}',
        b'{\n    "env": { "OTEL_LOG_USER_PROMPTS": 1, "KEY": "a\\"b" },\n\n    "hooks": {"//": 1, "//": 2}\n}\n\n',
    ],
)
def test_undo_gives_the_clients_settings_back_byte_for_byte(set_up, looptally, claude, original):
    write_json(claude / "settings.json", {}).write_bytes(original)
    set_up("--yes")
    before, after = json.loads(original), json.loads((claude / "settings.json").read_bytes())
    assert after["env"][TELEMETRY] == "1"
    assert after == before | {"env": after["env"], "statusLine": after["statusLine"]}
    looptally("setup", "--undo", "--yes")
    assert files_in(claude) == {claude / "settings.json": original}


@pytest.mark.parametrize("settings", ["another port", "deleted"])
def test_undo_finds_its_changes_after_edits(set_up, looptally, home, claude, ports, settings):
    set_up("--yes")
    edited = client_settings(claude)
    edited["statusLine"]["padding"] = 2
    write_json(claude / "settings.json", edited)
    file = config.settings_file()
    file.unlink() if settings == "deleted" else file.write_text(file.read_text().replace(str(ports[0]), "1234"))
    looptally("setup", "--undo", "--yes")
    assert files_in(home) == {}


def test_a_port_that_was_edited_in_the_settings_reaches_the_client(set_up, looptally, claude, ports):
    set_up("--yes")
    first, second = (f"= {port} " for port in ports)
    text = config.settings_file().read_text()
    config.settings_file().write_text(text.replace(first, "?").replace(second, first).replace("?", second))
    looptally("setup", "--yes")
    assert client_settings(claude)["env"][ENDPOINT] == f"http://127.0.0.1:{ports[1]}"


def test_undo_gives_a_line_of_the_users_its_value_back(set_up, looptally):
    original = 'keep = ["agent"]  # mine\nstatusline = true\nretain = "9w"\n'
    config.settings_file().parent.mkdir(parents=True)
    config.settings_file().write_text(original)
    set_up("--yes", "--keep", "project", "--no-statusline")
    set_up("--yes", "--keep", "none")
    assert (remembered()["keep"], remembered()["statusline"]) == ("none", False)
    looptally("setup", "--undo", "--yes")
    assert config.settings_file().read_text() == original


class Killed(BaseException):
    pass


@pytest.mark.parametrize("writes", range(5))
def test_undo_leaves_nothing_of_a_setup_that_was_killed_at_any_write(
    set_up, looptally, home, claude, monkeypatch, writes
):
    write_json(claude / "settings.json", {"model": "opus"})
    before, replace, done = files_in(home), os.replace, []

    def replace_or_die(draft, target):
        if len(done) == writes:
            patch.setattr(type(home), "unlink", lambda *_, **__: None)  # a killed process cleans nothing up
            raise Killed
        done.append(replace(draft, target))

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(os, "replace", replace_or_die)
        set_up("--yes")
    assert files_in(home) != before
    looptally("setup", "--undo", "--yes")
    assert files_in(home) == before


@pytest.mark.posix
def test_where_users_cannot_be_told_apart_private_tokens_keep_the_others_out(
    set_up, looptally, home, claude, tmp_path, monkeypatch
):
    monkeypatch.setattr(plan, "can_identify_peers", lambda: False)
    files = [write_json(claude / "settings.json", {}), config.settings_file()]
    files[1].parent.mkdir(parents=True)
    files[1].write_text("# mine\n")
    for file in files:
        file.chmod(0o644)
    before, shown, made = files_in(home), set_up("--yes"), remembered()
    set_up("--yes")

    assert remembered() == made
    assert made["local-token"] not in shown.out and made["local-client-token"] not in shown.out
    assert [stat.S_IMODE(file.stat().st_mode) for file in files] == [0o600, 0o600]
    name, _, value = client_settings(claude)["env"]["OTEL_EXPORTER_OTLP_HEADERS"].partition("=")
    with Server(tmp_path / "server", env={"LOOPTALLY_CONFIG": str(files[1])}) as server:
        json_body = {"content-type": "application/json"}
        assert server.request("POST", "/v1/logs", b"{}", json_body | {name: value}).status == 200
        assert server.request("GET", "/api/v1/usage", None, {name: f"Bearer {made['local-token']}"}).status == 200
        assert server.request("POST", "/v1/logs", b"{}", json_body).status == 401
        assert server.request("GET", "/api/v1/usage").status == 401
    looptally("setup", "--undo", "--yes")
    assert files_in(home) == before


@pytest.mark.parametrize("is_local", [True, False])
def test_the_tokens_that_setup_makes_go_only_to_its_own_receiver(set_up, looptally, ports, monkeypatch, is_local):
    monkeypatch.setattr(plan, "can_identify_peers", lambda: False)
    set_up("--yes")
    made, presented = remembered(), set()

    class Listener(BaseHTTPRequestHandler):
        def do_GET(self):
            presented.add(self.headers["authorization"])
            self.send_error(401)

    with HTTPServer(("127.0.0.1", ports[0] if is_local else 0), Listener) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        looptally("usage", "--url", url)
        looptally("doctor", "--url", url)
        server.shutdown()
    assert presented == {f"Bearer {made['read-token']}" if is_local else None}

    sender = made["ingest-token"].partition("=")[2]
    assert (sender in looptally("connect", "--print", "bash", "--endpoint", url).out) == is_local
    launch = prepare_launch(Configuration(config.claude_folder(None)), [], RunOptions(Keep(), False, url))
    assert (sender in str(launch.environment)) == is_local
    looptally("setup", "--undo", "--yes")
    monkeypatch.setenv("LOOPTALLY_ENDPOINT", url)
    set_up("--yes")
    assert ("OTEL_EXPORTER_OTLP_HEADERS" in client_settings(config.claude_folder(None))["env"]) == is_local


@pytest.mark.posix
def test_the_usual_ports_are_not_taken_from_a_collector(claude):
    assert plan.may_take_usual_ports(claude)
    write_json(claude / "settings.json", {"env": {TELEMETRY: "1", "OTEL_LOGS_EXPORTER": "otlp"}})
    assert not plan.may_take_usual_ports(claude)


def test_two_homes_get_different_spare_ports(monkeypatch):
    def port_of(user):
        monkeypatch.setenv("LOOPTALLY_CONFIG", f"/home/{user}/config.toml")
        return usable_port(None, 1318, "--http-port", may_take_usual=False)

    assert len({port_of("one"), port_of("two"), 1318}) == 3


@pytest.mark.posix
def test_the_receiver_of_another_home_is_not_taken_for_ours(server):
    assert has_own_receiver(server.http_port)
    assert not has_own_receiver(server.http_port, in_this_home=True)


def test_a_port_that_answers_is_taken_even_where_the_system_would_share_it(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as theirs:
        monkeypatch.setattr(socket, "create_server", lambda *_: socket.socket())
        with pytest.raises(UserError, match="taken by another program"):
            usable_port(theirs.getsockname()[1], 1318, "--http-port")


def test_an_organisations_credential_is_not_sent_to_a_port_of_ours(set_up, claude, managed):
    write_json(managed / "managed-settings.json", {"env": {"OTEL_EXPORTER_OTLP_HEADERS": "key=SECRET"}})
    assert "Not connected" in set_up("--yes").out
    assert "env" not in client_settings(claude)


def test_code_mode_keeps_working(set_up, claude):
    write_json(claude / "settings.json", {"env": {"CLAUDE_CODE_EXPERIMENTAL_CODE_MODE": "1"}})
    assert set_up("--yes").err == ""
    assert client_settings(claude)["env"]["CLAUDE_CODE_ENHANCED_TELEMETRY_BETA"] == "0"


def test_broken_client_settings_stop_it_before_any_change(set_up, home, claude):
    claude.mkdir()
    (claude / "settings.json").write_text("{")
    assert "is not valid JSON" in set_up("--yes", code=1).err
    assert [path.name for path in home.rglob("*")] == [".claude", "settings.json"]


@pytest.mark.parametrize(
    ("options", "fault"),
    [(("--claude-dir", "misspelt"), "is not a folder"), (("--keep", "person"), "needs a line person-key-file")],
)
def test_a_choice_that_cannot_work_stops_it_before_any_change(set_up, home, project, options, fault):
    assert fault in set_up("--yes", *options, code=1).err
    assert [*home.iterdir(), *project.iterdir()] == []


def test_a_store_that_cannot_be_made_is_not_remembered(set_up, project):
    (project / "file").touch()
    set_up("--yes", "--db", project / "file" / "store.db", code=1)
    assert not config.settings_file().exists()


def test_a_receiver_that_setup_does_not_run_has_to_be_restarted(looptally, server):
    result = looptally("setup", "--yes", "--http-port", server.http_port, "--grpc-port", server.grpc_port)
    assert (result.code, "restart your `looptally serve`" in result.err) == (0, True)


def test_another_programs_port_is_passed_over_or_refused(looptally, ports):
    with socket.create_server(("127.0.0.1", 21_318)) as theirs:
        port = theirs.getsockname()[1]
        assert usable_port(None, port, "--http-port") >= port + 10_000
        result = looptally("setup", "--yes", "--http-port", port, "--grpc-port", ports[1])
    assert f"port {port} is taken by another program; choose one with --http-port" in result.err


def test_doctor_shows_the_settings_without_secrets_and_finds_a_misspelt_key(looptally):
    config.settings_file().parent.mkdir(parents=True)
    config.settings_file().write_text(
        "keep = ['project', 'agent']\nclient-token = 'SECRET'\nforward-header = ['key=SECRET']\nretian = '90d'\n"
        "forward = 'https://me:SECRET@viewer.example/?key=SECRET'"
    )
    shown = looptally("doctor").out
    assert f"{config.settings_file()} sets keep = project, agent; client-token = (hidden)" in shown
    assert "SECRET" not in shown
    assert "sets retian, which no command reads.\n         Rename it to retain." in shown
