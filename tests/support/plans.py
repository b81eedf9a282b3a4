"""Turns and a plan's limits at chosen moments, given in Unix seconds."""

from itertools import count

from tests.support import otlp

HOUR = 3600
_numbers = count(1)


def ms(moment):
    return round(moment * 1000) - otlp.START // 10**6


def turn(moment, *costs, session=otlp.SESSION, **values):
    """Return the events of a prompt with a request for each cost, a second apart. A status code stands for an error."""
    # Each turn is a process of its own, whose events are numbered from 0.
    number = next(_numbers)
    shared = {"session": session, "prompt.id": f"00000000-0000-4000-8000-{number:012}"}
    events = [otlp.event("user_prompt", 0, ms(moment), **shared)]
    for second, cost in enumerate(costs, 1):
        name, own = (
            ("api_error", {"status_code": cost})
            if cost in (429, 500)
            else ("api_request", otlp.USAGE | {"cost_usd": cost})
        )
        request = {"model": "claude-opus-5", "request_id": f"req_{next(_numbers)}", "query_source": "repl_main_thread"}
        events.append(otlp.event(name, second, ms(moment + second), **shared | request | own | values))
    return events


def reading(window, percent, opened, moment):
    return otlp.counter("statusline.limit_used", percent, (ms(opened), ms(moment)), temporality=2, window=window)


def project(name):
    return {"agent_harness.project.name": name}
