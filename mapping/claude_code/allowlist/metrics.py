"""Native counters, by their name without `claude_code.`."""

from mapping.claude_code import vocabulary
from mapping.claude_code.allowlist import common
from mapping.claude_code.plan_limits import METRIC, WINDOW_SECONDS
from mapping.filter.checks import one_of
from mapping.filter.rules import Field, Rule
from mapping.model import keys

_MODEL = Field("model", "model", vocabulary.model)
_SPEND = (
    _MODEL,
    Field("query_source", "query_source", vocabulary.query_source),
    Field("speed", "speed", vocabulary.speed),
    Field("effort", "effort", vocabulary.effort),
)


def _counter(name: str, *fields: Field) -> Rule:
    return Rule(f"claude_code.{name}", *common.SESSION, *fields)


def _type(words: str) -> Field:
    return Field("type", "type", one_of(words))


_RULES = (
    _counter("session.count", Field("start_type", "start_type", one_of("fresh resume continue agents_view"))),
    _counter("token.usage", _type("input output cacheRead cacheCreation"), *_SPEND),
    _counter("cost.usage", *_SPEND),
    _counter("lines_of_code.count", _type("added removed"), _MODEL),
    _counter("commit.count"),
    _counter("pull_request.count"),
    _counter("active_time.total", _type("user cli")),
    _counter(
        "code_edit_tool.decision",
        Field("tool_name", "tool_name", vocabulary.tool_name),
        Field("decision", "decision", vocabulary.decision),
        Field("source", "source", vocabulary.decision_source),
        Field("language", "language", vocabulary.language),
    ),
    # A plan's limit belongs to the account, so this counter has no session.
    Rule(METRIC, Field("window", "window", one_of(" ".join(WINDOW_SECONDS)))),
)
METRICS = {rule.type.removeprefix("claude_code."): rule for rule in _RULES}
# These keys tell one process's series from another's, and are no dimension of a report.
SERIES_OWNER_KEYS = (keys.SESSION, keys.INSTANCE, keys.NAMESPACE)
