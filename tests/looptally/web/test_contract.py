"""The OpenAPI document, and the answers to bad parameters."""

import jsonschema
import pytest

from looptally.reports.registry import REPORTS
from storage.ledger.dimensions import NAMES
from storage.reports import cursors
from tests.support.paths import DOCS

A_TIME = r"^\d{4}-\d\d-\d\dT[\d:.]+Z$"
LISTS = ["loops", "sessions", "tools", "counters", "records", "conflicts"]
ROUTES = [*LISTS, "usage", "activity", "causes", "advice", "limits", "statusline", "labels", "identity", "status"]


@pytest.fixture(scope="module")
def document(turns):
    return turns.request("GET", "/openapi.json").json()


def test_the_document_has_every_route_with_typed_answers(document):
    routes = [*ROUTES, "loops/{id}", "loops/{id}/otlp", "context", "changes", "compare"]
    assert set(document["paths"]) == {f"/api/v1/{route}" for route in routes}
    for path in document["paths"].values():
        for code in ("200", "422"):
            name = path["get"]["responses"][code]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
            assert document["components"]["schemas"][name]["required"]


def strictly(schema):
    """Allow no field that is not declared, and no time in a text that is not declared as one."""
    if isinstance(schema, list):
        return list(map(strictly, schema))
    if not isinstance(schema, dict):
        return schema
    schema = {word: strictly(value) for word, value in schema.items()}
    if schema.get("type") == "string":
        schema |= {"pattern": A_TIME} if schema.get("format") == "date-time" else {"not": {"pattern": A_TIME}}
    return schema | ({"additionalProperties": False} if "required" in schema and "properties" in schema else {})


@pytest.mark.parametrize("route", REPORTS)
def test_an_answer_has_exactly_the_documented_fields(turns, document, route):
    path = "/api/v1/" + route.format(id=turns.items("loops?session=two")[0]["id"])
    reply = turns.request(
        "GET",
        path
        + {"usage": "?group_by=day", "context": "?session=two", "compare": "?by=session&a=one&b=two"}.get(route, ""),
    )
    assert reply.headers["content-type"] == "application/json"
    declared = document["paths"][f"/api/v1/{route}"]["get"]["responses"]["200"]["content"]["application/json"]
    jsonschema.validate(reply.json(), strictly(declared["schema"] | {"components": document["components"]}))


def test_spans_and_records_are_typed_and_every_route_takes_a_bearer_token(document):
    schemas = document["components"]["schemas"]
    assert schemas["LoopDetail"]["properties"]["spans"]["items"] == {"$ref": "#/components/schemas/Span"}
    assert {"trace_id", "start_time", "attributes"} <= set(schemas["Span"]["required"])
    assert schemas["Records"]["properties"]["items"]["items"] == {"$ref": "#/components/schemas/Record"}
    assert document["components"]["securitySchemes"]["read_token"]["scheme"] == "bearer"
    assert all(path["get"]["security"] == [{"read_token": []}] for path in document["paths"].values())


@pytest.mark.parametrize("path", ["/healthz", "/api/v1/usage", "/loops"])
def test_head_is_answered_like_get(turns, path):
    reply = turns.request("HEAD", path)
    assert (reply.status, reply.body) == (200, b"")


@pytest.mark.parametrize(("word", "meaning"), [("yes", "true"), ("ON", "true"), ("1", "true"), ("no", "false")])
def test_a_flag_has_several_spellings(turns, word, meaning):
    assert turns.items(f"loops?worked={word}") == turns.items(f"loops?worked={meaning}")


