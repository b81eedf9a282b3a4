"""Finds ports for the receiver. Telemetry must not go to whichever other program holds the usual one."""

import os
import socket
import zlib
from contextlib import suppress

import psutil

from looptally import config
from looptally.urls import is_listening
from mapping.model.errors import UserError

_SPARE_OFFSETS = range(10_000, 28_000, 2)  # below the ports that systems hand to outgoing connections
_TRIES = 50


def usable_port(chosen: int | None, usual: int, option: str, *, may_take_usual: bool = True) -> int:
    """Each settings file has its own spare ports, since a port that nothing holds yet looks free to every user."""
    if not chosen and has_own_receiver(usual, in_this_home=True):
        return usual
    first = zlib.crc32(os.fsencode(config.settings_file())) % (len(_SPARE_OFFSETS) - _TRIES)
    spare = [usual + offset for offset in _SPARE_OFFSETS[first : first + _TRIES]]
    for port in [chosen] if chosen else [usual, *spare] if may_take_usual else spare:
        if _is_free(port) or (chosen and has_own_receiver(port)):
            return port
    raise UserError(f"port {chosen or usual} is taken by another program; choose one with {option}")


def has_own_receiver(port: int, *, in_this_home: bool = False) -> bool:
    """Say whether this user's `looptally serve` listens there. Another user's does not count."""
    user, home = psutil.Process().username(), os.environ.get("HOME")
    for process in psutil.process_iter(["username", "cmdline"]):
        words = process.info["cmdline"] or []
        if process.info["username"] == user and "serve" in words and any("looptally" in word for word in words):
            with suppress(psutil.Error):
                listening = (each for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN)
                if any(each.laddr and each.laddr.port == port for each in listening):
                    return not (in_this_home and home) or process.environ().get("HOME", home) == home
    return False


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    # Binding also succeeds beside a listener on ::1, and on macOS and Windows beside one on all addresses.
    return not any(is_listening(host, port) for host in ("127.0.0.1", "::1"))
