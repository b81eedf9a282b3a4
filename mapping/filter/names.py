"""Names that the operator may choose to keep, and the check that a kept name still has to pass.

A person is kept only as a keyed digest. Without the key, nobody can tell who the person is, not even by guessing.
"""

import hmac
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Final

from mapping.filter import checks
from mapping.model import keys
from mapping.model.errors import UserError
from mapping.model.native import Attributes

KIND_OF_KEY: Final = {
    keys.PROJECT: "project",
    keys.WORKSPACE: "workspace",
    keys.BRANCH: "branch",
    keys.MCP_SERVER: "mcp",
    keys.MCP_TOOL: "mcp",
    keys.SKILL: "skill",
    keys.AGENT_NAME: "agent",
    keys.MODEL_NAME: "model",
    keys.PERSON: "person",
}
KINDS: Final = tuple(dict.fromkeys(KIND_OF_KEY.values()))
NO_NAMES: Final = "none"  # lets an option overrule a variable or the settings file
MAX_NAME_LENGTH: Final = 256
MAX_LABELS: Final = 16

# The client sends these words in place of a hidden name.
_MASKS = frozenset({"custom", "custom_skill", "third-party", "<REDACTED>"})
_LABEL_KEY = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,63}")
# Matched against the words of a key, so `User.Email`, `userName` and `host.name` all count.
_PERSONAL_WORDS = re.compile(
    r"""\b((end)?user(name|id)?s?|e?mail|person|employee|engineer|developer|author|login|account|organi[sz]ation
    |phone|(first|last|full|display|given|family)\ ?name|host(name)?|machine|computer|device|ip|address|cwd|paths?
    |dir(ectory)?|process\ (owner|command))\b|^(name|owner)$""",
    re.VERBOSE,
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_OR_ADDRESS = re.compile(
    r"(?i:(passw(or)?d|pwd|\bpass|secret|token|credentials?|\bauth|\bsig(nature)?|(api|access|\b)[_-]?key)\s*[=:]"
    r"|[?&][\w.-]+=|bearer\s|-----BEGIN)|://[^/]*@|\w@[\w.-]+\.[A-Za-z]{2}"
)
_LONG_WORD = re.compile(r"[A-Za-z0-9+]{32,}")
_BASE64_RUN = re.compile(r"[A-Za-z0-9+/]{32,}")
_CHANGE_OF_CASE = re.compile(r"(?=[a-z0-9][A-Z]|[A-Z][A-Z0-9]|[A-Za-z][0-9+]|[0-9][a-z])")

MIN_KEY_LENGTH: Final = 32
# The best first: `user.id` is one installation, so someone with two machines has two.
IDENTITY_KEYS: Final = ("user.email", "enduser.id", "user.id")
_MAX_IDENTITY_LENGTH = 320
_DIGEST_LENGTH = 16
_DIGEST = re.compile(f"[0-9a-f]{{{_DIGEST_LENGTH}}}")


@dataclass(frozen=True)
class Keep:
    """The kinds of name, and the labels, that the operator keeps."""

    kinds: frozenset[str] = frozenset()
    labels: tuple[str, ...] = ()
    # Without a key, people are kept only where a digest was made earlier, as in an export.
    person_key: bytes | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, kinds: Iterable[str], labels: Iterable[str]) -> "Keep":
        """Read the values of `--keep` and `--label`; each may hold several, separated by commas."""
        chosen, label_keys = _split(kinds) - {NO_NAMES}, _split(labels)
        if unknown := sorted(chosen.difference(KINDS)):
            raise UserError(f"--keep {unknown[0]}: only {', '.join(KINDS)} can be kept")
        for key in label_keys:
            if not _LABEL_KEY.fullmatch(key):
                raise UserError("--label takes the key of a resource attribute, such as team.id")
            if _PERSONAL_WORDS.search(" ".join(_WORD.findall(key)).lower()):
                raise UserError(
                    f"--label {key}: attributes that identify a person or a machine, or hold paths, are never kept"
                )
        if len(label_keys) > MAX_LABELS:
            raise UserError(f"--label takes at most {MAX_LABELS} keys")
        return cls(frozenset(chosen), tuple(sorted(label_keys)))

    def allows(self, key: str) -> bool:
        if key.startswith(keys.LABEL_PREFIX):
            return key.removeprefix(keys.LABEL_PREFIX) in self.labels
        return KIND_OF_KEY[key] in self.kinds


def _split(values: Iterable[str]) -> set[str]:
    return {word for value in values for word in value.replace(",", " ").split()}


def is_name(key: str) -> bool:
    return key in KIND_OF_KEY or key.startswith(keys.LABEL_PREFIX)


def chosen_name(value: object) -> str | None:
    """up to 256 printable characters, not shaped like a credential or an e-mail address"""
    if type(value) in (int, bool):
        value = str(value).lower()
    if not isinstance(value, str) or not 0 < len(value) <= MAX_NAME_LENGTH or value in _MASKS:
        return None
    if not value.isprintable() or checks.is_credential(value) or _SECRET_OR_ADDRESS.search(value):
        return None
    return None if len(value) >= 32 and _holds_a_key(value) else value


def _holds_a_key(text: str) -> bool:
    """Slashes occur both in paths and in base64. Only base64 keeps changing between cases and digits."""
    if any(not word.isalpha() for word in _LONG_WORD.findall(text)):
        return True
    return any(len(_CHANGE_OF_CASE.findall(run)) > len(run) / 3 for run in _BASE64_RUN.findall(text))


def digest_of(identity: str, key: bytes) -> str:
    """Stores hold these digests, and operators make them with other tools, so the formula may never change."""
    return hmac.digest(key, identity.strip().lower().encode(errors="replace"), "sha256").hex()[:_DIGEST_LENGTH]


def person_digest(value: object) -> str | None:
    """16 hexadecimal digits"""
    return value if isinstance(value, str) and _DIGEST.fullmatch(value) else None


def sender_digest(native: Attributes, resource: Attributes, key: bytes) -> str | None:
    """Return the digest of the person who sent a record."""
    for name in IDENTITY_KEYS:
        identity = native.get(name) or resource.get(name)
        if isinstance(identity, str) and len(identity) <= _MAX_IDENTITY_LENGTH and identity.strip():
            return digest_of(identity, key)
    return None
