"""Titles and prompts for the pages. They are read from the transcripts on every call, and never cached."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from looptally.claude_code.catalog.search import Search
from receiver.transcripts.discovery import session_transcripts

# Looking for prompts means parsing lines, so the sessions of a page share one allowance for that.
ALLOWANCE_BYTES = 64 * 2**20
_HEAD_BYTES = 256 * 2**10


class SessionText(NamedTuple):
    """Content, each text one line of at most 200 characters: escape it, show it, and keep it nowhere."""

    title: str | None  # the recorded one, else the first prompt
    prompts: dict[str, str]  # by the uuid of the line that opens the turn


def search_titles(claude_folder: Path, words: Sequence[str]) -> list[str]:
    """Return the sessions whose title or id holds all the words, in any letter case. The latest comes first."""
    found = session_transcripts(claude_folder)
    texts = _read({id: Path(each.path) for id, each in found.items()}, dict.fromkeys(found, ()))
    searched = {id: f"{id} {text.title or ''}".casefold() for id, text in reversed(texts.items())}
    return [id for id, text in searched.items() if all(word.casefold() in text for word in words)]


def read_titles(claude_folder: Path, wanted: Mapping[str, Collection[str]]) -> dict[str, SessionText]:
    """Given session ids, each with the uuids of some opening lines, return what the transcripts say of them.

    Left out are a session with no readable transcript, a line that no person typed, and a line too far from
    both ends of its file for the allowance.
    """
    found = session_transcripts(claude_folder, tuple(wanted))
    return _read({id: Path(each.path) for id, each in found.items() if id in wanted}, wanted)


def _read(paths: Mapping[str, Path], wanted: Mapping[str, Collection[str]]) -> dict[str, SessionText]:
    texts, allowance = {}, ALLOWANCE_BYTES
    for done, (session_id, path) in enumerate(paths.items()):
        with suppress(OSError), path.open("rb") as file:
            search = Search(wanted[session_id])
            search.read_notes(file)
            allowance -= search.read_tail(file, allowance // (len(paths) - done), needs_prompt=False)
            search.read_head(file, _HEAD_BYTES)
            texts[session_id] = SessionText(search.title, search.openings)
    return texts
