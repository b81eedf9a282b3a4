"""Starts a command. The status line skips the parser, since loading Click would take too long."""

# pathlib would be loaded before the import path is safe.
# ruff: noqa: PTH120, PTH121
import gc
import os
import sys


def main() -> None:
    gc.disable()  # until the command is loaded: see receiver/tuning.py
    _import_nothing_from_the_current_folder()
    if sys.argv[1:] == ["statusline"]:
        from looptally.statusline.command import run as print_status_line

        print_status_line()
        os._exit(0)  # the interpreter's shutdown is slow, and the status line leaves no buffered output
    from looptally.cli.main import main as run

    run()


def _import_nothing_from_the_current_folder() -> None:
    """`python -m`, or an empty entry in PYTHONPATH, puts the folder before the standard library."""
    own_folder = os.path.dirname(os.path.dirname(__file__))
    for entry in sys.path.copy():
        if entry == os.path.dirname(os.__file__):
            break
        if _is_current_folder(entry) and not _is_current_folder(own_folder):
            sys.path.remove(entry)


def _is_current_folder(path: str) -> bool:
    try:
        return os.path.samefile(path or os.curdir, os.curdir)
    except OSError:
        return False


if __name__ == "__main__":
    main()
