"""Sessions of one turn on two days. On the second, a newer client pays twice as much for a turn that takes as long."""

from tests.support import otlp

FIRST_DAY, SECOND_DAY, DAY_MS = "2026-05-28", "2026-05-29", 86_400_000


def turn(number, start_ms, cost, session=None, **call):
    ids, ms = {"trace": f"{number:032x}", "session": session or f"s{number}"}, (start_ms, start_ms + 2000)
    return [otlp.interaction(1, ms, **ids), otlp.chat(2, ms, request_id=f"req_{number}", cost_usd=cost, **ids, **call)]


def send_two_days(send):
    """Six sessions a day, for $6 and then $12."""
    for day, version in enumerate(("2.1.99", "2.1.358")):
        costs = enumerate((0.9, 1.0, 1.1) * 2, 10 * day + 1)
        spans = [span for number, cost in costs for span in turn(number, day * DAY_MS, cost * (day + 1))]
        send("traces", otlp.traces(*spans, resource={"service.version": version, "run": "AB"[day]}))
