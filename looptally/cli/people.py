"""`looptally person`, and the key that digests of people are made with."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from looptally.cli.command import command
from looptally.cli.options import PERSON_KEY_FILE
from mapping.filter.names import MIN_KEY_LENGTH, Keep, digest_of
from mapping.model.errors import UserError
from storage.files import read_text

_MAX_KEY_LENGTH = 4096
_HOW_TO_MAKE = "make one with `openssl rand -hex 32 > person.key`"


@command(click.argument("address"), PERSON_KEY_FILE)
def person(address: str, person_key_file: Path | None) -> None:
    """Print the digest under which `--keep person` stores someone.

    ADDRESS is an e-mail address, or the id sent in its place.
    It needs the key, and opens no store. Reports take the digest as --person.

    Examples:
      looptally person someone@example.com --person-key-file person.key
    """
    print(digest_for(address, person_key_file))


def digest_for(address: str, key_file: Path | None) -> str:
    if not address.strip():
        raise UserError("the address is empty")
    if key_file is None:
        raise UserError("an address can only be looked up with the server's key; give --person-key-file")
    return digest_of(address, read_key(key_file))


def kept_names(kinds: Sequence[str], labels: Sequence[str], file: Path | None, *, needs_key: bool) -> Keep:
    """An import can do without a key, since transcripts name nobody and exports hold digests already."""
    keep = Keep.parse(kinds, labels)
    if "person" not in keep.kinds:
        return keep
    if needs_key and file is None:
        raise UserError(f"--keep person needs --person-key-file; {_HOW_TO_MAKE}, and give every receiver the same")
    return replace(keep, person_key=read_key(file) if file else None)


def read_key(file: Path) -> bytes:
    key = read_text(file.expanduser()).strip()
    if not MIN_KEY_LENGTH <= len(key) <= _MAX_KEY_LENGTH or not key.isprintable():
        raise UserError(f"{file} must hold one line of at least {MIN_KEY_LENGTH} random characters; {_HOW_TO_MAKE}")
    return key.encode()
