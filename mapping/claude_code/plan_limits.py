"""A plan's limits. Claude Code gives the figures only to the status line, which sends them on as a counter.

Each point is the percentage used since its window opened. The status line loads this module, so it stays small.
"""

METRIC = "claude_code.statusline.limit_used"
WINDOW_SECONDS = {"five_hour": 5 * 3600, "seven_day": 7 * 24 * 3600}
