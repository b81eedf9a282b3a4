"""Lets commands share a set of options: a parameter that is a named tuple stands for its fields."""

import inspect
from collections.abc import Callable
from typing import Any


def spread(command: Callable[..., None]) -> Callable[..., None]:
    """Return the command as Typer has to see it, with one parameter for each field."""
    own = inspect.signature(command).parameters
    bundles = {name: each.annotation for name, each in own.items() if hasattr(each.annotation, "_fields")}
    flat = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name, each in own.items()
        for parameter in (inspect.signature(bundles[name]).parameters.values() if name in bundles else [each])
    ]

    def call(**given: Any) -> None:
        gathered = {name: bundle(*map(given.pop, bundle._fields)) for name, bundle in bundles.items()}
        command(**given, **gathered)

    call.__doc__ = command.__doc__
    call.__dict__["__signature__"] = inspect.Signature(flat)
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call
