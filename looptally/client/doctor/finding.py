"""What a check has to say."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """A `problem` loses telemetry. A `warning` deserves a look."""

    level: Literal["ok", "warning", "problem"]
    text: str
    mend: str = ""
