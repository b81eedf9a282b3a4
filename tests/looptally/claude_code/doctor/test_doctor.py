"""Each test plants one fault in a set-up that is otherwise healthy."""

import json
import ssl
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from looptally.claude_code.variables import (
    CODE_MODE,
    ENDPOINT,
    ENTRYPOINT,
    HEADERS,
    PROTOCOL,
    TELEMETRY,
    TRACES_BETA,
    telemetry_variables,
)
from storage.delivery import NO_REALM
from storage.records.ingest_counts import add_ingest_counts
from storage.store import Store
from tests.support import otlp
from tests.support.client_commands import write_json
from tests.support.server import Server

INGEST, READ = "SECRET-for-sending", "SECRET-for-reading"
MOMENT = "2026-03-01T12:00:00Z"
DAMAGE = {"what": "unreadable records", "count": 1200, "last_seen": MOMENT, "remedy": "Restore a backup."}


class Backend(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.tokens[self.path] = self.headers["authorization"]
        self.send_response(200)
        self.end_headers()

    def do_GET(self):
        self.send_response(self.server.code)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.status).encode())


@pytest.fixture
def backend():
    """Takes any export and notes its token by path. It answers every GET with its `code` and `status`."""
    with HTTPServer(("127.0.0.1", 0), Backend) as server:
        server.url, server.tokens, server.status = f"http://127.0.0.1:{server.server_port}", {}, None
        server.code = 200
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("healthy")) as server:
        server.send("traces", otlp.traces(otlp.interaction()))
        server.send("logs", otlp.logs(otlp.event("user_prompt", 0)))
        server.send("metrics", otlp.metrics(otlp.counter("session.count", 1)))
        yield server


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("guarded"), "--ingest-token", f"team={INGEST}", "--read-token", READ) as server:
        yield server


@pytest.fixture(scope="module")
def secure(tmp_path_factory, certificate):
    server = Server(tmp_path_factory.mktemp("secure"), "--tls-cert", certificate[0], "--tls-key", certificate[1])
    server.tls = ssl.create_default_context(cafile=certificate[0])
    with server:
        yield server


@pytest.fixture
def doctor(looptally):
    """Return the findings by level, each with its mend."""

    def examine(*arguments):
        result = looptally("doctor", *arguments)
        assert "SECRET" not in result.out + result.err
        found = {"ok": [], "warning": [], "problem": []}
        for finding in result.out.replace("\n" + " " * 9, " ").splitlines():
            level, text = finding.split(maxsplit=1)
            found[level].append(text)
        assert result.code == bool(found["problem"])
        return found

    return examine


@pytest.fixture
def configure(settings_file, healthy):
    """Write healthy settings with some variables changed. None removes one."""

    def write(changes=(), **other_settings):
        env = telemetry_variables(healthy.url) | dict(changes)
        write_json(settings_file, {"env": {name: value for name, value in env.items() if value}, **other_settings})

    return write


def says(findings, *phrases):
    return any(all(phrase in finding for phrase in phrases) for finding in findings)


def test_a_healthy_set_up_has_no_complaint_and_the_probe_stores_nothing(doctor, looptally, healthy):
    signals = healthy.get("status")["signals"]
    looptally("connect", "--yes", "--endpoint", healthy.url)
    found = doctor()
    assert (len(found["ok"]), found["warning"], found["problem"]) == (5, [], [])
    assert healthy.get("status")["signals"] == signals


def test_nothing_set_up(doctor):
    (problem,) = doctor()["problem"]
    assert says([problem], "not set up", "looptally connect")


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_receiver_down(doctor, configure, closed_endpoint, protocol):
    configure({ENDPOINT: closed_endpoint.replace("//", "//me:SECRET@"), PROTOCOL: protocol})
    (problem,) = doctor()["problem"]
    assert says([problem], "No receiver answers", closed_endpoint.removeprefix("http://"), "looptally serve")


