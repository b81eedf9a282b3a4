"""Puts the routes together behind the access check."""

from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from looptally.web import api, probes
from looptally.web.access import AccessMiddleware
from looptally.web.pages import routes as pages
from looptally.web.problems import problem_response
from looptally.web.state import AppState
from storage.errors import StoreError
from storage.reports.parameters import NotFoundError, ParameterError
from storage.reports.status import own_version


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        return self.openapi_schema or api.describe_fields(super().openapi())


def create_app(state: AppState) -> AccessMiddleware:
    app = _App(
        title="looptally",
        summary="What each Claude Code turn cost, where its time went and what failed",
        version=own_version(),
        # FastAPI's own reference pages load scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.include_router(api.router())
    for router in (probes.router, pages.router):
        app.include_router(router, include_in_schema=False)
    app.mount("/static", pages.STATIC_FILES)
    app.state.shared = state
    for kind in (RequestValidationError, ParameterError, NotFoundError, StoreError):
        app.add_exception_handler(kind, problem_response)
    app.add_exception_handler(HTTPException, pages.no_such_page)
    return AccessMiddleware(app, state)
