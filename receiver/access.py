"""Who may write to which realm, and who may read which. Only digests of the tokens are held."""

import hmac
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from mapping.model.errors import UserError
from receiver.limits import Refusal, RefusedError
from receiver.peers import Address, can_identify_peers, is_trusted, socket_user
from storage.delivery import DEFAULT_REALM
from storage.files import read_text

Tokens = Iterable[str | Path]  # the values of an option, and files
MIN_TOKEN_LENGTH = 16
REALM = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
# An equals sign stands only at the end, as in base64, so the sign can also separate a name from its token.
_ENTRY = re.compile(r"(?:(?P<names>[^=]+)=)?(?P<secret>[A-Za-z0-9._~+/-]+=*)")
_QUOTED = re.compile(r"""(["'])(.*?)\1""")
_BASE64_OF_32_BYTES = 44


@dataclass(frozen=True, repr=False)
class _Entry:
    text: str
    origin: str = ""  # the entry's file and line, as the start of a message

    def error(self, problem: str) -> UserError:
        return UserError(self.origin + problem)


@dataclass(frozen=True)
class Grant:
    digest: bytes
    writes_to: str | None = None
    reads: tuple[str, ...] | None = None  # for a read token; None is every realm


class Access:
    """With no tokens at all, the user who runs the receiver may do everything. With `any_user`, so may everyone."""

    def __init__(self, ingest_tokens: Tokens = (), read_tokens: Tokens = (), *, any_user: bool = False) -> None:
        self._grants: dict[bytes, Grant] = {}  # by digest
        for entry in _entries(ingest_tokens):
            names, digest = _parse(entry, "an ingest token", "NAME=TOKEN")
            if len(names) != 1:
                raise entry.error("an ingest token needs one name, which becomes its realm: NAME=TOKEN")
            self._add(Grant(digest, writes_to=names[0]), entry)
        for entry in _entries(read_tokens):
            names, digest = _parse(entry, "a read token", "TOKEN or REALM,REALM=TOKEN")
            self._add(Grant(digest, reads=names or None), entry)
        self.readers = [grant for grant in self._grants.values() if grant.writes_to is None]
        is_private = self.is_open and not any_user
        self.checks_users = is_private and can_identify_peers()
        self.is_exposed = is_private and not self.checks_users

    @property
    def is_open(self) -> bool:
        return not self._grants

    @property
    def ingest_realms(self) -> set[str]:
        return {DEFAULT_REALM} if self.is_open else {each.writes_to for each in self._grants.values() if each.writes_to}

    def check_user(self, client: Address | None, server: Address | None) -> None:
        """A client that has already closed its socket cannot be identified, and is refused too."""
        if self.checks_users and not is_trusted(user := socket_user(client, server)):
            raise RefusedError(Refusal.UNKNOWN_USER if user is None else Refusal.OTHER_USER)

    def realm_of_sender(self, authorization: str | None) -> str:
        if self.is_open:
            return DEFAULT_REALM
        grant = self._grant(bearer_token(authorization))
        if grant.writes_to is None:
            raise RefusedError(Refusal.WRONG_ROLE, grant.reads[0] if grant.reads and len(grant.reads) == 1 else None)
        return grant.writes_to

    def reader(self, token: str | None) -> Grant:
        grant = self._grant(token)
        if grant.writes_to is not None:
            raise RefusedError(Refusal.WRONG_ROLE)
        return grant

    def _add(self, grant: Grant, entry: _Entry) -> None:
        if self._grants.setdefault(grant.digest, grant) != grant:
            raise entry.error("one token is given twice with different rights; make a token for each")

    def _grant(self, token: str | None) -> Grant:
        if not token:
            raise RefusedError(Refusal.NO_TOKEN)
        digest = _digest(token)
        # Every grant is compared, so that the time taken tells nothing about the tokens.
        matches = [grant for grant in self._grants.values() if hmac.compare_digest(grant.digest, digest)]
        if not matches:
            raise RefusedError(Refusal.WRONG_TOKEN)
        return matches[0]


def bearer_token(authorization: str | None) -> str | None:
    scheme, _, token = (authorization or "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def _entries(sources: Tokens) -> Iterator[_Entry]:
    """A value has spaces between its entries. A file has one entry a line, and `#` starts a comment."""
    for source in sources:
        if isinstance(source, Path):
            lines = [line.partition("#")[0].strip() for line in read_text(source).splitlines()]
            if not any(lines):
                raise UserError(f"the token file {source} holds no token")
            yield from (_Entry(line, f"{source}, line {number}: ") for number, line in enumerate(lines, 1) if line)
        elif source.strip():
            yield from map(_Entry, source.split())
        else:
            raise UserError("a token is empty; is its variable set?")


def _parse(entry: _Entry, role: str, shape: str) -> tuple[tuple[str, ...], bytes]:
    # Neither a quote nor a space can be part of a name or token, so both are dropped around the parts.
    text = "".join(part.strip() for part in re.split("([=,])", _QUOTED.sub(r"\2", entry.text)))
    if text.endswith("=") and text.count("=") == 1 and len(text) != _BASE64_OF_32_BYTES:
        # What an unset variable leaves of NAME=$TOKEN. The name must not pass for a token that reads every realm.
        raise entry.error(f"{role} is empty after its equals sign; is its variable set?")
    found = _ENTRY.fullmatch(text)
    names = tuple(found["names"].split(",")) if found and found["names"] else ()
    if found is None or not all(map(REALM.fullmatch, names)):
        raise entry.error(f"{role} is not of the form {shape}; use letters, digits and . _ - in each part, no spaces")
    if len(found["secret"]) < MIN_TOKEN_LENGTH:
        raise entry.error(f"{role} is shorter than {MIN_TOKEN_LENGTH} characters; make one with `openssl rand -hex 24`")
    return names, _digest(found["secret"])


def _digest(token: str) -> bytes:
    return sha256(token.encode(errors="replace")).digest()