@pytest.mark.parametrize(
    ("protocol", "variable"), [("http/protobuf", "NODE_EXTRA_CA_CERTS"), ("grpc", "OTEL_EXPORTER_OTLP_CERTIFICATE")]
)
def test_a_private_authority_is_trusted_as_by_the_client(doctor, configure, secure, certificate, protocol, variable):
    port = secure.grpc_port if protocol == "grpc" else secure.http_port
    route = {ENDPOINT: f"https://127.0.0.1:{port}", PROTOCOL: protocol}
    for untrusted in (None, "no-such-file.pem"):
        configure(route | {variable: untrusted})
        assert says(doctor()["problem"], "TLS", variable)
    configure(route | {variable: str(certificate[0])})
    found = doctor("--url", f"https://127.0.0.1:{secure.http_port}")
    assert found["problem"] == []
    assert says(found["warning"], "Nothing has arrived yet")


def test_grpc_sent_to_the_http_port(doctor, configure):
    configure({PROTOCOL: "grpc"})
    assert says(doctor()["problem"], "Wrong port", "takes HTTP", "4317 takes grpc")


def test_http_sent_to_the_grpc_port(doctor, configure, healthy):
    configure({ENDPOINT: f"http://127.0.0.1:{healthy.grpc_port}"})
    assert says(doctor()["problem"], "Wrong port", "takes gRPC", "4318 takes http/protobuf")


def test_grpc_on_its_own_port_works_with_a_warning(doctor, configure, healthy):
    configure({ENDPOINT: f"http://127.0.0.1:{healthy.grpc_port}", PROTOCOL: "grpc"})
    assert says(doctor()["warning"], "--url")
    found = doctor("--url", healthy.url)
    assert (len(found["ok"]), found["problem"]) == (5, [])
    assert says(found["warning"], "never resends")


@pytest.mark.parametrize("name", [TELEMETRY, TRACES_BETA, PROTOCOL, "OTEL_LOGS_EXPORTER", "OTEL_METRICS_EXPORTER"])
def test_a_missing_variable(doctor, configure, name):
    configure({name: None})
    (problem,) = doctor()["problem"]
    assert problem.startswith(f"{name} is not set")


@pytest.mark.parametrize(
    ("name", "value", "right"),
    [(PROTOCOL, "http", "http/protobuf"), ("OTEL_TRACES_EXPORTER", "otpl", "otlp"), (TELEMETRY, "0", "1")],
)
def test_a_wrong_value_is_named_with_its_place(doctor, configure, settings_file, name, value, right):
    configure({name: value})
    (problem,) = doctor()["problem"]
    assert says([problem], f"{name} is '{value}' in {settings_file}", f"Set it to {right}")


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("OTEL_METRIC_EXPORTER", "OTEL_METRICS_EXPORTER"),
        ("OTEL_EXPORTER_OLTP_PROTOCOL", PROTOCOL),
        ("claude_code_enable_telemetry", TELEMETRY),
    ],
)
def test_a_misspelt_variable(doctor, configure, wrong, right):
    configure({right: None, wrong: "1"})
    assert says(doctor()["warning"], wrong, "misspelt", f"Rename it to {right}")


def test_other_real_variables_are_not_called_misspelt(doctor, configure):
    real = ["OTEL_METRIC_EXPORT_INTERVAL", "OTEL_EXPORTER_OTLP_TIMEOUT", "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT"]
    configure(dict.fromkeys([*real, "OTEL_LOGS_EXPORT_INTERVAL", "OTEL_LOG_LEVEL"], "1000"))
    assert doctor()["warning"] == []


@pytest.mark.parametrize(
    ("name", "endpoint", "phrase"),
    [
        (ENDPOINT, "127.0.0.1:{port}", "is not an http:// or https:// URL"),
        (ENDPOINT, "http://127.0.0.1:{port}/v1/traces", "takes no /v1/"),
        (ENDPOINT, "https://127.0.0.1:{port}", "TLS"),
        ("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", "http://127.0.0.1:{port}", "an endpoint for one signal needs it"),
    ],
)
def test_a_wrong_endpoint(doctor, configure, healthy, name, endpoint, phrase):
    configure({name: endpoint.format(port=healthy.http_port)})
    (problem,) = doctor()["problem"]
    assert phrase in problem


