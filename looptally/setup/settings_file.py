"""Writes setup's choices into the settings file and takes them out again, leaving the user's own lines as they are."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import cast

import tomlkit
from tomlkit.items import Item

from looptally import config
from storage.files import read_text, replace_file

_ADDED = "# added by setup"
_CHANGED = "# changed by setup from "
_HEADING = "# Defaults for every looptally command. LOOPTALLY_SOME_NAME is some-name here, and the variable wins.\n"


def save(choices: Mapping[str, object], usual: Mapping[str, object]) -> None:
    """A choice that equals the `usual` one gets no new line. A user's line keeps its old value in a comment."""
    with _editing() as document:
        spellings = {config.key_of(key): key for key in document}
        for name, value in choices.items():
            if (key := spellings.get(name)) is None:
                if value != usual.get(name):
                    document.add(name, tomlkit.item(value).comment(_ADDED))
            elif document[key] != value:
                old = _item(document, key)
                comment = old.trivia.comment
                if not comment.startswith((_ADDED, _CHANGED)):
                    comment = _CHANGED + tomlkit.item(old.unwrap()).as_string() + old.trivia.comment_ws + comment
                document[key] = value
                _item(document, key).comment(comment)


def has_lines() -> bool:
    text = read_text(config.settings_file(), missing_ok=True)
    return _ADDED in text or _CHANGED in text


def remove() -> None:
    with _editing() as document:
        for key in list(document):
            trivia = _item(document, key).trivia
            if trivia.comment.startswith(_ADDED):
                document.remove(key)
            elif trivia.comment.startswith(_CHANGED):
                earlier = _item(tomlkit.parse("earlier = " + trivia.comment.removeprefix(_CHANGED)), "earlier")
                # A new value inherits the comment of the one that it replaces.
                trivia.comment, trivia.comment_ws = earlier.trivia.comment, earlier.trivia.comment_ws
                document[key] = earlier


def _item(document: tomlkit.TOMLDocument, key: str) -> Item:
    return cast(Item, document.item(key))  # reading the settings has refused tables


@contextmanager
def _editing() -> Iterator[tomlkit.TOMLDocument]:
    path = config.settings_file()
    old = read_text(path) if path.exists() else _HEADING
    document = tomlkit.parse(old if old.endswith("\n") or not old else old + "\n")
    yield document
    text = document.as_string()
    replace_file(path, None if text == _HEADING else text.encode(), is_secret=True)  # the file may hold a token
    if text == _HEADING:
        with suppress(OSError):  # the folder holds other files
            path.parent.rmdir()
