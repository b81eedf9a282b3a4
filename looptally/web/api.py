"""The query API: a route for each report."""

import time
import tomllib
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, NotRequired

import anyio
import fastapi
import msgspec
from fastapi import APIRouter, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from typing_extensions import TypedDict

from looptally.reports import registry as reports
from looptally.reports.otlp import LOOP_OTLP
from looptally.reports.status import own_version
from looptally.web.health import server_status, spooled
from looptally.web.queries import model_of, only_value, parameter_error
from looptally.web.state import reader_for, state_of
from storage.reports.parameters import (
    ChangesQuery,
    CursorExpiredError,
    LoopLookup,
    NotFoundError,
    ParameterError,
    is_list,
)

_POLL_SECONDS = 0.5


class Problem(TypedDict):
    message: str
    parameter: NotRequired[str]


class Refused(TypedDict):
    """The access check answers as OTLP does, for exports and queries alike."""

    code: int
    message: str


async def problem_response(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        _, name, *_ = first["loc"]
        error = parameter_error(name, first)
    if isinstance(error, ParameterError):
        return JSONResponse(Problem(message=str(error), parameter=error.parameter), 422)
    if isinstance(error, HTTPException):
        return JSONResponse(Problem(message=error.detail), error.status_code, error.headers)
    if isinstance(error, NotFoundError | CursorExpiredError):
        return JSONResponse(Problem(message=str(error)), 404 if isinstance(error, NotFoundError) else 410)
    # The error's own text names the store's location, which is for the operator.
    message = "the store cannot be read just now; try again"
    message += "".join(f". {diagnosis['cause']}" for diagnosis in spooled(request))
    return JSONResponse(Problem(message=message), 503, {"retry-after": "1"})


_ERRORS: dict[int | str, dict[str, Any]] = {
    400: {"description": "An address of more than 64 KiB", "content": {"text/plain": {}}},
    401: {"description": "No token, or an unknown one", "model": Refused},
    403: {"description": "An ingest token, another user of the machine, or a foreign Host or Origin", "model": Refused},
    422: {"description": "A bad parameter, which the answer names", "model": Problem},
    503: {"description": "The store cannot be read just now", "model": Problem},
}
# This only declares the scheme. `AccessMiddleware` checks the token, for every route.
_READ_TOKEN = HTTPBearer(scheme_name="read_token", description="Where the server has tokens", auto_error=False)


def router(*, with_schemas: bool = False) -> APIRouter:
    """Only the OpenAPI document needs the schemas of the answers, which would take a seventh of a server's start."""
    routes = APIRouter(prefix="/api/v1", dependencies=[Security(_READ_TOKEN)], responses=_ERRORS)
    for report in (*reports.REPORTS.values(), LOOP_OTLP):
        _add_route(routes, report, with_schemas)
    return routes


def _add_route(routes: APIRouter, report: reports.Report[Any, Any], with_schema: bool) -> None:
    Given: Any = Annotated[model_of(report.query, "id"), fastapi.Query()]
    Id: Any = Annotated[str, fastapi.Path(description=LoopLookup.parameters()["id"].metadata["help"])]

    async def answer(request: Request, given: Given) -> Response:
        for name, parameter in report.query.parameters().items():
            if name in request.query_params and not is_list(parameter):
                only_value(name, request.query_params.getlist(name))
        query, reader = report.query(**given.model_dump(), **request.path_params), reader_for(request)
        if report is reports.CHANGES:
            query = await _wait_for_change(request, query)
        ask = partial(server_status, request, reader) if report is reports.STATUS else partial(reader.ask, report)
        found = await run_in_threadpool(ask, query)
        # The answers are typed already, and msgspec writes a long one far faster than FastAPI checks it again.
        return Response(msgspec.json.encode(found), media_type="application/json")

    async def look_up(request: Request, id: Id, given: Given) -> Response:
        return await answer(request, given)

    is_lookup = "{id}" in report.route
    errors = {404: "No such turn"} if is_lookup else {}
    if report is reports.CHANGES:
        errors[410] = "A cursor that is too old"
    routes.add_api_route(
        f"/{report.route}",
        look_up if is_lookup else answer,
        name=report.name,
        operation_id=report.name,
        description=report.help,
        response_model=report.answer if with_schema else None,
        response_description="The answer",
        responses={status: {"description": meaning, "model": Problem} for status, meaning in errors.items()},
    )


async def _wait_for_change(request: Request, query: ChangesQuery) -> ChangesQuery:
    """Look again and again, since other processes change the store too. Return the query for the answer.

    Between two looks, no thread is held.
    """
    reader, stopping = reader_for(request), state_of(request).stopping
    deadline = time.monotonic() + query.wait
    while time.monotonic() < deadline and not stopping.is_set() and not await request.is_disconnected():
        page = await run_in_threadpool(reader.ask, reports.CHANGES, query)
        if page["items"] or page["removed"]:
            break
        with anyio.move_on_after(_POLL_SECONDS):
            await stopping.wait()
        query = replace(query, cursor=page["cursor"], now=time.time_ns())
    return query


@cache
def openapi_document() -> dict[str, Any]:
    """FastAPI writes the document, and `fields.toml` adds what each field of an answer means."""
    document = get_openapi(
        title="looptally",
        summary="What each Claude Code turn cost, where its time went and what failed",
        version=own_version(),
        routes=router(with_schemas=True).routes,
    )
    tables = tomllib.loads(Path(__file__).with_name("fields.toml").read_text(encoding="utf-8"))
    for name, schema in document["components"]["schemas"].items():
        meanings = dict(tables["*"])
        for types, table in tables.items():
            meanings |= table if name in types.split() else {}
        for field in schema.get("properties", {}).keys() & meanings.keys():
            schema["properties"][field]["description"] = meanings[field]
    return document
