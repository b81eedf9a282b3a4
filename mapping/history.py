"""Turns the lines of one transcript file into `ai.*` events. It invents no spans and no intervals."""

import re
from typing import Any, NamedTuple
from zlib import crc32

import msgspec

from mapping import checks, keys, names, vocabulary
from mapping.allowlist import history as rules
from mapping.batch import Batch
from mapping.derived import add_derived
from mapping.lenient_json import try_decode
from mapping.names import Keep
from mapping.record import Record
from mapping.rules import Rule, copy_allowed, explain_absences
from mapping.transcript import Block, Line, blocks, opening
from mapping.transcript_usage import response_fields, side_request_fields, tool_outcome

# A line's parent and a result's tool use are nearly always a few lines back, so the memory of a file is bounded.
_LINES_REMEMBERED = 256
_TOOLS_REMEMBERED = 1024
_MESSAGES_OPEN = 16
_SESSIONS_REMEMBERED = 16
_SIDE_REQUEST_AGENT = "model-calls"


class Thread(NamedTuple):
    """What a line inherits from its parent."""

    turn: str | None = None
    turn_kind: str | None = None
    agent: str | None = None
    model: str | None = None  # of a side request, whose answer does not name it


class _ToolUse(NamedTuple):
    name: str
    mcp_server: str | None
    mcp_tool: str | None
    skill: str | None


class FileState(msgspec.Struct):
    """All that is needed to go on with a file later. It is stored, so it holds only checked ids and categories."""

    start: int | None = None
    session: str | None = None
    version: str | None = None
    prompt: str | None = None
    sessions: list[str] = []
    current: Thread = Thread()
    threads: dict[int, Thread] = {}
    tool_uses: dict[str, _ToolUse] = {}
    record_ids: dict[str, str] = {}  # of a gateway's last messages, which may go on


class Sidecar(msgspec.Struct):
    """The `.meta.json` beside a subagent's file."""

    agentType: Any = None
    toolUseId: Any = None


class _OpenMessage(NamedTuple):
    time: int
    record_id: str
    native: dict[str, Any]


class _Launch(msgspec.Struct):
    agentId: Any = None


class _SkillInput(msgspec.Struct):
    skill: Any = None


_decode_launch = msgspec.json.Decoder(_Launch).decode
_decode_skill_input = msgspec.json.Decoder(_SkillInput).decode


