"""Where things are when no option says otherwise."""

import os
from pathlib import Path

from platformdirs import user_data_path


def store_location(chosen: str | None) -> str:
    return chosen or str(user_data_path("looptally", appauthor=False) / "looptally.db")


def claude_folder(chosen: Path | None) -> Path:
    return (chosen or Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude")).expanduser()