@pytest.mark.parametrize(
    ("query", "parameter"),
    [
        *((f"{route}?sesion=one", "sesion") for route in ROUTES),
        *((f"{route}?cursor=nonsense", "cursor") for route in LISTS),
        *((f"loops?limit={value}", "limit") for value in ("0", "1001", "ten", "", "1.5")),
        ("activity?model=claude-opus-5", "model"),
        *((f"usage?since={value}", "since") for value in ("soon", "", "2026-02-30", "999999w", "%00", "1" * 99)),
        *((f"usage?tz={value}", "tz") for value in ("Mars/Olympus", "", "Europe", "../passwd", "%00", "zone.tab")),
        ("usage?since=2026-02-02&until=2026-02-01", "until"),
        ("usage?group_by=colour", "group_by"),
        ("usage?group_by=label:%22", "group_by"),
        ("usage?label=team.id", "label"),
        *((f"{route}?label=team.id=web&label=teamid=web", "label") for route in ("loops", "activity", "changes")),
        ("loops?trace_id=abc", "trace_id"),
        ("usage?session=%00", "session"),
        ("usage?model=", "model"),
        ("usage?model=a%0A", "model"),
        ("context", "session"),
        ("compare", "since"),
        ("compare?at=soon", "at"),
        ("compare?at=2026-01-01&since=2026-02", "at"),
        ("compare?by=colour&a=1&b=2", "by"),
        ("compare?a=1&b=2", "by"),
        ("compare?by=model&a=1&b=2&at=today", "by"),
        ("compare?by=model&a=1", "b"),
        ("compare?by=model&a=1&b=1", "b"),
        ("compare?by=day&a=soon&b=today", "a"),
        ("compare?by=model&a=1&b=2&model=1", "b"),
        ("loops?limit=2000&limit=1", "limit"),
        ("usage?since=2h&since=1h", "since"),
        ("usage?limit=5", "limit"),
        ("changes?cursor=nonsense", "cursor"),
        (f"changes?cursor={cursors.encode([-1, 0], {})}", "cursor"),
        ("changes?wait=31", "wait"),
        ("changes?sort=cost", "sort"),
        ("loops?sort=size", "sort"),
        ("loops?outcome=fine", "outcome"),
        ("loops?gap=wide", "gap"),
        ("loops?worked=maybe", "worked"),
        ("loops?cursor=%C3%A9", "cursor"),
        (f"loops?sort=cost&cursor={cursors.encode('time', 1, 1)}", "cursor"),
        (f"loops?cursor={cursors.encode('time', 2**63, 1)}", "cursor"),
        (f"tools?cursor={cursors.encode(-1)}", "cursor"),
        ("identity?kind=metric", "kind"),
        ("loops/0123456789abcdef?id=fedcba9876543210", "id"),
    ],
)
def test_a_bad_parameter_is_named(turns, query, parameter):
    reply = turns.request("GET", f"/api/v1/{query}")
    assert (reply.status, reply.json()["parameter"]) == (422, parameter)
    assert reply.json()["message"].startswith(f"{parameter}: ")


@pytest.mark.parametrize("route", ["loops", "usage", "sessions", "tools", "counters", "records"])
@pytest.mark.parametrize(
    "query",
    ["since=9999-12-31", "until=0001-01-02&tz=Asia/Tokyo", "since=2026-02-01T18:20:00.5&until=2026-02-01T18:20:00.5"],
)
def test_an_empty_range_is_an_empty_answer(turns, route, query):
    answer = turns.get(f"{route}?{query}" + ("&group_by=hour" if route == "usage" else ""))
    assert answer["groups" if route == "usage" else "items"] == []


@pytest.mark.parametrize("route", ["loops", "usage", "sessions", "tools", "causes", "advice"])
def test_the_longest_filters_are_answered(turns, route):
    filters = [f"{name}={n}" for name in NAMES for n in range(100)] + [f"session={n}" for n in range(1000)]
    path = f"/api/v1/{route}?since=2026-02-01T10:07&until=2026-03-05T10:07&" + "&".join(filters)
    assert turns.request("GET", path).status == 200
    assert turns.request("GET", f"{path}&model=101").json()["parameter"] == "model"


def test_a_cursor_needs_no_quoting(turns):
    first = turns.get("loops?limit=3")
    assert turns.get(f"loops?limit=3&cursor={first['next_cursor']}")["items"] == turns.items("loops")[3:]


@pytest.mark.parametrize(("method", "path", "status"), [("POST", "usage", 405), ("GET", "nothing", 404)])
def test_other_errors_have_the_same_shape(turns, method, path, status):
    reply = turns.request(method, f"/api/v1/{path}")
    assert (reply.status, list(reply.json())) == (status, ["message"])


def test_the_manual_names_every_route_and_parameter(document):
    manual = (DOCS / "api.md").read_text(encoding="utf-8")
    for path, methods in document["paths"].items():
        names = [parameter["name"] for parameter in methods["get"]["parameters"]]
        assert [name for name in (path.removeprefix("/api/v1"), *names) if f"`{name}`" not in manual] == []


def test_every_parameter_and_field_is_explained(document):
    """A field's meaning goes into looptally/web/fields.toml."""
    operations = [methods["get"] for methods in document["paths"].values()]
    explained = {(each["operationId"], one["name"]): one for each in operations for one in each["parameters"]}
    for name, schema in document["components"]["schemas"].items():
        explained |= {(name, field): shape for field, shape in schema["properties"].items()}
    assert [name for name, shape in explained.items() if not shape.get("description")] == []
