"""The JSON that Claude Code gives a status line. Any field may be absent or of another type, and is then unknown."""

import json
import re
from typing import NamedTuple

from mapping.claude_code.plan_limits import WINDOW_SECONDS

MAX_BYTES = 2**20
_LIMITS = (*WINDOW_SECONDS, "spend_limit")
_MOST_PERCENT, _MOST_USD, _MOST_TOKENS, _LAST_SECOND = 1000, 10**7, 10**12, 2**33
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_NAME = re.compile("[!-~]{1,300}")


class Limit(NamedTuple):
    name: str
    percent: float
    resets: float | None  # Unix seconds, like every moment here


class Cache(NamedTuple):
    expires: float | None  # None once it is cold
    lifetime: str | None
    tokens_if_cold: float | None


class ClientInput(NamedTuple):
    session: str | None
    prompt: str | None
    model: str | None
    is_fast: bool
    session_usd: float | None
    started: float | None
    context_tokens: float | None
    context_percent: float | None
    cache: Cache | None
    limits: list[Limit]


def parse(data: bytes, now: float) -> ClientInput:
    document = decoded(data)
    context = at(document, "context_window")
    # Older clients give the session's sum as `total_input_tokens`.
    counts = [number(at(context, "current_usage", kind), _MOST_TOKENS) for kind in _INPUT_COUNTS]
    limits = (_limit(name, at(document, "rate_limits", name)) for name in _LIMITS)
    elapsed_ms = number(at(document, "cost", "total_duration_ms"), now * 1000)
    return ClientInput(
        session=_name(at(document, "session_id")),
        prompt=_name(at(document, "prompt_id")),
        model=_name(at(document, "model", "id")),
        is_fast=at(document, "fast_mode") is True,
        session_usd=number(at(document, "cost", "total_cost_usd"), _MOST_USD),
        started=None if elapsed_ms is None else now - elapsed_ms / 1000,
        context_tokens=sum(filter(None, counts)) or None,
        context_percent=number(at(context, "used_percentage"), _MOST_PERCENT),
        cache=_cache(at(document, "prompt_cache"), now),
        limits=[limit for limit in limits if limit and (limit.resets is None or limit.resets > now)],
    )


def decoded(data: bytes) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def at(node: object, *path: str) -> object:
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def number(value: object, most: float) -> float | None:
    return float(value) if (type(value) is int or type(value) is float) and 0 <= value <= most else None


def _name(value: object) -> str | None:
    return value if isinstance(value, str) and _NAME.fullmatch(value) else None


def _limit(name: str, node: object) -> Limit | None:
    percent = number(at(node, "used_percentage"), _MOST_PERCENT)
    return None if percent is None else Limit(name, percent, number(at(node, "resets_at"), _LAST_SECOND))


def _cache(node: object, now: float) -> Cache | None:
    is_warm, expires = at(node, "warm"), number(at(node, "expires_at"), _LAST_SECOND)
    if at(node, "caching_observed") is False or (expires is None and is_warm is not False):
        return None
    return Cache(
        expires if is_warm is not False and expires and expires > now else None,
        _name(at(node, "ttl")),
        number(at(node, "recache_tokens_if_cold"), _MOST_TOKENS),
    )
