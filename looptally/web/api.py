"""The query API: a route for each report."""

import time
import tomllib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NotRequired

import anyio
import msgspec
from fastapi import APIRouter, Request, Response, Security
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from typing_extensions import TypedDict

from looptally.reports import registry as reports
from looptally.reports.otlp import LOOP_OTLP
from looptally.reports.status import own_version
from looptally.web.health import server_status, spooled
from looptally.web.queries import model_of, parse_address
from looptally.web.state import reader_for, state_of
from storage.reports.parameters import ChangesQuery, CursorExpiredError, NotFoundError, ParameterError

_POLL_SECONDS = 0.5
_REPORTS = {f"/api/v1/{report.route}": report for report in (*reports.REPORTS.values(), LOOP_OTLP)}


class Problem(TypedDict):
    message: str
    parameter: NotRequired[str]


class Refused(TypedDict):
    """The access check answers as OTLP does, for exports and queries alike."""

    code: int
    message: str


async def problem_response(request: Request, error: Exception) -> JSONResponse:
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


def _endpoint(report: reports.Report[Any, Any]) -> Callable[[Request], Awaitable[Response]]:
    async def answer(request: Request) -> Response:
        given = {name: request.query_params.getlist(name) for name in request.query_params}
        if "id" in given:  # only the path may name a turn
            raise ParameterError("id", "is not a parameter here")
        query, reader = parse_address(report.query, given, **request.path_params), reader_for(request)
        if report is reports.CHANGES:
            query = await _wait_for_change(request, query)
        ask = partial(server_status, request, reader) if report is reports.STATUS else partial(reader.ask, report)
        found = await run_in_threadpool(ask, query)
        # The answers are typed already, and msgspec writes a long one far faster than FastAPI checks it again.
        return Response(msgspec.json.encode(found), media_type="application/json")

    return answer


router = APIRouter(routes=[APIRoute(path, _endpoint(report)) for path, report in _REPORTS.items()])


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


_ERRORS: dict[int | str, dict[str, Any]] = {
    400: {"description": "An address of more than 64 KiB", "content": {"text/plain": {}}},
    401: {"description": "No token, or an unknown one", "model": Refused},
    403: {"description": "An ingest token, another user of the machine, or a foreign Host or Origin", "model": Refused},
    422: {"description": "A bad parameter, which the answer names", "model": Problem},
    503: {"description": "The store cannot be read just now", "model": Problem},
}
# This only declares the scheme. `AccessMiddleware` checks the token, for every route.
_READ_TOKEN = HTTPBearer(scheme_name="read_token", description="Where the server has tokens", auto_error=False)


def _described(path: str, report: reports.Report[Any, Any]) -> APIRoute:
    """Only the OpenAPI document needs a route's schemas, which would take a seventh of a server's start."""
    errors = dict(_ERRORS)
    if "{id}" in path:
        errors[404] = {"description": "No such turn", "model": Problem}
    if report is reports.CHANGES:
        errors[410] = {"description": "A cursor that is too old", "model": Problem}
    query = model_of(report.query).model_json_schema()
    parameters = [
        {"name": name, "in": "path" if name == "id" else "query", "required": name in query.get("required", ())}
        | {"schema": schema, "description": schema["description"]}
        for name, schema in query["properties"].items()
    ]
    return APIRoute(
        path,
        _endpoint(report),
        name=report.name,
        operation_id=report.name,
        description=report.help,
        dependencies=[Security(_READ_TOKEN)],
        openapi_extra={"parameters": sorted(parameters, key=lambda each: each["in"])},
        response_model=report.answer,
        response_description="The answer",
        responses=errors,
    )


@cache
def openapi_document() -> dict[str, Any]:
    """FastAPI writes the document, and `fields.toml` adds what each field of an answer means."""
    document = get_openapi(
        title="looptally",
        summary="What each Claude Code turn cost, where its time went and what failed",
        version=own_version(),
        routes=[_described(path, report) for path, report in _REPORTS.items()],
    )
    tables = tomllib.loads(Path(__file__).with_name("fields.toml").read_text(encoding="utf-8"))
    for name, schema in document["components"]["schemas"].items():
        meanings = dict(tables["*"])
        for types, table in tables.items():
            meanings |= table if name in types.split() else {}
        for field in schema.get("properties", {}).keys() & meanings.keys():
            schema["properties"][field]["description"] = meanings[field]
    return document
