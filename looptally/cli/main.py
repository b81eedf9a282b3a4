"""The `looptally` command: registers the subcommands and turns known faults into one-line messages."""

import sys
from typing import Annotated

import typer

from looptally.cli import connect, data, demo, doctor, erasing, importing, run, serve, sessions
from mapping.errors import UserError

app = typer.Typer(
    help="What each Claude Code turn cost, why it was slow and what failed. No prompt or command is ever stored.",
    no_args_is_help=True,
    # A rich traceback prints local variables, which may hold content.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.command()(serve.serve)
app.command()(demo.demo)
app.command("import")(importing.import_)
app.command()(connect.connect)
app.command(cls=run.RunCommand)(run.run)
app.command()(doctor.doctor)
app.command()(sessions.sessions)
app.command()(sessions.resume)
app.command()(data.export)
app.command()(data.backup)
app.command()(data.rebuild)
app.command()(erasing.prune)
app.command()(erasing.forget)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"looptally {version('looptally')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except UserError as error:
        print(f"looptally: {error}", file=sys.stderr)
        sys.exit(1)
