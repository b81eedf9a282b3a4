"""One run of the status line: read the client's JSON, ask the receiver, and print."""

import os
import sys
from contextlib import suppress
from datetime import datetime, time

from looptally import config
from looptally.display.figures import AT_LEAST, mark_of
from looptally.statusline import client_input, line, memory, receiver
from looptally.statusline.client_input import ClientInput, at
from looptally.statusline.memory import Memory, digest
from mapping.model.errors import UserError

_CLIENTS_MARGIN = 4
_TIMEOUT_SECONDS = 0.025
_TURN_WARNING_USD = 5.0


def run() -> None:
    """Never fail, since the client would blank the line, and a traceback might quote the input."""
    text = line.NOTHING_KNOWN
    with suppress(Exception):
        has_input = sys.stdin is not None and not sys.stdin.isatty()
        text = draw(sys.stdin.buffer.read(client_input.MAX_BYTES) if has_input else b"")
    # Written unbuffered, so that a closed pipe is not reported at exit.
    with suppress(OSError):
        os.write(1, f"{text}\n".encode())


def draw(data: bytes, timeout: float = _TIMEOUT_SECONDS) -> str:
    now = _now()
    midnight = datetime.combine(now.date(), time(), now.tzinfo)
    seen = client_input.parse(data, now.timestamp())
    before = memory.load(seen.session) if seen.session else Memory()
    known = before.after(seen, now.timestamp(), midnight.timestamp())
    try:
        replies = receiver.consult(seen, midnight.astimezone().isoformat(), known.terminal.unsent_since, timeout)
        chosen = config.setting(config.TURN_WARNING)
    except UserError:
        replies, chosen = receiver.Replies(trouble="bad settings"), None
    trouble, turn_warning = replies.trouble, _decimal(chosen.removeprefix("$")) if chosen else _TURN_WARNING_USD
    if turn_warning is None:
        trouble, turn_warning = f"{config.TURN_WARNING} is no number", _TURN_WARNING_USD
    if replies.took_limits:
        known = known.with_limits_sent()
    known = _with_answer(known, seen, replies.answer)
    if seen.session and known != before:
        memory.save(seen.session, known)
    parts = list(line.parts_of(seen, known, _today(known, replies.answer), turn_warning, now))
    if trouble:
        parts.append(line.warning(trouble))
    columns = os.environ.get("COLUMNS", "")
    width = int(columns) - _CLIENTS_MARGIN if columns.isdecimal() else sys.maxsize
    return line.fitted(parts, width, in_colour=not os.environ.get("NO_COLOR"))


def _now() -> datetime:
    """Without a `tz` setting the result is naive local time, which follows daylight saving."""
    with suppress(UserError, KeyError, ValueError, OSError):
        if name := config.setting("tz"):
            from zoneinfo import ZoneInfo

            return datetime.now(ZoneInfo(name))
    return datetime.now()


def _with_answer(known: Memory, seen: ClientInput, answer: object) -> Memory:
    lifetime = (seen.cache and seen.cache.lifetime) or "5m"
    if (cache := digest(seen.model, seen.is_fast, lifetime)) != known.cache:
        known = known._replace(cache=cache, cache_write_usd=None)
    if at(answer, "totals") is None:
        return known
    return known._replace(
        others_today_usd=max(_usd(answer, "totals") - _usd(answer, "session_totals"), 0),
        cache_write_usd=_decimal(at(answer, "cache_write_usd", lifetime)) or known.cache_write_usd,
    )


def _today(known: Memory, answer: object) -> str | None:
    if known.others_today_usd is None:
        return None
    own = known.own_today_usd or 0
    if at(answer, "totals") is None:
        return AT_LEAST + line.amount(known.others_today_usd + own)
    stored = _usd(answer, "session_totals")
    # The client's figure is ahead of the store's, but the client does not know the operator's own prices.
    own = stored if at(answer, "session_totals", "cost", "basis") == "estimated" else max(own, stored)
    gaps, is_estimate = at(answer, "totals", "gaps"), at(answer, "totals", "cost", "basis") in ("estimated", "mixed")
    mark = mark_of(at(answer, "totals", "bound"), gaps if isinstance(gaps, dict) else {}, is_estimate=is_estimate)
    return mark + line.amount(known.others_today_usd + own)


def _usd(answer: object, totals: str) -> float:
    return _decimal(at(answer, totals, "cost", "usd")) or 0


def _decimal(text: object) -> float | None:
    return client_input.number(client_input.decoded(text.encode()), 10**12) if isinstance(text, str) else None
