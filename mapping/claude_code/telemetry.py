"""Turns decoded OTLP into canonical records and counter points, through the allowlist."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from mapping.claude_code.allowlist.events import EVENTS, UNLISTED_EVENT
from mapping.claude_code.allowlist.metrics import METRICS
from mapping.claude_code.allowlist.spans import SPAN_EVENTS, SPANS, UNLISTED_SPAN
from mapping.claude_code.derived import LIVE_REQUESTS, add_derived
from mapping.claude_code.vocabulary import SURFACE_OF_HOST_APP
from mapping.filter import checks
from mapping.filter.checks import MAX_TIME
from mapping.filter.names import Keep, chosen_name, sender_digest
from mapping.filter.rules import Rule, copy_allowed, explain_absences
from mapping.model import keys, record
from mapping.model.native import Attributes, Malformed, NativeLog, NativePoint, NativeRecord, NativeScope, NativeSpan
from mapping.model.record import Batch, Drop, Identity, Point, SafeRecord, Temporality

_PREFIX = "claude_code."
_SCOPE = "com.anthropic.claude_code"
_REPOSITORY = "vcs.repository.name"
_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
_STATUS = {1: "OK", 2: "ERROR"}
_TEMPORALITY: dict[int, Temporality] = {1: "delta", 2: "cumulative"}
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
    # Points that differ only in dropped attributes are parts of one value. Each key is such a point, with the value 0.
    sums: defaultdict[Point, float] = defaultdict(float)
    for scope in scopes:
        mapper = _ScopeMapper(scope, keep, batch, sums)
        for native in scope.records:
            if fault := mapper.add(native):
                batch.dropped[fault] += 1
    batch.points = [replace(point, value=value) for point, value in sums.items()]
    return batch


def valid_ids(trace_id: bytes, span_id: bytes, parent: bytes = b"") -> bool:
    has_right_sizes = len(trace_id) == 16 and len(span_id) == 8 and len(parent) in (0, 8)
    return has_right_sizes and trace_id != _NO_TRACE and span_id != _NO_SPAN


def identify_event(values: dict[str, Any], instance: str | None) -> Identity:
    """Add a log event's key to its values, if it has both a process and a sequence number."""
    if not instance or keys.SEQUENCE not in values:
        return "unavailable"
    values[keys.INSTANCE], values[keys.RECORD_ID] = instance, f"event:{values[keys.SEQUENCE]}"
    return "producer_record"


