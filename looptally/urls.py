"""Checks of URLs, and of the addresses and ports of this machine."""

import ipaddress
import re
import socket
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from mapping.model.errors import UserError


def parse_url(text: str) -> SplitResult | None:
    try:
        url = urlsplit(text)
        is_url = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        return None
    return url if is_url and re.fullmatch("[!-~]+", text) else None


def base_url(text: str, option: str) -> str:
    """Return a URL that paths can be added to, and that is safe to print."""
    url = parse_url(text)
    if url is None or "@" in url.netloc or url.query or url.fragment:
        raise UserError(f"{option} takes a URL such as http://127.0.0.1:4318, with no password or query")
    return text.rstrip("/")


def is_listening(host: str, port: int) -> bool:
    """The timeout is short, so the host must be this machine."""
    with suppress(OSError), socket.create_connection((host, port), timeout=0.2):
        return True
    return False


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
