"""A real looptally process on loopback. Everything it writes lands under one folder."""

import contextlib
import http.client
import itertools
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
import time
from typing import NamedTuple

import grpc

# The variable names the Python of another installation, to test that one from outside.
COMMAND = [os.environ.get("TESTED_PYTHON", sys.executable), "-m", "looptally"]
JSON = {"content-type": "application/json"}
PROTOBUF = {"content-type": "application/x-protobuf"}
SERVICES = {"traces": "trace.v1.TraceService", "logs": "logs.v1.LogsService", "metrics": "metrics.v1.MetricsService"}
_PORTS_A_BLOCK = 300


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


def export_method(signal):
    return f"/opentelemetry.proto.collector.{SERVICES[signal]}/Export"


def _own_ports():
    """Yield unused ports for ever, from a block that this process claims by holding its first port for UDP.

    The system's choice of a free port could go to two test processes at once, which would then share one server. The
    blocks lie below the ports that the system chooses from.
    """
    for first in range(20_000, 32_000, _PORTS_A_BLOCK):
        with socket.socket(type=socket.SOCK_DGRAM) as claim:
            try:
                claim.bind(("127.0.0.1", first))
            except OSError:
                continue
            yield from filter(_is_free, itertools.cycle(range(first, first + _PORTS_A_BLOCK)))


def _is_free(port):
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


_ports, _ports_lock, _lasting_ports = _own_ports(), threading.Lock(), set()


def free_ports(count=2):
    with _ports_lock:
        return list(itertools.islice((port for port in _ports if port not in _lasting_ports), count))


def lasting_port():
    """For a server that outlives a test: its port must not come round again while it is stopped."""
    (port,) = free_ports(1)
    _lasting_ports.add(port)
    return port


