"""What every command does with its options: refuses a repeat, and takes defaults from the settings file.

Each option has a variable and a key in that file: `--some-name` is LOOPTALLY_SOME_NAME and `some-name`.
"""

import inspect
from collections import Counter
from collections.abc import Callable
from typing import Any

import click

from looptally import config
from mapping.model.errors import UserError

Decorator = Callable[[Callable[..., None]], Callable[..., None]]
_VARIABLES = (
    "The variable of --some-name is LOOPTALLY_SOME_NAME, and its key in the settings file is some-name. A report's"
    " filter can be repeated to match any of its values, and has ONLY_ before its name: LOOPTALLY_ONLY_MODEL."
)


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        typed, end = self._typed_options(ctx, args)
        if ctx.ignore_unknown_options and args[end:] and args[end] != "--":
            args = [*args[:end], "--", *args[end:]]
        if ctx.resilient_parsing or any(each.is_eager for each in typed):
            return super().parse_args(ctx, args)  # completion and help work with a broken settings file too
        times = Counter(each.name for each in typed)
        for each in typed:
            # Click would drop the first value in silence.
            if times[each.name] > 1 and not each.multiple and not each.is_bool_flag:
                ctx.fail(f"{each.opts[0]} is given {times[each.name]} times, but takes one value.")
        ctx.default_map = self._settings(ctx)
        return super().parse_args(ctx, args)

    def options_by_key(self) -> dict[str, click.Parameter]:
        """Return the options by their keys in the settings file. A key is named after the first variable."""
        return {
            config.key_of(each.envvar if isinstance(each.envvar, str) else each.envvar[0]): each
            for each in self.params
            if each.envvar
        }

    def _typed_options(self, ctx: click.Context, args: list[str]) -> tuple[list[click.Option], int]:
        """Return the options that were typed, and the position at which the arguments for another program begin."""
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        by_spelling = {spelling: each for each in options for spelling in (*each.opts, *each.secondary_opts)}
        typed, at = [], 0
        while at < len(args) and args[at] != "--":
            spelling, has_value, _ = args[at].partition("=")
            if found := by_spelling.get(spelling):
                typed.append(found)
            elif not ctx.allow_interspersed_args:
                break
            at += 2 if found and not found.is_flag and not has_value else 1
        return typed, at

    def _settings(self, ctx: click.Context) -> dict[str, Any]:
        """Return the settings file's values, checked. Click would blame a wrong one on an option nobody typed."""
        settings, defaults = config.read(), {}
        for key, each in self.options_by_key().items():
            if key not in settings or each.resolve_envvar_value(ctx):
                continue
            value = settings[key]
            if isinstance(value, list) and not each.multiple:
                raise UserError(f"{config.settings_file()}: {key} takes one value, not a list")
            try:
                defaults[each.name] = each.type_cast_value(
                    ctx, [value] if each.multiple and isinstance(value, str) else value
                )
            except click.BadParameter as error:
                raise UserError(f"{config.settings_file()}: {key}: {error.message}") from None
        return defaults


def command(*parameters: Decorator, name: str | None = None, **settings: bool) -> Callable[..., Command]:
    """Make a command of a function, whose docstring is its help. `settings` are those of `click.Context`."""

    def make(function: Callable[..., None]) -> Command:
        # Click leaves the lines of a paragraph that starts with a backspace as they are.
        help = inspect.cleandoc(function.__doc__ or "").replace("Examples:", "\b\nExamples:")
        make_command = click.command(name, cls=Command, help=help, epilog=_VARIABLES, context_settings=settings)
        return make_command(several(*parameters)(function))

    return make


def several(*parameters: Decorator) -> Decorator:
    def add(function: Callable[..., None]) -> Callable[..., None]:
        for parameter in reversed(parameters):
            function = parameter(function)
        return function

    return add


def option(name: str, help: str, metavar: str | None = None, *aliases: str, **details: Any) -> Decorator:
    """Make an option with a variable, which the help names if unusual. An alias with no dashes names the parameter."""
    usual = config.variable_of(name.partition("/")[0])
    details.setdefault("envvar", usual)
    details.setdefault("show_envvar", details["envvar"] not in (usual, None))
    return click.option(f"--{name}", *aliases, help=help, metavar=metavar, **details)


def flag(name: str, help: str, *aliases: str, **details: Any) -> Decorator:
    return option(name, help, None, *aliases, is_flag=True, **details)


def switch(name: str, help: str, default: bool | None = None, **details: Any) -> Decorator:
    """Return `--NAME` and `--no-NAME`."""
    return option(f"{name}/--no-{name}", help, default=default, **details)


def confirm(question: str, *, default: bool = False) -> None:
    try:
        agreed = click.confirm(question, default=default)
    except click.Abort:
        print()
        raise UserError("nothing was changed; --yes agrees without being asked") from None
    if not agreed:
        raise UserError("nothing was changed")