@pytest.mark.parametrize(
    ("document", "phrase"),
    [
        ({"telemetry": {"enabled": True, "exporter": "otlp"}}, 'a "telemetry" block'),
        ({TELEMETRY: "1"}, 'outside "env"'),
    ],
)
def test_settings_in_the_wrong_shape_until_connect_writes_the_block(
    doctor, looptally, settings_file, healthy, document, phrase
):
    write_json(settings_file, document)
    found = doctor()
    assert says(found["warning"], phrase)
    assert says(found["problem"], "not set up")
    looptally("connect", "--yes", "--endpoint", healthy.url)
    assert doctor()["problem"] == []


def test_an_invalid_settings_file(doctor, settings_file):
    write_json(settings_file, {}).write_text('{"env": {"KEY": "SECRET",}}')
    assert says(doctor()["problem"], str(settings_file), "not valid JSON")


@pytest.mark.parametrize("place", ["project/.claude/settings.json", "project/.claude/settings.local.json"])
def test_settings_in_a_project_are_ignored(doctor, tmp_path, healthy, settings_file, place):
    write_json(tmp_path / place, {"env": telemetry_variables(healthy.url)})
    found = doctor()
    assert says(found["warning"], place, "ignore", f"Move them to {settings_file}")
    assert says(found["problem"], "not set up")


def test_settings_in_a_folder_that_is_not_the_clients(doctor, configure, settings_file, tmp_path, monkeypatch):
    configure()
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "other"))
    assert says(doctor()["warning"], str(settings_file), "does not read that file")


def test_in_the_home_directory_the_users_file_is_no_projects(doctor, configure, home, monkeypatch):
    configure()
    monkeypatch.chdir(home)
    assert doctor()["warning"] == []


def test_a_project_that_turns_an_exporter_off(doctor, configure, project):
    configure()
    file = write_json(project / ".claude" / "settings.json", {"env": {"OTEL_LOGS_EXPORTER": "none"}})
    assert says(doctor()["problem"], f"'none' in {file}", "no logs")


def test_a_settings_file_that_overrides_the_shell(
    doctor, configure, settings_file, healthy, closed_endpoint, monkeypatch
):
    configure({ENDPOINT: closed_endpoint})
    monkeypatch.setenv(ENDPOINT, healthy.url)
    found = doctor()
    assert says(found["warning"], f"{settings_file} overrides the shell", closed_endpoint, healthy.url)
    assert says(found["problem"], "No receiver answers")


def test_managed_settings_that_override_everything(doctor, configure, managed):
    configure()
    write_json(managed / "managed-settings.json", {"env": {"OTEL_TRACES_EXPORTER": "none"}})
    assert says(doctor()["problem"], "managed-settings.json", "administrator")


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize(
    ("token", "phrase"), [(None, "sends none"), ("SECRET-but-wrong", "refused the token."), (READ, "may not send")]
)
def test_a_missing_or_refused_token(doctor, configure, guarded, protocol, token, phrase):
    port = guarded.grpc_port if protocol == "grpc" else guarded.http_port
    configure(telemetry_variables(f"http://127.0.0.1:{port}", token) | {PROTOCOL: protocol})
    (problem,) = doctor()["problem"]
    assert says([problem], phrase, "--token")


def test_a_headers_helper_does_nothing_for_grpc_and_the_refusals_are_counted(doctor, configure, guarded):
    configure({ENDPOINT: f"http://127.0.0.1:{guarded.grpc_port}", PROTOCOL: "grpc"}, otelHeadersHelper="helper")
    found = doctor("--url", guarded.url, "--token", READ)
    assert says(found["warning"], "otelHeadersHelper are never sent over grpc", HEADERS)
    assert says(found["problem"], "sends none")
    assert says(found["warning"], "has refused requests")


def test_over_http_a_headers_helper_may_give_the_token(doctor, configure, guarded):
    configure({ENDPOINT: guarded.url}, otelHeadersHelper="helper")
    found = doctor()
    assert says(found["warning"], "otelHeadersHelper may give")
    assert found["problem"] == []


