"""Lists local sessions, and finds their titles and prompts. Every call reads the transcripts, and nothing is cached."""

import re
from bisect import insort
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from looptally.claude_code.catalog.search import Search, first_line
from mapping.model.errors import UserError
from receiver.transcripts.discovery import session_transcripts

RECENT_PROMPTS = 3
HEAD_LIMIT_BYTES = 8 * 2**20
TAIL_LIMIT_BYTES = 16 * 2**20
# Looking for prompts means parsing lines, so the sessions of a page share one allowance for that.
ALLOWANCE_BYTES = 64 * 2**20
_SHORT_ID = 8  # as the pages show it; fewer digits would match ids by chance
_HEAD_BYTES = 256 * 2**10


@dataclass(frozen=True)
class LocalSession:
    """Times are Unix nanoseconds. The texts must never be stored. The directory may hold control characters."""

    id: str
    title: str
    directory: str | None
    started: int
    last_activity: int
    recent_prompts: list[str]  # newest first


class Listing(NamedTuple):
    sessions: list[LocalSession]  # most recently active first
    unreadable: list[str]  # session ids
    has_more: bool


def list_sessions(claude_folder: Path, limit: int | None = None) -> Listing:
    sessions: list[LocalSession] = []
    unreadable: list[str] = []
    transcripts = session_transcripts(claude_folder)
    for session_id, transcript in sorted(transcripts.items(), key=lambda item: -item[1].modified):
        # No line is newer than its file, so the remaining files cannot get into a full list.
        if limit and len(sessions) >= limit and transcript.modified < sessions[limit - 1].last_activity:
            return Listing(sessions[:limit], unreadable, has_more=True)
        try:
            if session := read_session(session_id, Path(transcript.path)):
                insort(sessions, session, key=lambda each: (-each.last_activity, each.id))
        except OSError:
            unreadable.append(session_id)
    return Listing(sessions[:limit], unreadable, has_more=len(sessions[:limit]) < len(sessions))


def find_session(claude_folder: Path, prefix: str) -> LocalSession:
    files = session_transcripts(claude_folder, (prefix,)) if prefix else {}
    matches = [prefix] if prefix in files else sorted(files)
    if not matches:
        raise UserError(f"no session id in {claude_folder} starts with {prefix!r}; `looptally sessions` lists them")
    if len(matches) > 1:
        examples = ", ".join(matches[:3])
        raise UserError(f"{len(matches)} session ids start with {prefix!r}, such as {examples}; give more of the id")
    with suppress(OSError):
        if session := read_session(matches[0], Path(files[matches[0]].path)):
            return session
    raise UserError(f"the transcript of session {matches[0]} is empty or cannot be read")


def read_session(session_id: str, path: Path) -> LocalSession | None:
    """Return None for a file with no dated line, which is no conversation."""
    search = Search()
    with path.open("rb") as file:
        search.read_notes(file)
        search.read_tail(file, TAIL_LIMIT_BYTES, needs_prompt=True)
        search.read_head(file, HEAD_LIMIT_BYTES)
    head, tail = search.head, search.tail
    started, last_activity = head.time or tail.time, tail.time or head.time
    if not started or not last_activity:
        return None
    directory = _filed_under(path, search.moved_to, head.directory, tail.directory)
    return LocalSession(
        id=session_id,
        # A Windows path splits at both kinds of slash.
        title=search.title or first_line(PureWindowsPath(directory or "").name) or session_id,
        directory=directory,
        started=started,
        last_activity=last_activity,
        recent_prompts=tail.prompts[:RECENT_PROMPTS],
    )


def _filed_under(path: Path, *directories: str | None) -> str | None:
    """Prefer the directory that the file's folder is named after, since Claude Code looks for the session there."""
    known = [directory for directory in directories if directory]
    matching = [directory for directory in known if re.sub(r"[^A-Za-z0-9]", "-", directory) == path.parent.name]
    return next(iter(matching or known), None)


class SessionText(NamedTuple):
    """Each text is one line of at most 200 characters, which must be escaped when shown and never stored."""

    title: str | None  # the recorded one, else the first prompt
    prompts: dict[str, str]  # by the uuid of the line that opens the turn


def search_titles(claude_folder: Path, words: Sequence[str]) -> list[str]:
    """Return the sessions whose title holds all the words in any letter case, or whose id starts so. Latest first."""
    found = session_transcripts(claude_folder)
    texts = _read({id: Path(each.path) for id, each in found.items()}, dict.fromkeys(found, ()))

    def matches(id: str, word: str) -> bool:
        return word in (texts[id].title or "").casefold() or (len(word) >= _SHORT_ID and id.startswith(word))

    return [id for id in reversed(texts) if all(matches(id, word.casefold()) for word in words)]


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
