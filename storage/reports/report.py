"""A report is one question to the store: a route, and a function from a query to a typed answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Generic, NamedTuple, TypeVar, cast, get_type_hints

from storage.engines.protocol import Row, Transaction
from storage.ledger.links import text_link
from storage.reports.parameters import Query


class _DateTimeFormat:
    """Gives a text its format in the OpenAPI document. The hook works without importing pydantic."""

    def __get_pydantic_json_schema__(self, schema: object, handler: Callable[[object], dict[str, Any]]) -> object:
        return handler(schema) | {"format": "date-time"}


Timestamp = Annotated[str, _DateTimeFormat()]


class ReadContext(NamedTuple):
    """One snapshot of the realms that a reader asked for and may see."""

    tx: Transaction
    realms: Sequence[str]
    pending: int  # records that are stored but not counted yet
    engine: str
    size: Callable[[], int | None] | None  # of the whole store, and so None for a reader of only some realms

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        """Run a SELECT that is written for EACH_REALM. Each row gets its realm in front."""
        return self.tx.rows_of_each(self.realms, sql, parameters)

    def within(self, *realms: str) -> "ReadContext":
        return self._replace(realms=realms)


Q = TypeVar("Q", bound=Query)
A = TypeVar("A")


def _named_sessions(tx: Transaction, realms: Sequence[str], query: Query) -> tuple[int, ...] | None:
    named = getattr(query, "session", [])
    return tuple(map(text_link, [named] if isinstance(named, str) else named or [])) or None


@dataclass(frozen=True)
class Report(Generic[Q, A]):
    """One question to a store or a server. `run` has its help as a docstring, and its types as annotations."""

    route: str  # below /api/v1/
    run: Callable[[ReadContext, Q], A]
    # The hashes of the sessions whose new records can change the answer, or None for all sessions.
    scopes: Callable[[Transaction, Sequence[str], Q], tuple[int, ...] | None] = _named_sessions

    @cached_property
    def query(self) -> type[Q]:
        return cast(type[Q], get_type_hints(self.run)["query"])

    @cached_property
    def answer(self) -> type[A]:
        return cast(type[A], get_type_hints(self.run)["return"])

    @property
    def help(self) -> str:
        return self.run.__doc__ or ""

    @property
    def name(self) -> str:
        """The id of the report's operation in the API, and the name of its MCP tool."""
        return self.route.replace("s/{id}", "").replace("/", "_")
