"""Writes a transcript of one turn whose waits and runs are known by construction."""

from itertools import count
from typing import NamedTuple

from tests.support import otlp
from tests.support.transcripts import TranscriptFile, response, result, tool_use, user

HOUR = 3_600_000
_REQUEST_MS = 1000
_REFUSAL = "The user doesn't want to proceed with this tool use."


class Use(NamedTuple):
    """Milliseconds."""

    name: str
    wait: int
    run: int
    is_denied: bool = False


def write_turn(claude_folder, responses, *, has_duration=True, session=otlp.SESSION, **common):
    """Each response is a list of uses, which wait and run one after another. A last response ends the turn."""
    file, numbers, now = TranscriptFile(claude_folder, session, **common).add(user()), count(), 0
    for request, uses in enumerate(responses):
        numbered = [(f"{next(numbers)}", use) for use in uses]
        asked = [tool_use(number, use.name) for number, use in numbered]
        file.at(now := now + _REQUEST_MS).add(response(f"{session}{request}", *asked, stop="tool_use"))
        for number, use in numbered:
            # Results that came in one millisecond would have no order.
            file.at(now := now + max(use.wait + use.run, 1))
            file.add(result(number, _REFUSAL, is_error=True) if use.is_denied else result(number))
    file.at(now := now + _REQUEST_MS).add(response(f"{session}last"))
    if has_duration:
        active_ms = now - sum(use.wait for uses in responses for use in uses)
        file.at(now).add({"type": "system", "subtype": "turn_duration", "durationMs": active_ms})
    return file
