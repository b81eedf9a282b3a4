"""Replaces a file so that a reader, or a crash, meets either all of the old text or all of the new."""

import errno
import glob
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_DRAFT = ".looptally-draft"


def write_atomically(path: Path, data: bytes, *, is_secret: bool = False) -> None:
    """Write through a symbolic link, and keep the owner and permissions. A new or secret file is its owner's alone."""
    target = Path(os.path.realpath(path))
    if target.exists() and not os.access(target, os.W_OK):
        # A rename would succeed where the owner forbade writing.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    remove_drafts(target)
    descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.", suffix=_DRAFT)
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        if target.exists():
            if not is_secret:
                shutil.copymode(target, draft)
            if sys.platform != "win32":
                with suppress(PermissionError):
                    os.chown(draft, target.stat().st_uid, target.stat().st_gid)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(path: Path) -> None:
    """A process that is killed while it writes leaves one."""
    target = Path(os.path.realpath(path))
    for draft in target.parent.glob(f".{glob.escape(target.name)}.*{_DRAFT}"):
        with suppress(OSError):
            draft.unlink()
