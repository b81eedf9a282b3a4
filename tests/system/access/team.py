"""The tokens of a server that two teams share, and every route that it has."""

from copy import copy
from unittest.mock import Mock

from fastapi.routing import iter_route_contexts

from looptally.server.http_server import create_app

# Each holds SECRET, so that one search finds any of them.
INGEST = {"red": "SECRET-ingest-red-0001", "blue": "SECRET-ingest-blue-0002", "green": "SECRET-ingest-green-03"}
READ_ALL, READ_RED, READ_RED_AND_GREEN = "SECRET-read-all-000004", "SECRET-read-red-000005", "SECRET+read/two-0006=="
UNKNOWN = "SECRET-unknown-0000007"

# It is not spelt as a loopback address, so the rules for other machines apply, yet it binds 127.0.0.1 alone.
OUTWARD_HOST = "127.1"

OPEN_PATHS = {"/healthz", "/readyz", "/sign-in", "/sign-out", "/static"}
ROUTES = sorted(
    (method, route.path)
    for route in iter_route_contexts(create_app(Mock()).routes.routes)
    for method in {"HEAD", *(route.methods or ["GET"])}
)
CLOSED_ROUTES = [(method, path) for method, path in ROUTES if path not in OPEN_PATHS]


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def as_holder_of(server, token):
    """Return a view of the server whose requests carry this token, or none."""
    view = copy(server)
    view.headers = bearer(token) if token else {}
    return view
