"""Completion of commands and options in the user's shell."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple

import click
from click.shell_completion import get_completion_class

from mapping.model.errors import UserError


class _Place(NamedTuple):
    script: str
    start_up_file: str | None  # which has to load the script


_PLACES = {
    "bash": _Place(".bash_completions/looptally.sh", ".bashrc"),
    "zsh": _Place(".zfunc/_looptally", ".zshrc"),
    "fish": _Place(".config/fish/completions/looptally.fish", None),
}


def _shell() -> str:
    return Path(os.environ.get("SHELL") or ("powershell" if os.name == "nt" else "")).name.replace("pwsh", "powershell")


def script_for(program: click.Command) -> str:
    if (completion := get_completion_class(_shell())) is None:
        raise UserError("completion works in bash, zsh, fish and PowerShell; set SHELL to one of them")
    return completion(program, {}, "looptally", "_LOOPTALLY_COMPLETE").source()


def install(program: click.Command) -> str:
    """Return what to tell the user."""
    script = script_for(program)
    if (place := _PLACES.get(_shell())) is None:
        return "Add this line to your $PROFILE: looptally --show-completion | Out-String | Invoke-Expression"
    path = Path.home() / place.script
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(script, encoding="utf-8")
        if place.start_up_file:
            load = f"source {shlex.quote(str(path))}"
            _add_line(
                Path.home() / place.start_up_file,
                f"autoload -Uz compinit; compinit; {load}" if _shell() == "zsh" else load,
            )
    except OSError as error:
        raise UserError(f"cannot write {error.filename}: {error.strerror}") from None
    return f"Wrote {path}. Completion works in the shells that you start from now on."


def _add_line(file: Path, line: str) -> None:
    if not file.exists() or os.fsencode(line) not in file.read_bytes():
        with file.open("ab") as opened:
            opened.write(os.fsencode(f"\n{line}\n"))
