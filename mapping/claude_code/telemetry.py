"""Turns decoded OTLP into canonical records and counter points, through the allowlist."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from mapping.claude_code.allowlist.events import EVENTS, UNLISTED_EVENT
from mapping.claude_code.allowlist.metrics import METRICS
from mapping.claude_code.allowlist.spans import SPAN_EVENTS, SPANS, UNLISTED_SPAN
from mapping.claude_code.derived import LIVE_REQUESTS, add_derived, add_span_outcome
from mapping.claude_code.vocabulary import SURFACE_OF_HOST_APP
from mapping.filter import checks
from mapping.filter.checks import MAX_TIME
from mapping.filter.names import Keep, People, chosen_name
from mapping.filter.rules import Rule, copy_allowed, explain_absences
from mapping.model import keys, record
from mapping.model.native import Attributes, NativeLog, NativePoint, NativeScope, NativeSpan
from mapping.model.record import Batch, Drop, Identity, Point, SafeRecord, Temporality

_PREFIX = "claude_code."
_SCOPE = "com.anthropic.claude_code"
_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
_STATUS = {1: "OK", 2: "ERROR"}
_TEMPORALITY: dict[int, Temporality] = {1: "delta", 2: "cumulative"}
# Name, attributes, temporality, start and time: a `Point` without its value.
_Window = tuple[str, tuple[tuple[str, Any], ...], Temporality, int, int]
_TOOL_CONTENT = "OTEL_LOG_TOOL_CONTENT"
_TOOL_DETAILS = "OTEL_LOG_TOOL_DETAILS"
_PROMPTS = "OTEL_LOG_USER_PROMPTS"
_RAW_BODIES = (("body", "body_ref"), "OTEL_LOG_RAW_API_BODIES")
# For each record, the attributes that hold content, and the client's switch that makes it send them.
_CONTENT_KEYS = {
    "interaction": (("user_prompt",), _PROMPTS),
    "user_prompt": (("prompt", "prompt_text"), _PROMPTS),
    "assistant_response": (("response",), "OTEL_LOG_ASSISTANT_RESPONSES"),
    "tool": (("full_command", "file_path"), _TOOL_DETAILS),
    "tool_result": (("tool_input",), _TOOL_DETAILS),
    "api_request_body": _RAW_BODIES,
    "api_response_body": _RAW_BODIES,
    "managed_settings_resolved": (("managed_settings.settings",), "OTEL_LOG_MANAGED_SETTINGS"),
    "llm_request": (("system_prompt_hash", "new_context"), "ENABLE_BETA_TRACING_DETAILED"),
}


def to_canonical(scopes: Iterable[NativeScope], keep: Keep) -> Batch:
    batch = Batch()
    # Points that differ only in dropped attributes are parts of one value.
    sums: defaultdict[_Window, float] = defaultdict(float)
    for scope in scopes:
        mapper = _ScopeMapper(scope, keep, batch)
        for native in scope.records:
            if isinstance(native, NativeSpan):
                mapper.span(native)
            elif isinstance(native, NativeLog):
                mapper.log(native)
            elif isinstance(native, NativePoint):
                mapper.point(native, sums)
            else:
                batch.dropped[Drop.MALFORMED_RECORD] += 1
    batch.points = [Point(*window, value) for window, value in sums.items()]
    return batch


def valid_ids(trace_id: bytes, span_id: bytes) -> bool:
    return len(trace_id) == 16 and len(span_id) == 8 and trace_id != _NO_TRACE and span_id != _NO_SPAN


class _ScopeMapper:
    """Maps the records of one instrumentation scope into the batch."""

    def __init__(self, scope: NativeScope, keep: Keep, batch: Batch) -> None:
        resource = scope.resource
        self._keep, self._batch, self._resource = keep, batch, resource
        self._is_claude_code = scope.name.startswith(_SCOPE)
        self._namespace = checks.chosen_id(resource.get(keys.NAMESPACE)) or record.DEFAULT_NAMESPACE
        self._instance = checks.chosen_id(resource.get(keys.INSTANCE))
        self._version = None
        self._host_app = next((app for app in SURFACE_OF_HOST_APP if app == resource.get("service.name")), None)
        # A host app sends its own `service.version`, not Claude Code's.
        if self._host_app is None:
            self._version = checks.client_version(resource.get("service.version"))
        # The tracing scope's own version is always 1.0.0.
        if self._version is None and self._is_claude_code and not scope.name.endswith(".tracing"):
            self._version = checks.client_version(scope.version)
        self._labels = {
            keys.LABEL_PREFIX + key: name for key in keep.labels if (name := chosen_name(resource.get(key)))
        }
        self._people = People(keep.person_key, resource) if keep.person_key else None
        self._keeps_origin = bool(self._labels or self._people or "project" in keep.kinds)
        self._origins_of_sessions: dict[str, dict[str, str]] = {}

    def span(self, span: NativeSpan) -> None:
        if (name := self._short_name(span.name)) is None:
            return
        dropped = self._batch.dropped
        if not valid_ids(span.trace_id, span.span_id) or len(span.parent_span_id) not in (0, 8):
            dropped[Drop.INVALID_ID] += 1
            return
        if not 0 < span.start <= MAX_TIME or not 0 <= span.end <= MAX_TIME:
            dropped[Drop.INVALID_TIME] += 1
            return
        rule = SPANS.get(name, UNLISTED_SPAN)
        version, values, unavailable = self._filter(name, rule, span.attributes)
        if rule is not UNLISTED_SPAN:
            add_span_outcome(_STATUS.get(span.status_code) == "ERROR", values)
        finished = span.end >= span.start
        if not finished:
            values[keys.INTENDED_TYPE] = rule.type
            unavailable["end_time"] = "invalid" if span.end else "incomplete"
        self._batch.records.append(
            SafeRecord(
                type=rule.type if finished else record.UNFINISHED,
                identity="native_span" if finished else "unavailable",
                time=span.start,
                attributes=values,
                version=version,
                unavailable=explain_absences(rule, values, unavailable, version),
                namespace=self._namespace,
                trace_id=span.trace_id,
                span_id=span.span_id,
                parent_span_id=b"" if span.parent_span_id == _NO_SPAN else span.parent_span_id,
                end=span.end if finished else 0,
                status=_STATUS.get(span.status_code, "UNSET") if finished else None,
            )
        )
        if span.events:
            self._span_events(span, version, values.get(keys.SESSION))

    def _span_events(self, span: NativeSpan, version: str | None, session: str | None) -> None:
        dropped = self._batch.dropped
        for event in span.events:
            rule = SPAN_EVENTS.get(event.name)
            if rule is None:
                dropped[Drop.UNLISTED_SPAN_EVENT] += 1
                if event.name == "tool.output":
                    self._batch.content_switches.add(_TOOL_CONTENT)
            elif not 0 < event.time <= MAX_TIME:
                dropped[Drop.INVALID_VALUE] += 1
            else:
                values, unavailable = copy_allowed(rule, event.attributes, version, self._keep, dropped)
                if session:
                    values[keys.SESSION] = session
                absent = explain_absences(rule, values, unavailable, version)
                owner = (self._namespace, span.trace_id, span.span_id)
                self._batch.records.append(
                    SafeRecord(rule.type, "unavailable", event.time, values, version, absent, *owner)
                )

    def log(self, log: NativeLog) -> None:
        event_name = log.attributes.get("event.name")
        full_name = event_name if isinstance(event_name, str) and not log.name.startswith(_PREFIX) else log.name
        if (name := self._short_name(full_name)) is None:
            return
        time = log.time or checks.timestamp(log.attributes.get("event.timestamp")) or 0
        if not 0 < time <= MAX_TIME:
            self._batch.dropped[Drop.INVALID_TIME] += 1
            return
        rule = EVENTS.get(name, UNLISTED_EVENT)
        version, values, unavailable = self._filter(name, rule, log.attributes)
        identity: Identity = "unavailable"
        if self._instance and keys.SEQUENCE in values:
            identity = "producer_record"
            values[keys.INSTANCE] = self._instance
            values[keys.RECORD_ID] = f"event:{values[keys.SEQUENCE]}"
        absent = explain_absences(rule, values, unavailable, version)
        ids = (log.trace_id, log.span_id) if valid_ids(log.trace_id, log.span_id) else (b"", b"")
        self._batch.records.append(
            SafeRecord(rule.type, identity, time, values, version, absent, self._namespace, *ids)
        )

    def point(self, point: NativePoint, sums: defaultdict[_Window, float]) -> None:
        if (name := self._short_name(point.name)) is None:
            return
        dropped = self._batch.dropped
        rule, value = METRICS.get(name), checks.amount(point.value)
        if rule is None:
            dropped[Drop.UNLISTED_METRIC] += 1
        elif not 0 < point.time <= MAX_TIME or not 0 <= point.start <= MAX_TIME:
            dropped[Drop.INVALID_TIME] += 1
        elif value is None:
            dropped[Drop.INVALID_POINT] += 1
        else:
            values, _ = copy_allowed(rule, point.attributes, self._version_of(point.attributes), self._keep, dropped)
            values[keys.NAMESPACE] = self._namespace
            if self._instance:
                values[keys.INSTANCE] = self._instance
            if self._keeps_origin:
                origin = self._origin(point.attributes)
                # A session's series are stored under one set of names, so its points must be summed under that set.
                session = values.get(keys.SESSION)
                values.update(self._origins_of_sessions.setdefault(session, origin) if session else origin)
            temporality = _TEMPORALITY.get(point.temporality, "unspecified")
            sums[rule.type, tuple(sorted(values.items())), temporality, point.start, point.time] += value

    def _short_name(self, name: str) -> str | None:
        """Return the name without its prefix, or None for a record of another program."""
        if name.startswith(_PREFIX) or self._is_claude_code:
            return name.removeprefix(_PREFIX)
        self._batch.dropped[Drop.FOREIGN_RECORD] += 1
        return None

    def _version_of(self, native: Attributes) -> str | None:
        version = ("app.version" in native and checks.client_version(native["app.version"])) or self._version
        if version:
            self._batch.versions.add(version)
        return version

    def _filter(self, name: str, rule: Rule, native: Attributes) -> tuple[str | None, dict[str, Any], dict[str, str]]:
        version = self._version_of(native)
        if switch := _content_switch(name, native, version):
            self._batch.content_switches.add(switch)
        values, unavailable = copy_allowed(rule, native, version, self._keep, self._batch.dropped)
        if rule.type == record.OTHER:
            self._batch.dropped[Drop.UNLISTED_RECORD] += 1
            return version, values, unavailable
        add_derived(rule.type, native, values, unavailable)
        if self._host_app and rule.type in LIVE_REQUESTS:
            values[keys.HOST_APP] = self._host_app
        if self._keeps_origin:
            values.update(self._origin(native))
        return version, values, unavailable

    def _origin(self, native: Attributes) -> dict[str, str]:
        """Return the kept names that say whose work this is."""
        names = self._labels.copy()
        if "project" in self._keep.kinds and (project := self._project(native)):
            names[keys.PROJECT] = project
        if self._people and (person := self._people.sender_of(native)):
            names[keys.PERSON] = person
        return names

    def _project(self, native: Attributes) -> str | None:
        repository = "vcs.repository.name"
        return chosen_name(self._resource.get(keys.PROJECT) or native.get(repository) or self._resource.get(repository))


def _content_switch(name: str, native: Attributes, version: str | None) -> str | None:
    """Return the client's content switch that a record shows to be on. None of the content is kept."""
    content_keys, switch = _CONTENT_KEYS.get(name, ((), ""))
    for key in content_keys:
        if native.get(key, "<REDACTED>") != "<REDACTED>":
            # Before 2.1.101 tool spans carried commands and paths with every switch off.
            needs_no_switch = name == "tool" and version and checks.version_numbers(version) < (2, 1, 101)
            return None if needs_no_switch else switch
    return None
