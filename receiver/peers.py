"""Asks the system which user holds a TCP socket of this machine. Only Linux tells, through sock_diag(7)."""

import os
import socket
import struct
import sys
from contextlib import suppress

Address = tuple[str, int]

_ROOT = 0
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ANY_STATE, _ANY_COOKIE = 2**32 - 1, b"\xff" * 8
_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type, flags
_QUESTION = struct.Struct("=BB2xI")  # inet_diag_req_v2: family, protocol, states; the socket's id follows
_SOCKET_ID = struct.Struct("!HH16s16s4x8s")  # inet_diag_sockid: two ports, two addresses, cookie
_ANSWER = struct.Struct("=6xH56xII")  # of inet_diag_msg: the remote port, user, inode


def can_identify_peers() -> bool:
    """Tried on a socket of our own, since some sandboxes and kernels lack the interface."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return _listener_user(listener.getsockname()) is not None


def is_trusted(user: int | None) -> bool:
    """Root can read the store in any case."""
    return sys.platform != "win32" and user in (_ROOT, os.geteuid())


def is_another_users_port(loopback_host: str, port: int) -> bool:
    user = _listener_user(("127.0.0.1" if loopback_host == "localhost" else loopback_host, port))
    return user is not None and not is_trusted(user)


def _listener_user(address: Address) -> int | None:
    return socket_user(address, (address[0], 0))


def socket_user(local: Address | None, remote: Address | None) -> int | None:
    """Return who holds the socket at `local` that is connected to `remote`, or None if that cannot be told."""
    if sys.platform == "linux" and local and remote:
        with suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(_request(local, remote))
            reply = kernel.recv(8192)
            _, kind, _ = _HEADER.unpack_from(reply)
            if kind == _SOCK_DIAG_BY_FAMILY:
                remote_port, user, inode = _ANSWER.unpack_from(reply, _HEADER.size)
                # A closed socket has no inode and shows as root's. With no such connection, a listener may be named.
                if inode and socket.ntohs(remote_port) == remote[1]:
                    return int(user)
    return None


def _request(local: Address, remote: Address) -> bytes:
    (local_host, local_port), (remote_host, remote_port) = local, remote
    family = socket.AF_INET6 if ":" in local_host else socket.AF_INET
    hosts = socket.inet_pton(family, local_host), socket.inet_pton(family, remote_host)
    body = _QUESTION.pack(family, socket.IPPROTO_TCP, _ANY_STATE)
    body += _SOCKET_ID.pack(local_port, remote_port, *hosts, _ANY_COOKIE)
    return _HEADER.pack(_HEADER.size + len(body), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + body