class TranscriptMapper:
    def __init__(self, state: FileState, keep: Keep, sidecar: Sidecar, agent: str | None, directory: object) -> None:
        """`agent` is the id in a subagent file's name; `directory` is where the session started, if already read."""
        self.state = state
        self.batch = Batch()
        self._keep, self._sidecar, self._agent, self._directory = keep, sidecar, checks.agent_id(agent), directory
        self._messages: dict[str, _OpenMessage] = {}
        self._last_lines: dict[str, tuple[int, Line]] = {}

    def read(self, line: Line) -> bool:
        """Return False for a line of the conversation that cannot count, since it has no time or no id at all."""
        state = self.state
        state.session = checks.opaque_id(line.sessionId) or state.session
        if line.version != state.version:
            state.version = checks.client_version(line.version) or state.version
        self._directory = self._directory or line.cwd
        time = checks.timestamp(line.timestamp)
        if time is None:
            return line.message is None or line.type not in ("user", "assistant")
        state.start = state.start or time
        uuid = checks.opaque_id(line.uuid)
        thread = self._thread(line, uuid, time)
        if thread.agent is None and line.isSidechain is not True:
            self._note_session(line, time)
        if line.type == "assistant":
            if not self._response(line, thread, time, uuid):
                return False
        elif line.type == "user":
            for block in blocks(line):
                if block.type == "tool_result":
                    self._tool_result(line, block, thread, time, uuid)
        elif line.attachment and line.attachment.type == "model_call":
            thread = self._side_request(line, thread, time, uuid)
        if uuid:
            _remember(state.threads, crc32(uuid.encode()), thread, _LINES_REMEMBERED)
        return True

    def take(self) -> Batch:
        """Return what was read so far. A message that goes on later yields a second reading of the same key."""
        for message in self._messages.values():
            self._emit(rules.MESSAGE_COMPLETED, *message)
        for session, (time, line) in self._last_lines.items():
            self._emit(rules.SESSION_ENDED, time, session, self._file_fields(line) | {"sessionId": session})
        self._messages, self._last_lines = {}, {}
        batch, self.batch = self.batch, Batch()
        return batch

    def _thread(self, line: Line, uuid: str | None, time: int) -> Thread:
        state = self.state
        parent = checks.opaque_id(line.parentUuid)
        inherited = state.threads.get(crc32(parent.encode())) if parent else None
        if line.agentId == _SIDE_REQUEST_AGENT:
            return inherited or Thread()
        if self._agent or line.agentId or line.isSidechain is True:
            if self._agent and line.type == "user":
                state.prompt = state.prompt or checks.opaque_id(line.promptId)
            # Inline sidechains of 1.0 have no agent id, so their first line's id stands in.
            agent = checks.agent_id(line.agentId) or self._agent or (inherited and inherited.agent) or uuid
            return (inherited or state.current)._replace(agent=agent)
        thread = inherited._replace(agent=None) if inherited and inherited.agent else inherited or state.current
        opens = opening(line)
        if uuid and opens and not opens.mid_turn:
            thread = Thread(uuid, opens.kind)
        elif thread.turn is None and line.type == "assistant":
            thread = Thread(uuid, "unknown")
        if opens and opens.kind == "prompt":
            prompt_line = (line.attachment and checks.opaque_id(line.attachment.source_uuid)) or uuid
            native = self._turn_fields(line, thread) | {"uuid": prompt_line, "promptId": line.promptId}
            self._emit(rules.PROMPT_SUBMITTED, time, prompt_line, native)
        if uuid:
            state.current = thread
        return thread

    def _note_session(self, line: Line, time: int) -> None:
        state = self.state
        # Bookkeeping lines come before the first that names the client's version, and after the last activity.
        if state.session is None or not line.uuid:
            return
        if state.session not in state.sessions:
            state.sessions = [*state.sessions[-_SESSIONS_REMEMBERED:], state.session]
            self._emit(rules.SESSION_STARTED, time, state.session, self._file_fields(line))
        if time >= self._last_lines.get(state.session, (0,))[0]:
            self._last_lines[state.session] = (time, line)

    def _response(self, line: Line, thread: Thread, time: int, uuid: str | None) -> bool:
        fields = response_fields(line)
        message_id = line.message and checks.opaque_id(line.message.id)
        native_id = message_id or checks.opaque_id(line.requestId) or uuid
        if fields is None or native_id is None:
            return fields is None
        native = self._turn_fields(line, thread) | fields
        native["querySource"] = _query_source(line, thread, native["agentType"])
        tool_ids: list[str] = []
        tool_names: list[str] = []
        record_id = self.state.record_ids.get(native_id) or self._record_id(native_id, uuid)
        if record_id != native_id:
            _remember(self.state.record_ids, native_id, record_id, _MESSAGES_OPEN)
        # Each content block is a line of its own that repeats the usage, which may grow.
        if earlier := self._messages.pop(native_id, None):
            time = max(time, earlier.time)
            tool_ids, tool_names = earlier.native["tool_use.id"] or [], earlier.native["tool_use.name"] or []
            stop_reason = native.get("stop_reason") or earlier.native.get("stop_reason")
            if _output(earlier.native) > _output(native):
                native = earlier.native
            native["stop_reason"] = stop_reason
        for block in blocks(line):
            tool_id = checks.opaque_id(block.id) if block.type == "tool_use" else None
            if tool_id and len(tool_ids) < rules.MAX_TOOLS_A_MESSAGE and tool_id not in tool_ids:
                use = self._tool_use(block)
                _remember(self.state.tool_uses, tool_id, use, _TOOLS_REMEMBERED)
                tool_ids.append(tool_id)
                tool_names.append(use.name)
        native["tool_use.id"], native["tool_use.name"] = tool_ids or None, tool_names or None
        self._messages[native_id] = _OpenMessage(time, record_id, native)
        if len(self._messages) > _MESSAGES_OPEN:
            self._emit(rules.MESSAGE_COMPLETED, *self._messages.pop(next(iter(self._messages))))
        return True

    def _tool_use(self, block: Block) -> _ToolUse:
        kinds = self._keep.kinds
        skill = try_decode(_decode_skill_input, block.input) if block.name == "Skill" and "skill" in kinds else None
        return _ToolUse(
            str(vocabulary.tool_name(block.name) or checks.OTHER),
            names.mcp_server(block.name) if "mcp" in kinds else None,
            names.mcp_tool(block.name) if "mcp" in kinds else None,
            names.chosen_name(skill.skill) if skill else None,
        )

    def _tool_result(self, line: Line, block: Block, thread: Thread, time: int, uuid: str | None) -> None:
        tool_id = checks.opaque_id(block.tool_use_id)
        if tool_id is None:
            return
        native = self._turn_fields(line, thread) | {"tool_use_id": tool_id, "outcome": tool_outcome(line, block)}
        use = self.state.tool_uses.pop(tool_id, None)
        if use:
            native.update(tool_name=use.name, mcp_server=use.mcp_server, mcp_tool=use.mcp_tool, skill=use.skill)
        if (use is None or use.name in vocabulary.AGENT_TOOLS) and (
            launch := try_decode(_decode_launch, line.toolUseResult)
        ):
            native["toolUseResult.agentId"] = launch.agentId
        self._emit(rules.TOOL_COMPLETED, time, self._record_id(tool_id, uuid), native)

    def _side_request(self, line: Line, thread: Thread, time: int, uuid: str | None) -> Thread:
        model, fields = side_request_fields(line)
        if fields is not None:
            native = self._file_fields(line) | fields | {"requestedModel": thread.model}
            request_id = checks.opaque_id(fields["requestId"])
            self._emit(rules.MESSAGE_COMPLETED, time, self._record_id(request_id, uuid) if request_id else uuid, native)
        return thread._replace(model=vocabulary.model(model) or thread.model)

    def _record_id(self, native_id: str, uuid: str | None) -> str:
        """A gateway's ids may repeat in another session. The line's uuid tells those apart, and a fork keeps it."""
        if checks.is_global_id(native_id):
            return native_id
        return f"{native_id[:60]}:{(uuid or self.state.session or '')[:60]}"

    def _file_fields(self, line: Line) -> dict[str, Any]:
        state = self.state
        fields = {"sessionId": state.session, "entrypoint": line.entrypoint, "fileStart": (state.start or 0) // 10**6}
        if self._keep.kinds and isinstance(self._directory, str):
            fields["cwd"] = self._directory
            fields["project"] = re.split(r"[/\\]", self._directory.rstrip("/\\"))[-1]
            # Outside a repository the client writes HEAD.
            fields["gitBranch"] = None if line.gitBranch == "HEAD" else line.gitBranch
        return fields

    def _turn_fields(self, line: Line, thread: Thread) -> dict[str, Any]:
        fields = self._file_fields(line)
        fields["turn"], fields["turnKind"], fields["agentId"] = thread.turn, thread.turn_kind, thread.agent
        fields["agentType"] = (line.attributionAgent or self._sidecar.agentType) if thread.agent else None
        if line.forkedFrom or line.requestSessionId not in (None, line.sessionId):
            fields["copied"] = True
        if self._agent:
            fields["toolUseId"], fields["promptId"] = self._sidecar.toolUseId, self.state.prompt
        return fields

    def _emit(self, rule: Rule, time: int, native_id: str | None, native: dict[str, Any]) -> None:
        if native_id is None:
            return
        version = self.state.version
        present = {key: value for key, value in native.items() if value is not None}
        values, unavailable = copy_allowed(rule, present, version, self._keep, self.batch.dropped)
        add_derived(rule.type, present, values, unavailable)
        values[keys.RECORD_ID] = native_id
        absent = explain_absences(rule, values, unavailable, version)
        self.batch.records.append(Record(rule.type, "history_record", time, values, version, absent))


def _remember(memory: dict[Any, Any], key: object, value: object, limit: int) -> None:
    memory[key] = value
    if len(memory) > limit:
        del memory[next(iter(memory))]


def _output(native: dict[str, Any]) -> int:
    tokens = checks.count(native.get("output_tokens"))
    return -1 if tokens is None else tokens


def _query_source(line: Line, thread: Thread, agent_type: object) -> str | None:
    if thread.agent:
        listed = vocabulary.agent_type(agent_type)
        return None if listed is None else "agent.custom" if listed == "custom" else f"agent.builtin.{listed}"
    if line.entrypoint == "cli":
        return "repl_main_thread"
    return "sdk" if line.entrypoint in ("sdk-cli", "sdk-ts", "sdk-py") else None
