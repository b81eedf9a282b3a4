"""Writes a conversation's transcript with the token counts that a prompt cache would give.

Its model costs, for a million tokens: $1 uncached, $0.10 read, $1.25 or $2 written, and $5 of output.
"""

from decimal import Decimal
from itertools import count

from tests.support import otlp
from tests.support.transcripts import MODEL, TranscriptFile, response, result, subagent_file, tool_use, user

MINUTE = 60_000
HOUR = 60 * MINUTE
DAY = 24 * HOUR
_numbers = count(1)


def dollars(tokens, price):
    return Decimal(tokens) * Decimal(price) / 10**6


def paid_in_all(answer):
    return sum(Decimal(cause["usd"]) for cause in answer["causes"])


def paid(answer):
    """Return the amounts by cause and part, such as `tool_results Read`."""
    return {
        f"{cause['cause']} {part.get('key', '')}".strip(): Decimal(part["usd"])
        for cause in answer["causes"]
        for part in cause["parts"] or [cause]
    }


class Conversation:
    """Each request takes a second, and so does each tool."""

    def __init__(self, claude, session=otlp.SESSION, *, start=10_000, ms=0, ttl="5m", agent=None, **common):
        self.file = subagent_file(claude, agent, **common) if agent else TranscriptFile(claude, session, **common)
        self.size, self.cached, self.ms, self.ttl, self.model = start, 0, ms, ttl, MODEL
        self._last_sent = ms
        self.on_each_line = {}

    def line(self, line, takes=0):
        self.ms += takes
        self.file.at(self.ms).add(line | self.on_each_line)
        return self

    def pause(self, ms):
        self.ms += ms
        return self

    def prompt(self, tokens=0):
        self.size += tokens
        return self.line(user())

    def answer(self, output=100, *blocks, usage=None, **fields):
        if self.ms - self._last_sent > (HOUR if self.ttl == "1h" else 5 * MINUTE):
            self.cached = 0
        written = self.size - self.cached
        counts = {
            "input_tokens": 0,
            "cache_read_input_tokens": self.cached,
            "cache_creation_input_tokens": written,
            "cache_creation": {f"ephemeral_{self.ttl}_input_tokens": written},
            "output_tokens": output,
        }
        stop = "tool_use" if blocks else "end_turn"
        self._last_sent, self.cached, self.size = self.ms, self.size, self.size + output
        line = response(next(_numbers), *blocks, model=self.model, stop=stop, usage=counts | (usage or {}))
        line["message"] |= fields
        return self.line(line, takes=1000)

    def tool(self, name="Read", tokens=1000, *, takes=1000, **outcome):
        number = next(_numbers)
        self.answer(100, tool_use(number, name))
        self.size += tokens
        return self.line(result(number, "x" * min(tokens, 100), **outcome), takes)

    def turn(self, tokens=0, output=100):
        return self.prompt(tokens).answer(output)

    def switch(self, model):
        self.model, self.cached = model, 0
        return self

    def compact(self, size):
        self.size, self.cached = size, 0
        return self.line({"type": "system", "subtype": "compact_boundary", "compactMetadata": {"trigger": "manual"}})
