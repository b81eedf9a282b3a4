import gc
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support import properties
from tests.support.paths import ROOT
from tests.support.pipeline import Pipeline
from tests.support.postgres import postgres, postgres_url  # noqa: F401
from tests.support.server import Server

# The system tests need Linux, and each file of `on_demand` has a target in the Makefile.
collect_ignore = ["system/on_demand" if sys.platform == "linux" else "system"]
_FOREIGN_PREFIXES = ("CLAUDE", "ANTHROPIC", "OTEL_", "LOOPTALLY_", "XDG_")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test may see the developer's own Claude Code folder, variables or store."""
    folder = tmp_path_factory.mktemp("home")
    for name in [name for name in os.environ if name.startswith(_FOREIGN_PREFIXES)]:
        monkeypatch.delenv(name)
    # readline sets these for pytest's workers, and output would wrap there.
    for name in ("COLUMNS", "LINES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("USERPROFILE", str(folder))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(folder / ".claude"))
    # On Windows, the usual place does not follow the home folder.
    monkeypatch.setenv("LOOPTALLY_CONFIG", str(folder / ".config" / "looptally" / "config.toml"))
    return folder


@pytest.fixture
def start_server(tmp_path_factory):
    """Start servers with the given arguments of `serve`. They end with the test."""
    with ExitStack() as running:
        yield lambda *arguments, **options: running.enter_context(
            Server(tmp_path_factory.mktemp("server"), *arguments, **options)
        )


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def pipeline(tmp_path_factory):
    with Pipeline(tmp_path_factory.mktemp("store") / "store.db") as opened:
        yield opened


@pytest.fixture
def claude(home):
    """Claude Code's folder, where the commands look by default."""
    return home / ".claude"


@pytest.fixture
def imported(pipeline, claude):
    """Import what has been written so far, and return the totals."""

    def run(**when):
        pipeline.import_history(claude, **when)
        return pipeline.totals()

    return run


@pytest.fixture
def db(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture(params=["sqlite", "postgres"])
def any_db(request, db):
    return db if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=looptally"
    make += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
    return folder / "certificate.pem", folder / "key.pem"


def pytest_configure():
    """A shell has its background jobs ignore SIGINT. The processes that tests interrupt would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.line(f"PROPERTY_SEED={properties.SEED}")


def pytest_collection_finish():
    """The collector's passes over modules and collected tests took a tenth of the time of the tests in process."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the golden files and generated pages")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        engines = item.callspec.params.values() if hasattr(item, "callspec") else ()
        needs_program = {"postgres", "browser", "certificate"} & {*item.fixturenames} or "postgres" in engines
        if needs_program or "citus" in engines or ROOT / "tests" / "system" in item.path.parents:
            item.add_marker("slow")
        if os.name != "posix" and item.get_closest_marker("posix"):
            item.add_marker(pytest.mark.skip(reason="needs a POSIX system"))
    # The long tests start first, so that no worker is left alone with them at the end.
    items.sort(key=lambda item: (not item.get_closest_marker("real_client"), "system" not in item.path.parts))


@pytest.fixture
def golden(request):
    """Compare text with a reviewed file. A run that rewrites the file never passes."""

    def compare(path, actual):
        if request.config.getoption("--update-golden"):
            path.write_text(actual, encoding="utf-8")
            pytest.fail(f"rewrote {path}: review the diff, then run again")
        assert actual == path.read_text(encoding="utf-8"), "if the change is meant, run pytest with --update-golden"

    return compare