def eventually(check, seconds=30, pause=0.05):
    """Return the first true result."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return result


class Server:
    def __init__(self, folder, *arguments, db=None, env=None, launcher=()):
        """`launcher` is a command that changes the process's surroundings and then becomes it, such as prlimit."""
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.arguments = folder, [str(argument) for argument in arguments]
        self.db = db or str(folder / "store.db")
        self.log = folder / "output.log"
        self.http_port, self.grpc_port = free_ports()
        self.url = f"http://127.0.0.1:{self.http_port}"
        self.headers = {}  # sent with every request, such as a token
        self.tls = None  # an SSL context, for a server with a certificate
        self.process, self.launcher = None, launcher
        home = {"HOME": str(folder), "CLAUDE_CONFIG_DIR": str(folder / ".claude"), "TMPDIR": str(folder)}
        if os.name == "nt":  # Python opens no socket there without SYSTEMROOT
            home |= dict.fromkeys(("USERPROFILE", "TEMP"), str(folder)) | {"SYSTEMROOT": os.environ["SYSTEMROOT"]}
        self.env = {"PATH": os.defpath, "LANG": "C.UTF-8", "TZ": "UTC"} | home | (env or {})

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self, **popen_options):
        """Start it, or start it again on the same ports and store."""
        with self.log.open("ab") as log:
            command = [*self.launcher, *COMMAND, *self.serve_arguments()]
            self.process = subprocess.Popen(
                command, env=self.env, cwd=self.folder, stdout=log, stderr=log, **popen_options
            )
        try:
            eventually(self._is_up, 60)
        except BaseException:
            self.kill()
            raise
        return self

    def serve_arguments(self):
        ports = ["--http-port", str(self.http_port), "--grpc-port", str(self.grpc_port)]
        return ["serve", "--db", self.db, *ports, *self.arguments]

    def refusal_to_start(self):
        """Return the one line with which it ends."""
        command = [*self.launcher, *COMMAND, *self.serve_arguments()]
        ended = subprocess.run(command, env=self.env, cwd=self.folder, capture_output=True, text=True, timeout=60)
        assert (ended.returncode, ended.stdout) == (1, "")
        (line,) = ended.stderr.splitlines()
        return line

    def _is_up(self):
        assert self.process.poll() is None, f"the server did not start: {self.log.read_text()[-2000:]}"
        with contextlib.suppress(OSError):
            return self.request("GET", "/healthz").status == 200

    def stop(self):
        """Send SIGTERM and return the exit code."""
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def run(self, *arguments, stdin=None, timeout=120):
        """Run another looptally command in the same home. `--db` is the server's unless it is given."""
        command = [*COMMAND, *map(str, arguments)]
        env = self.env | {"LOOPTALLY_DB": self.db}
        return subprocess.run(
            command, env=env, cwd=self.folder, input=stdin or "", capture_output=True, text=True, timeout=timeout
        )

    def connection(self):
        if self.tls:
            return http.client.HTTPSConnection("127.0.0.1", self.http_port, timeout=60, context=self.tls)
        return http.client.HTTPConnection("127.0.0.1", self.http_port, timeout=60)

    def request(self, method, path, body=None, headers=None):
        """An iterator as `body` is sent in chunks."""
        with contextlib.closing(self.connection()) as connection:
            connection.connect()
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # refused before the body was read
                connection.request(method, path, body, self.headers | (headers or {}))
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())

    def get(self, route):
        """Ask an API route until the ledger has caught up."""

        def caught_up():
            reply = self.request("GET", f"/api/v1/{route}")
            assert reply.status == 200, reply.body
            return None if reply.json().get("pending") else reply

        return eventually(caught_up, 120).json()

    def items(self, route):
        """Return every page of a list."""
        route += "&" if "?" in route else "?"
        page = self.get(f"{route}limit=1000")
        found = page["items"]
        while page["next_cursor"]:
            page = self.get(f"{route}limit=1000&cursor={page['next_cursor']}")
            found += page["items"]
        return found

    def totals(self):
        return self.get("usage")["totals"]

    @contextlib.contextmanager
    def counting(self, kind, **expected):
        """Check that `drops` or `refusals` in the status grow by this much meanwhile."""
        before = self.get("status")[kind]
        yield
        wanted = {reason: before.get(reason, 0) + count for reason, count in expected.items()}
        eventually(lambda: wanted.items() <= self.get("status")[kind].items())

    def metrics(self):
        """Return each sample under its name and labels, as they are written."""
        lines = self.request("GET", "/metrics").body.decode().splitlines()
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}

    def wait_for_empty_spool(self):
        """The store can then be read too."""

        def is_empty():
            metrics = self.metrics()
            return metrics["looptally_store_writable"] and not metrics.get("looptally_spool_records")

        eventually(is_empty, 120, pause=0.3)

    def send(self, signal, document, headers=None):
        reply = self.request("POST", f"/v1/{signal}", json.dumps(document).encode(), JSON | (headers or {}))
        assert reply.status == 200, reply.body
        return reply.json()

    def channel(self, compression=None):
        target = f"127.0.0.1:{self.grpc_port}"
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        if self.tls:
            authority = ssl.DER_cert_to_PEM_cert(self.tls.get_ca_certs(binary_form=True)[0]).encode()
            return grpc.secure_channel(target, grpc.ssl_channel_credentials(authority), options, compression)
        return grpc.insecure_channel(target, options, compression)

    def send_grpc(self, signal, body, *, compression=None, headers=None, timeout=30):
        with self.channel(compression) as channel:
            export = channel.unary_unary(export_method(signal))
            return export(body, timeout=timeout, metadata=list((self.headers | (headers or {})).items()))

    def deliver(self, export):
        """Send one recorded export with its own transport, encoding and framing."""
        if export.transport == "grpc":
            self.send_grpc(export.signal, export.body)
            return
        headers = dict(export.headers)
        body = iter([export.body[:100], export.body[100:]]) if headers.pop("transfer-encoding", None) else export.body
        assert self.request("POST", f"/v1/{export.signal}", body, headers).status == 200

    def replay(self, capture):
        for export in capture.exports():
            self.deliver(export)

    def written(self):
        """Return all bytes on disk: the store, its WAL, the log and any temporary file."""
        return b"\n".join(path.read_bytes() for path in sorted(self.folder.rglob("*")) if path.is_file())
