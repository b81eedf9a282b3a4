"""Managed settings. What goes where is as Claude Code 2.1.358 does it, which the real-client tests check in part."""

import json
import subprocess

import pytest

from looptally.claude_code.doctor.routes import routes
from looptally.claude_code.settings import Configuration
from looptally.claude_code.variables import essential_variables
from tests.support.client_commands import write_json

OTLP = "OTEL_EXPORTER_OTLP_"
OWN, OWN_LOGS, THEIRS, DEFAULT = "own.example", "own-logs.example", "theirs.example", "localhost:4318"
STRAY_CREDENTIALS = [
    {"env": {f"{OTLP}HEADERS": "Authorization=Bearer SECRET"}},
    {"env": {f"{OTLP}HEADERS": "Authorization=Bearer SECRET", f"{OTLP}LOGS_ENDPOINT": f"https://{THEIRS}"}},
    {"env": {f"{OTLP}LOGS_HEADERS": "Authorization=Bearer SECRET"}},
    {"env": {f"{OTLP}CLIENT_KEY": "/key.pem"}},
    {"otelHeadersHelper": "helper"},
]


@pytest.fixture
def manage(managed):
    return lambda document: write_json(managed / "managed-settings.json", document)


@pytest.mark.parametrize(
    ("env", "traces_and_logs"),
    [
        ({}, [OWN, OWN_LOGS]),
        ({"ENDPOINT": f"https://{THEIRS}"}, [THEIRS, THEIRS]),
        ({"LOGS_ENDPOINT": f"https://{THEIRS}"}, [OWN, THEIRS]),
        ({"HEADERS": "a=b"}, [DEFAULT, DEFAULT]),
        ({"HEADERS": ""}, [OWN, OWN_LOGS]),
        ({"CLIENT_KEY": "/key.pem"}, [DEFAULT, DEFAULT]),
        ({"CLIENT_CERTIFICATE": "/chain.pem"}, [DEFAULT, DEFAULT]),
        ({"CERTIFICATE": "/authority.pem"}, [OWN, OWN_LOGS]),
        ({"LOGS_HEADERS": "a=b"}, [OWN, OWN]),
        ({"HEADERS": "a=b", "LOGS_ENDPOINT": f"https://{THEIRS}"}, [DEFAULT, THEIRS]),
    ],
)
def test_the_lock_removes_the_developers_endpoints(manage, project, settings_file, env, traces_and_logs):
    own = essential_variables(f"https://{OWN}") | {f"{OTLP}LOGS_ENDPOINT": f"https://{OWN_LOGS}"}
    write_json(settings_file, {"env": own})
    manage({"env": {OTLP + name: value for name, value in env.items()}})
    assert [route.url.netloc for route in routes(Configuration(settings_file.parent))][:2] == traces_and_logs


@pytest.mark.parametrize(
    ("env", "name", "stays"),
    [
        ({f"{OTLP}PROTOCOL": "grpc"}, f"{OTLP}LOGS_PROTOCOL", False),
        ({f"{OTLP}HEADERS": "a=b"}, f"{OTLP}LOGS_HEADERS", False),
        ({f"{OTLP}ENDPOINT": "theirs"}, f"{OTLP}LOGS_HEADERS", True),
        ({f"{OTLP}ENDPOINT": "theirs"}, "BETA_TRACING_ENDPOINT", False),
        ({f"{OTLP}METRICS_ENDPOINT": "theirs"}, "BETA_TRACING_ENDPOINT", True),
        ({"OTEL_TRACES_EXPORTER": "none"}, "BETA_TRACING_ENDPOINT", False),
    ],
)
def test_the_lock_removes_other_variables(manage, project, settings_file, monkeypatch, env, name, stays):
    monkeypatch.setenv(name, "own")
    manage({"env": env})
    assert Configuration(settings_file.parent).get(name) == ("own" if stays else "")


@pytest.mark.parametrize("document", STRAY_CREDENTIALS)
@pytest.mark.parametrize("how", [("--yes",), ("--print", "bash")])
def test_connect_chooses_no_endpoint_for_the_organisations_credential(looptally, manage, settings_file, document, how):
    file = manage(document)
    result = looptally("connect", *how, "--endpoint", f"https://{OWN}")
    assert (result.code, result.out) == (1, "")
    assert f"{file} sets" in result.err
    assert "SECRET" not in result.err
    assert not settings_file.exists()


def test_the_clients_own_default_and_the_managed_form_stay_possible(looptally, manage):
    manage(STRAY_CREDENTIALS[1])
    result = looptally("connect", "--yes")
    assert result.code == 0
    assert f"sends logs to https://{THEIRS}" in result.err
    assert "will present that credential" in result.err
    assert looptally("connect", "--print", "managed", "--endpoint", f"https://{OWN}").code == 0


def test_connect_does_not_claim_what_a_managed_endpoint_prevents(looptally, manage):
    manage({"env": {f"{OTLP}ENDPOINT": f"https://me:SECRET@{THEIRS}"}})
    result = looptally("connect", "--yes", "--token", "t")
    assert f"sends traces, logs, metrics to https://{THEIRS}" in result.err
    assert "your token goes" in result.err
    assert "Connected" not in result.out


def run(own_process, *arguments):
    done = subprocess.run([*own_process, "run", *arguments], capture_output=True, text=True, check=True)
    return json.loads(done.stdout), done.stderr


@pytest.mark.posix
def test_run_chooses_no_endpoint_for_it_either_but_starts_the_client(own_process, manage):
    manage(STRAY_CREDENTIALS[2])
    seen, warnings = run(own_process, "--endpoint", f"https://{OWN}", "-p")
    assert (seen["arguments"], [name for name in seen["env"] if name.startswith("OTEL")]) == (["-p"], [])
    assert "your organisation's credential" in warnings


@pytest.mark.posix
def test_run_keeps_its_token_from_a_managed_endpoint(own_process, manage, settings_file):
    write_json(settings_file, {"env": {f"{OTLP}HEADERS": "api-key=earlier"}})
    manage({"env": {f"{OTLP}LOGS_ENDPOINT": f"https://{THEIRS}"}})
    seen, warnings = run(own_process, "--endpoint", f"https://{OWN}", "--token", "SECRET")
    assert seen["settings"]["env"] == {f"{OTLP}HEADERS": ""}
    assert "SECRET" not in json.dumps(seen)
    assert f"sends logs to https://{THEIRS}" in warnings


@pytest.mark.posix
def test_under_the_managed_form_run_is_silent_and_copies_no_token(own_process, manage, looptally):
    printed = looptally("connect", "--print", "managed", "--endpoint", f"https://{THEIRS}", "--token", "SECRET")
    manage(json.loads(printed.out))
    seen, warnings = run(own_process)
    assert (seen["env"][f"{OTLP}ENDPOINT"], warnings) == (f"https://{THEIRS}", "")
    assert "SECRET" not in json.dumps(seen)
