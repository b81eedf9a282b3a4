"""A real PostgreSQL server on a private port."""

import atexit
import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
import psycopg
import pytest

from tests.support.server import eventually, lasting_port

PASSWORD = "CANARY-database-password"
_AT_REST = (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
# PostgreSQL refuses to run as root.
AS_SERVER_USER = (
    {"user": "postgres", "group": "postgres", "extra_groups": []} if os.name == "posix" and os.geteuid() == 0 else {}
)


def server_folder():
    """The server's own user cannot enter pytest's folders."""
    folder = Path(tempfile.mkdtemp(prefix="looptally-postgres-"))
    if AS_SERVER_USER:
        shutil.chown(folder, "postgres", "postgres")
    return folder


def program(name):
    """Debian keeps the server's programs off the PATH."""
    installed = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), key=lambda path: float(path.parts[-3]))
    found = installed[-1] if installed else shutil.which(name)
    assert found, f"{name} is missing: install PostgreSQL (apt-get install postgresql)"
    return str(found)


class Postgres:
    def __init__(self, *, fsync=False, settings=()):
        """Without `fsync` a commit still survives a crash of the server, though not of the machine."""
        self.folder = server_folder()
        self.port = lasting_port()
        self._settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", f"fsync={fsync}", *settings]
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        # A collation that is not bytewise, as on most real servers.
        options = "-D data -U looptally --pwfile password -A scram-sha-256 -E UTF8 --locale C --no-sync"
        self._process = self._spawn("initdb", *options.split(), "--locale-provider=icu", "--icu-locale=en")
        assert self._process.wait() == 0, self.log()
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def url(self, database="postgres"):
        return f"postgresql://looptally:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        """Return the URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        query(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        query(self.url(), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def start(self):
        if self._process.poll() is None:
            return
        self._process = self._spawn("postgres", "-D", "data", "-p", str(self.port), *(f"--{s}" for s in self._settings))
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(psycopg.OperationalError):
                query(self.url(), "SELECT 1")
                return
            time.sleep(0.05)
        raise AssertionError(f"PostgreSQL did not start:\n{self.log()}")

    def stop(self, *, crash=False):
        """After a crash, the next start has to replay the write-ahead log."""
        self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._process.wait(60)

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    @contextmanager
    def stopped(self, *, crash=False):
        self.stop(crash=crash)
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def hung(self):
        """Connections stay open and packets are acknowledged, but nothing answers."""
        try:
            # A signal takes effect later, and until then the server may still start a process.
            eventually(self._stop_processes)
            yield
        finally:
            _signal_all(self.processes(), signal.SIGCONT)

    def _stop_processes(self):
        """Return whether all had stopped already."""
        try:
            running = [each for each in self.processes() if each.status() not in _AT_REST]
        except psutil.NoSuchProcess:
            return False
        _signal_all(running, signal.SIGSTOP)
        return not running

    def processes(self):
        server = psutil.Process(self._process.pid)
        return [server, *server.children()]

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _spawn(self, name, *arguments):
        with (self.folder / "log").open("a") as log:
            command = [program(name), *arguments]
            # The nodes of a cluster sign in to each other with it.
            env = {"PGPASSWORD": PASSWORD}
            return subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log, **AS_SERVER_USER)


def _signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def query(url, sql):
    """Run SQL beside the product, with its tables in reach."""
    with psycopg.connect(url, autocommit=True, options="-c search_path=looptally") as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


@cache
def shared_server():
    """One server for the whole run, however many modules import the fixtures."""
    server = Postgres()
    atexit.register(server.close)
    return server


@pytest.fixture(scope="session")
def postgres():
    return shared_server()


@pytest.fixture
def postgres_url(postgres):
    url = postgres.create_database()
    yield url
    postgres.drop_database(url)
