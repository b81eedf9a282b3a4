"""Changes members in the text of a JSON object. Every other character stays, so a change can be undone exactly."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_BEFORE_VALUE = re.compile(r'(?:\s*,)?(?P<space>\s*)(?P<name>"(?:[^"\\]|\\.)*")\s*:\s*')


class Member(NamedTuple):
    name: str
    space: str  # before the name
    start: int  # where the previous member, or the opening brace, ends
    value_start: int
    end: int


def members(text: str, opening: int) -> Iterator[Member]:
    """`text` is valid JSON, and `opening` the position of an object's brace in it."""
    end = opening + 1
    while found := _BEFORE_VALUE.match(text, end):
        _, end = json.JSONDecoder().raw_decode(text, found.end())
        yield Member(json.loads(found["name"]), found["space"], found.start(), found.end(), end)


def edited(text: str, changes: Mapping[str, object]) -> str:
    """None removes a member. A dict holds the changes to a member that is an object, and makes one if need be."""
    opening = text.index("{")
    first = next(members(text, opening), None)
    indent = first.space.rpartition("\n")[2] if first else "  "
    newline = "\r\n" if "\r\n" in text else "\n"
    is_one_line = first and "\n" not in first.space
    return _edited(text, opening, changes, "" if is_one_line else newline, indent)


def _edited(text: str, opening: int, changes: Mapping[str, object], line_start: str, indent: str) -> str:
    for name, value in changes.items():
        present = list(members(text, opening))
        member = next((each for each in present if each.name == name), None)
        if value is None:
            text = _without(text, member, present, line_start) if member else text
            continue
        if member is None:
            text = _with_empty_member(text, opening, name, present, line_start, indent)
            *_, member = members(text, opening)
        if not isinstance(value, dict) or text[member.value_start] != "{":
            new = "{}" if isinstance(value, dict) else json.dumps(value, ensure_ascii=False)
            text = text[: member.value_start] + new + text[member.end :]
        if isinstance(value, dict):
            text = _edited(text, member.value_start, value, line_start + indent, indent)
    return text


def _with_empty_member(text: str, opening: int, name: str, present: list[Member], line_start: str, indent: str) -> str:
    member = f"{json.dumps(name)}: null"
    if present:
        last = present[-1]
        return f"{text[: last.end]},{last.space}{member}{text[last.end :]}"
    return f"{text[: opening + 1]}{line_start}{indent}{member}{line_start}{text[opening + 1 :]}"


def _without(text: str, member: Member, present: list[Member], line_start: str) -> str:
    rest = text[member.end :]
    if len(present) == 1:
        rest = rest.removeprefix(line_start)  # the line break that a first member brings along
    elif member == present[0]:
        rest = rest.partition(",")[2]
    return text[: member.start] + rest
