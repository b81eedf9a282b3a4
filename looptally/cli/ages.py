"""Reads an age such as `90d`."""

import re

from mapping.errors import UserError

_SECONDS = {"m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


def age_in_seconds(text: str, option: str) -> int:
    found = re.fullmatch(r"([1-9]\d{0,5})([mhdw])", text, re.ASCII)
    if found is None:
        raise UserError(f"{option} takes an age in weeks, days, hours or minutes, such as 12w, 90d, 12h or 30m")
    return int(found[1]) * _SECONDS[found[2]]
