"""`/docs`: the API reference, read from the OpenAPI document."""

import shlex
from typing import Any, NamedTuple

from starlette.responses import Response

from looptally.web.pages.request import SELECTION, PageRequest

Schema = dict[str, Any]
_LIMITS = {"default": "default", "minimum": "at least", "maximum": "at most"}
# The parameters of each route's example. Other routes are shown with none.
_EXAMPLES = {
    "loops": "since=today&sort=cost&limit=5",
    "usage": "since=30d&group_by=day,model&tz=Europe/Berlin",
    "activity": "since=month&group_by=week",
    "causes": "since=7d",
    "advice": "since=7d",
    "compare": "since=7d",
    "context": "session=SESSION_ID",
    "sessions": "since=yesterday&limit=20",
    "tools": "since=7d",
    "counters": "since=today&name=claude_code.cost.usage",
    "records": "since=1h&limit=10",
    "identity": "kind=span",
}


class Word(NamedTuple):
    """Part of the name of a type."""

    text: str
    is_schema: bool = False


def page(request: PageRequest) -> Response:
    request.set_aside(*SELECTION)
    request.accept()
    document = request.http.app.openapi()
    operations = [
        {"method": method.upper(), "path": path, "parameters": [], "description": ""}
        | operation
        | {"example": _example(request, path, operation["operationId"])}
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    return request.render(
        "reference.html",
        info=document["info"],
        operations=operations,
        schemas=document["components"]["schemas"],
        errors={
            code: response
            for operation in operations
            for code, response in operation["responses"].items()
            if code != "200"
        },
        type_of=_type_of,
        limits_of=_limits_of,
    )


def _example(request: PageRequest, path: str, route: str) -> str:
    address = request.origin + path.replace("{id}", "LOOP_ID") + (f"?{_EXAMPLES[route]}" if route in _EXAMPLES else "")
    token = [] if request.state.receiver.access.is_open else ["-H", "Authorization: Bearer READ_TOKEN"]
    return shlex.join(["curl", *token, address])


def _type_of(schema: Schema) -> list[Word]:
    if "$ref" in schema:
        return [Word(schema["$ref"].rpartition("/")[2], is_schema=True)]
    if "anyOf" in schema:
        return [word for choice in schema["anyOf"] for word in (Word("|"), *_type_of(choice))][1:]
    if "enum" in schema:
        return [Word(" | ".join(f'"{value}"' for value in schema["enum"]))]
    if "const" in schema:
        return [Word(f'"{schema["const"]}"')]
    if schema.get("type") == "array":
        return [Word("list of"), *_type_of(schema["items"])]
    if isinstance(values := schema.get("additionalProperties"), dict):
        return [Word("map of"), *_type_of(values)]
    return [Word(schema.get("format") or schema.get("type", "any"))]


def _limits_of(schema: Schema) -> str:
    limits = {words: value for key, words in _LIMITS.items() if (value := schema.get(key))}
    return ", ".join(
        f"{words} {value:g}" if isinstance(value, float) else f"{words} {value}" for words, value in limits.items()
    )
