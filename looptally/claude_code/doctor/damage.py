"""Reports what a store has had to set aside."""

from collections.abc import Iterator

from looptally.claude_code.doctor.finding import Finding, moment
from looptally.display import wording
from storage.reports.status import Damage


def check_damage(damages: list[Damage]) -> Iterator[Finding]:
    for damage in damages:
        when = f", last seen at {moment(damage['last_seen'])}" if damage["last_seen"] else ""
        text = f"{wording.damage(damage['what'], damage['count'])}{when}."
        yield Finding("problem", text, damage["remedy"])