def test_a_good_token_sends_and_a_read_token_tells_that_nothing_has_arrived(doctor, configure, guarded):
    configure(telemetry_variables(guarded.url, INGEST))
    found = doctor()
    assert found["problem"] == []
    assert says(found["warning"], "only to a read token")
    assert says(doctor("--token", INGEST)["warning"], "refused the read token")
    assert says(doctor("--token", READ)["warning"], "Nothing has arrived yet")


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_header_that_cannot_be_sent(doctor, configure, healthy, protocol):
    port = healthy.grpc_port if protocol == "grpc" else healthy.http_port
    configure({ENDPOINT: f"http://127.0.0.1:{port}", PROTOCOL: protocol, HEADERS: "Authorization=SECRET%0Ax"})
    assert says(doctor()["problem"], HEADERS, "character")


@pytest.mark.parametrize(
    ("changes", "level", "phrase"),
    [
        ({"OTEL_LOG_USER_PROMPTS": "1"}, "warning", "OTEL_LOG_USER_PROMPTS is on"),
        ({"OTEL_LOG_RAW_API_BODIES": "file:/bodies"}, "warning", "OTEL_LOG_RAW_API_BODIES is on"),
        ({"OTEL_METRICS_INCLUDE_SESSION_ID": "false"}, "warning", "no signal names its session"),
        ({"ENABLE_BETA_TRACING_DETAILED": "1", "BETA_TRACING_ENDPOINT": "SECRET"}, "problem", "takes the logs"),
    ],
)
def test_a_switch_that_is_set_badly(doctor, configure, changes, level, phrase):
    configure(changes)
    assert says(doctor()[level], phrase)


def test_a_signal_never_seen_and_content_from_another_client(doctor, configure, server):
    server.send("traces", otlp.traces(otlp.interaction(user_prompt="SECRET")))
    server.send("logs", otlp.logs(otlp.event("user_prompt", 0)))
    configure({ENDPOINT: server.url})
    found = doctor()
    (problem,) = found["problem"]
    assert says([problem], "No metrics have ever arrived", "once a minute")
    assert says(found["warning"], "A client had OTEL_LOG_USER_PROMPTS on")


def test_an_endpoint_that_is_not_looptally(doctor, configure, backend):
    configure({ENDPOINT: backend.url})
    assert says(doctor()["warning"], "does not answer as looptally")


def test_a_receiver_whose_store_was_upgraded_under_it(doctor, configure, backend):
    backend.code, backend.status = 503, {"message": "the store cannot be read just now; try again"}
    configure({ENDPOINT: backend.url})
    assert says(doctor()["problem"], "cannot read its store", "restart it")


def test_events_only_is_healthy_though_no_traces_ever_arrive(doctor, looptally, backend, monkeypatch):
    backend.status = {"signals": {signal: {"last_arrival": MOMENT, "records": 1} for signal in ("logs", "metrics")}}
    monkeypatch.setenv(CODE_MODE, "1")
    looptally("connect", "--yes", "--events-only", "--endpoint", backend.url)
    found = doctor()
    assert (len(found["ok"]), found["warning"], found["problem"]) == (4, [], [])
    assert says(found["ok"], "no traces")
    assert set(backend.tokens) == {"/v1/logs", "/v1/metrics"}


@pytest.mark.parametrize(
    "changes",
    [
        {ENTRYPOINT: None},
        {TRACES_BETA: None, "OTEL_TRACES_EXPORTER": None},
        {TRACES_BETA: None, CODE_MODE: "1"},
        {TRACES_BETA: None, "ENABLE_ENHANCED_TELEMETRY_BETA": "1"},
        {"HTTP_PROXY": "http://proxy.example", "https_proxy": "http://proxy.example"},
    ],
)
def test_other_set_ups_that_are_healthy(doctor, configure, changes):
    configure(changes)
    found = doctor()
    assert (found["warning"], found["problem"]) == ([], [])


def test_code_mode_under_tracing_unless_it_is_blocked_anyway(doctor, configure, managed):
    configure({CODE_MODE: "1"})
    assert says(doctor()["warning"], "Code Mode", "--events-only")
    write_json(managed / "managed-settings.json", {"env": {CODE_MODE: "0"}})
    assert doctor()["warning"] == []


