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
from mapping.transcript_usage import is_made_up, output_of, response_fields, side_request_fields, tool_outcome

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


class _OpenMessage(msgspec.Struct, gc=False):
    """Each content block of a response is a line of its own that repeats the usage, which may grow."""

    record_id: str
    time: int
    line: Line  # the one with the largest output
    context: dict[str, Any]
    version: str | None
    stop_reason: object = None
    tool_uses: dict[str, str] = {}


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
        self._promptless: tuple[int, Thread] | None = None  # a turn that a response began, and when

    def read(self, line: Line) -> bool:
        """Return False for a line of the conversation that cannot count, since it has no time or no id at all."""
        state, kind = self.state, line.type
        if line.sessionId != state.session:
            state.session = checks.opaque_id(line.sessionId) or state.session
        in_conversation = kind == "assistant" or kind == "user"
        if line.uuid is None and state.start and not in_conversation:
            return True
        if line.version != state.version:
            state.version = checks.client_version(line.version) or state.version
        self._directory = self._directory or line.cwd
        time = checks.timestamp(line.timestamp)
        if time is None:
            return line.message is None or not in_conversation
        state.start = state.start or time
        thread = self._thread(line, time)
        if thread.agent is None and line.isSidechain is not True:
            self._note_session(line, time)
        if kind == "assistant":
            if not self._response(line, thread, time):
                return False
        elif kind == "user":
            for block in blocks(line):
                if block.type == "tool_result":
                    self._tool_result(line, block, thread, time)
        elif line.attachment and line.attachment.type == "model_call":
            thread = self._side_request(line, thread, time)
        if type(line.uuid) is str:
            _remember(state.threads, crc32(line.uuid.encode()), thread, _LINES_REMEMBERED)
        return True

    def take(self) -> Batch:
        """Return what was read so far. A message that goes on later yields a second reading of the same key."""
        for message in self._messages.values():
            self._close(message)
        for session, (time, line) in self._last_lines.items():
            native = self._file_fields(line) | {"sessionId": session}
            self._emit(rules.SESSION_ENDED, time, session, native, self.state.version)
        self._messages, self._last_lines = {}, {}
        batch, self.batch = self.batch, Batch()
        return batch

    def _thread(self, line: Line, time: int) -> Thread:
        state, parent = self.state, line.parentUuid
        inherited = state.threads.get(crc32(parent.encode())) if type(parent) is str else None
        if line.agentId == _SIDE_REQUEST_AGENT:
            return inherited or Thread()
        if self._agent or line.agentId or line.isSidechain is True:
            if self._agent and line.type == "user":
                state.prompt = state.prompt or checks.opaque_id(line.promptId)
            agent = checks.agent_id(line.agentId) or self._agent or (inherited and inherited.agent)
            if inherited and agent and inherited.agent == agent:
                return inherited
            # Inline sidechains of 1.0 have no agent id, so their first line's id stands in.
            return (inherited or state.current)._replace(agent=agent or checks.opaque_id(line.uuid))
        thread = inherited._replace(agent=None) if inherited and inherited.agent else inherited or state.current
        if line.type == "assistant":
            if thread.turn is None:
                thread = Thread(checks.opaque_id(line.uuid), "unknown")
                self._promptless = (time, thread)
        elif opens := opening(line):
            uuid = checks.opaque_id(line.uuid)
            if uuid and not opens.mid_turn:
                thread = Thread(uuid, opens.kind)
                self._adopt_early_lines(thread, time)
            if opens.kind == "prompt":
                prompt_line = (line.attachment and checks.opaque_id(line.attachment.source_uuid)) or uuid
                native = self._turn_fields(line, thread) | {"uuid": prompt_line, "promptId": line.promptId}
                self._emit(rules.PROMPT_SUBMITTED, time, prompt_line, native, state.version)
        if line.uuid:
            state.current = thread
        return thread

    def _adopt_early_lines(self, opened: Thread, time: int) -> None:
        """2.1.201 may write a session's first response before the prompt that it answers."""
        promptless, self._promptless = self._promptless, None
        if promptless is None or promptless[0] < time:
            return
        early = promptless[1]
        self.state.threads = {line: opened if old == early else old for line, old in self.state.threads.items()}
        for response in self._messages.values():
            if response.context["turn"] == early.turn:
                response.context.update(turn=opened.turn, turnKind=opened.turn_kind)

    def _note_session(self, line: Line, time: int) -> None:
        state = self.state
        # Bookkeeping lines come before the first that names the client's version, and after the last activity.
        if state.session is None or not line.uuid:
            return
        if state.session not in state.sessions:
            state.sessions = [*state.sessions[-_SESSIONS_REMEMBERED:], state.session]
            self._emit(rules.SESSION_STARTED, time, state.session, self._file_fields(line), state.version)
        if time >= self._last_lines.get(state.session, (0,))[0]:
            self._last_lines[state.session] = (time, line)

    def _response(self, line: Line, thread: Thread, time: int) -> bool:
        message, state = line.message, self.state
        if message is None or is_made_up(line):
            return True
        native_id = checks.opaque_id(message.id) or checks.opaque_id(line.requestId) or checks.opaque_id(line.uuid)
        if native_id is None:
            return False
        if response := self._messages.pop(native_id, None):
            response.time = max(time, response.time)
            if output_of(line) >= output_of(response.line):
                response.line = line
        else:
            record_id = state.record_ids.get(native_id) or self._record_id(native_id, line)
            if record_id != native_id:
                _remember(state.record_ids, native_id, record_id, _MESSAGES_OPEN)
            context = self._turn_fields(line, thread)
            context["querySource"] = _query_source(line, thread, context.get("agentType"))
            response = _OpenMessage(record_id, time, line, context, state.version)
        response.stop_reason = message.stop_reason or response.stop_reason
        for block in blocks(line):
            tool_id = checks.opaque_id(block.id) if block.type == "tool_use" else None
            if tool_id and len(response.tool_uses) < rules.MAX_TOOLS_A_MESSAGE:
                use = self._tool_use(block)
                _remember(state.tool_uses, tool_id, use, _TOOLS_REMEMBERED)
                response.tool_uses[tool_id] = use.name
        self._messages[native_id] = response
        if len(self._messages) > _MESSAGES_OPEN:
            self._close(self._messages.pop(next(iter(self._messages))))
        return True

    def _close(self, response: _OpenMessage) -> None:
        native = response.context | response_fields(response.line, response.stop_reason)
        if response.tool_uses:
            native["tool_use.id"], native["tool_use.name"] = [*response.tool_uses], [*response.tool_uses.values()]
        self._emit(rules.MESSAGE_COMPLETED, response.time, response.record_id, native, response.version)

    def _tool_use(self, block: Block) -> _ToolUse:
        kinds = self._keep.kinds
        skill = try_decode(_decode_skill_input, block.input) if block.name == "Skill" and "skill" in kinds else None
        return _ToolUse(
            str(vocabulary.tool_name(block.name) or checks.OTHER),
            names.mcp_server(block.name) if "mcp" in kinds else None,
            names.mcp_tool(block.name) if "mcp" in kinds else None,
            names.chosen_name(skill.skill) if skill else None,
        )

    def _tool_result(self, line: Line, block: Block, thread: Thread, time: int) -> None:
        tool_id = checks.opaque_id(block.tool_use_id)
        if tool_id is None:
            return
        native = self._turn_fields(line, thread)
        native["tool_use_id"], native["outcome"] = tool_id, tool_outcome(line, block)
        if use := self.state.tool_uses.pop(tool_id, None):
            native["tool_name"] = use.name
            if self._keep.kinds:
                native.update(mcp_server=use.mcp_server, mcp_tool=use.mcp_tool, skill=use.skill)
        if (use is None or use.name in vocabulary.AGENT_TOOLS) and (
            launch := try_decode(_decode_launch, line.toolUseResult)
        ):
            native["toolUseResult.agentId"] = launch.agentId
        self._emit(rules.TOOL_COMPLETED, time, self._record_id(tool_id, line), native, self.state.version)

    def _side_request(self, line: Line, thread: Thread, time: int) -> Thread:
        model, fields = side_request_fields(line)
        if fields is not None:
            native = self._file_fields(line) | fields | {"requestedModel": thread.model}
            request_id = checks.opaque_id(fields["requestId"])
            record_id = self._record_id(request_id, line) if request_id else checks.opaque_id(line.uuid)
            self._emit(rules.MESSAGE_COMPLETED, time, record_id, native, self.state.version)
        return thread._replace(model=vocabulary.model(model) or thread.model)

    def _record_id(self, native_id: str, line: Line) -> str:
        """A gateway's ids may repeat in another session. The line's uuid tells those apart, and a fork keeps it."""
        if checks.is_global_id(native_id):
            return native_id
        return f"{native_id[:60]}:{(checks.opaque_id(line.uuid) or self.state.session or '')[:60]}"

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
        fields["turn"], fields["turnKind"] = thread.turn, thread.turn_kind
        if thread.agent:
            fields["agentId"], fields["agentType"] = thread.agent, line.attributionAgent or self._sidecar.agentType
        if line.forkedFrom or line.requestSessionId not in (None, line.sessionId):
            fields["copied"] = True
        if self._agent:
            fields["toolUseId"], fields["promptId"] = self._sidecar.toolUseId, self.state.prompt
        return fields

    def _emit(self, rule: Rule, time: int, native_id: str | None, native: dict[str, Any], version: str | None) -> None:
        if native_id is None:
            return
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


def _query_source(line: Line, thread: Thread, agent_type: object) -> str | None:
    if thread.agent:
        listed = vocabulary.agent_type(agent_type)
        return None if listed is None else "agent.custom" if listed == "custom" else f"agent.builtin.{listed}"
    if line.entrypoint == "cli":
        return "repl_main_thread"
    return "sdk" if line.entrypoint in ("sdk-cli", "sdk-ts", "sdk-py") else None
