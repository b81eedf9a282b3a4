"""`/status`: what arrives, why something does not, and where records disagree."""

from typing import Any, NamedTuple

from starlette.responses import Response

from looptally.display.diagnoses import has_realms, refused_exports
from looptally.display.wording import fields_of
from looptally.reports import registry as reports
from looptally.web.health import awaited_realms, failures, server_status, unreadable
from looptally.web.pages.request import PageRequest
from storage.errors import StoreError
from storage.reports.parameters import IdentityQuery, Paging, Query, UsageQuery
from storage.reports.records import Conflict

_CONFLICTS_SHOWN = 10


class Comparison(NamedTuple):
    """For each field, its value in each variant."""

    conflict: Conflict
    differing: dict[str, list[Any]]
    shared: dict[str, Any]


def page(request: PageRequest) -> Response:
    request.accept("realm", "cursor")
    reader = request.reader
    status = server_status(request.http, reader, request.query(Query))
    offered = {*reader.realms(), *awaited_realms(request.http), *request.given.get("realm", ())}
    request.expect_changes()
    conflicts = reader.ask(reports.CONFLICTS, request.query(Paging, limit=_CONFLICTS_SHOWN))
    return request.render(
        "status.html",
        status=status,
        realm_menu={"": "All realms"} | {realm: realm for realm in sorted(offered)} if len(offered) > 1 else None,
        names_realms=has_realms(status) or not request.state.receiver.access.is_open,
        refused=refused_exports(status),
        totals=reader.ask(reports.USAGE, request.query(UsageQuery))["totals"],
        identities={
            kind: reader.ask(reports.IDENTITY, request.query(IdentityQuery, kind=kind)) for kind in ("span", "event")
        },
        comparisons=[_compared(conflict) for conflict in conflicts["items"]],
        next_cursor=conflicts["next_cursor"],
    )


def without_the_store(request: PageRequest, error: StoreError) -> Response:
    request.expect_changes()
    return request.render("store_away.html", diagnoses=[unreadable(request.http, error), *failures(request.http)])


def _compared(conflict: Conflict) -> Comparison:
    records = [fields_of(variant["record"]) for variant in conflict["variants"]]
    names = dict.fromkeys(name for record in records for name in record)
    fields = {name: [record.get(name) for record in records] for name in names}
    differing = {name: values for name, values in fields.items() if values.count(values[0]) < len(values)}
    shared = {name: values[0] for name, values in fields.items() if name not in differing}
    return Comparison(conflict, differing, shared)
