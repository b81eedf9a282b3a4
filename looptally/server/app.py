"""The web application: the API, the pages and the probes for supervisors and Prometheus, behind the access check."""

import asyncio

from fastapi import APIRouter, FastAPI
from prometheus_client import generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from looptally.server.metrics import Metrics
from looptally.web import api
from looptally.web.access import AccessMiddleware
from looptally.web.pages import routes as pages
from looptally.web.state import AppState, state_of
from storage.errors import StoreError
from storage.reports.parameters import CursorExpiredError, NotFoundError, ParameterError

_probes = APIRouter()


@_probes.get("/healthz")
async def healthz() -> Response:
    return PlainTextResponse("ok\n")


@_probes.get("/readyz")
async def readyz(request: Request) -> Response:
    state = state_of(request)
    try:
        # With a spool, exports are taken without the store, and a load balancer must go on sending them.
        if not state.spooling:
            # On the loop's own threads, so that slow queries cannot make the server look down.
            await asyncio.to_thread(state.store.realms)
    except StoreError:
        return PlainTextResponse("the store cannot be read\n", 503)
    if state.receiver.commits.failures.reason:
        return PlainTextResponse("the store cannot be written\n", 503)
    return PlainTextResponse("ok\n")


@_probes.get("/metrics")
def metrics(request: Request) -> Response:
    return Response(generate_latest(Metrics(state_of(request))), media_type="text/plain; version=0.0.4; charset=utf-8")


def create_app(state: AppState) -> AccessMiddleware:
    # FastAPI's own reference pages load scripts from other hosts.
    app = FastAPI(docs_url=None, redoc_url=None, redirect_slashes=False)
    app.openapi = api.openapi_document  # type: ignore[method-assign]
    for router in (api.router, _probes, pages.router):
        app.include_router(router)
    app.mount("/static", pages.STATIC_FILES)
    app.state.shared = state
    for kind in (ParameterError, NotFoundError, CursorExpiredError, StoreError):
        app.add_exception_handler(kind, api.problem_response)
    app.add_exception_handler(HTTPException, pages.no_such_page)
    return AccessMiddleware(app, state)
