"""Names the project of a session's directory, as the client names it in its telemetry: after the repository."""

import os
import re
from contextlib import suppress
from pathlib import Path

# Where the client, editors and common habit put worktrees. The path shows a worktree even after its deletion.
_IN_A_WORKTREE = re.compile(r"(?<=[^/\\])([/\\]\.claude[/\\]|[/\\]?\.)worktrees[/\\][^/\\]")
# Where systems keep home folders. A transcript may be another user's or another machine's.
_PARENTS_OF_HOMES = ("home", "homes", "users")
_HOME_PROJECT = "~"
_ORIGIN = re.compile(r'^\s*\[remote "origin"\][^\[]*?^\s*url\s*=\s*(.+)', re.MULTILINE)


def project_of(directory: str) -> str:
    """Return the name of the repository's origin, else of its main checkout, else of the directory.

    A home folder is named after a person, so its project is `~`.
    """
    folder = _IN_A_WORKTREE.split(directory, maxsplit=1)[0]
    if _is_home(folder):  # which holds the worktrees of many repositories
        folder = directory
    # Looking at a network share that is gone can take minutes.
    if Path(folder).is_absolute() and not folder.startswith(("//", "\\\\")):
        with suppress(OSError, ValueError):
            root = repository_root(Path(folder))
            # A home folder under version control does not make all its folders one project.
            if root and not _is_home(str(root)) and not Path.home().resolve().is_relative_to(root.resolve()):
                return _origin_name(root) or root.name
    name = _parts(folder)[-1]
    # A link or a mount may lead to this user's home by any path.
    return _HOME_PROJECT if _is_home(folder) or name in (Path.home().name, Path.home().resolve().name) else name


def _is_home(folder: str) -> bool:
    parts = _parts(folder.lower())
    parent = next((index for index, part in enumerate(parts) if part in _PARENTS_OF_HOMES), None)
    return Path(folder) == Path.home() or parts == ["", "root"] or parent == len(parts) - 2


def _parts(folder: str) -> list[str]:
    return re.split(r"[/\\]+", folder.rstrip("/\\"))


def repository_root(start: Path) -> Path | None:
    """For a linked worktree, this is the main checkout."""
    root = next((folder for folder in (start, *start.parents) if os.access(folder / ".git", os.F_OK)), None)
    shared = _shared_git_folder(root) if root else None
    return shared.parent if shared and shared.name == ".git" else root


def _shared_git_folder(checkout: Path) -> Path:
    """A worktree or submodule has a file in place of the folder, and the file names the folder."""
    folder = checkout / ".git"
    with suppress(OSError, ValueError):
        if folder.is_file():
            folder = checkout / folder.read_text(encoding="utf-8").removeprefix("gitdir:").strip()
            folder = Path(os.path.realpath(folder / (folder / "commondir").read_text(encoding="utf-8").strip()))
    return folder


def _origin_name(root: Path) -> str | None:
    with suppress(OSError):
        if url := _ORIGIN.search((_shared_git_folder(root) / "config").read_text(encoding="utf-8", errors="replace")):
            return re.split(r"[/\\:]", url[1].strip().rstrip('"/'))[-1].removesuffix(".git").lower()
    return None
