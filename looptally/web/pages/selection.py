"""Which row of a turn an address selects.

`row` is a step's id, or what the step should show, such as a failure. `step` narrows the choice to some tools, or
to requests. `at` is the step's time, which still finds it after another source has given it another id.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Final

from looptally.display.outline import OutlineRow, unix_ms
from looptally.web.pages.request import PageRequest

PARAMETERS: Final = ("row", "step", "at")
_SHORTEST_CACHE_MS = 300_000


def _part(step: Any, name: str, key: str) -> Any:
    return (step.get(name) or {}).get(key) or 0


# How much a step shows of a kind of finding, or of a cache's setting. If no step shows a measure, the next decides.
_MEASURES: dict[str, list[Callable[[Any], float]]] = {
    "idle_rebuild": [
        lambda step: _part(step, "cache_rebuild", "pause_ms") > _SHORTEST_CACHE_MS and step["cache_rebuild"]["tokens"]
    ],
    "promptCacheTtl": [lambda step: not step["subagent_id"] and _part(step, "tokens", "cache_write")],
    "subagentPromptCacheTtl": [lambda step: step["subagent_id"] and _part(step, "tokens", "cache_write")],
    "cache_broken": [lambda step: _part(step, "cache_rebuild", "reason") not in (0, "idle")],
    "start_context": [lambda step: any(each["cause"] == "start" for each in step.get("causes", ()))],
    "long_context": [lambda step: _part(step, "tokens", "input")],
    "large_result": [lambda step: not step["subagent_id"] and _part(step, "result", "tokens")],
    "permission_wait": [lambda step: _part(step, "permission_wait", "duration_ms")],
    "retries": [lambda step: step["outcome"] == "failure", lambda step: (step.get("attempts") or 1) - 1],
}


def selected_row(request: PageRequest, rows: Sequence[OutlineRow]) -> OutlineRow | None:
    wanted, kinds = request.value("row") or "", request.given.get("step")
    steps = [
        (row, row.step)
        for row in rows
        if row.step and (not kinds or (row.tool["name"] if row.tool else "request") in kinds)
    ]
    for measure in _MEASURES.get(wanted, [lambda step: wanted in (step["id"], step["outcome"], *step["record_ids"])]):
        if showing := [pair for pair in steps if measure(pair[1])]:
            return max(showing, key=lambda pair: measure(pair[1]))[0]
    with suppress(ValueError, OverflowError):
        moment = unix_ms(request.value("at") or "")
        return min(steps, key=lambda pair: abs(unix_ms(pair[1]["time"]) - moment))[0]
    return steps[0][0] if steps and kinds and not wanted else None
