"""The sign-in cookie. It holds a signature instead of the token, so every receiver with the token can check it."""

import hmac
import time

from starlette.requests import HTTPConnection
from starlette.responses import Response

from receiver.access import Access, Grant

_LIFETIME_DAYS = 7
_NAME = "looptally"
_DAY_SECONDS = 24 * 3600
# The browser keeps the cookie after it has expired, so that the sign-in page can say what happened.
_KEPT_SECONDS = 30 * _DAY_SECONDS
_TOKEN_REMOVED = "because this server no longer has its token"


def sign_in(request: HTTPConnection, response: Response, grant: Grant) -> None:
    expires = str(int(time.time()) + _LIFETIME_DAYS * _DAY_SECONDS)
    # A proxy may have ended the TLS. A browser would drop a Secure cookie that came in the clear.
    schemes = (request.url.scheme, request.headers.get("x-forwarded-proto"), request.headers.get("origin", "")[:5])
    name, value = _own_name(request), f"{expires}.{_signature(grant, expires).decode()}"
    response.set_cookie(name, value, _KEPT_SECONDS, secure="https" in schemes, httponly=True, samesite="lax")


def sign_out(request: HTTPConnection, response: Response) -> None:
    response.delete_cookie(_own_name(request), httponly=True)


def signed_in(request: HTTPConnection, access: Access) -> Grant | None:
    value = request.cookies.get(_own_name(request), "")
    grant = _signer(value, access)
    return grant if grant and int(value.partition(".")[0]) > time.time() else None


def why_ended(request: HTTPConnection, access: Access) -> str | None:
    value = request.cookies.get(_own_name(request))
    if not value or signed_in(request, access):
        return None
    why = f"as each does after {_LIFETIME_DAYS} days" if _signer(value, access) else _TOKEN_REMOVED
    return f"Your sign-in has ended, {why}."


def _own_name(request: HTTPConnection) -> str:
    """A browser shares a host's cookies among all its ports, so two servers there need two names."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"{_NAME}_{port}" if port.isascii() and port.isdigit() else _NAME


def _signer(value: str, access: Access) -> Grant | None:
    expires, _, signature = value.partition(".")
    matches = [each for each in access.readers if hmac.compare_digest(_signature(each, expires), signature.encode())]
    return matches[0] if matches else None


def _signature(grant: Grant, expires: str) -> bytes:
    return hmac.digest(grant.digest, f"sign-in until {expires}".encode(), "sha256").hex().encode()
