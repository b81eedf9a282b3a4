"""Parses the parameters of a request into a query. The API, the pages and the MCP tools all come this way."""

from collections.abc import Mapping, Sequence
from types import NoneType
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from storage.reports.parameters import Parameter, ParameterError, Query, is_list, is_required
from storage.reports.report import Q

# By the type of error. pydantic's own messages may quote the value.
_PROBLEMS = {
    "extra_forbidden": "is not a parameter here",
    "missing": "must be given",
    "literal_error": "must be {expected}",
    "bool_parsing": "must be true or false",
    "int_parsing": "must be a whole number",
    "greater_than_equal": "must be at least {ge:,}",
    "less_than_equal": "must be at most {le:,}",
}
_models: dict[type[Query], type[BaseModel]] = {}


def model_of(kind: type[Query]) -> type[BaseModel]:
    """Unknown parameters are refused, since a misspelt filter would give a wrong answer in silence."""
    if kind not in _models:
        fields: dict[str, Any] = {name: _field(each) for name, each in kind.parameters().items()}
        _models[kind] = create_model(kind.__name__, __config__=ConfigDict(extra="forbid"), **fields)
    return _models[kind]


def _field(parameter: Parameter) -> tuple[Any, Any]:
    # None only stands for a parameter that is not given, so no schema should offer it.
    choices = get_args(parameter.type)
    type = choices[0] if NoneType in choices else parameter.type
    default: Any = [] if is_list(parameter) else parameter.default
    if is_required(parameter):
        default = ...
    about = parameter.metadata
    return type, Field(default, description=about["help"], ge=about.get("ge"), le=about.get("le"))


def parse_query(kind: type[Q], values: Mapping[str, object]) -> Q:
    """Raises ParameterError."""
    try:
        return kind(**model_of(kind).model_validate(values).model_dump())
    except ValidationError as error:
        first = error.errors()[0]
    problem = _PROBLEMS.get(first["type"], "has the wrong type").format_map(first.get("ctx", {}))
    raise ParameterError(str(first["loc"][0])[:64], problem)


def parse_address(kind: type[Q], given: Mapping[str, Sequence[str]], /, **fixed: object) -> Q:
    """Make a query from the parameters of an address, which `fixed` overrides. Raises ParameterError."""
    values: dict[str, object] = dict(given)
    for name, parameter in kind.parameters().items():
        if name in given and not is_list(parameter):
            # Taking the last of several would drop the others in silence.
            if len(given[name]) > 1:
                raise ParameterError(name, f"is given {len(given[name]):,} times, but takes one value")
            values[name] = given[name][0]
    return parse_query(kind, values | fixed)
