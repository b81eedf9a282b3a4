"""Small turns whose figures are known by construction."""

import time

from tests.support import otlp
from tests.support.otlp import chat, interaction, span, tool

DAY_MS = 86_400_000
WAITING, CHEAP = "aa" * 16, "bb" * 16


def now_ms():
    """On the clock of `otlp.at`."""
    return (time.time_ns() - otlp.START) // 10**6


def waiting_turn(start=0, **ids):
    """Eight seconds and $1.25, of which 7.6 s wait for permission to run a Bash call that then fails."""
    ids = {"trace": WAITING} | ids

    def ms(*offsets):
        return tuple(start + offset for offset in offsets)

    return [
        interaction(ms=ms(0, 8000), **ids),
        chat(2, ms(0, 200), cost_usd=1.25, request_id=f"req_{ids['trace']}", **ids),
        tool(3, ms(200, 7900), tool_use_id=f"toolu_{ids['trace']}", **ids),
        span("tool.blocked_on_user", 4, 3, ms(200, 7800), decision="accept", source="user_temporary", **ids),
        span("tool.execution", 5, 3, ms(7800, 7900), success=False, error_class="ShellError", **ids),
    ]


def plain_turn(start, cost=0.5, model="claude-haiku-4-5", **ids):
    """Two seconds, all in one request."""
    ids = {"trace": CHEAP} | ids
    whole = (start, start + 2000)
    request = chat(2, whole, model=model, cost_usd=cost, request_id=f"req_{ids['trace']}", **ids)
    return [interaction(ms=whole, **ids), request]


def send(server, spans, project=None):
    resource = {"agent_harness.project.name": project} if project else None
    server.send("traces", otlp.traces(*spans, resource=resource))
    server.totals()


def tiles(page):
    return {
        tile.locator("dt").inner_text(): tile.locator(".figure").inner_text() for tile in page.locator(".tile").all()
    }


def cells(page, table):
    rows = page.locator(f"{table} tbody tr").evaluate_all("rows => rows.map(r => [...r.cells].map(c => c.innerText))")
    return [[cell.strip() for cell in row] for row in rows]


def turn_that_waits(number, **seconds):
    spans, ids, start = [], {"trace": f"{number:032x}", "session": "waiting"}, 0
    for at, (name, wait) in enumerate(seconds.items(), 1):
        end = start + wait * 1000
        spans += [
            tool(10 * at, (start, end + 10), tool_name=name, **ids),
            span("tool.blocked_on_user", 10 * at + 1, 10 * at, (start, end), source="user_temporary", **ids),
            span("tool.execution", 10 * at + 2, 10 * at, (end, end + 10), success=True, **ids),
        ]
        start = end + 10
    return [interaction(ms=(0, start), **ids), *spans]
