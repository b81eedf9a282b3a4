"""Hands this process over to Claude Code."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from mapping.model.errors import UserError

_WINDOWS_ENDINGS = ".COM;.EXE;.BAT;.CMD"
# In the batch file that npm or pnpm writes for a program: its path from that file's folder, before the arguments.
_BATCH_TARGET = re.compile(r'"%~?dp0%?\\([^"]+\.(?:exe|[cm]?js))"\s+%\*')
_SPECIAL_IN_BATCH = re.compile(r'[\r\n"%&|<>^]')


def find_client() -> str:
    return _find_program("claude", "Claude Code")


def _find_program(name: str, product: str) -> str:
    """A cloned repository may hold a `claude` of its own, so the current folder is never searched.

    `shutil.which` does search it: always on Windows, and elsewhere for an empty or relative entry of PATH.
    """
    endings = [""]
    if sys.platform == "win32":
        endings = [ending for ending in (os.environ.get("PATHEXT") or _WINDOWS_ENDINGS).split(";") if ending]
    folders = [Path(entry.strip('"')) for entry in os.get_exec_path()]
    for program in (folder / f"{name}{ending}" for folder in folders if folder.is_absolute() for ending in endings):
        if os.access(program, os.X_OK) and program.is_file():
            return str(program)
    raise UserError(f"there is no `{name}` on PATH; install {product}, or add its folder's absolute path to PATH")


def client_command(program: str, arguments: list[str]) -> list[str]:
    """Go around npm's claude.cmd: cmd.exe would cut a prompt at its first line break, and run what follows an `&`."""
    path = Path(program)
    if path.suffix.lower() not in (".cmd", ".bat") or not path.is_file():
        return [program, *arguments]
    if found := _BATCH_TARGET.search(path.read_text(encoding="utf-8", errors="replace")):
        target = path.parent.joinpath(*found[1].split("\\"))
        interpreter = [] if target.suffix == ".exe" else [_find_program("node", "Node.js")]
        return [*interpreter, str(target), *arguments]
    if any(map(_SPECIAL_IN_BATCH.search, arguments)):
        raise UserError(f"{program} is a batch file, which would change these arguments; give the prompt on stdin")
    return [program, *arguments]


def become_client(program: str, arguments: list[str], environment: Mapping[str, str]) -> NoReturn:
    """The client takes over the pid, so the terminal, signals and the exit code are its own."""
    sys.stdout.flush()
    try:
        if sys.platform == "win32":
            # Windows has no true exec. Ctrl+C reaches every process of the console, and is the client's to handle.
            signal.signal(signal.SIGINT, lambda *_: None)
            sys.exit(subprocess.call(client_command(program, arguments), env=environment))
        # Python ignores these two, and an ignored signal stays ignored across exec.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        os.execve(program, [program, *arguments], environment)
    except OSError as error:
        raise UserError(f"cannot start {program} ({error.strerror})") from None
