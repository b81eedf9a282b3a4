"""The `looptally` command: finds the subcommand, and turns known faults into one-line messages."""

import io
import os
import shlex
import sys
from importlib import import_module
from pathlib import Path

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
# Where a shell's completion script goes in the home folder. Fish finds its script, and the others' rc file loads it.
_COMPLETION_SCRIPTS = {
    "bash": ".bash_completions/looptally.sh",
    "zsh": ".zfunc/_looptally",
    "fish": ".config/fish/completions/looptally.fish",
}


class _LazyGroup(click.Group):
    """A command's module is loaded only to run or to describe that command."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _MODULES:
            if ctx.resilient_parsing:
                return None
            raise click.NoSuchCommand(name, possibilities=_MODULES, ctx=ctx)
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
        print(_set_up_completion(ctx.command, install=install_completion))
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


def _set_up_completion(program: click.Command, *, install: bool) -> str:
    """Return the script. With `install`, write it where the user's shell loads it, and return what to tell the user."""
    shell = Path(os.environ.get("SHELL") or ("pwsh" if os.name == "nt" else "")).name.replace("pwsh", "powershell")
    if (completion := get_completion_class(shell)) is None:
        raise UserError("completion works in bash, zsh, fish and PowerShell; set SHELL to one of them")
    script = completion(program, {}, "looptally", "_LOOPTALLY_COMPLETE").source()
    if not install:
        return script
    if shell not in _COMPLETION_SCRIPTS:
        return "Add this line to your $PROFILE: looptally --show-completion | Out-String | Invoke-Expression"
    path, rc_file = Path.home() / _COMPLETION_SCRIPTS[shell], Path.home() / f".{shell}rc"
    start = "autoload -Uz compinit; compinit; " if shell == "zsh" else ""
    load = os.fsencode(f"{start}source {shlex.quote(str(path))}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(script, encoding="utf-8")
        if shell != "fish" and not (rc_file.exists() and load in rc_file.read_bytes()):
            with rc_file.open("ab") as file:
                file.write(b"\n" + load + b"\n")
    except OSError as error:
        raise UserError(f"cannot write {error.filename}: {error.strerror}") from None
    return f"Wrote {path}. Completion works in the shells that you start from now on."