class _ScopeMapper:
    """Maps the records of one instrumentation scope into the batch."""

    def __init__(self, scope: NativeScope, keep: Keep, batch: Batch, sums: defaultdict[Point, float]) -> None:
        resource = scope.resource
        self._keep, self._batch, self._sums, self._resource = keep, batch, sums, resource
        self._is_claude_code = scope.name.startswith(_SCOPE)
        self._namespace = checks.chosen_id(resource.get(keys.NAMESPACE)) or record.DEFAULT_NAMESPACE
        self._instance = checks.chosen_id(resource.get(keys.INSTANCE))
        self._host_app = next((app for app in SURFACE_OF_HOST_APP if app == resource.get("service.name")), None)
        # A host app sends its own `service.version`, not Claude Code's.
        self._version = None if self._host_app else checks.client_version(resource.get("service.version"))
        # The tracing scope's own version is always 1.0.0.
        if self._version is None and self._is_claude_code and not scope.name.endswith(".tracing"):
            self._version = checks.client_version(scope.version)
        self._labels = {
            keys.LABEL_PREFIX + key: name for key in keep.labels if (name := chosen_name(resource.get(key)))
        }
        self._origins_of_sessions: dict[str, dict[str, str]] = {}

    def add(self, native: NativeRecord) -> Drop | None:
        """Return why the record is left out, if it is."""
        if isinstance(native, Malformed):
            return Drop.MALFORMED_RECORD
        name, event_name = native.name, native.attributes.get("event.name")
        if isinstance(native, NativeLog) and isinstance(event_name, str) and not name.startswith(_PREFIX):
            name = event_name
        if not name.startswith(_PREFIX) and not self._is_claude_code:
            return Drop.FOREIGN_RECORD
        name = name.removeprefix(_PREFIX)
        if isinstance(native, NativeSpan):
            return self._span(name, native)
        return self._log(name, native) if isinstance(native, NativeLog) else self._point(name, native)

    def _span(self, name: str, span: NativeSpan) -> Drop | None:
        if not valid_ids(span.trace_id, span.span_id, span.parent_span_id):
            return Drop.INVALID_ID
        if not 0 < span.start <= MAX_TIME or not 0 <= span.end <= MAX_TIME:
            return Drop.INVALID_TIME
        rule, status = SPANS.get(name, UNLISTED_SPAN), _STATUS.get(span.status_code, "UNSET")
        # A span's own ERROR is a failure. UNSET proves nothing, and is never read as success.
        outcome = "failure" if status == "ERROR" else "unknown"
        version, values, unavailable = self._filter(name, rule, span.attributes, outcome)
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
                status=status if finished else None,
            )
        )
        self._span_events(span, version, values.get(keys.SESSION))
        return None

    def _span_events(self, span: NativeSpan, version: str | None, session: str | None) -> None:
        batch, owner = self._batch, (self._namespace, span.trace_id, span.span_id)
        for event in span.events:
            rule = SPAN_EVENTS.get(event.name)
            if rule is None:
                batch.dropped[Drop.UNLISTED_SPAN_EVENT] += 1
                if event.name == "tool.output":
                    batch.content_switches.add("OTEL_LOG_TOOL_CONTENT")
            elif not 0 < event.time <= MAX_TIME:
                batch.dropped[Drop.INVALID_VALUE] += 1
            else:
                values, unavailable = copy_allowed(rule, event.attributes, version, self._keep, batch.dropped)
                if session:
                    values[keys.SESSION] = session
                absent = explain_absences(rule, values, unavailable, version)
                batch.records.append(SafeRecord(rule.type, "unavailable", event.time, values, version, absent, *owner))

    def _log(self, name: str, log: NativeLog) -> Drop | None:
        time = log.time or checks.timestamp(log.attributes.get("event.timestamp")) or 0
        if not 0 < time <= MAX_TIME:
            return Drop.INVALID_TIME
        rule = EVENTS.get(name, UNLISTED_EVENT)
        version, values, unavailable = self._filter(name, rule, log.attributes)
        identity = identify_event(values, self._instance)
        absent = explain_absences(rule, values, unavailable, version)
        ids = (log.trace_id, log.span_id) if valid_ids(log.trace_id, log.span_id) else (b"", b"")
        self._batch.records.append(
            SafeRecord(rule.type, identity, time, values, version, absent, self._namespace, *ids)
        )
        return None

    def _point(self, name: str, point: NativePoint) -> Drop | None:
        rule, value, native = METRICS.get(name), checks.amount(point.value), point.attributes
        if rule is None:
            return Drop.UNLISTED_METRIC
        if not 0 < point.time <= MAX_TIME or not 0 <= point.start <= MAX_TIME:
            return Drop.INVALID_TIME
        if value is None:
            return Drop.INVALID_POINT
        values, _ = copy_allowed(rule, native, self._version_of(native), self._keep, self._batch.dropped)
        values[keys.NAMESPACE] = self._namespace
        if self._instance:
            values[keys.INSTANCE] = self._instance
        # A session's series are stored under one set of names, so its points must be summed under that set.
        origin, session = self._origin(native), values.get(keys.SESSION)
        values |= self._origins_of_sessions.setdefault(session, origin) if session else origin
        temporality = _TEMPORALITY.get(point.temporality, "unspecified")
        self._sums[Point(rule.type, tuple(sorted(values.items())), temporality, point.start, point.time, 0)] += value
        return None

    def _version_of(self, native: Attributes) -> str | None:
        version = checks.client_version(native.get("app.version")) or self._version
        if version:
            self._batch.versions.add(version)
        return version

    def _filter(
        self, name: str, rule: Rule, native: Attributes, outcome: str | None = None
    ) -> tuple[str | None, dict[str, Any], dict[str, str]]:
        """`outcome` stands where the attributes give none."""
        version = self._version_of(native)
        if switch := _content_switch(name, native, version):
            self._batch.content_switches.add(switch)
        values, unavailable = copy_allowed(rule, native, version, self._keep, self._batch.dropped)
        if rule.type == record.OTHER:
            self._batch.dropped[Drop.UNLISTED_RECORD] += 1
            return version, values, unavailable
        if outcome:
            values.setdefault(keys.OUTCOME, outcome)
        add_derived(rule.type, native, values, unavailable)
        if self._host_app and rule.type in LIVE_REQUESTS:
            values[keys.HOST_APP] = self._host_app
        if self._keep.kinds or self._labels:
            values |= self._origin(native)
        return version, values, unavailable

    def _origin(self, native: Attributes) -> dict[str, str]:
        """Return the kept names that say whose work this is."""
        names, resource = self._labels.copy(), self._resource
        project = resource.get(keys.PROJECT) or native.get(_REPOSITORY) or resource.get(_REPOSITORY)
        if "project" in self._keep.kinds and (name := chosen_name(project)):
            names[keys.PROJECT] = name
        if self._keep.person_key and (person := sender_digest(native, resource, self._keep.person_key)):
            names[keys.PERSON] = person
        return names


def _content_switch(name: str, native: Attributes, version: str | None) -> str | None:
    """Return the client's content switch that a record shows to be on. None of the content is kept."""
    content_keys, switch = _CONTENT_KEYS.get(name, ((), ""))
    for key in content_keys:
        if native.get(key, "<REDACTED>") != "<REDACTED>":
            # Before 2.1.101 tool spans carried commands and paths with every switch off.
            needs_no_switch = name == "tool" and version and checks.version_numbers(version) < (2, 1, 101)
            return None if needs_no_switch else switch
    return None
