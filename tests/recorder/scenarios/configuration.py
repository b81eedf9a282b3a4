"""Other ways to set telemetry up."""

from tests.recorder.scenarios.turns import basic, short_turn
from tests.recorder.scripts import Reply, bash, use

_PARENT = "00-0123456789abcdef0123456789abcdef-0123456789abcdef"
_RESOURCE = "OTEL_RESOURCE_ATTRIBUTES"


def basicgzip(machine):
    """The basic turn, compressed."""
    machine.env["OTEL_EXPORTER_OTLP_COMPRESSION"] = "gzip"
    basic(machine)


def eventsonly(machine):
    """The basic turn, with no traces."""
    machine.env |= {"OTEL_TRACES_EXPORTER": None, "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": None}
    basic(machine)


def traceparent(machine):
    """An inbound trace context."""
    machine.env |= {"TRACEPARENT": f"{_PARENT}-01", "TRACESTATE": "vendor=CANARY_tracestate"}
    short_turn(machine)


def unsampled(machine):
    """An inbound trace context that is not sampled."""
    machine.env["TRACEPARENT"] = f"{_PARENT}-00"
    short_turn(machine)


def minimalenv(machine):
    """Each telemetry variable is left out in turn; then a few optional ones are set."""
    changes = {f"without-{name}": {name: None} for name in _telemetry(machine)} | {
        "cumulative": {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "cumulative"},
        "detectors": {"OTEL_NODE_RESOURCE_DETECTORS": "all"},
        "include": {
            "OTEL_METRICS_INCLUDE_VERSION": "true",
            "OTEL_METRICS_INCLUDE_ENTRYPOINT": "true",
            "OTEL_METRICS_INCLUDE_SESSION_ID": "false",
            "OTEL_SERVICE_NAME": "renamed",
        },
    }
    for name, env in changes.items():
        machine.turn(name, env=env | {_RESOURCE: f"probe={name}"})


def nested(machine):
    """A client is started from the Bash tool, with telemetry set in the shell and then in the settings."""
    for name in ("env", "settings"):
        machine.api.scripts[name] = [use(bash("claude -p nested </dev/null")), Reply("Done.")]
    machine.turn("all in the process env [[env]]", env={_RESOURCE: "service.instance.id=launch-1"})
    telemetry = _telemetry(machine)
    machine.configure({"env": telemetry})
    env = dict.fromkeys(telemetry) | {_RESOURCE: "service.instance.id=launch-2"}
    machine.turn("telemetry in settings [[settings]]", env=env)
    machine.processes_started += 2
    machine.prompts_typed += 2


def unpriced(machine):
    """A model that no price list has makes three of four requests."""
    steps = [Reply("Looking.", [bash(f"echo {number}")], model="claude-opus-9-9") for number in range(3)]
    machine.api.scripts["main"] = [*steps, Reply("Done.", model="claude-haiku-4-5")]
    machine.turn("go [[main]]", "--model", "claude-opus-9-9")


def _telemetry(machine):
    return {name: value for name, value in machine.env.items() if "OTEL_" in name or "TELEMETRY" in name}
