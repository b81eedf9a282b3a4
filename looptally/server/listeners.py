"""Opens the HTTP and gRPC ports, with or without TLS. A failure says what to do about it."""

import errno
import os
import socket
import ssl

import grpc

from looptally.server.settings import Settings
from looptally.urls import is_listening, is_loopback
from mapping.model.errors import UserError

_BACKLOG = 1024
_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def bind(host: str, port: int, option: str) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        # On macOS and Windows, binding succeeds beside a program that listens on a wider or a narrower address.
        local = _LOOPBACK_OF_WILDCARD.get(str(address[0]), str(address[0]))
        if port and is_loopback(local) and is_listening(local, port):
            raise OSError(errno.EADDRINUSE, os.strerror(errno.EADDRINUSE))
        return socket.create_server(address[:2], family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        number = getattr(error, "errno", None)
        if number == errno.EADDRINUSE:
            problem = f"port {port} is in use; stop what listens there (another looptally?) or choose one with {option}"
        elif number == errno.EACCES:
            problem = f"you may not listen on port {port}; choose another with {option}"
        else:
            problem = f"--host {host} is not an address of this machine that can be listened on"
        raise UserError(problem) from None


def add_grpc_port(server: grpc.aio.Server, settings: Settings, address: str) -> int:
    # The library does not say why it cannot bind, so a plain socket tries the port first.
    bind(settings.host, settings.grpc_port, "--grpc-port").close()
    target = f"{bracketed(address)}:{settings.grpc_port}"
    try:
        if settings.tls_cert and settings.tls_key:
            pair = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
            return server.add_secure_port(target, grpc.ssl_server_credentials([pair]))
        return server.add_insecure_port(target)
    except RuntimeError:
        raise UserError(f"cannot serve gRPC on {target}; choose another port with --grpc-port") from None


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls_cert or not settings.tls_key:
        return None
    for option, path in (("--tls-cert", settings.tls_cert), ("--tls-key", settings.tls_key)):
        if not os.access(path, os.R_OK):
            raise UserError(f"{option} {path}: the file is missing or cannot be read")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError:
        raise UserError("--tls-cert and --tls-key must be a PEM certificate and its key, with no passphrase") from None
    return context


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
