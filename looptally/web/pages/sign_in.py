"""Signing in, which trades a read token for a cookie, and signing out."""

import re
from urllib.parse import parse_qs

from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response

from looptally.web import cookie
from looptally.web.pages.request import PageRequest
from receiver.limits import Refusal, RefusedError

_MAX_FORM_BYTES = 8192
# A browser reads a second slash or a backslash as the start of another host, and skips tabs to find one.
_OWN_ADDRESS = re.compile(r"/(?![/\\])[!-~]*")
_PROBLEMS = {
    Refusal.NO_TOKEN: "Enter a read token.",
    Refusal.WRONG_TOKEN: "This token is not known.",
    Refusal.WRONG_ROLE: "This is an ingest token. The pages need a read token.",
    Refusal.FOREIGN_ORIGIN: "Sign in from this page, not from another site.",
    Refusal.TOO_LARGE: "This is too long to be a token.",
}
_NO_READERS = "This server has no read token, so nobody can sign in until it is started with one."


async def sign_in(http: Request) -> Response:
    request = PageRequest(http)
    receiver, wanted = request.state.receiver, request.value("next") or "/"
    onward = RedirectResponse(wanted if _OWN_ADDRESS.fullmatch(wanted) else "/", 303)
    if receiver.access.is_open:
        return onward
    if http.method != "POST":
        notice = cookie.why_ended(http, receiver.access) if receiver.access.readers else _NO_READERS
        return request.render("sign_in.html", problem=None, notice=notice)
    try:
        cookie.sign_in(http, onward, receiver.access.reader(await _token(http)))
    except RefusedError as error:
        # A mistyped token is no fault for /status to report. Repeated guesses show in /metrics.
        receiver.refusals[error.refusal] += 1
        return request.render("sign_in.html", error.refusal.http_status, problem=_PROBLEMS[error.refusal], notice=None)
    return onward


async def sign_out(http: Request) -> Response:
    response = RedirectResponse("/sign-in", 303)
    if not _is_from_another_site(http):
        cookie.sign_out(http, response)
    return response


def _is_from_another_site(http: Request) -> bool:
    return http.headers.get("sec-fetch-site", "none") not in ("same-origin", "none")


async def _token(http: Request) -> str:
    if _is_from_another_site(http):
        raise RefusedError(Refusal.FOREIGN_ORIGIN)
    body = b""
    try:
        async for chunk in http.stream():
            if len(body := body + chunk) > _MAX_FORM_BYTES:
                raise RefusedError(Refusal.TOO_LARGE)
    except ClientDisconnect:
        raise RefusedError(Refusal.NO_TOKEN) from None
    return parse_qs(body.decode(errors="replace")).get("token", [""])[0].strip()
