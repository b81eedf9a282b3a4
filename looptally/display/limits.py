"""The words for a plan's limits, in the terminal and on the overview."""

from datetime import datetime, timedelta
from typing import Final
from zoneinfo import ZoneInfo

from looptally.display.figures import cost
from looptally.display.text import counted
from storage.reports.blocks import Block, LimitHit
from storage.reports.limits import ProjectShare, Window

_NAMES = {
    "five_hour": "Five-hour limit",
    "seven_day": "Weekly limit",
    "model": "One model's limit",
    "spend": "Spend limit",
    "credit": "Out of credit",
    "plan": "Plan's limit",
    "unknown": "Unnamed limit",
}


class LimitWords:
    NO_PERCENTAGE: Final = (
        "No percentage is known: Claude Code gives it only on a subscription, and only to `looptally statusline`."
    )
    BLOCKS_NOTE: Final = "A block opens on the hour of its first request, so it only approximates your plan's window."
    ACCOUNT_NOTE: Final = (
        "A percentage is for your whole account. The costs are of the sessions that looptally has seen."
    )
    HITS_NOTE: Final = (
        "A passing throttle is no hit. An unnamed limit may be one, since only a transcript tells them apart."
    )

    def __init__(self, zone: ZoneInfo) -> None:
        self._zone, self._now = zone, datetime.now(zone)

    def name(self, window: Window) -> str:
        return _NAMES[window["name"]]

    def facts(self, window: Window) -> dict[str, str]:
        requests = window["totals"]["requests"]
        spent = f"{cost(window['totals'])} in {counted(requests, 'request')}" if requests else "No request was seen"
        return {
            "Resets": self._reset(window),
            "Pace": self._pace(window),
            "As of": self.moment(window["reported_time"]),
            "Cost": f"{spent} since {self.moment(window['start_time'])}",
        }

    def used(self, window: Window) -> str:
        """Rounded down, so that only a limit that is reached reads 100%."""
        return f"{int(window['used_percent'])}%"

    def is_tight(self, window: Window) -> bool:
        return window["used_percent"] >= 100 or window["runs_out_time"] is not None

    def _reset(self, window: Window) -> str:
        left = datetime.fromisoformat(window["reset_time"]) - self._now
        return self.moment(window["reset_time"]) + (f", in {_length(left)}" if left > timedelta() else "")

    def _pace(self, window: Window) -> str:
        hourly, at_reset = window["percent_an_hour"], window["percent_at_reset"]
        if window["used_percent"] >= 100:
            return "The limit is reached."
        if hourly is None or at_reset is None:
            return "It is too early in the window to tell."
        rate = f"{hourly:.0f}% an hour" if window["name"] == "five_hour" else f"{hourly * 24:.0f}% a day"
        if not (runs_out := window["runs_out_time"]):
            return f"{rate}. At this pace it lasts, and ends at {at_reset:.0f}%."
        early = datetime.fromisoformat(window["reset_time"]) - datetime.fromisoformat(runs_out)
        return f"{rate}. At this pace it runs out {self.moment(runs_out)}, {_length(early)} before the reset."

    def project(self, share: ProjectShare) -> str:
        return share["project"] or "(no name kept)"

    def block(self, block: Block) -> str:
        return f"{self.moment(block['start_time'])} to {self._local(block['end_time']):%H:%M}"

    def _is_open(self, block: Block) -> bool:
        return self._local(block["start_time"]) <= self._now < self._local(block["end_time"])

    def remark(self, block: Block) -> str:
        if hit := block["limit_hit"]:
            return f"hit at {self._local(hit['time']):%H:%M}"
        throttled = [f"{block['throttled_requests']:,} throttled"] if block["throttled_requests"] else []
        return ", ".join(["open", *throttled] if self._is_open(block) else throttled)

    def kind(self, hit: LimitHit) -> str:
        return _NAMES[hit["kind"]]

    def moment(self, rfc3339: str) -> str:
        local = self._local(rfc3339)
        named = {-1: "yesterday", 0: "today", 1: "tomorrow"}.get((local.date() - self._now.date()).days)
        year = "" if local.year == self._now.year else f" {local.year}"
        return f"{named or f'{local:%a} {local.day} {local:%b}{year}'} {local:%H:%M}"

    def _local(self, rfc3339: str) -> datetime:
        return datetime.fromisoformat(rfc3339).astimezone(self._zone)


def _length(span: timedelta) -> str:
    hours, minutes = divmod(max(round(span.total_seconds() / 60), 1), 60)
    if hours >= 48:
        return counted(round(hours / 24), "day")
    return f"{hours}h {minutes:02}m" if hours else f"{minutes} min"
