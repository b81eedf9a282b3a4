"""The words of the line, and how it is made to fit."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from looptally.display.figures import ESTIMATE, compact, dollars
from looptally.statusline.client_input import Cache, ClientInput, Limit

NOTHING_KNOWN = "looptally"
_SEPARATOR = " · "
_YELLOW, _RED, _PLAIN = "\x1b[33m", "\x1b[31m", "\x1b[0m"
_LIMIT_NAMES = {"five_hour": "5h", "seven_day": "week", "spend_limit": "spend"}
_YELLOW_PERCENT, _RED_PERCENT = 80, 95
_DAY_SECONDS = 24 * 3600


class Part(NamedTuple):
    """For want of room, the highest `drop_order` is shortened first, and then left out first."""

    text: str
    short: str
    drop_order: int
    colour: str = ""


class ShownCosts(NamedTuple):
    turn: float | None = None
    today: float | None = None
    today_prefix: str = ""
    cold_start: float | None = None
    turn_warning: float = 0  # 0 means never


def parts_of(seen: ClientInput, costs: ShownCosts, now: datetime, trouble: str | None) -> Iterator[Part]:
    if costs.turn is not None:
        turn = f"turn {dollars(round(costs.turn, 6))}"
        warning = Part(f"{turn}, over ${costs.turn_warning:g}", f"{turn}!", 0, _YELLOW)
        yield warning if 0 < costs.turn_warning < round(costs.turn, 6) else _unshortened(turn, 0)
    elif seen.session_usd:
        yield _unshortened(f"session {dollars(seen.session_usd)}", 0)
    if costs.today is not None:
        yield _unshortened(f"today {costs.today_prefix}{dollars(round(costs.today, 6))}", 2)
    if seen.context_tokens or seen.context_percent:
        size = compact(round(seen.context_tokens)) if seen.context_tokens else ""
        share = "" if seen.context_percent is None else f"{seen.context_percent:.0f}%"
        yield Part(
            f"context {size} ({share})" if size and share else f"context {size or share}", f"ctx {size or share}", 4
        )
    if seen.cache:
        yield _cache(seen.cache, costs.cold_start, now)
    for limit in seen.limits:
        yield _limit(limit, now)
    if trouble:
        yield Part(f"{trouble}: run looptally doctor", trouble, 5, _YELLOW)


def fitted(parts: list[Part], width: int, *, in_colour: bool) -> str:
    def is_too_long() -> bool:
        return len(_SEPARATOR.join(part.text for part in parts)) > width

    for least in sorted(parts, key=lambda part: -part.drop_order):
        if is_too_long():
            parts = [part._replace(text=part.short) if part is least else part for part in parts]
    while is_too_long() and len(parts) > 1:
        least = max(reversed(parts), key=lambda part: part.drop_order)
        parts = [part for part in parts if part is not least]
    texts = (part.colour + part.text + _PLAIN if part.colour and in_colour else part.text for part in parts)
    return _SEPARATOR.join(texts) or NOTHING_KNOWN


def _unshortened(text: str, drop_order: int) -> Part:
    return Part(text, text, drop_order)


def _cache(cache: Cache, cold_start: float | None, now: datetime) -> Part:
    """The part gives a time of day and no countdown, since the line is not drawn again while the user is away."""
    price = None if cold_start is None else ESTIMATE + dollars(round(cold_start, 6))
    if cache.expires is None:
        return Part(
            f"cache cold, {price} to restart" if price else "cache cold", f"cold {price or 'cache'}", 1, _YELLOW
        )
    until = _moment(cache.expires, now)
    return Part(f"cache warm to {until}" + (f", then {price}" if price else ""), f"warm to {until}", 3)


def _limit(limit: Limit, now: datetime) -> Part:
    # Rounded down, so that only a limit that is reached reads 100%.
    used = f"{_LIMIT_NAMES[limit.name]} {int(limit.percent)}%"
    colour = _RED if limit.percent >= _RED_PERCENT else _YELLOW if limit.percent >= _YELLOW_PERCENT else ""
    drop_order = 1 if colour else 3 if limit.name == "five_hour" else 6
    return Part(f"{used} to {_moment(limit.resets, now)}" if limit.resets else used, used, drop_order, colour)


def _moment(seconds: float, now: datetime) -> str:
    moment = datetime.fromtimestamp(seconds, now.tzinfo)
    ahead = seconds - now.timestamp()
    if ahead < _DAY_SECONDS:
        return f"{moment:%H:%M}"
    return f"{moment:%a}" if ahead < 7 * _DAY_SECONDS else f"{moment.day} {moment:%b}"
