"""Which address shows which page."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from fastapi import APIRouter
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles

from looptally.web.access import wants_page
from looptally.web.api import problem_response
from looptally.web.pages import lists, loop, overview, reference, session, sign_in, status, usage
from looptally.web.pages.request import LeftOut, PageRequest
from storage.errors import StoreError
from storage.reports.parameters import NotFoundError, ParameterError

Page = Callable[[PageRequest], Response]

_MOST_LEFT_OUT = 4
_PAGES: dict[str, Page] = {
    "/": overview.overview_page,
    "/why": overview.why_page,
    "/limits": overview.limits_page,
    "/loops": lists.loops_page,
    "/loops/{id}": loop.page,
    "/sessions": lists.sessions_page,
    "/sessions/{id}": session.page,
    "/tools": lists.tools_page,
    "/usage": usage.usage_page,
    "/usage.csv": usage.usage_file,
    "/activity": usage.activity_page,
    "/activity.csv": usage.activity_file,
    "/status": status.page,
    "/docs": reference.page,
}


def _endpoint(page: Page) -> Callable[[Request], Response]:
    def endpoint(http: Request) -> Response:
        request = PageRequest(http)
        try:
            # An open page keeps asking whether the ledger has changed since before it was made.
            request.revision = request.reader.revision()
            if http.headers.get("x-revision") == request.revision:
                return Response(status_code=204)
            return _without_bad_filters(page, request)
        except ParameterError as error:
            return request.problem(422, "This filter cannot be used", f"{error.parameter} {error.problem}.")
        except NotFoundError as error:
            explanation = f"{str(error).capitalize()}. It may have been pruned or forgotten."
            return request.problem(404, "Not found", explanation)
        except StoreError as error:
            if page is status.page:
                return status.without_the_store(request, error)
            return request.problem(503, "The store cannot be read just now", "Try again in a moment.")

    return endpoint


def _without_bad_filters(page: Page, request: PageRequest) -> Response:
    """Show the page without its bad parameters, and name them there."""
    while True:
        try:
            return page(request)
        except ParameterError as error:
            if request.is_file or error.parameter not in request.given or len(request.left_out) == _MOST_LEFT_OUT:
                raise
            request.left_out[error.parameter] = LeftOut(request.given.pop(error.parameter)[-1], error.problem)


router = APIRouter()
for _path, _page in _PAGES.items():
    router.add_api_route(_path, _endpoint(_page))
router.add_api_route("/sign-in", sign_in.sign_in, methods=["GET", "POST"])
router.add_api_route("/sign-out", sign_in.sign_out, methods=["POST"])
STATIC_FILES = StaticFiles(directory=Path(__file__).with_name("static"))


async def no_such_page(http: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException) or error.status_code != 404:
        return await problem_response(http, error)
    path, query = http.scope["path"].rstrip("/"), http.scope["query_string"].decode("latin-1")
    if path != http.scope["path"] and (path in _PAGES or path.rpartition("/")[0] + "/{id}" in _PAGES):
        return RedirectResponse(quote(path) + (f"?{query}" if query else ""), 308)
    if wants_page(http):
        return PageRequest(http).problem(404, "Not found", "There is no page at this address.")
    return await problem_response(http, error)
