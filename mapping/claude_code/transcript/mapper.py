"""Turns the lines of one transcript file into `ai.*` events. The mapper invents no spans and no intervals.

`read` takes the lines in order, and `take` returns the records so far. Each line inherits its turn and agent from its
parent line. A response has many lines, so it stays open and becomes a record only later.
"""

from collections.abc import Callable
from functools import cache
from typing import Any
from zlib import crc32

import msgspec

from mapping.claude_code import vocabulary
from mapping.claude_code.allowlist import transcripts as rules
from mapping.claude_code.derived import add_derived
from mapping.claude_code.transcript import lines, usage
from mapping.claude_code.transcript.lines import Attachment, ContentBlock, Line, Message, blocks, member
from mapping.claude_code.transcript.state import (
    FileState,
    Lineage,
    RequestLeadUp,
    Response,
    ToolUse,
    TurnProgress,
    put_bounded,
)
from mapping.filter import checks, names
from mapping.filter.ids import record_id
from mapping.filter.names import Keep
from mapping.filter.rules import Rule, copy_allowed, explain_absences
from mapping.model import keys
from mapping.model.durations import MILLISECOND
from mapping.model.record import Batch, SafeRecord

# A line's parent and a result's tool use are nearly always a few lines back, so the memory of a file is bounded.
_LINES_REMEMBERED = 256
_TOOLS_REMEMBERED = 1024
_MESSAGES_OPEN = 16
_SESSIONS_REMEMBERED = 16
_SIDE_REQUEST_AGENT = "model-calls"


class _OpenMessage(msgspec.Struct, gc=False):
    """Each content block of a response is a line of its own that repeats the usage, which may grow."""

    time: int
    line: Line  # the line with the largest output
    message: Message  # of that line
    context: dict[str, Any]  # the native fields of its turn and file
    lead: RequestLeadUp
    stop_reason: object = None
    tool_uses: dict[object, tuple[str, str]] = {}  # the id and the tool of each distinct block


class _OpenTurn(msgspec.Struct, gc=False):
    """A turn that went on since the last `take`, as of its last line."""

    turn: TurnProgress
    context: dict[str, Any]


class Sidecar(msgspec.Struct):
    """The `.meta.json` beside a subagent's file."""

    agentType: Any = None
    toolUseId: Any = None


