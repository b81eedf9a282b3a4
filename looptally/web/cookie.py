"""The sign-in cookie. It is signed with the token's digest, so any receiver can check it and it holds no token."""

import hmac
import time
from typing import Final

from starlette.requests import HTTPConnection
from starlette.responses import Response

from receiver.access import Access, Grant

NAME: Final = "looptally"
_LIFETIME_SECONDS = 7 * 24 * 3600


def sign_in(request: HTTPConnection, response: Response, grant: Grant) -> None:
    expires = str(int(time.time()) + _LIFETIME_SECONDS)
    # A proxy may have ended the TLS. A browser would drop a Secure cookie that came in the clear.
    schemes = (request.url.scheme, request.headers.get("x-forwarded-proto"), request.headers.get("origin", "")[:5])
    value = f"{expires}.{_signature(grant, expires).decode()}"
    response.set_cookie(NAME, value, _LIFETIME_SECONDS, secure="https" in schemes, httponly=True, samesite="lax")


def sign_out(response: Response) -> None:
    response.delete_cookie(NAME, httponly=True)


def signed_in(request: HTTPConnection, access: Access) -> Grant | None:
    expires, _, signature = request.cookies.get(NAME, "").partition(".")
    readers = (grant for grant in access.grants if grant.writes_to is None)
    matches = [grant for grant in readers if hmac.compare_digest(_signature(grant, expires), signature.encode())]
    return matches[0] if matches and int(expires) > time.time() else None


def _signature(grant: Grant, expires: str) -> bytes:
    return hmac.digest(grant.digest, f"sign-in until {expires}".encode(), "sha256").hex().encode()
