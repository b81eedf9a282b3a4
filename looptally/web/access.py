"""Every HTTP request passes here first. A route is closed unless it is listed as open."""

import re
from urllib.parse import quote

from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from looptally.urls import is_loopback
from looptally.web import cookie
from looptally.web.state import AppState
from receiver.access import bearer_token
from receiver.limits import Refusal, RefusedError
from receiver.otlp.http import OtlpHttp, is_export, refusal_response

_OPEN_PATHS = ("/healthz", "/readyz", "/sign-in", "/sign-out")
_OPEN_PREFIX = "/static/"
_NOT_FOR_EXPORTS = (*_OPEN_PATHS, "/api/v1/")
_FOR_PROGRAMS = ("/api/v1/", "/metrics", "/openapi.json")
_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[a-z0-9.-]+?))\.?(:\d{1,5})?")
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    b" form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = (
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
)


def wants_page(request: HTTPConnection) -> bool:
    return "text/html" in request.headers.get("accept", "") and not request.scope["path"].startswith(_FOR_PROGRAMS)


class AccessMiddleware:
    def __init__(self, routes: ASGIApp, state: AppState) -> None:
        self.routes, self._state = routes, state
        self._exports = OtlpHttp(state.receiver)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, path = HTTPConnection(scope), scope["path"]

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = b"no-cache" if path.startswith(_OPEN_PREFIX) else b"no-store"
                message["headers"] = [*message.get("headers", ()), *_HEADERS, (b"cache-control", caching)]
            await send(message)

        application: ASGIApp = self.routes
        try:
            self._check_host_and_origin(request)
            if is_export(scope, _NOT_FOR_EXPORTS):
                await self._exports(scope, receive, send)
                return
            if path not in _OPEN_PATHS and not path.startswith(_OPEN_PREFIX):
                request.state.readable = self._readable(request)
        except RefusedError as error:
            application = self._refusal(request, error.refusal)
        # FastAPI's routes take no HEAD. uvicorn still knows the real method, and leaves the body out.
        await application({**scope, "method": "GET"} if scope["method"] == "HEAD" else scope, receive, send_guarded)

    def _check_host_and_origin(self, request: HTTPConnection) -> None:
        """Loopback needs no token, so a page in the user's browser must not reach it by DNS rebinding or a form."""
        if not self._state.on_loopback:
            return
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        found = _HOST.fullmatch(host)
        if not found or not is_loopback(found["address"] or found["name"]):
            raise RefusedError(Refusal.FOREIGN_HOST)
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise RefusedError(Refusal.FOREIGN_ORIGIN)

    def _readable(self, request: HTTPConnection) -> tuple[str, ...] | None:
        """Return the realms that the request may read, or None for all. Raises RefusedError."""
        access = self._state.receiver.access
        access.check_user(request.scope["client"], request.scope["server"])
        if access.is_open:
            return None
        token = bearer_token(request.headers.get("authorization"))
        grant = (None if token else cookie.signed_in(request, access)) or access.reader(token)
        # The server's own figures cover every realm.
        if request.scope["path"] == "/metrics" and grant.reads is not None:
            raise RefusedError(Refusal.WRONG_ROLE)
        return grant.reads

    def _refusal(self, request: HTTPConnection, refusal: Refusal) -> Response:
        if refusal is Refusal.NO_TOKEN and wants_page(request):
            query = request.scope["query_string"]
            wanted = request.scope["raw_path"] + (b"?" + query if query else b"")
            return RedirectResponse(f"/sign-in?next={quote(wanted, safe='')}", 303)
        self._state.receiver.count_refusal(refusal, of_reader=not is_export(request.scope, _NOT_FOR_EXPORTS))
        return refusal_response(request.headers, refusal)
