"""Runs a command in process, or as a person would: on a real terminal."""

import json
import os
import subprocess
from contextlib import suppress
from typing import NamedTuple

from click.testing import CliRunner

from looptally.cli.main import looptally as program
from mapping.model.errors import UserError
from tests.support.server import COMMAND


class Result(NamedTuple):
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


def looptally(*arguments, stdin=None, code=0):
    result = CliRunner().invoke(program, [str(argument) for argument in arguments], input=stdin)
    error = result.exception
    if error and not isinstance(error, UserError | SystemExit):
        raise error
    message = f"looptally: {error}\n" if isinstance(error, UserError) else ""
    assert result.exit_code == code, result.output + message
    return Result(result.exit_code, result.stdout, result.stderr + message)


def on_terminal(*arguments, typed="", columns=80, **variables):
    """Return the exit code and all that the terminal was sent."""
    import pty
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    env = {"PATH": os.defpath, "LANG": "C.UTF-8", "TZ": "UTC", "TERM": "xterm-256color"} | variables
    env |= {name: os.environ[name] for name in ("HOME", "CLAUDE_CONFIG_DIR")}
    command = [*COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, env=env, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        os.write(ours, typed.encode())
        sent = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while data := os.read(ours, 65536):
                sent += data
    os.close(ours)
    return process.returncode, sent.decode().replace("\r\n", "\n")
