"""The layout of `status`: what arrives, and what was dropped, lost or doubled."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

from looptally.display import wording
from looptally.display.clock import Clock
from looptally.display.figures import AT_LEAST, DASH, duration, number, size
from looptally.display.sections import Column, Facts, Figure, Item, Note, PageLink, Part, Section, Table, Text, field
from looptally.display.totals import unpriced
from looptally.reports.diagnoses import REFUSALS, Diagnosis
from looptally.reports.status import Status
from looptally.text import counted

_ENGINES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}
_CLIENTS_NAMED = 12
_SIGNALS = {
    "traces": ("Traces", "Spans give exact times, and each turn's tree."),
    "logs": ("Log events", "Events give the client's own cost, and permission decisions."),
    "metrics": ("Metrics", "Counters give active time, lines and commits, and a check on the totals."),
    "history": ("Transcripts", "Read by import, or by serve --history."),
}


def status_csv(status: Status) -> Table:
    return Table([field("field"), field("value")], list(_leaves(status)))


def _leaves(value: object, path: str = "") -> Iterator[dict[str, object]]:
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(child, f"{path}.{key}" if path else str(key))
    else:
        yield {"field": path, "value": value}


def status_sections(status: Status, clock: Clock, location: str) -> list[Section]:
    """All of the report. The page has the first facts in its heading, and the counts of faults as tiles."""
    facts = [
        ("Store", f"{location} ({engine_and_size(status)})"),
        ("Realms", ", ".join(status["realms"]) or DASH),
        ("Times", f"in {clock.zone}"),
    ]
    faults = {
        "Log events that never came. `looptally import` recovers their requests.": status["lost_events"],
        "Records that came again. Each counts once.": status["duplicate_records"],
        "Keys with differing records, which are left out of the totals.": status["conflicting_keys"],
    }
    counts = [(Figure(count), text) for text, count in faults.items() if count]
    return [
        Section(f"looptally {status['version']}", [Facts(facts)]),
        Section("Needs attention", _diagnoses(status, clock, are_current=True), tone="warn"),
        *warnings(status, clock),
        *arrivals(status, clock),
        Section("Missing or doubled", [Facts(counts)] if counts else []),
        Section("Earlier faults, not seen lately", _diagnoses(status, clock, are_current=False)),
    ]


def engine_and_size(status: Status) -> str:
    engine, byte_count = _ENGINES[status["store"]["engine"]], status["store"]["size_bytes"]
    return engine if byte_count is None else f"{engine}, {size(byte_count)}"


def _diagnoses(status: Status, clock: Clock, *, are_current: bool) -> list[Part]:
    chosen = [each for each in status["diagnoses"] if each["is_current"] == are_current]
    return [troubles(chosen, clock, names_realms=has_realms(status))] if chosen else []


def warnings(status: Status, clock: Clock) -> list[Section]:
    switches = []
    for switch in status["content_switches"]:
        when = clock.in_sentence(switch["last_seen"])
        switches.append(Note(f"Set `{switch['name']}` to 0 on that client. It was last seen {when}.", ""))
    damage = [
        Note(f"{wording.damage(each['what'], each['count'])}: {each['remedy']}.", "warn") for each in status["damage"]
    ]
    return [
        Section("A client sent content. None was stored, but it is better not sent.", switches, tone="warn"),
        Section("", damage, tone="warn"),
        *unpriced({each["model"]: each["requests"] - each["estimated"] for each in status["unpriced_models"]}),
    ]


def arrivals(status: Status, clock: Clock) -> list[Section]:
    signals, calls, versions = status["signals"], status["calls"], status["client_versions"]

    def last_arrival(signal: str, realm: str | None = None) -> Text:
        moment = (status["signals_by_realm"][realm] if realm else signals)[signal]["last_arrival"]
        return Text(clock.second(moment)) if moment else Text("never", "warn")

    columns = [
        Column("Signal", lambda name: Text(_SIGNALS[name][0], detail=_SIGNALS[name][1]), kind="text"),
        Column("Records", lambda name: Figure(signals[name]["records"]), is_main=True),
        Column("Last arrival", last_arrival, kind="text"),
    ]
    clients = ", ".join(client["version"] for client in versions[:_CLIENTS_NAMED]) or DASH
    seen = f"{calls['live_only']:,} only live, {calls['history_only']:,} only in transcripts, {calls['both']:,} in both"
    facts = [("Clients", f"{clients} and older" if versions[_CLIENTS_NAMED:] else clients), ("Requests", seen)]
    parts: list[Part] = [Table(columns, list(signals)), Facts(facts)]
    if any(signal["records"] is None for name, signal in signals.items() if name != "history"):
        parts.append(Note("`looptally doctor` says why a signal does not arrive.", "hint"))

    realms = list(status["signals_by_realm"])
    by_realm = [
        Column("Realm", lambda realm: Text(realm, link=PageLink("status", filters={"realm": realm})), kind="name"),
        *(Column(_SIGNALS[name][0], partial(last_arrival, name)) for name in signals if signals[name]["last_arrival"]),
    ]
    drops = [
        (Figure(count), Text(wording.DROPS.get(reason, reason), detail=reason))
        for reason, count in Counter(status["drops"]).most_common()
    ]
    return [
        Section("What arrives", parts, "arrivals"),
        Section("What was dropped", [Facts(drops)] if drops else [], "drops"),
        Section("Last arrival, by realm", [Table(by_realm, realms)] if len(realms) > 1 else [], "by-realm"),
        _forwarding(status, clock),
    ]


def _forwarding(status: Status, clock: Clock) -> Section:
    if not (forwarding := status["forwarding"]):
        return Section("", [])
    lag = f", for up to {duration(seconds * 1000)}" if (seconds := forwarding["lag_seconds"]) else ""
    text = (
        f"Since the server started ({clock.in_sentence(forwarding['counted_since'])}):"
        f" {counted(forwarding['sent_spans'], 'span')} sent, {forwarding['rejected_spans']:,} rejected."
        f" Waiting in the store: {number(forwarding['pending_spans'])}{lag}."
    )
    return Section(f"Forwarding to {forwarding['destination']}", [Note(text, "")], "forwarding")


def troubles(diagnoses: Iterable[Diagnosis], clock: Clock, *, names_realms: bool) -> list[Item]:
    """Say each cause once. Its notes are where and when it occurred, and last of all the remedy."""
    by_cause = defaultdict[str, list[Diagnosis]](list)
    for each in diagnoses:
        by_cause[each["cause"]].append(each)
    items = []
    for cause, own in by_cause.items():
        occurrences = filter(None, (_occurrence(each, clock, names_realms) for each in own))
        items.append(Item(cause, [*map(Note, occurrences), Note(own[0]["remedy"], "")]))
    return items


def _occurrence(diagnosis: Diagnosis, clock: Clock, names_realms: bool) -> str:
    realm, count, since, last = (diagnosis["realm"], diagnosis["count"], diagnosis["since"], diagnosis["last_seen"])
    whose = f"Realm {realm}" if realm else "From an unknown realm" if diagnosis["reason"] in REFUSALS else None
    parts = (
        names_realms and whose,
        count and counted(count, "time"),
        since and f"since {clock.second(since)}",
        last and f"last seen {clock.second(last)}",
    )
    text = ", ".join(part for part in parts if isinstance(part, str))
    return text[:1].upper() + text[1:]


def has_realms(status: Status) -> bool:
    """On a laptop there is only the realm `default`, and naming it would be noise."""
    return bool({*status["realms"], *(each["realm"] for each in status["diagnoses"])} - {"default", None})


def refused_exports(status: Status) -> Figure:
    """There may be more, which this reader may not count."""
    counts = [each["count"] for each in status["diagnoses"] if each["reason"] in REFUSALS]
    return Figure(sum(filter(None, counts)), mark=AT_LEAST if None in counts else "")