def test_a_project_that_turns_session_ids_off_is_obeyed(doctor, configure, project):
    configure()
    file = write_json(project / ".claude" / "settings.json", {"env": {"OTEL_METRICS_INCLUDE_SESSION_ID": "false"}})
    (warning,) = doctor()["warning"]
    assert f"is off in {file}" in warning


def test_grpc_takes_a_proxy_even_to_loopback(doctor, configure, healthy):
    route = {ENDPOINT: f"http://127.0.0.1:{healthy.grpc_port}", PROTOCOL: "grpc", "https_proxy": "http://proxy.example"}
    configure(route)
    assert says(doctor()["warning"], "through https_proxy", "no_proxy")
    configure(route | {"no_proxy": "a.example,127.0.0.1"})
    assert not says(doctor()["warning"], "proxy")


@pytest.mark.parametrize("document", [{"env": {HEADERS: "Authorization=SECRET"}}, {"otelHeadersHelper": "helper"}])
def test_a_managed_credential_takes_the_users_endpoint_away(
    doctor, configure, managed, backend, closed_endpoint, monkeypatch, document
):
    monkeypatch.setattr("looptally.claude_code.doctor.routes.DEFAULT_HTTP_ENDPOINT", backend.url)
    configure({ENDPOINT: closed_endpoint})
    write_json(managed / "managed-settings.json", document)
    (problem,) = doctor()["problem"]
    assert says([problem], "managed-settings.json", f"sends nothing to {closed_endpoint}", "administrator")
    assert list(backend.tokens.values()) == [None] * 3


def test_a_managed_token_goes_only_to_a_managed_endpoint(doctor, configure, managed, backend):
    configure({ENDPOINT: backend.url})
    env = {f"OTEL_EXPORTER_OTLP_{signal}_HEADERS": "Authorization=SECRET" for signal in ("TRACES", "LOGS")}
    env["OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"] = f"{backend.url}/managed"
    write_json(managed / "managed-settings.json", {"env": env})
    doctor()
    assert backend.tokens == {"/v1/traces": None, "/managed": "SECRET", "/v1/metrics": None}


def test_a_refusal_for_want_of_the_withheld_token_is_no_problem(doctor, configure, managed, guarded):
    configure(telemetry_variables(guarded.url, INGEST))
    env = {"OTEL_EXPORTER_OTLP_LOGS_HEADERS": "Authorization=SECRET"}
    write_json(managed / "managed-settings.json", {"env": env})
    found = doctor()
    assert says(found["warning"], "The managed one was not tried")
    assert found["problem"] == []


def test_a_managed_endpoint_beats_the_users_for_one_signal(doctor, configure, managed, healthy, backend):
    configure({"OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": f"{backend.url}/v1/logs"})
    write_json(managed / "managed-settings.json", {"env": {ENDPOINT: healthy.url}})
    (warning,) = doctor()["warning"]
    assert "ignores OTEL_EXPORTER_OTLP_LOGS_ENDPOINT" in warning
    assert backend.tokens == {}


def test_damage_that_the_receiver_reports(doctor, configure, backend):
    backend.status = {"signals": {}, "damage": [DAMAGE]}
    configure({ENDPOINT: backend.url})
    (problem,) = doctor()["problem"]
    assert says([problem], "unreadable records", "1,200", "2026-03-01 12:00:00", "Restore a backup.")


def test_damage_in_a_store_that_no_receiver_serves(doctor, configure, tmp_path):
    configure()
    db = tmp_path / "store.db"
    assert doctor("--db", db)["problem"] == []
    Store(str(db)).close()
    assert doctor("--db", db)["problem"] == []
    with Store(str(db)) as store, store.database.writing() as tx:
        add_ingest_counts(tx, Counter({(NO_REALM, "damage", "records"): 1200}), 1)
    assert says(doctor("--db", db)["problem"], "records", "1,200", "check the disk")
    db.write_text("no database " * 100)
    assert says(doctor("--db", db)["problem"], "cannot be checked")
