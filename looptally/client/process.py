"""Hands this process over to Claude Code."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from mapping.errors import UserError


def find_client() -> str:
    program = shutil.which("claude")
    if program is None:
        raise UserError("there is no `claude` on PATH; install Claude Code, or add its folder to PATH")
    return str(Path(program).absolute())


def become_client(program: str, arguments: list[str], environment: Mapping[str, str]) -> NoReturn:
    """The client takes over the pid, so the terminal, signals and the exit code are its own."""
    sys.stdout.flush()
    try:
        if sys.platform == "win32":
            # Windows has no true exec. Ctrl+C reaches every process of the console, and is the client's to handle.
            signal.signal(signal.SIGINT, lambda *_: None)
            sys.exit(subprocess.call([program, *arguments], env=environment))
        # Python ignores these two, and an ignored signal stays ignored across exec.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        os.execve(program, [program, *arguments], environment)
    except OSError as error:
        raise UserError(f"cannot start {program} ({error.strerror})") from None
