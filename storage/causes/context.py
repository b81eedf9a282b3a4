"""Splits the cost of each request by cause.

A request pays to read its thread's old context, to write what is new, and for its output. The growth between two
requests is what entered the conversation in between, so the tokens of a context can be traced to their origins.
"""

from collections.abc import Mapping
from typing import Final, Literal, NamedTuple

import msgspec

from mapping.claude_code.vocabulary import MCP_OTHER, model_identity
from mapping.model import keys
from mapping.model.durations import HOUR, MINUTE
from storage.ledger.calls import ByKind, Call, weighted
from storage.ledger.counts import Amount, Counts, Key
from storage.ledger.tool_calls import ToolCall

_HIGHEST_PRICE = 2**62  # a price has to fit a stored integer, whatever a sender claims
# The result of these tools is one line. The skill's text, or the tools' definitions, enter the context after it.
_LOADING_TOOLS = ("Skill", "ToolSearch")
# The tools that stand for many, with the dimension that tells those apart where its names are kept.
NAMED_BY: Final = {MCP_OTHER: "mcp", "Skill": "skill"}


class ToolResult(msgspec.Struct, array_like=True, gc=False):
    id: int  # of its tool call
    tool: str
    size: int | None
    part: str  # of the cause `tool_results`
    loads_more: bool


def part_of(tool: str, name: str | None) -> str:
    """Return `mcp:NAME` or `skill:NAME` if the name of the server or skill is known, and otherwise the tool."""
    return f"{NAMED_BY[tool]}:{name}" if tool in NAMED_BY and name not in (None, tool) else tool


def _result_of(tool: ToolCall) -> ToolResult:
    part = part_of(tool.name, tool.fields.mcp_server or tool.fields.skill)
    loads_more = tool.name in _LOADING_TOOLS and tool.outcome == "success"
    return ToolResult(tool.observations[0].digest, tool.name, tool.fields.result_size, part, loads_more)


class ThreadStep(msgspec.Struct, array_like=True, gc=False):
    """What the split by cause needs to know of one request. A step with no size only marks a compaction."""

    time: int
    id: int = 0
    sent: int = 0
    size: int = 0  # the tokens in the context
    input: int = 0  # more than the size if a server tool made several passes
    read: int = 0
    first_read: int = 0  # what the request found in the cache; later passes also read what the first one wrote
    written_5m: int = 0
    written_1h: int = 0
    output: int = 0
    output_is_partial: bool = False
    cost: int = 0  # nano-dollars, without fees
    prices: ByKind[int] = ByKind(0, 0, 0, 0, 0)  # picodollars a token, scaled so that they give the cost
    model: str | None = None
    version: str | None = None
    surface: str | None = None
    is_via_gateway: bool = False  # the Claude apps gateway has no one-hour cache
    is_fallback: bool = False
    speed: str | None = None
    effort: str | None = None
    cache_miss: str | None = None
    after_compaction: bool = False
    prompt_size: int = 0  # what a person or the client added before the request
    results: list[ToolResult] = []  # of the tool calls that the response asked for

    @property
    def cached(self) -> int:
        return min(self.size, self.read + self.written_5m + self.written_1h)


def step_of(call: Call, prompt_size: int, asked_for: list[ToolCall], surface: str | None) -> ThreadStep:
    usage, tokens, interval = call.fields, call.tokens, call.interval
    cost, weight = (call.cost or 0) - call.fee, weighted(tokens, call.rates)
    scale = cost * 1000 / weight if weight else 0
    return ThreadStep(
        time=call.time,
        id=call.id,
        sent=interval.start if interval else call.time,
        size=usage.largest_pass or usage.input or 0,
        input=usage.input or 0,
        read=tokens.cache_read,
        first_read=tokens.cache_read if usage.first_pass_read is None else usage.first_pass_read,
        written_5m=tokens.cache_write_5m,
        written_1h=tokens.cache_write_1h,
        output=tokens.output,
        output_is_partial=usage.output is None or (call.outcome == "success" and call.is_partial),
        cost=cost,
        prices=ByKind(*[min(round(rate * scale), _HIGHEST_PRICE) for rate in call.rates]),
        model=call.model,
        version=call.version,
        surface=surface,
        is_via_gateway=any((keys.PROVIDER, "not_exposed") in each.record.unavailable for each in call.trusted),
        is_fallback=usage.retry_reason == "model_fallback",
        speed=usage.speed,
        effort=usage.effort,
        cache_miss=usage.cache_miss,
        after_compaction=usage.after_compaction,
        prompt_size=usage.prompt_length or prompt_size,
        results=list(map(_result_of, asked_for)),
    )


Role = Literal["main", "subagent"]
CAUSE_NAMES: Final = (
    *("output", "start", "prompts", "responses", "tool_results"),
    *("summary", "cache_rebuild", "side_requests", "unattributed"),
)
FIVE_MINUTES: Final = 5 * MINUTE
LARGE_RESULT_TOKENS: Final = 8000
# A rebuild is a request that had to write its cached context again. These thresholds are the client's own.
_REBUILD_TOKENS, _REBUILD_SHARE = 2000, 0.05
_API_REASONS = ("tools_changed", "system_changed", "messages_changed")
_USUAL_RESULT_SIZE = 1000  # bytes
_BYTES_A_TOKEN = 3


