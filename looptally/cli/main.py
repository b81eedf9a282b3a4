"""The `looptally` command: finds the subcommand, and turns known faults into one-line messages."""

import io
import os
import shlex
import sys
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import click
from click.shell_completion import get_completion_class

from mapping.model.errors import UserError
from receiver.tuning import collect_garbage_rarely

# The panels of the help, with the module of each command. The help describes only the first panel's commands.
_PANELS = {
    "Get started": {
        "setup": "setup",
        **dict.fromkeys(("why", "usage", "loops", "show"), "reports"),
        "doctor": "doctor",
        "demo": "serve",
    },
    "Ask": dict.fromkeys(("tools", "tail", "status", "activity", "limits"), "reports"),
    "In Claude Code": {"statusline": "setup", "mcp": "reports"},
    "In CI": {"measure": "measure"},
    "Find a session": dict.fromkeys(("sessions", "resume"), "sessions"),
    "Receive by hand": {"serve": "serve", "connect": "connect", "import": "importing", "run": "connect"},
    "Your data": {
        **dict.fromkeys(("export", "backup", "rebuild", "distribute"), "data"),
        **dict.fromkeys(("prune", "forget"), "erasing"),
        "person": "people",
    },
}
_MODULES = {name: module for modules in _PANELS.values() for name, module in modules.items()}


class _LazyGroup(click.Group):
    """A command's module is loaded only to run or to describe that command."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _MODULES:
            if not ctx.resilient_parsing and (similar := get_close_matches(name, _MODULES, 1)):
                ctx.fail(f"No such command {name!r}. Did you mean {similar[0]!r}?")
            return None
        defined = vars(import_module(f"looptally.cli.{_MODULES[name]}")).values()
        return next(each for each in defined if isinstance(each, click.Command) and each.name == name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        (_, first), *others = _PANELS.items()
        commands = {name: command for name in first if (command := self.get_command(ctx, name))}
        with formatter.section("Commands"):
            formatter.write_dl([(name, command.get_short_help_str(68)) for name, command in commands.items()])
        with formatter.section("Other commands"):
            formatter.write_dl([(f"{panel}:", ", ".join(names)) for panel, names in others])


@click.group(
    cls=_LazyGroup,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="looptally", message="looptally %(version)s", help="Print the version and exit.")
@click.option("--install-completion", is_flag=True, help="Set up completion for your shell.")
@click.option("--show-completion", is_flag=True, help="Print the script that does so.")
@click.pass_context
def looptally(ctx: click.Context, install_completion: bool, show_completion: bool) -> None:
    """What each Claude Code turn cost, why it was slow and what failed. No prompt or command is ever stored."""
    collect_garbage_rarely()
    if install_completion or show_completion:
        print(_install_completion(ctx.command) if install_completion else _completion_script(ctx.command))
        ctx.exit()
    if ctx.invoked_subcommand is None:
        print(ctx.get_help())


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows a pipe would get a code page that has no ≥.
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    if sys.argv[1:2] in (["serve"], ["demo"], ["doctor"]):
        # gRPC's own lines would break the one-line messages and the JSON logs. gRPC reads this on import.
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        looptally(prog_name="looptally", windows_expand_args=False)
    except UserError as error:
        print(f"looptally: {error}", file=sys.stderr)
        sys.exit(1)


class _CompletionFiles(NamedTuple):
    script: str
    start_up_file: str | None  # the file that has to load the script, unless the shell finds the script


_COMPLETION_FILES = {
    "bash": _CompletionFiles(".bash_completions/looptally.sh", ".bashrc"),
    "zsh": _CompletionFiles(".zfunc/_looptally", ".zshrc"),
    "fish": _CompletionFiles(".config/fish/completions/looptally.fish", None),
}


def _shell() -> str:
    return Path(os.environ.get("SHELL") or ("powershell" if os.name == "nt" else "")).name.replace("pwsh", "powershell")


def _completion_script(program: click.Command) -> str:
    if (completion := get_completion_class(_shell())) is None:
        raise UserError("completion works in bash, zsh, fish and PowerShell; set SHELL to one of them")
    return completion(program, {}, "looptally", "_LOOPTALLY_COMPLETE").source()


def _install_completion(program: click.Command) -> str:
    """Write the completion script where the user's shell loads it, and return what to tell the user."""
    script = _completion_script(program)
    if (place := _COMPLETION_FILES.get(_shell())) is None:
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
