"""The help of `looptally statusline`. With no arguments, looptally/__main__.py runs it directly."""

from looptally.cli.command import command
from looptally.statusline.command import run


@command()
def statusline() -> None:
    """Print Claude Code's status line: cost, context, cache and limits.

    Claude Code runs it, with the session as JSON on stdin. `looptally setup` offers to install it.

    Examples:
      echo '{"cost": {"total_cost_usd": 1.5}}' | looptally statusline
    """
    run()
