"""Splits each request's cost by cause. The growth between two requests is what entered the conversation in between."""

from collections.abc import Mapping
from typing import Final, Literal, NamedTuple, TypeVar

import msgspec

from mapping.claude_code.vocabulary import model_identity
from mapping.model.durations import SECOND
from storage.ledger.causes.steps import Result, Step

Role = Literal["main", "subagent"]
CAUSES: Final = (
    *("output", "start", "prompts", "responses", "tool_results"),
    *("summary", "cache_rebuild", "side_requests", "unattributed"),
)
FIVE_MINUTES: Final = 300 * SECOND
ONE_HOUR: Final = 3600 * SECOND
LARGE_RESULT_TOKENS: Final = 8000
# The client's own definition of a rebuild.
_REBUILD_TOKENS, _REBUILD_SHARE = 2000, 0.05
_API_REASONS = ("tools_changed", "system_changed", "messages_changed")
_USUAL_RESULT_SIZE = 1000  # bytes
Key = TypeVar("Key")


class Rebuild(NamedTuple):
    reason: str
    tokens: int
    nanodollars: int  # the extra, above reading them
    pause: int  # since the request before was sent


class Entered(NamedTuple):
    result: Result
    tokens: int
    nanodollars: int  # for writing it


class Split(msgspec.Struct, gc=False):
    paid: dict[str, int]  # nano-dollars by cause and part; they add up to the step's cost
    pause: int | None = None  # since the request before was sent; None for a thread's first
    lifetime: int = FIVE_MINUTES  # of the cache that it found
    is_restart: bool = False  # the context began anew, at the thread's start or after a compaction
    rebuild: Rebuild | None = None
    carrying: int = 0  # nano-dollars that the old context paid
    per_token: float = 0  # the same for each of its tokens
    kept: float = 0  # the share of the old context that is still there
    entered: list[Entered] = []
    large: dict[str, int] = {}  # nano-dollars that large results paid, by tool


class Context(msgspec.Struct, array_like=True):
    """The state of a thread between two requests."""

    last: Step | None = None
    tokens: dict[str, int] = {}  # by origin, which is a cause and its part
    large: dict[str, int] = {}  # those of large results, by tool
    lifetime: int = FIVE_MINUTES
    is_rough: bool = False  # some response's output was only a lower bound
    may_be_compacted: bool = False

    def take(self, step: Step, role: Role) -> Split:
        previous = self.last
        output = min(step.cost, step.output * step.prices.output // 1000)
        split = Split({"output": output}, step.sent - previous.sent if previous else None, self.lifetime)
        # Telemetry does not say whose conversation was compacted, nor whether the summary was used.
        lost_its_past = previous and (step.first_read < previous.cached or step.size < previous.size)
        if previous is None or step.after_compaction or (self.may_be_compacted and lost_its_past):
            self._restart(step, f"start {role}", step.cost - output, split)
        else:
            self._go_on(previous, step, step.cost - output, split)
        self.lifetime = ONE_HOUR if step.written_1h else FIVE_MINUTES if step.written_5m else self.lifetime
        self.last, self.may_be_compacted = step, False
        return split

    def _restart(self, step: Step, origin: str, cost: int, split: Split) -> None:
        start = min(self.tokens.get(origin, step.size), step.size)
        self.tokens = {origin: start, "summary": step.size - start} if start < step.size else {origin: start}
        self.large, self.is_rough, split.is_restart = {}, False, True
        split.paid.update(apportion(cost, self.tokens))

    def _go_on(self, previous: Step, step: Step, cost: int, split: Split) -> None:
        if rebuild := self._rebuild(previous, step, cost):
            split.rebuild, split.paid[f"cache_rebuild {rebuild.reason}"] = rebuild, rebuild.nanodollars
            cost -= rebuild.nanodollars
        growth = step.size - previous.size
        if growth <= 0:
            split.carrying = cost
        elif step.cached:
            split.carrying = min(cost, previous.size * step.prices.cache_read // 1000)
        else:
            split.carrying = cost * previous.size // step.size  # with no cache, every token costs the same
        split.per_token, split.kept = split.carrying / previous.size, min(1, step.size / previous.size)
        split.paid.update(apportion(split.carrying, self.tokens))
        split.large = {tool: round(tokens * split.per_token) for tool, tokens in self.large.items()}
        if growth < 0:
            self.tokens = apportion(step.size, self.tokens)
            self.large = {tool: tokens * step.size // previous.size for tool, tokens in self.large.items()}
        elif growth:
            self._grow(previous, step, cost - split.carrying, split)

    def _rebuild(self, previous: Step, step: Step, input_cost: int) -> Rebuild | None:
        carried = min(previous.cached, step.size)
        lost = min(carried - step.first_read, step.input - step.read)
        if lost < _REBUILD_TOKENS or lost <= _REBUILD_SHARE * carried:
            return None
        read_price = step.prices.cache_read
        for_the_unread = input_cost * 1000 - step.read * read_price
        extra = (lost * for_the_unread // (step.input - step.read) - lost * read_price) // 1000
        pause = step.sent - previous.sent
        return Rebuild(_reason(previous, step, is_expired=pause > self.lifetime), lost, max(0, extra), pause)

    def _grow(self, previous: Step, step: Step, cost: int, split: Split) -> None:
        growth = step.size - previous.size
        known = [result.size for result in previous.results if result.size is not None]
        usual = sum(known) // len(known) if known else _USUAL_RESULT_SIZE
        sizes: dict[int | str, int] = {
            number: max(1, usual if result.size is None else result.size)
            for number, result in enumerate(previous.results)
        }
        if step.prompt_size:
            sizes["prompts"] = step.prompt_size
        answer = min(growth, previous.output) if sizes else growth
        added = {"responses": answer, **apportion(growth - answer, sizes)}
        self.is_rough |= previous.output_is_partial and bool(sizes)
        costs = apportion(cost, added)
        for what, tokens in added.items():
            paid = costs.get(what, 0)
            origin = what if isinstance(what, str) else self._enter(previous.results[what], tokens, paid, split)
            if tokens:
                self.tokens[origin] = self.tokens.get(origin, 0) + tokens
                split.paid[origin] = split.paid.get(origin, 0) + paid

    def _enter(self, result: Result, tokens: int, paid: int, split: Split) -> str:
        split.entered.append(Entered(result, tokens, paid))
        if tokens >= LARGE_RESULT_TOKENS:
            self.large[result.tool] = self.large.get(result.tool, 0) + tokens
            split.large[result.tool] = split.large.get(result.tool, 0) + paid
        return f"tool_results {result.tool}"


def _reason(previous: Step, step: Step, *, is_expired: bool) -> str:
    # Sources spell one model in several ways.
    if _differ(*(model_identity(each.model or "") or each.model for each in (previous, step))):
        return "model"
    if is_expired:
        return "idle"
    if step.cache_miss in _API_REASONS:
        return step.cache_miss
    if _differ(previous.version, step.version):
        return "client_version"
    if (previous.speed == "fast") != (step.speed == "fast"):
        return "speed"
    return "effort" if _differ(previous.effort, step.effort) else "unknown"


def _differ(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other


def apportion(amount: int, weights: Mapping[Key, int]) -> dict[Key, int]:
    """Share an integer out exactly. Rounding the running sum keeps each share within one of its due."""
    whole, reached, given = sum(weights.values()), 0, 0
    shares = {}
    for key, weight in weights.items():
        reached += weight
        if weight and (share := amount * reached // whole - given):
            shares[key] = share
            given += share
    return shares