class CauseKey(msgspec.Struct, array_like=True, frozen=True, order=True, gc=False):
    cause: str
    part: str = ""  # such as the tool, for the cause `tool_results`


_OUTPUT, _PROMPTS, _RESPONSES, _SUMMARY = map(CauseKey, ("output", "prompts", "responses", "summary"))
# These causes are told apart by the size of a response, which some sources know only as a lower bound.
ROUGH_CAUSES: Final = ("responses", "tool_results", "prompts")
ROUGH: Final = CauseKey("rough")  # not a cause: how much of those causes' cost was split by such a lower bound


class Rebuild(NamedTuple):
    reason: str
    tokens: int
    nanodollars: int  # what writing the tokens cost above reading them
    pause: int  # since the request before was sent
    trigger: str  # what changed, whether or not the cache had expired; finer than the reason


class EnteredResult(NamedTuple):
    result: ToolResult
    tokens: int
    nanodollars: int  # for writing the result to the cache


class CostSplit(msgspec.Struct, gc=False):
    paid: dict[CauseKey, int]  # nano-dollars, which add up to the step's cost
    pause: int | None = None  # since the request before was sent; None for a thread's first
    lifetime: int = FIVE_MINUTES  # of the cache that the request found
    is_restart: bool = False  # the context began anew, at the thread's start or after a compaction
    is_in_a_turn: bool = False  # no prompt came before the request
    rebuild: Rebuild | None = None
    carrying: int = 0  # nano-dollars that the old context paid
    per_token: float = 0  # `carrying`, for one token of the old context
    kept: float = 0  # the share of the old context that is still there
    entered: list[EnteredResult] = []
    large: dict[str, int] = {}  # nano-dollars that large results paid, by tool


class Costs(Counts[CauseKey, Amount]):
    """What was paid for each cause, and by how many requests."""

    value_type, decoder = Amount, msgspec.json.Decoder(list[tuple[CauseKey, Amount]])

    def add_split(self, split: CostSplit, *, is_rough: bool) -> None:
        for key, paid in split.paid.items():
            amount = self[key]
            amount.count += 1
            amount.nanodollars += paid
        for entered in split.entered:
            self[CauseKey("tool_results", entered.result.part)].tokens += entered.tokens
        if is_rough:
            self[ROUGH].nanodollars += sum(paid for key, paid in split.paid.items() if key.cause in ROUGH_CAUSES)


