"""A step: what the split needs to know of one request. It is stored, so that a thread can be redone without records."""

import msgspec

from mapping.model.fields import Fields
from storage.ledger.calls import Call
from storage.ledger.tool_calls import ToolCall

_HIGHEST_PRICE = 2**62  # it has to fit a stored integer, whatever a sender claims


class Result(msgspec.Struct, array_like=True, gc=False):
    id: int  # of its tool call
    tool: str
    size: int | None


class Prices(msgspec.Struct, array_like=True, gc=False):
    """Picodollars a token, scaled so that they give the request's cost."""

    cache_read: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0
    output: int = 0


class Step(msgspec.Struct, array_like=True, gc=False):
    """With no size, it only says that the conversation was compacted here."""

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
    prices: Prices = msgspec.field(default_factory=Prices)
    model: str | None = None
    version: str | None = None
    speed: str | None = None
    effort: str | None = None
    cache_miss: str | None = None
    after_compaction: bool = False
    prompt_size: int = 0  # of what a person or the client added before it
    results: list[Result] = []  # of the tools that it asked for

    @property
    def cached(self) -> int:
        return min(self.size, self.read + self.written_5m + self.written_1h)


def written_for_an_hour(usage: Fields, *, if_unsaid: bool = False) -> int:
    written = usage.cache_write or 0
    if usage.cache_write_1h is not None:
        return min(written, usage.cache_write_1h)
    return written if usage.cache_ttl == "1h" or if_unsaid else 0


def step_of(call: Call, prompt_size: int, asked_for: list[ToolCall]) -> Step:
    usage, rates, interval = call.fields, call.rates, call.interval
    read, output, cost = usage.cache_read or 0, usage.output or 0, (call.cost or 0) - call.fee
    written_1h = written_for_an_hour(usage, if_unsaid=rates.writes_for_an_hour)
    written_5m = (usage.cache_write or 0) - written_1h
    weight = (
        (usage.uncached_input or 0) * rates.input
        + read * rates.cache_read
        + written_5m * rates.cache_write_5m
        + written_1h * rates.cache_write_1h
        + output * rates.output
    )
    scale = cost * 1000 / weight if weight else 0
    return Step(
        time=call.time,
        id=call.id,
        sent=interval.start if interval else call.time,
        size=usage.largest_pass or usage.input or 0,
        input=usage.input or 0,
        read=read,
        first_read=read if usage.first_pass_read is None else usage.first_pass_read,
        written_5m=written_5m,
        written_1h=written_1h,
        output=output,
        output_is_partial=usage.output is None or (call.outcome == "success" and call.is_partial),
        cost=cost,
        prices=Prices(
            *(
                min(round(rate * scale), _HIGHEST_PRICE)
                for rate in (rates.cache_read, rates.cache_write_5m, rates.cache_write_1h, rates.output)
            )
        ),
        model=call.model,
        version=call.observations[0].record.version,
        speed=usage.speed,
        effort=usage.effort,
        cache_miss=usage.cache_miss,
        after_compaction=usage.after_compaction,
        prompt_size=usage.prompt_length or prompt_size,
        results=[Result(tool.observations[0].digest, tool.name, tool.fields.result_size) for tool in asked_for],
    )
