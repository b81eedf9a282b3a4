"""Says which parameter of a question is wrong, and how, without repeating its value."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import ValidationError

from storage.queries.parameters import ParameterError, Query

Q = TypeVar("Q", bound=Query)


def parameter_error(errors: Sequence[Mapping[str, Any]]) -> ParameterError:
    error = errors[0]
    names = [part for part in error["loc"] if isinstance(part, str)]
    problem = {"extra_forbidden": "is not a parameter here", "string_pattern_mismatch": "must be printable text"}.get(
        error["type"], error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    )
    return ParameterError(names[-1][:64] if names else "query", problem)


def make_query(kind: type[Q], values: Mapping[str, Any]) -> Q:
    """Raises ParameterError."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise parameter_error(error.errors()) from None
