"""What people call the values that figures are grouped and filtered by."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from mapping.claude_code.vocabulary import MCP_OTHER
from mapping.filter.checks import OTHER
from mapping.filter.names import KINDS
from storage.ledger.dimensions import LABEL_PREFIX

NOT_STORED = "Not stored"  # in place of "No skill" and the like, where no name at all is known
_SHORT_ID_LENGTH, _LONGEST_TITLE = 8, 80
# Most requests have none of these, which is not the same as an unknown one.
_ABSENT = {"agent": "Main thread", "skill": "No skill", "mcp": "No MCP server"}
_NOT_IN_TELEMETRY = ("workspace", "branch", "skill", "mcp")  # or mostly hidden there
_STAND_INS = {
    ("tool", MCP_OTHER): "MCP tools",
    ("tool", OTHER): "Other tools",
    ("model", OTHER): "Other models",
    ("agent", OTHER): "Unnamed subagents",
    ("agent", "custom"): "Custom subagents",
}


def name_of(dimension: str, value: str | None) -> str:
    if value is None:
        return _ABSENT.get(dimension, "Not set" if dimension.startswith(LABEL_PREFIX) else "Unknown")
    return _STAND_INS.get((dimension, value), "Other" if value == OTHER else value)


def notes_on_unkept(groupings: Sequence[str], keys: Sequence[Mapping[str, str | None]]) -> dict[str, str]:
    """For each grouping of which no group has a name, say how such names come to be stored."""
    notes = {}
    for name in groupings:
        # Subagents always have a name, if only a stand-in.
        if name == "agent" or any(key[name] for key in keys):
            continue
        if (label := name.removeprefix(LABEL_PREFIX)) != name:
            notes[name] = f"No {label} is stored here. `serve --label {label}` keeps it from clients that send it."
        elif name == "person":
            notes[name] = "No person is stored here. `serve --keep person` keeps people from now on."
        elif name in KINDS:
            past = f"No {name} name is stored here. `looptally import --keep {name}` reads them from transcripts"
            new = "telemetry lacks them" if name in _NOT_IN_TELEMETRY else f"`serve --keep {name}` keeps new ones"
            notes[name] = f"{past}, and {new}."
    return notes


def telling_length(ids: Collection[str]) -> int:
    """Return how much of each id tells it from the others."""
    length = _SHORT_ID_LENGTH
    while len({id[:length] for id in ids}) < len(ids):
        length += 1
    return length


def session_names(titles: Mapping[str, str | None]) -> dict[str, str]:
    """Name each session by its title, with as much of its id as tells it from the others."""
    titles = {
        id: f"{title[:_LONGEST_TITLE]}…" if title and title[_LONGEST_TITLE:] else title for id, title in titles.items()
    }
    length, shared = telling_length(titles), Counter(titles.values())
    return {
        id: f"Session {id[:length]}" if not title else title if shared[title] == 1 else f"{title} ({id[:length]})"
        for id, title in titles.items()
    }
