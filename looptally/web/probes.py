"""What supervisors and Prometheus ask."""

import asyncio

from fastapi import APIRouter
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from looptally.web.state import state_of
from storage.errors import StoreError

router = APIRouter()


@router.get("/healthz")
async def healthz(request: Request) -> Response:
    return PlainTextResponse("ok\n")


@router.get("/readyz")
async def readyz(request: Request) -> Response:
    state = state_of(request)
    try:
        # On the loop's own threads, so that slow queries cannot make the server look down.
        await asyncio.to_thread(state.store.realms)
    except StoreError:
        return PlainTextResponse("the store cannot be read\n", 503)
    if state.commits.failure:
        return PlainTextResponse("the store cannot be written\n", 503)
    return PlainTextResponse("ok\n")


@router.get("/metrics")
def metrics(request: Request) -> Response:
    return Response(state_of(request).render_metrics(), media_type="text/plain; version=0.0.4; charset=utf-8")
