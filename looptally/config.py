"""The settings file, and where things are when no option says otherwise.

Each variable LOOPTALLY_SOME_NAME is also the file's key `some-name`, and the variable wins. The status line reads the
file at every redraw, so this module loads no large library.
"""

import os
import re
import tomllib
from datetime import date
from pathlib import Path

from platformdirs import user_config_path, user_data_path

from mapping.model.errors import UserError
from storage.files import read_text

PREFIX = "LOOPTALLY_"
FILE_VARIABLE = "LOOPTALLY_CONFIG"

Value = str | list[str]  # as it would be typed, so that an option's own checks apply
HTTP_PORT, GRPC_PORT = 4318, 4317
# The keys of the tokens that `setup` makes for this machine's receiver.
LOCAL_READ_TOKEN, LOCAL_INGEST_TOKEN = "local-token", "local-client-token"
FOLDERS_KEY = "import-first"
TURN_WARNING = "turn-warning"  # the cost in USD past which the status line marks a turn


def variable_of(key: str) -> str:
    return PREFIX + key.upper().replace("-", "_")


def key_of(variable: str) -> str:
    return variable.removeprefix(PREFIX).lower().replace("_", "-")


def settings_file() -> Path:
    chosen = os.environ.get(FILE_VARIABLE)
    return Path(chosen).expanduser() if chosen else user_config_path("looptally", appauthor=False) / "config.toml"


def read() -> dict[str, Value]:
    """A missing file has no settings. No error quotes a value, which may be a token."""
    path = settings_file()
    try:
        document = tomllib.loads(read_text(path, missing_ok=True))
    except (ValueError, RecursionError) as error:
        _, found, place = str(error).rpartition(" (at ")
        raise UserError(f"{path} is not valid TOML{found + place if found else ''}") from None
    return {
        key_of(key): [_as_typed(key, each) for each in value] if isinstance(value, list) else _as_typed(key, value)
        for key, value in document.items()
    }


def setting(key: str) -> str | None:
    """Return the variable, else the file's value, for code that has no option to take it from."""
    value = os.environ.get(variable_of(key)) or read().get(key)
    return (",".join(value) if isinstance(value, list) else value) or None


def _as_typed(key: str, value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case date():
            return value.isoformat()
        case int() | float():
            return str(value)
        case str() if "\0" not in value:
            return str(Path.home() / value[2:]) if value.startswith("~/") else value
    raise UserError(f"{settings_file()}: {key!r} must be text, a number, true, false or a list; there are no [tables]")


def store_location(chosen: str | None) -> str:
    return chosen or setting("db") or default_store()


def data_folder() -> Path:
    return user_data_path("looptally", appauthor=False)


def default_store() -> str:
    return str(data_folder() / "looptally.db")


def receiver_address() -> str:
    """Return the address that this machine's telemetry goes to."""
    return setting("endpoint") or local_address(setting("http-port") or HTTP_PORT)


def local_address(http_port: int | str) -> str:
    return f"http://127.0.0.1:{http_port}"


def local_token(key: str, url: str) -> str | None:
    """Return a token that `setup` made, but only if the URL is that of the receiver which `setup` configured."""
    settings = read()
    port = re.escape(str(settings.get("http-port", HTTP_PORT)))
    is_local = re.match(rf"http://(127\.0\.0\.1|localhost):{port}(/|$)", url)
    return str(settings[key]) if is_local and key in settings else None


def claude_folder(chosen: Path | None) -> Path:
    return (chosen or Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude")).expanduser()


def followed_folders() -> list[Path]:
    folders = read().get(FOLDERS_KEY, [])
    return [Path(folder) for folder in ([folders] if isinstance(folders, str) else folders) if folder]
