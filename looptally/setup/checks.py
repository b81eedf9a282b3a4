"""What `doctor` says of the settings file and the service."""

import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from urllib.parse import urlsplit

from looptally import config
from looptally.claude_code.doctor.routes import ask_status
from looptally.config import HTTP_PORT, local_address
from looptally.display.text import safe_location
from looptally.reports.diagnoses import Health, ok, problem, warning
from looptally.reports.status import own_version
from looptally.setup.services import local_service

_SECRET_KEY = re.compile(r"(token|header)$")


def check_settings(known_keys: Collection[str]) -> Iterator[Health]:
    path, settings = config.settings_file(), config.read()
    if known := [f"{key} = {_shown(key, value)}" for key, value in settings.items() if key in known_keys]:
        yield ok(f"{path} sets {'; '.join(known)}.")
    for key in settings:
        if key not in known_keys:
            close = get_close_matches(key, known_keys, n=1)
            remedy = f"Rename it to {close[0]}." if close else "Remove it."
            yield warning(f"{path} sets {key}, which no command reads.", remedy)


def _shown(key: str, value: config.Value) -> str:
    values = [value] if isinstance(value, str) else value
    return "(hidden)" if _SECRET_KEY.search(key) else ", ".join(map(safe_location, values))


def check_service(read_token: str | None) -> Iterator[Health]:
    service = local_service()
    if not service.file.exists():
        return
    name = f"The {service.manager} service ({service.file})"
    restart = "Run `looptally setup`, which restarts it." if service.is_installed() else "Restart it."
    if not service.is_running():
        yield problem(f"{name} is not running.", f"{restart} {service.where_to_look}")
        return
    url = urlsplit(local_address(config.setting("http-port") or HTTP_PORT))
    read_token = read_token or config.local_token(config.LOCAL_READ_TOKEN, url.geturl())
    code, status = ask_status(url, read_token)
    if status and _numbers(status.version) < _numbers(own_version()):
        yield warning(f"{name} runs looptally {status.version}, but {own_version()} is installed.", restart)
    elif status or code in (401, 403):
        yield ok(f"{name} is running{f' looptally {status.version}' if status else ''}.")
    else:
        text = f"{name} is running, but {url.netloc} does not tell its status."
        yield warning(text, f"{restart} {service.where_to_look}")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", version)[:3]]
