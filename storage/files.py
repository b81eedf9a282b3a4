"""Reads and replaces the small files that people edit: settings, tokens, keys and prices.

The status line loads this module at every redraw, so the module imports little.
"""

import errno
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from mapping.model.errors import UserError

_MEBIBYTE = 2**20
_DRAFT = ".looptally-draft"


def read_text(path: Path, *, max_mebibytes: int = 1, missing_ok: bool = False) -> str:
    """Return the text without a byte-order mark. No error quotes the text, which may hold a secret."""
    try:
        with path.open("rb") as file:
            data = file.read(max_mebibytes * _MEBIBYTE + 1)
        if len(data) <= max_mebibytes * _MEBIBYTE:
            return data.decode("utf-8-sig")
        fault = f"is larger than {max_mebibytes} MiB"
    except OSError as error:
        if missing_ok and error.errno in (errno.ENOENT, errno.ENOTDIR):
            return ""
        fault = f"cannot be read ({error.strerror})"
    except UnicodeDecodeError:
        fault = "is not UTF-8 text"
    raise UserError(f"{path} {fault}")


def replace_file(path: Path, data: bytes | None, *, is_secret: bool = False) -> None:
    """Replace the file in one step, so that a crash leaves the old content or the new. None removes the file.

    A symbolic link, the owner and the permissions stay. A new or secret file is readable only by its owner.
    """
    try:
        remove_drafts(path)
        if data is None:
            path.unlink(missing_ok=True)
        else:
            _replace(Path(os.path.realpath(path)), data, is_secret)
    except OSError as error:
        raise UserError(f"cannot write {path} ({error.strerror})") from None


def _replace(target: Path, data: bytes, is_secret: bool) -> None:
    if target.exists() and not os.access(target, os.W_OK):
        # A rename would succeed where the owner forbade writing.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{os.urandom(8).hex()}{_DRAFT}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            old = target.stat()
            if not is_secret:
                draft.chmod(stat.S_IMODE(old.st_mode))
            if sys.platform != "win32":
                with suppress(PermissionError):
                    os.chown(draft, old.st_uid, old.st_gid)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(path: Path) -> None:
    """Remove the drafts that a process left when it was killed while replacing the file."""
    target = Path(os.path.realpath(path))
    for draft in target.parent.glob(f".*{_DRAFT}"):
        if draft.name.startswith(f".{target.name}."):
            with suppress(OSError):
                draft.unlink()
