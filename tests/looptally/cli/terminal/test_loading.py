import subprocess
import sys

import pytest

RUN = "import atexit, sys, looptally.__main__ as m; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
# Of the reports and layouts, what each command calls.
OWN_MODULES = {
    "usage": set(),
    "tools": {"looptally.display.tools", "storage.reports.tools"},
    "status": {"looptally.display.status"},
    "why": {"looptally.display.causes"},
    "limits": {"looptally.display.causes", "looptally.display.limits", "storage.reports.limits"},
}
NEVER_CALLED = {
    *("fastapi", "pydantic", "grpc", "google.protobuf", "jinja2", "psycopg", "mcp", "http.client", "rich.console"),
    *("looptally.reports.registry", "looptally.claude_code", "mapping.claude_code.transcript.mapper"),
}


@pytest.mark.parametrize("name", OWN_MODULES)
def test_a_report_loads_neither_the_other_reports_nor_the_server(name, basic_db):
    command = [sys.executable, "-c", f"{RUN}; m.main()", name, "--db", basic_db]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())
    assert loaded & NEVER_CALLED.union(*OWN_MODULES.values()) == OWN_MODULES[name]
    assert name != "usage" or "storage.reports.loops" not in loaded
