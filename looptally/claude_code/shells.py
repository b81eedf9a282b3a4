"""Variables and commands written for a shell, so that a value stays a value."""

import json
import re
from collections.abc import Mapping

_PLAIN = re.compile(r"[\w@+:,./-]+", re.ASCII)
# PowerShell takes typographic single quotes for plain ones, and fish reads a backslash inside single quotes.
_SPECIAL_RUN = re.compile(r"(?P<awkward>['\u2018-\u201b\\]+)|[^\w:./'\u2018-\u201b\\-]+", re.ASCII)


def quote_unix(text: str) -> str:
    """Unlike `shlex.quote`, this is also right in fish, which reads a backslash inside single quotes as an escape."""
    return text if _PLAIN.fullmatch(text) else "'" + re.sub(r"['\\]", r"'\\\g<0>'", text) + "'"


def quote_powershell(text: str) -> str:
    # PowerShell takes typographic single quotes for plain ones.
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"


def quote_program(path: str) -> str:
    """Write an absolute path, with forward slashes, for whichever shell the client picks.

    PowerShell takes a command that starts with a quote for a string, so only the special characters are quoted.
    """

    def quoted(run: re.Match[str]) -> str:
        return '"' + run[0].replace("\\", "\\\\") + '"' if run["awkward"] else f"'{run[0]}'"

    return _SPECIAL_RUN.sub(quoted, path)


def render_variables(variables: Mapping[str, str], form: str) -> str:
    """`form` is bash, fish, powershell or managed."""
    if form == "managed":
        return json.dumps({"env": variables}, indent=2)
    if form == "powershell":
        return "\n".join(f"$env:{name} = {quote_powershell(value)}" for name, value in variables.items())
    line = "set -gx {} {}" if form == "fish" else "export {}={}"
    return "\n".join(line.format(name, quote_unix(value)) for name, value in variables.items())


def render_command(directory: str, variables: Mapping[str, str], words: list[str], *, powershell: bool) -> str:
    if powershell:
        steps = [
            f"Set-Location -ErrorAction Stop -LiteralPath {quote_powershell(directory)}",
            *(render_variables({name: value}, "powershell") for name, value in variables.items()),
            " ".join(["&", *map(quote_powershell, words)]),
        ]
        return "; ".join(steps)
    assignments = [f"{name}={quote_unix(value)}" for name, value in variables.items()]
    return f"cd {quote_unix(directory)} && " + " ".join([*assignments, *map(quote_unix, words)])
