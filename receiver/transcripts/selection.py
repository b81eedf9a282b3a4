"""Chooses which transcripts to read, and into which realm, without opening one.

Nothing joins across realms, so a transcript must go to one realm only: the one that has its session's telemetry.
Every report asks here first, so this module loads little.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from mapping.filter.names import Keep
from mapping.model.record import PROFILE
from receiver.transcripts.discovery import Transcript
from storage.delivery import DEFAULT_REALM, FileStamp
from storage.hashing import hash64
from storage.ledger.intervals import grouped
from storage.store import Store, StoreWriter

_SESSIONS_LOOKED_UP = 200


def file_id(transcript: Transcript) -> int:
    return hash64(os.fsencode(transcript.path))


def stamp(transcript: Transcript) -> int:
    """Return a hash that changes whenever the file may give other records."""
    return hash64(f"{PROFILE} {bool(transcript.sidecar)} {transcript.size} {transcript.modified}".encode())


def unread(transcripts: Iterable[Transcript], stamps: Mapping[int, FileStamp], keep: Keep) -> Iterator[Transcript]:
    """Yield the files that are new, have changed, or were read without a kind of name that is now kept."""
    for transcript in transcripts:
        stored = stamps.get(file_id(transcript))
        if not stored or stored.stamp != stamp(transcript) or not keep.kinds.issubset(stored.kept.split(",")):
            yield transcript


def realm_for(store: StoreWriter, transcripts: Sequence[Transcript]) -> str:
    """Return the realm for an import that names none: where possible, the one with these sessions' telemetry."""
    if set(store.realms()) <= {DEFAULT_REALM}:
        return DEFAULT_REALM
    live = store.live_realms()
    holders = store.sessions_by_realm(set(map(_session_of, transcripts[-_SESSIONS_LOOKED_UP:])))
    if live_holders := live.keys() & holders.keys():
        return max(sorted(live_holders), key=live.__getitem__)
    candidates = holders.keys() - {DEFAULT_REALM} or live.keys()
    return min(candidates) if len(candidates) == 1 else DEFAULT_REALM


def assign_realms(
    store: Store, transcripts: Sequence[Transcript], chosen: str | None, tell: Callable[[str], object] = lambda _: None
) -> dict[str, list[Transcript]]:
    """Return the transcripts by realm. Every import asks here, so that none counts a session in a second realm.

    A realm that holds earlier imports is moved into the target. A realm that is filled by telemetry or by files may be
    a whole team's, so that realm stays, and keeps the transcripts of its sessions.
    """
    target = chosen or realm_for(store, transcripts)
    others = [realm for realm in store.reachable_realms() if realm != target]
    if not others:
        return {target: list(transcripts)}
    live, stamps = store.live_realms(), {realm: store.file_stamps(realm) for realm in (target, *others)}
    ids = {each: file_id(each) for each in transcripts}
    # An import of a period, or of an export, leaves no stamp.
    unstamped = {each for each, id in ids.items() if not any(id in own for own in stamps.values())}
    sessions = store.sessions_by_realm(set(map(_session_of, unstamped)))
    assigned = dict.fromkeys(transcripts, target)
    for realm in others:
        imported = [each for each, id in ids.items() if id in stamps[realm]]
        if realm in live:
            # A receiver with tokens takes nothing more for the default realm.
            moves = bool(imported) and realm == DEFAULT_REALM and store.expects_telemetry(target)
        else:
            moves = bool(imported) or (realm == DEFAULT_REALM and realm in sessions)
        if moves:
            store.move_realm(realm, target)
            tell(f"moved the realm {realm}, which holds earlier imports of these transcripts, into {target}")
        else:
            own = sessions.get(realm, set()) - sessions.get(target, set())
            held = [*imported, *(each for each in unstamped if _session_of(each) in own)]
            assigned.update((each, realm) for each in held if ids[each] not in stamps[target])
    return grouped(assigned, assigned.__getitem__)


def _session_of(transcript: Transcript) -> str:
    """A subagent's file lies below a folder that is named after the session."""
    folders = Path(transcript.path).parts
    return folders[folders.index("subagents") - 1] if "subagents" in folders else transcript.session
