"""Finds the transcripts under Claude Code's folder, in every layout that it has used."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mapping.filter.checks import MAX_TIME, opaque_id

# The client renames a transcript that it sets aside, and such a file may hold requests that no other does.
_TRANSCRIPT = re.compile(r".*\.jsonl(\.record|\.superseded-[^/]*)?", re.DOTALL)
_SIDECAR = ".meta.json"
# These folders hold what tools and the model wrote, which may be any kind of file.
_CONTENT_FOLDERS = frozenset({"tool-results", "memory"})
_TASKS = "local-agent-mode-sessions"
_MAX_DEPTH = 12


class Transcript(NamedTuple):
    path: str
    size: int
    modified: int
    sidecar: str | None  # the path of the file that describes a subagent

    @property
    def stem(self) -> str:
        return Path(self.path).name.partition(".jsonl")[0]

    @property
    def session(self) -> str:
        """The session id that the file's name suggests."""
        return self.stem.partition(".")[0]

    @property
    def agent(self) -> str | None:
        return self.stem.removeprefix("agent-") if self.stem.startswith("agent-") else None


class FoundTranscripts(NamedTuple):
    transcripts: list[Transcript]  # the oldest first
    unreadable_folders: int


def find_transcripts(claude_folder: Path) -> FoundTranscripts:
    walk = _Walk(_MAX_DEPTH)
    found = [each for folder in _project_folders(claude_folder) for each in walk.below(str(folder.resolve()))]
    found.sort(key=lambda transcript: (transcript.modified, transcript.path))
    return FoundTranscripts(found, len(walk.unreadable))


def session_transcripts(claude_folder: Path, prefixes: tuple[str, ...] = ("",)) -> dict[str, Transcript]:
    """Map each session id that starts with one of the prefixes to the transcript that the client would resume."""
    found = _Walk(max_depth=1, prefixes=prefixes).below(str(claude_folder / "projects"))
    return {
        session_id: each
        for each in sorted(found, key=lambda transcript: transcript.modified)
        # The id check also keeps a file's name from becoming an option of `claude --resume`.
        if (session_id := opaque_id(each.session)) and each.path.endswith(f"{each.session}.jsonl") and not each.agent
    }


def _project_folders(folder: Path) -> list[Path]:
    """The desktop app's data folder holds one Claude folder for each task, by organisation and account."""
    tasks = folder if folder.name == _TASKS else folder / _TASKS
    return [
        folder / "projects",
        *(path for depth in range(1, 6) for path in tasks.glob(f"{'*/' * depth}.claude/projects")),
    ]


class _Walk:
    """Searches folders for transcripts, following links but entering no folder twice."""

    def __init__(self, max_depth: int, prefixes: tuple[str, ...] = ("",)) -> None:
        self.unreadable: set[str] = set()  # folders that were not read, or not whole
        self._max_depth, self._prefixes = max_depth, prefixes
        self._visited: set[str] = set()

    def below(self, folder: str, depth: int = 0) -> Iterator[Transcript]:
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError as error:
            # Only the top folder may be missing. Windows also calls a path that is too long "not found".
            if depth or not isinstance(error, FileNotFoundError | NotADirectoryError):
                self.unreadable.add(folder)
            return
        for name, entry in entries.items():
            try:
                is_wanted = name.startswith(self._prefixes) and name != "journal.jsonl"
                if is_wanted and _TRANSCRIPT.fullmatch(name) and entry.is_file():
                    stat, sidecar = entry.stat(), entries.get(name.partition(".jsonl")[0] + _SIDECAR)
                    modified = min(max(stat.st_mtime_ns, 0), MAX_TIME)
                    yield Transcript(entry.path, stat.st_size, modified, sidecar.path if sidecar else None)
                elif entry.is_dir() and not (depth and name in _CONTENT_FOLDERS):
                    path = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                    if depth >= self._max_depth:
                        self.unreadable.add(path)
                    elif path not in self._visited:
                        self._visited.add(path)
                        yield from self.below(path, depth + 1)
            except FileNotFoundError:
                pass  # Claude Code deletes old transcripts
            except OSError:
                self.unreadable.add(folder)
