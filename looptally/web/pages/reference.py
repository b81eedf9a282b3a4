"""`/docs`: the API reference, read from the OpenAPI document."""

import shlex
from typing import Any

from markupsafe import Markup
from starlette.responses import Response

from looptally.web.pages.request import PageRequest, address

Schema = dict[str, Any]
_LIMITS = {"default": "default", "minimum": "at least", "maximum": "at most"}
# A route's example has those of these parameters that the route takes.
_EXAMPLE = {"since": "7d", "group_by": "week", "limit": "10"}


def page(request: PageRequest) -> Response:
    request.accept()
    document = request.http.app.openapi()
    operations = [
        {"path": path, "example": _example(request, path, methods["get"]["parameters"]), **methods["get"]}
        for path, methods in document["paths"].items()
    ]
    return request.render(
        "reference.html",
        info=document["info"],
        operations=operations,
        schemas=document["components"]["schemas"],
        errors={code: each for route in operations for code, each in route["responses"].items() if code != "200"},
        type_of=_type_of,
        limits_of=_limits_of,
    )


def _example(request: PageRequest, path: str, parameters: list[Schema]) -> str:
    query = {each["name"]: "SESSION_ID" if each["required"] else _EXAMPLE.get(each["name"]) for each in parameters}
    url = address(request.origin + path.replace("{id}", "LOOP_ID"), query | {"id": None})
    token = [] if request.state.receiver.access.is_open else ["-H", "Authorization: Bearer READ_TOKEN"]
    return shlex.join(["curl", *token, url])


def _type_of(schema: Schema) -> str:
    if "$ref" in schema:
        return Markup('<a href="#{0}">{0}</a>').format(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return Markup(" | ").join(map(_type_of, schema["anyOf"]))
    if "enum" in schema or "const" in schema:
        return " | ".join(f'"{value}"' for value in schema.get("enum") or [schema["const"]])
    if isinstance(inner := schema.get("items") or schema.get("additionalProperties"), dict):
        return Markup("{} of {}").format("list" if "items" in schema else "map", _type_of(inner))
    return str(schema.get("format") or schema.get("type", "any"))


def _limits_of(schema: Schema) -> str:
    limits = {words: value for key, words in _LIMITS.items() if (value := schema.get(key))}
    return ", ".join(f"{words} {value}".removesuffix(".0") for words, value in limits.items())