class TranscriptMapper:
    def __init__(
        self,
        state: FileState,
        keep: Keep,
        sidecar: Sidecar,
        agent: str | None,
        directory: object,
        project_of: Callable[[str], str],
    ) -> None:
        """`agent` is the id in a subagent file's name; `directory` is where the session started, if already read."""
        self.state = state
        self.batch = Batch()
        self._keep, self._sidecar, self._agent, self._directory = keep, sidecar, checks.agent_id(agent), directory
        self._is_side_question = (agent or "").startswith("aside_question")
        self._project_of = cache(project_of)
        self._messages: dict[str, _OpenMessage] = {}
        self._last_lines: dict[str, tuple[int, Line]] = {}
        self._turns: dict[str, _OpenTurn] = {}
        self._promptless: tuple[int, Lineage] | None = None  # when a response began a turn that has no prompt yet

    def read(self, line: Line) -> bool:
        """Return False for a line of the conversation that cannot count, for want of a time or of any id."""
        state, kind = self.state, line.type
        state.session = checks.opaque_id(line.sessionId) or state.session
        in_conversation = kind in ("user", "assistant")
        if kind == "cost-state":
            self._reported_costs(line)
        if line.uuid is None and state.start and not in_conversation:
            return True
        state.version = checks.client_version(line.version) or state.version
        self._directory = self._directory or line.cwd
        time = checks.timestamp(line.timestamp)
        if time is None:
            return line.message is None or not in_conversation
        state.start, state.last_time = state.start or time, time
        lineage = self._lineage_of(line, time)
        if lineage.agent is None and line.isSidechain is not True:
            self._note_session(line, time)
        if in_conversation:
            if not self._conversation(line, lineage, time):
                return False
        elif kind == "progress" and (relayed := lines.relayed_line(line)):
            inside = lineage._replace(agent=checks.agent_id(relayed.agentId) or checks.agent_id(line.uuid))
            self._conversation(relayed, inside, checks.timestamp(relayed.timestamp) or time)
        elif line.attachment and line.attachment.type == "model_call":
            lineage = self._side_request(line, line.attachment, lineage, time)
        elif kind in ("system", "attachment"):
            self._track_time(line, lineage, time)
        if type(line.uuid) is str:
            put_bounded(state.threads, crc32(line.uuid.encode()), lineage, _LINES_REMEMBERED)
        return True

    def take(self) -> Batch:
        """Return what was read so far. A message that goes on later yields a second reading of the same key."""
        for key, message in self._messages.items():
            self._close(key, message)
        for session, (time, line) in self._last_lines.items():
            self._emit(rules.SESSION_ENDED, time, session, self._file_fields(line) | {"sessionId": session})
        for id, each in self._turns.items():
            self._emit(rules.TURN_ENDED, each.turn.last, id, each.context | each.turn.fields())
        self._messages, self._last_lines, self._turns = {}, {}, {}
        batch, self.batch = self.batch, Batch()
        return batch

    def _conversation(self, line: Line, lineage: Lineage, time: int) -> bool:
        if line.type == "user":
            self.state.user_lines += 1
            if self._is_side_question:
                # A side question (/btw) has one answer and no tools, so all before it is a copy of the conversation.
                # The ledger knows a copy by its id, unless the id is a gateway's.
                self._messages = {key: each for key, each in self._messages.items() if checks.is_global_id(key)}
            else:
                for block in blocks(line):
                    if block.type == "tool_result":
                        self._tool_result(line, block, lineage, time)
        elif line.message is None or (line.message.model == "<synthetic>" and line.isApiErrorMessage is not True):
            return True  # an answer that the client wrote itself stands for a request only if it reports an error
        elif not self._response(line, line.message, lineage, time):
            return False
        self._track_time(line, lineage, time)
        return True

    def _track_time(self, line: Line, lineage: Lineage, time: int) -> None:
        state = self.state
        ended = state.timeline.read(line, lineage.agent or "", time)
        if lineage.agent is None:
            turn = state.timeline.turns.get(lineage.turn or "")
            if turn is None or not turn.extend(line, time, is_hook_or_compaction=ended is not None):
                return
            if not turn.has_responses and lineage.turn_kind != "prompt":
                return  # a command that asks the model nothing is no loop
            self._turns[lineage.turn or ""] = _OpenTurn(turn, self._turn_fields(line, lineage))
        if ended:
            rule = rules.HOOK_RAN if "hook_event" in ended else rules.COMPACTED
            self._emit(rule, time, checks.opaque_id(line.uuid), self._turn_fields(line, lineage) | ended)

    def _track_subagent_runs(self, line: Line, time: int) -> None:
        """A subagent that is given more to do goes on in the same file, for the turn that resumed it."""
        state, kinds = self.state, [block.type for block in blocks(line)]
        if line.type == "assistant":
            state.has_finished = "tool_use" not in kinds
        elif line.type == "user":
            prompt = checks.opaque_id(line.promptId)
            is_for_another_turn = prompt != state.prompt and (line.origin is not None or line.isMeta is not True)
            is_instruction = "tool_result" not in kinds and line.isCompactSummary is not True
            if is_instruction and state.responses and (state.has_finished or is_for_another_turn):
                state.resumed_at, state.prompt = time // MILLISECOND, prompt
            state.prompt, state.has_finished = state.prompt or prompt, False

    def _lineage_of(self, line: Line, time: int) -> Lineage:
        state, parent = self.state, line.parentUuid
        inherited = state.threads.get(crc32(parent.encode())) if type(parent) is str else None
        if line.agentId == _SIDE_REQUEST_AGENT:
            return inherited or Lineage()
        if self._agent:
            self._track_subagent_runs(line, time)
        if self._agent or line.agentId or line.isSidechain is True:
            agent = checks.agent_id(line.agentId) or self._agent or (inherited and inherited.agent)
            # Inline sidechains of 1.0 have no agent id, so their first line's id stands in.
            return (inherited or state.current)._replace(agent=agent or checks.opaque_id(line.uuid))
        lineage = inherited._replace(agent=None) if inherited and inherited.agent else inherited or state.current
        return self._main_lineage(line, lineage, time)

    def _main_lineage(self, line: Line, lineage: Lineage, time: int) -> Lineage:
        """A main-thread line keeps the inherited turn, unless the line opens a new turn."""
        state = self.state
        if line.type == "assistant":
            if lineage.turn is None:
                lineage = Lineage(checks.opaque_id(line.uuid), "unknown")
                self._promptless = (time, lineage)
                state.timeline.open_turn(lineage.turn or "", None, time)
        elif opens := lines.opening(line, state.prompt):
            uuid = checks.opaque_id(line.uuid)
            if uuid and not opens.mid_turn:
                lineage = Lineage(uuid, opens.kind)
                state.timeline.open_turn(uuid, line.parentUuid, time)
                self._adopt_early_lines(lineage, time)
            if opens.kind == "prompt":
                prompt_line = (line.attachment and checks.opaque_id(line.attachment.source_uuid)) or uuid
                native = self._turn_fields(line, lineage) | {"uuid": prompt_line, "promptId": line.promptId}
                self._emit(rules.PROMPT_SUBMITTED, time, prompt_line, native)
        if line.uuid:
            state.current, state.prompt = lineage, checks.opaque_id(line.promptId) or state.prompt
        return lineage

    def _adopt_early_lines(self, opened: Lineage, time: int) -> None:
        """2.1.201 may write a session's first response before the prompt that it answers."""
        began, early = self._promptless or (0, Lineage())
        self._promptless = None
        if began < time:
            return
        self.state.threads = {line: opened if old == early else old for line, old in self.state.threads.items()}
        if begun := self._turns.pop(early.turn or "", None):
            begun.turn.start = time
            begun.context.update(turn=opened.turn, turnKind=opened.turn_kind)
            self.state.timeline.turns[opened.turn or ""], self._turns[opened.turn or ""] = begun.turn, begun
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
            self._emit(rules.SESSION_STARTED, time, state.session, self._file_fields(line))
        if time >= self._last_lines.get(state.session, (0,))[0]:
            self._last_lines[state.session] = (time, line)

    def _response(self, line: Line, message: Message, lineage: Lineage, time: int) -> bool:
        native_id = checks.opaque_id(message.id) or checks.opaque_id(line.requestId) or checks.opaque_id(line.uuid)
        if native_id is None:
            return False
        known = self._identify_response(native_id, line, message, lineage)
        if response := self._messages.pop(known.key, None):
            response.time = max(time, response.time)
            if usage.output_of(message) >= usage.output_of(response.message):
                response.line, response.message = line, message
        else:
            context = self._turn_fields(line, lineage)
            context["querySource"] = _query_source(line, lineage, context.get("agentType"))
            response = _OpenMessage(time, line, message, context, known.lead)
        response.stop_reason = message.stop_reason or response.stop_reason
        if message.diagnostics:
            response.context["cache_miss_reason"] = member(member(message.diagnostics, "cache_miss_reason"), "type")
        if known.may_be_several:
            response.context["mayBeSeveral"] = True
        for block in blocks(line):
            if block.type == "tool_use":
                self._tool_use(block, response)
        self._messages[known.key] = response
        if len(self._messages) > _MESSAGES_OPEN:
            oldest = next(iter(self._messages))
            self._close(oldest, self._messages.pop(oldest))
        return True

    def _identify_response(self, native_id: str, line: Line, message: Message, lineage: Lineage) -> Response:
        state = self.state
        earlier = state.responses.pop(native_id, None)
        now = Response.of(line, message, lineage, state.user_lines)
        if earlier and not earlier.is_other_than(now):
            now = earlier.continued_by(now, has_unique_id=checks.is_global_id(native_id))
        else:
            now.id_repeats = earlier is not None
            now.key = self._record_id(native_id, line, repeats=now.id_repeats)
            now.lead = state.timeline.begin_response(line, lineage.agent or "", now.key)
        put_bounded(state.responses, native_id, now, _MESSAGES_OPEN)
        return now

    def _close(self, key: str, response: _OpenMessage) -> None:
        native = response.context | usage.response_fields(response.line, response.message, response.stop_reason)
        native |= response.lead.fields(response.time)
        if response.tool_uses:
            native["tool_use.id"], native["tool_use.name"] = zip(*response.tool_uses.values(), strict=True)
        self._emit(rules.MESSAGE_COMPLETED, response.time, key, native)
        for number, fields in enumerate(usage.separate_passes(response.line, response.message, response.stop_reason)):
            own_key = record_id(f"pass{number}-{crc32(key.encode()):08x}", key.rpartition(":")[2])
            self._emit(rules.MESSAGE_COMPLETED, response.time, own_key, response.context | fields | {"partOf": key})

    def _tool_use(self, block: ContentBlock, response: _OpenMessage) -> None:
        tool_id, kinds = checks.tool_use_id(block.id), self._keep.kinds
        if tool_id is None or len(response.tool_uses) >= rules.MAX_TOOLS_A_MESSAGE:
            return
        # A gateway may give parallel tool uses one id, so their names and inputs tell the uses apart.
        is_unique = checks.is_global_id(tool_id)
        distinct = tool_id if is_unique else (tool_id, str(block.name), crc32(block.input))
        if distinct in response.tool_uses:
            return
        name = vocabulary.tool_name(block.name) or checks.OTHER
        given = lines.tool_details(block.input) if name in ("Skill", *vocabulary.AGENT_TOOLS) else lines.ToolDetails()
        use = ToolUse(
            time=response.time,
            name=name,
            mcp_server=vocabulary.mcp_server(block.name) if "mcp" in kinds else None,
            mcp_tool=vocabulary.mcp_tool(block.name) if "mcp" in kinds else None,
            skill=names.chosen_name(given.skill) if "skill" in kinds else None,
            agent_type=vocabulary.agent_type(given.subagent_type),
            agent_name=names.chosen_name(given.subagent_type) if "agent" in kinds else None,
        )
        # A use that an earlier response made under the same id was never answered.
        is_parallel = not is_unique and any(other == tool_id for other, _ in response.tool_uses.values())
        waiting = self.state.tool_uses.get(tool_id, []) if is_parallel else []
        put_bounded(self.state.tool_uses, tool_id, [*waiting, use], _TOOLS_REMEMBERED)
        response.tool_uses[distinct] = (tool_id, name)

    def _tool_result(self, line: Line, block: ContentBlock, lineage: Lineage, time: int) -> None:
        tool_id = checks.tool_use_id(block.tool_use_id)
        if tool_id is None:
            return
        native = self._turn_fields(line, lineage)
        native.update(tool_use_id=tool_id, outcome=usage.tool_outcome(line, block), result_size=usage.size_of(block))
        waiting = self.state.tool_uses.pop(tool_id, [])
        use = waiting.pop(0) if waiting else None
        if waiting:
            self.state.tool_uses[tool_id] = waiting
        if use:
            native["tool_name"], native["duration_ms"] = use.name, max(0, time - use.time) // MILLISECOND
            native.update(mcp_server=use.mcp_server, mcp_tool=use.mcp_tool, skill=use.skill)
        if use is None or use.name in vocabulary.AGENT_TOOLS:
            native["toolUseResult.agentId"] = lines.tool_details(line.toolUseResult).agentId
        self._emit(rules.TOOL_COMPLETED, time, self._record_id(tool_id, line), native)

    def _side_request(self, line: Line, call: Attachment, lineage: Lineage, time: int) -> Lineage:
        """A side request is one that the client or a plugin makes outside the conversation."""
        model, fields = usage.side_request_fields(call)
        if fields is not None:
            native = self._file_fields(line) | fields | {"requestedModel": lineage.model}
            request_id = checks.opaque_id(fields["requestId"])
            key = self._record_id(request_id, line) if request_id else checks.opaque_id(line.uuid)
            self._emit(rules.MESSAGE_COMPLETED, time, key, native)
        return lineage._replace(model=vocabulary.model(model) or lineage.model)

    def _reported_costs(self, line: Line) -> None:
        state = self.state
        for fields in usage.reported_costs(line) if state.session and state.last_time else ():
            key = record_id(f"model-{crc32(fields['model'].encode()):08x}", state.session or "")
            self._emit(rules.COST_REPORTED, state.last_time, key, self._file_fields(line) | fields)

    def _record_id(self, native_id: str, line: Line, *, repeats: bool = False) -> str:
        """Where an id may repeat, as a gateway's may, the key includes the uuid of the line, which a fork keeps."""
        if checks.is_global_id(native_id) and not repeats:
            return native_id
        return record_id(native_id, checks.opaque_id(line.uuid) or self.state.session or "")

    def _file_fields(self, line: Line) -> dict[str, Any]:
        fields = {
            "version": self.state.version,
            "sessionId": self.state.session,
            "entrypoint": line.entrypoint,
            "fileStart": (self.state.start or 0) // MILLISECOND,
        }
        if self._keep.kinds and isinstance(self._directory, str):
            fields["cwd"] = self._directory
            fields["project"] = self._project_of(self._directory) if "project" in self._keep.kinds else None
            # Outside a repository the client writes HEAD.
            fields["gitBranch"] = None if line.gitBranch == "HEAD" else line.gitBranch
        return fields

    def _turn_fields(self, line: Line, lineage: Lineage) -> dict[str, Any]:
        fields = self._file_fields(line)
        fields["turn"], fields["turnKind"] = lineage.turn, lineage.turn_kind
        if lineage.agent:
            fields["agentId"], fields["agentType"] = lineage.agent, line.attributionAgent or self._sidecar.agentType
        if line.forkedFrom or line.requestSessionId not in (None, line.sessionId):
            fields["copied"] = True
        if lineage.agent and line.parentToolUseID:
            fields["relayed"], fields["toolUseId"] = True, line.parentToolUseID
            launches = self.state.tool_uses.get(checks.tool_use_id(line.parentToolUseID) or "")
            fields["agentType"] = launches and (launches[0].agent_name or launches[0].agent_type)
        elif self._agent:
            fields["promptId"], fields["resumedAt"] = self.state.prompt, self.state.resumed_at
            fields["toolUseId"] = None if self.state.resumed_at else self._sidecar.toolUseId
        return fields

    def _emit(self, rule: Rule, time: int, native_id: str | None, native: dict[str, Any]) -> None:
        if native_id is None:
            return
        present = {key: value for key, value in native.items() if value is not None}
        version = present.pop("version", None)
        values, unavailable = copy_allowed(rule, present, version, self._keep, self.batch.dropped)
        add_derived(rule.type, present, values, unavailable)
        values[keys.RECORD_ID] = native_id
        absent = explain_absences(rule, values, unavailable, version)
        self.batch.records.append(SafeRecord(rule.type, "history_record", time, values, version, absent))


def _query_source(line: Line, lineage: Lineage, agent_type: object) -> str | None:
    if lineage.agent:
        listed = vocabulary.agent_type(agent_type)
        return None if listed is None else "agent.custom" if listed == "custom" else f"agent.builtin.{listed}"
    if line.entrypoint == "cli":
        return "repl_main_thread"
    return "sdk" if line.entrypoint in ("sdk-cli", "sdk-ts", "sdk-py") else None