class ThreadStart(NamedTuple):
    size: int = 0
    setup: int = 0  # the size without the first prompt; 0 if the thread was first seen in mid-conversation
    model: str = ""
    client: str = ""  # the version and the surface, which decide the client's own prompt

    @classmethod
    def of(cls, step: ThreadStep) -> "ThreadStart":
        setup = 0 if step.after_compaction else max(0, step.size - step.prompt_size // _BYTES_A_TOKEN)
        return cls(step.size, setup, step.model or "", f"{step.version} {step.surface}")


class ThreadState(msgspec.Struct, array_like=True):
    """The state of a thread between two requests."""

    last: ThreadStep | None = None
    tokens: dict[CauseKey, int] = {}  # of the context, by origin
    large: dict[str, int] = {}  # the tokens of large results, by tool
    lifetime: int = FIVE_MINUTES
    is_rough: bool = False  # some response's output was only a lower bound
    may_be_compacted: bool = False
    start: ThreadStart = ThreadStart()
    switch: str = "model"  # the trigger of the latest change of model
    returns_as: str | None = None  # the trigger of the next change, if the client changed the model by itself
    dropped: dict[int, tuple[int, int]] = {}  # by window: the tokens that each of `replay`'s two guesses compacted away

    def advance(self, step: ThreadStep, role: Role) -> CostSplit:
        previous = self.last
        output = min(step.cost, step.output * step.prices.output // 1000)
        split = CostSplit({_OUTPUT: output}, step.sent - previous.sent if previous else None, self.lifetime)
        if previous is None:
            self.start = ThreadStart.of(step)
        else:
            split.is_in_a_turn = not step.prompt_size or any(result.loads_more for result in previous.results)
            if _models_differ(previous, step):
                automatic = "fallback" if step.is_fallback else "model_in_turn" if split.is_in_a_turn else None
                self.switch, self.returns_as = automatic or self.returns_as or "model", automatic
        # Telemetry does not say whose conversation was compacted, nor whether the summary was used.
        lost_its_past = previous and (step.first_read < previous.cached or step.size < previous.size)
        if previous is None or step.after_compaction or (self.may_be_compacted and lost_its_past):
            self._restart(step, CauseKey("start", role), step.cost - output, split)
        else:
            self._continue(previous, step, step.cost - output, split)
        self.lifetime = HOUR if step.written_1h else FIVE_MINUTES if step.written_5m else self.lifetime
        self.last, self.may_be_compacted = step, False
        return split

    def _restart(self, step: ThreadStep, origin: CauseKey, cost: int, split: CostSplit) -> None:
        start = min(self.tokens.get(origin, step.size), step.size)
        self.tokens = {origin: start, _SUMMARY: step.size - start} if start < step.size else {origin: start}
        self.large, self.is_rough, split.is_restart = {}, False, True
        split.paid.update(apportion(cost, self.tokens))

    def _continue(self, previous: ThreadStep, step: ThreadStep, cost: int, split: CostSplit) -> None:
        if rebuild := self._rebuild(previous, step, cost, is_in_a_turn=split.is_in_a_turn):
            split.rebuild, split.paid[CauseKey("cache_rebuild", rebuild.reason)] = rebuild, rebuild.nanodollars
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

    def _rebuild(
        self, previous: ThreadStep, step: ThreadStep, input_cost: int, *, is_in_a_turn: bool
    ) -> Rebuild | None:
        carried = min(previous.cached, step.size)
        lost = min(carried - step.first_read, step.input - step.read)
        if lost < _REBUILD_TOKENS or lost <= _REBUILD_SHARE * carried:
            return None
        read_price = step.prices.cache_read
        for_the_unread = input_cost * 1000 - step.read * read_price
        extra = (lost * for_the_unread // (step.input - step.read) - lost * read_price) // 1000
        pause = step.sent - previous.sent
        reason = _reason(previous, step, is_expired=pause > self.lifetime)
        trigger = self.switch if reason == "model" else _trigger(previous, step, is_in_a_turn=is_in_a_turn)
        return Rebuild(reason, lost, max(0, extra), pause, trigger)

    def _grow(self, previous: ThreadStep, step: ThreadStep, cost: int, split: CostSplit) -> None:
        """Attribute the growth to the previous response, and the rest by size to its tool results and the prompt."""
        growth = step.size - previous.size
        known = [result.size for result in previous.results if result.size is not None]
        usual = sum(known) // len(known) if known else _USUAL_RESULT_SIZE
        # The keys are the numbers of the tool results, and the cause of a prompt.
        sizes: dict[int | CauseKey, int] = {
            number: max(1, usual if result.size is None else result.size)
            for number, result in enumerate(previous.results)
        }
        if loading := [number for number, result in enumerate(previous.results) if result.loads_more]:
            # A transcript shows a skill's text as a prompt. Otherwise only the growth tells how much was loaded.
            loaded = max(step.prompt_size, (growth - previous.output) * _BYTES_A_TOKEN - sum(sizes.values()))
            for number in loading:
                sizes[number] += loaded // len(loading)
        elif step.prompt_size:
            sizes[_PROMPTS] = step.prompt_size
        answer = min(growth, previous.output) if sizes else growth
        added = {_RESPONSES: answer, **apportion(growth - answer, sizes)}
        self.is_rough |= previous.output_is_partial and bool(sizes)
        costs = apportion(cost, added)
        for what, tokens in added.items():
            paid = costs.get(what, 0)
            origin = what if isinstance(what, CauseKey) else self._enter(previous.results[what], tokens, paid, split)
            if tokens:
                self.tokens[origin] = self.tokens.get(origin, 0) + tokens
                split.paid[origin] = split.paid.get(origin, 0) + paid

    def _enter(self, result: ToolResult, tokens: int, paid: int, split: CostSplit) -> CauseKey:
        split.entered.append(EnteredResult(result, tokens, paid))
        if tokens >= LARGE_RESULT_TOKENS:
            self.large[result.tool] = self.large.get(result.tool, 0) + tokens
            split.large[result.tool] = split.large.get(result.tool, 0) + paid
        return CauseKey("tool_results", result.part)


def _reason(previous: ThreadStep, step: ThreadStep, *, is_expired: bool) -> str:
    if _models_differ(previous, step):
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


def _trigger(previous: ThreadStep, step: ThreadStep, *, is_in_a_turn: bool) -> str:
    reason = _reason(previous, step, is_expired=False)
    if _differ(previous.version, step.version):
        return "client_version"  # a new version brings other tools and another system prompt
    if reason == "tools_changed" and any(result.tool == "ToolSearch" for result in previous.results):
        return "tool_search"
    # In mid-turn, the client or a skill may have changed these.
    return "unknown" if is_in_a_turn and reason in ("speed", "effort") else reason


def _models_differ(previous: ThreadStep, step: ThreadStep) -> bool:
    """Sources spell one model in several ways."""
    identities = (model_identity(each.model or "") or each.model for each in (previous, step))
    return previous.model != step.model and _differ(*identities)


def _differ(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other


def apportion(amount: int, weights: Mapping[Key, int]) -> dict[Key, int]:
    """Share an integer out exactly. Rounding the running sum keeps each share within one of its true value."""
    whole, reached, given = sum(weights.values()), 0, 0
    shares = {}
    for key, weight in weights.items():
        reached += weight
        if weight and (share := amount * reached // whole - given):
            shares[key] = share
            given += share
    return shares
