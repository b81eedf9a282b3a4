"""Runs schemathesis against a server of its own on loopback: python -m fuzz.api SECONDS"""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import otlp
from tests.support.captures import BASIC, Capture
from tests.support.server import Server

_CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Without a real id and real filters, most questions would find nothing and answer with little of their schema.
_CONFIG = """
[dictionaries.loops]
values = {loops}
[dictionaries.moments]
values = ["today", "7d", "2026-01-01", "1970-01-01T00:00:00Z", "2262-04-12", "9999-12-31T23:59:59-23:59", "0001-01-01"]
[dictionaries.zones]
values = ["UTC", "Asia/Kathmandu", "Pacific/Kiritimati", "Africa/Monrovia", "America", "tzdata.zi"]
[parameters]
"path.id" = {{ dictionary = "loops", probability = 0.7 }}
"query.since" = {{ dictionary = "moments", probability = 0.7 }}
"query.until" = {{ dictionary = "moments", probability = 0.7 }}
"query.tz" = {{ dictionary = "zones", probability = 0.8 }}
"""


def main(seconds):
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        for capture in (BASIC, Capture("2.1.358-subagent-protobuf"), Capture("2.1.358-sigkill-protobuf")):
            server.replay(capture)
        server.send("traces", otlp.traces(otlp.chat(), otlp.chat(output_tokens=1)))
        assert server.run("import", "--claude-dir", Capture("2.1.267-interactive-protobuf").folder).returncode == 0
        loops = [loop["id"] for loop in server.items("loops")]
        (server.folder / "schemathesis.toml").write_text(_CONFIG.format(loops=loops))
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        command += ["--checks", _CHECKS, "--max-time", seconds, "--request-timeout", "20", "--continue-on-failure"]
        outcome = subprocess.run(command, cwd=folder, env=server.env)
        faults = [line for line in server.log.read_text().splitlines() if " error: " in line]
        return "\n".join(faults) or outcome.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
