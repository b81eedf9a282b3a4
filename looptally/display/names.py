"""What people call the groupings and filters of a report, and their values."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from looptally.display.clock import as_typed
from looptally.display.sections import Note, Section
from looptally.display.text import one_line
from mapping.claude_code.vocabulary import MCP_OTHER
from mapping.filter.checks import OTHER
from mapping.filter.names import KINDS
from storage.ledger.dimensions import DIMENSIONS, LABEL_PREFIX, WITHIN_LOOPS
from storage.reports.parameters import Selection, is_list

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
    if value in ("Unknown", "Other", "Not set", NOT_STORED, *_ABSENT.values(), *_STAND_INS.values()):
        return f"“{value}”"  # a real name that reads like a stand-in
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
    """Return how many characters are needed to tell these ids apart."""
    length = _SHORT_ID_LENGTH
    while len({id[:length] for id in ids}) < len(ids):
        length += 1
    return length


def session_names(titles: Mapping[str, str | None]) -> dict[str, str]:
    """Name each session by its title, with as much of its id as is needed to tell the sessions apart."""
    titles = {
        id: f"{title[:_LONGEST_TITLE]}…" if title and title[_LONGEST_TITLE:] else title for id, title in titles.items()
    }
    length, shared = telling_length(titles), Counter(titles.values())
    return {
        id: f"Session {id[:length]}" if not title else title if shared[title] == 1 else f"{title} ({id[:length]})"
        for id, title in titles.items()
    }


def grouping(name: str) -> str:
    return next((each.title for each in DIMENSIONS if each.name == name), name if ":" in name else name.capitalize())


def picking_requests(query: Selection) -> str:
    """Name the filters that pick requests, and not whole loops."""
    titles = [grouping(name) for name in query.dimensions() if name in WITHIN_LOOPS]
    return " and ".join(title.lower() if title[1].islower() else title for title in titles)


def note_on_filters(query: Selection) -> str:
    """Some filters pick requests, and a list of loops then shows more than was picked."""
    if names := picking_requests(query):
        return f"These turns used the chosen {names}, but their figures cover all of their work."
    return ""


def scope(query: Selection) -> str:
    """Say what was asked for. A variable can narrow a report, and that must not go unseen."""
    ends = (("from", query.since, query.start), ("before", query.until, query.end))
    period = ", ".join(f"{word} {as_typed(moment, query.zone)}" for word, given, moment in ends if given)
    return "; ".join([f"{period or 'all time'} ({query.tz})", *narrowings(query)])


def narrowings(query: Selection) -> list[str]:
    filters = {name: getattr(query, name) for name, field in query.parameters().items() if is_list(field)}
    filters.pop("group_by", None)
    switches = [f"{'' if on else 'not '}{name}" for name, on in query.given().items() if isinstance(on, bool)]
    chosen = [f"{name} {' or '.join(values)}" for name, values in filters.items() if values]
    return [one_line(text) for text in (*chosen, *(switch.replace("_", " ") for switch in switches))]


def nothing_found(plural: str, query: Selection) -> Section:
    if not (query.since or query.until or narrowings(query)):
        remedy = "`looptally import` reads past sessions, and `looptally doctor` says why nothing arrives."
        return Section("", [Note(f"No {plural} yet.", ""), Note(remedy)])
    ways = [
        Note(f"`looptally usage --group-by {name}` lists the values that are stored.") for name in query.dimensions()
    ]
    return Section("", [Note(f"No {plural} found: {scope(query)}.", ""), *ways])
