"""`/status`, which says what arrives and why something does not, and the page that `/` shows until the first turn."""

import shlex
from typing import Any, NamedTuple

from starlette.responses import Response

from looptally.claude_code.variables import connection_advice
from looptally.display.status import arrivals, engine_and_size, has_realms, refused_exports, warnings
from looptally.display.wording import fields_of
from looptally.reports import registry as reports
from looptally.web.health import awaited_realms, failures, server_status, unreadable
from looptally.web.pages.request import PageRequest
from storage.errors import StoreError
from storage.reports.parameters import Query
from storage.reports.records import Conflict

_CONFLICTS_SHOWN = 10


class ComparedVariants(NamedTuple):
    """For each field, its value in each variant."""

    conflict: Conflict
    differing: dict[str, list[Any]]
    shared: dict[str, Any]


def page(request: PageRequest) -> Response:
    request.accept("realm", "cursor")
    status = server_status(request.http, request.reader, request.query(Query))
    offered = {*request.realms, *awaited_realms(request.http), *request.given.get("realm", ())}
    request.expect_changes()
    conflicts = request.ask(reports.CONFLICTS, limit=_CONFLICTS_SHOWN)
    return request.render(
        "status.html",
        status=status,
        realms=offered,
        names_realms=has_realms(status) or not request.state.receiver.access.is_open,
        refused=refused_exports(status),
        store=engine_and_size(status),
        warnings=warnings(status, request.clock),
        arrivals=arrivals(status, request.clock),
        gaps=request.ask(reports.USAGE)["totals"]["gaps"],
        identities={kind: request.ask(reports.IDENTITY, kind=kind) for kind in ("span", "event")},
        comparisons=[_compared(conflict) for conflict in conflicts["items"]],
        next_cursor=conflicts["next_cursor"],
    )


def without_the_store(request: PageRequest, error: StoreError) -> Response:
    request.expect_changes()
    return request.render("store_away.html", diagnoses=[unreadable(request.http, error), *failures(request.http)])


def _compared(conflict: Conflict) -> ComparedVariants:
    records = [fields_of(variant["record"]) for variant in conflict["variants"]]
    names = dict.fromkeys(name for record in records for name in record)
    fields = {name: [record.get(name) for record in records] for name in names}
    differing = {name: values for name, values in fields.items() if values.count(values[0]) < len(values)}
    shared = {name: values[0] for name, values in fields.items() if name not in differing}
    return ComparedVariants(conflict, differing, shared)


def first_run_page(request: PageRequest) -> Response:
    http, receiver = request.http, request.state.receiver
    needs_token = not receiver.access.is_open
    command, exports = connection_advice(
        request.origin, needs_token=needs_token, keeps_projects="project" in receiver.keep.kinds
    )
    request.expect_changes()
    status = server_status(http, request.reader, Query())
    return request.render(
        "connect.html",
        command=command,
        exports=exports,
        needs_token=needs_token,
        import_command=None if needs_token else _import_command(request),
        diagnoses=[each for each in status["diagnoses"] if each["is_current"] and each["reason"] != "nothing_yet"],
        names_realms=has_realms(status),
        has_arrivals=bool(status["signals_by_realm"] or status["drops"]),
    )


def _import_command(request: PageRequest) -> str | None:
    """Only someone at the server's own machine can import into its store."""
    state = request.state
    kinds = ",".join(sorted(state.receiver.keep.kinds))
    arguments = ["--db", state.store.location, *(["--keep", kinds] if kinds else [])]
    return shlex.join(["looptally", "import", *arguments]) if state.on_loopback else None
