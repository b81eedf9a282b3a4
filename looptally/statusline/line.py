"""The words of the line, and how it is made to fit."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from looptally.display.figures import ESTIMATE, compact, dollars
from looptally.statusline.client_input import Cache, ClientInput, Limit
from looptally.statusline.memory import Memory

NOTHING_KNOWN = "looptally"
_SEPARATOR = " · "
_YELLOW, _RED, _PLAIN = "\x1b[33m", "\x1b[31m", "\x1b[0m"
_LIMIT_NAMES = {"five_hour": "5h", "seven_day": "week", "spend_limit": "spend"}
_YELLOW_PERCENT, _RED_PERCENT = 80, 95


class Part(NamedTuple):
    """For want of room, the highest `drop_order` is shortened first, and then left out first."""

    drop_order: int
    text: str
    short: str = ""  # if there is a shorter form
    colour: str = ""


def parts_of(seen: ClientInput, known: Memory, today: str | None, turn_warning: float, now: datetime) -> Iterator[Part]:
    """A `turn_warning` of 0 marks no turn."""
    if (turn_usd := known.terminal.turn_usd) is not None:
        turn = f"turn {amount(turn_usd)}"
        is_over = 0 < turn_warning < round(turn_usd, 6)
        yield Part(0, f"{turn}, over ${turn_warning:g}", f"{turn}!", _YELLOW) if is_over else Part(0, turn)
    elif seen.session_usd:
        yield Part(0, f"session {amount(seen.session_usd)}")
    if today:
        yield Part(2, f"today {today}")
    if seen.context_tokens or seen.context_percent:
        size = compact(round(seen.context_tokens)) if seen.context_tokens else ""
        share = "" if seen.context_percent is None else f"{seen.context_percent:.0f}%"
        both = f"{size} ({share})" if size and share else size or share
        yield Part(4, f"context {both}", f"ctx {size or share}")
    if seen.cache:
        yield _cache(seen.cache, known.cache_write_usd, now)
    for limit in seen.limits:
        yield _limit(limit, now)


def amount(usd: float) -> str:
    """Round first, or the error in a sum of floats would be shown as a tiny cost."""
    return dollars(round(usd, 6))


def warning(trouble: str) -> Part:
    return Part(5, f"{trouble}: run looptally doctor", trouble, _YELLOW)


def fitted(parts: list[Part], width: int, *, in_colour: bool) -> str:
    texts = {part: part.text for part in parts}
    least_first = sorted(parts, key=lambda part: part.drop_order)[::-1]
    for part in least_first:
        if len(_SEPARATOR.join(texts.values())) > width:
            texts[part] = part.short or part.text
    for part in least_first[:-1]:
        if len(_SEPARATOR.join(texts.values())) > width:
            del texts[part]
    coloured = (part.colour + text + _PLAIN if part.colour and in_colour else text for part, text in texts.items())
    return _SEPARATOR.join(coloured) or NOTHING_KNOWN


def _cache(cache: Cache, usd_a_million: float | None, now: datetime) -> Part:
    """The part gives a time of day and no countdown, since the line is not drawn again while the user is away."""
    tokens = cache.tokens_if_cold
    price = ESTIMATE + amount(tokens * usd_a_million / 1e6) if tokens and usd_a_million else None
    if cache.expires is None:
        text = f"cache cold, {price} to restart" if price else "cache cold"
        return Part(1, text, f"cold {price or 'cache'}", _YELLOW)
    until = _moment(cache.expires, now)
    return Part(3, f"cache warm to {until}" + (f", then {price}" if price else ""), f"warm to {until}")


def _limit(limit: Limit, now: datetime) -> Part:
    # Rounded down, so that only a limit that is reached reads 100%.
    used = f"{_LIMIT_NAMES[limit.name]} {int(limit.percent)}%"
    colour = _RED if limit.percent >= _RED_PERCENT else _YELLOW if limit.percent >= _YELLOW_PERCENT else ""
    drop_order = 1 if colour else 3 if limit.name == "five_hour" else 6
    return Part(drop_order, f"{used} to {_moment(limit.resets, now)}" if limit.resets else used, used, colour)


def _moment(seconds: float, now: datetime) -> str:
    moment = datetime.fromtimestamp(seconds, now.tzinfo)
    if (days_ahead := (moment - now).days) < 1:
        return f"{moment:%H:%M}"
    return f"{moment:%a}" if days_ahead < 7 else f"{moment.day} {moment:%b}"
