"""The API's error answers."""

from typing import NotRequired

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from typing_extensions import TypedDict

from looptally.web.queries import parameter_error
from storage.reports.parameters import NotFoundError, ParameterError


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
    if isinstance(error, NotFoundError):
        return JSONResponse(Problem(message=str(error)), 404)
    # The error's own text names the store's location, which is for the operator.
    return JSONResponse(Problem(message="the store cannot be read just now; try again"), 503, {"retry-after": "1"})
