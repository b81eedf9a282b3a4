"""Lists local sessions, and finds their titles and prompts. These are read on every call, and never stored."""

import re
from bisect import insort
from codecs import BOM_UTF8
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import msgspec

from looptally.text import one_line
from mapping.claude_code.transcript.lines import MAX_LINE_BYTES, Line, Opening, opening, parse_line
from mapping.filter.checks import timestamp
from mapping.lenient_json import decode_document
from mapping.model.errors import UserError
from receiver.transcripts.discovery import Transcript, session_transcripts

_MAX_TEXT_LENGTH = 200
_RECENT_PROMPTS = 3
_SHORT_ID = 8  # as the pages show it; fewer digits would match ids by chance
_COMMAND_PART = re.compile(r"<(command-name|command-args|bash-input)>([^<\n]*)")


class _Outline(msgspec.Struct):
    """What is read of every line. Decoding only this takes half the time that whole lines would."""

    type: Any = None
    timestamp: Any = None
    cwd: Any = None
    customTitle: Any = None
    aiTitle: Any = None
    relocatedCwd: Any = None


_decode_outline = msgspec.json.Decoder(_Outline).decode


class LocalSession(NamedTuple):
    """The texts must never be stored. Each is one short line, but the directory may hold control characters."""

    id: str
    title: str | None  # the one that the user chose, else the one that the model wrote, else the first prompt
    directory: str | None
    started: int  # Unix nanoseconds
    last_activity: int
    recent_prompts: list[str]  # newest first
    prompts: dict[str, str]  # commands too, by the uuid of the line that opens the turn

    @property
    def name(self) -> str:
        # A Windows path splits at both kinds of slash.
        return self.title or _first_line(PureWindowsPath(self.directory or "").name) or self.id


class Listing(NamedTuple):
    sessions: list[LocalSession]  # most recently active first
    unreadable: list[str]  # session ids
    has_more: bool


def list_sessions(claude_folder: Path, limit: int | None = None) -> Listing:
    sessions: list[LocalSession] = []
    unreadable: list[str] = []
    for transcript in sorted(session_transcripts(claude_folder).values(), key=lambda each: -each.modified):
        # No line is newer than its file, so the remaining files cannot get into a full list.
        if limit and len(sessions) >= limit and transcript.modified < sessions[limit - 1].last_activity:
            return Listing(sessions[:limit], unreadable, has_more=True)
        try:
            if session := _read(transcript):
                insort(sessions, session, key=lambda each: (-each.last_activity, each.id))
        except OSError:
            unreadable.append(transcript.session)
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
        if session := _read(files[matches[0]]):
            return session
    raise UserError(f"the transcript of session {matches[0]} is empty or cannot be read")


def search_titles(claude_folder: Path, words: Sequence[str]) -> list[str]:
    """Return the sessions whose title holds all the words in any letter case, or whose id starts so. Latest first."""

    def matches(session: LocalSession, word: str) -> bool:
        return word in (session.title or "").casefold() or (len(word) >= _SHORT_ID and session.id.startswith(word))

    sessions = list_sessions(claude_folder).sessions
    return [each.id for each in sessions if all(matches(each, word.casefold()) for word in words)]


def read_titles(claude_folder: Path, session_ids: Iterable[str]) -> dict[str, LocalSession]:
    """A session with no readable transcript is left out."""
    wanted, sessions = tuple(session_ids), {}
    for session_id, transcript in session_transcripts(claude_folder, wanted).items():
        with suppress(OSError):
            if session_id in wanted and (session := _read(transcript)):
                sessions[session_id] = session
    return sessions


def _read(transcript: Transcript) -> LocalSession | None:
    """Return None for a file with no dated line, which is no conversation."""
    lines: list[_Outline] = []
    prompts: list[str] = []
    openings: dict[str, str] = {}
    with Path(transcript.path).open("rb", buffering=2**18) as file:
        while data := file.readline(MAX_LINE_BYTES):
            lines.append(decode_document(_decode_outline, data.removeprefix(BOM_UTF8)) or _Outline())
            if lines[-1].type in ("user", "attachment") and b'"tool_result"' not in data:
                line = parse_line(data) or Line()
                if (opens := opening(line)) and opens.kind != "unknown" and (text := _as_typed(opens)):
                    openings.setdefault(str(line.uuid), text)
                    if opens.kind == "prompt":
                        prompts.append(text)
    if (started := _first_time(lines)) is None:
        return None
    # A title or a move may be noted anywhere in the file, and the last note of each type counts.
    last = {str(line.type): line for line in lines}
    chosen, written, moved = (last.get(type, _Outline()) for type in ("custom-title", "ai-title", "relocated"))
    titles = map(_first_line, _texts(chosen.customTitle, written.aiTitle, *prompts[:1]))
    directories = _texts(*(line.cwd for line in lines))
    return LocalSession(
        id=transcript.session,
        title=next(filter(None, titles), None),
        directory=_filed_under(transcript, _texts(moved.relocatedCwd, *directories[:1], *directories[-1:])),
        started=started,
        last_activity=_first_time(reversed(lines)) or started,
        recent_prompts=prompts[::-1][:_RECENT_PROMPTS],
        prompts=openings,
    )


def _texts(*values: object) -> list[str]:
    return [value for value in values if value and isinstance(value, str)]


def _first_time(lines: Iterable[_Outline]) -> int | None:
    return next(filter(None, (timestamp(line.timestamp) for line in lines)), None)


def _filed_under(transcript: Transcript, directories: list[str]) -> str | None:
    """Prefer the directory that the file's folder is named after, since Claude Code looks for the session there."""
    folder = Path(transcript.path).parent.name
    matching = [directory for directory in directories if re.sub(r"[^A-Za-z0-9]", "-", directory) == folder]
    return next(iter(matching or directories), None)


def _as_typed(opens: Opening) -> str:
    """Return the first line of a prompt or command, without the tags that the client puts around a command."""
    parts = dict(_COMMAND_PART.findall(opens.text)) if opens.kind == "command" else {}
    if "bash-input" in parts:
        return _first_line("!" + parts["bash-input"])
    if "command-name" in parts:
        return _first_line(f"{parts['command-name']} {parts.get('command-args', '')}")
    return _first_line(opens.text)


def _first_line(text: str) -> str:
    """Return the start of the text, without control characters."""
    line = one_line(text.lstrip()[: 10 * _MAX_TEXT_LENGTH].partition("\n")[0])
    return line if len(line) <= _MAX_TEXT_LENGTH else line[: _MAX_TEXT_LENGTH - 1] + "…"
