"""Makes a tool of each report, and serves the tools on stdin and stdout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

import anyio
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from looptally.mcp_server.brief import MOST_ROWS, written
from looptally.readers.loops import Asker, OpenReader, asking_turn, last_turn, whole_loop
from looptally.readers.reader import Reader
from looptally.reports import registry as reports
from looptally.reports.status import own_version
from looptally.text import collected_warnings, warn
from looptally.web.queries import model_of, parse_query
from mapping.model.errors import UserError
from storage.ledger.dimensions import NAMES
from storage.reports.parameters import ActivityQuery, Selection, UsageQuery, is_list, is_required, zone_named
from storage.reports.time_ranges import WAYS

_LAST, _CURRENT = "last", "current"
_USUAL_LIMIT = 10
_FILTERS = (*NAMES, "label")
# The model pays for every word of a schema, so the instructions explain the parameters that many tools share.
_SHARED = ("since", "until", "session", "limit")
_INSTRUCTIONS = f"""\
looptally knows what the user's Claude Code sessions cost, where their time went, what failed, and how much of the \
plan's limits is used. It holds no prompts, commands or file names. A turn, `loop` in names, is a prompt and all the \
work it caused. Costs are USD at API prices, even on a subscription, and bare durations are milliseconds. \
bound=lower marks a lower bound. What is left out of an answer is unknown or none. The last five seconds may be missing.
`since` and `until` take {WAYS}; the default is all time. `session` takes an id or {_CURRENT}. `limit` is the most \
rows, up to {MOST_ROWS}. `filters` maps any of {", ".join(_FILTERS)} (KEY=VALUE) to a value or a list."""
_TOOL_USE = "claudecode/toolUseId"
_READ_ONLY = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)
# These reports are for programs, and for checking the receiver itself.
_NOT_FOR_MODELS = ("changes", "compare", "records", "identity", "conflicts", "statusline")
TOOLS: Final = {report.name: report for report in reports.REPORTS.values() if report.name not in _NOT_FOR_MODELS}
_MOST_WARNINGS = 5
_SET_BY_THE_USER = ("realm", "tz")
_WORDS_OF_A_SCHEMA = ("type", "enum", "items", "description")
_LOOP_ID = {"type": "string", "description": f"A turn's id, or {_LAST} (the default): the one before yours"}

AnyReport = reports.Report[Any, Any]


def listed_tools() -> list[types.Tool]:
    return [
        types.Tool(name=name, description=report.help, input_schema=_schema_of(report), annotations=_READ_ONLY)
        for name, report in TOOLS.items()
    ]


def _schema_of(report: AnyReport) -> dict[str, Any]:
    """Bounds are left to the error that names them."""
    if report is reports.LOOP:
        return {"type": "object", "properties": {"id": _LOOP_ID}}
    properties: dict[str, Any] = {}
    for name, schema in model_of(report.query).model_json_schema()["properties"].items():
        if name in _FILTERS:
            properties["filters"] = {"type": "object"}
        elif name in _SHARED:
            properties[name] = {"type": "integer" if name == "limit" else "string"}
        elif name not in (*_SET_BY_THE_USER, "cursor"):
            properties[name] = {word: schema[word] for word in _WORDS_OF_A_SCHEMA if word in schema}
    return {"type": "object", "properties": properties}


@dataclass(frozen=True)
class Toolbox:
    open_reader: OpenReader
    realms: Sequence[str]
    tz: str

    def answer(self, name: str, arguments: Mapping[str, Any], asker: Asker) -> str:
        """Raises UserError. An answer and an error both carry the warnings that a terminal would show."""
        with collected_warnings() as warnings:
            try:
                text = self._answer(TOOLS[name], arguments, asker)
            except UserError as error:
                raise UserError(_with_warnings(warnings, str(error))) from None
        return _with_warnings(warnings, text)

    def _answer(self, report: AnyReport, arguments: Mapping[str, Any], asker: Asker) -> str:
        query = parse_query(report.query, self._completed(report, arguments))
        if getattr(query, "id", None) == _LAST:
            query = replace(query, id=last_turn(self.open_reader, asker, self.realms)["id"])
        elif _CURRENT in _as_list(sessions := getattr(query, "session", [])):
            own = [self._own_session(asker) if each == _CURRENT else each for each in _as_list(sessions)]
            query = replace(query, session=own if isinstance(sessions, list) else own[0])
        with self.open_reader() as reader:
            answer = whole_loop(reader, query.id, self.realms) if report is reports.LOOP else reader.ask(report, query)
            if isinstance(query, Selection | ActivityQuery):
                _warn_if_nothing_matches(reader, Selection.like(query))
        return written(query, answer, zone_named(self.tz))

    def _completed(self, report: AnyReport, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """A model may give one value for a list, or null for none."""
        fields = report.query.parameters()
        usual = {"id": _LAST, "limit": _USUAL_LIMIT}
        if "session" in fields and is_required(fields["session"]):
            usual["session"] = _CURRENT
        if not isinstance(filters := arguments.get("filters") or {}, dict):
            raise UserError('filters: must be an object, such as {"project": "shop"}')
        given = {
            name: _as_list(value) if name in fields and is_list(fields[name]) else value
            for name, value in {**arguments, **filters}.items()
            if value is not None and name != "filters"
        }
        fixed = {"realm": list(self.realms), "tz": self.tz}
        return _among(fields, usual) | given | _among(fields, fixed)

    def _own_session(self, asker: Asker) -> str:
        asking = asking_turn(self.open_reader, asker, self.realms)
        if session := (asking["session_id"] if asking else asker.session):
            return session
        raise UserError("session: the current one is known only inside Claude Code; `sessions` lists the ids")


def _with_warnings(warnings: list[str], text: str) -> str:
    """The last warnings are about the answer itself, and the first about single files."""
    distinct = list(dict.fromkeys(warnings))[-_MOST_WARNINGS:]
    return "\n".join([*(f"Warning: {each}" for each in distinct), text])


def _warn_if_nothing_matches(reader: Reader, selection: Selection) -> None:
    """An empty answer would otherwise read as all being well."""
    if not reader.ask(reports.USAGE, UsageQuery.like(selection))["totals"]["requests"]:
        filters = ", ".join([*selection.dimensions(), *(["session"] if selection.session else [])])
        hint = f"`group_by` of `usage` lists the stored values of: {filters}." if filters else "`status` may say why."
        warn(f"no request matches the range and the filters, so this shows nothing about cost or problems. {hint}")


def _among(fields: Mapping[str, object], values: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in values.items() if name in fields}


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def serve(toolbox: Toolbox) -> None:
    async def list_tools(context: ServerRequestContext[Any], parameters: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listed_tools())

    async def call_tool(context: ServerRequestContext[Any], call: types.CallToolRequestParams) -> types.CallToolResult:
        if call.name not in TOOLS:
            raise MCPError(types.INVALID_PARAMS, f"there is no such tool; there are {', '.join(TOOLS)}")
        asker = Asker.here(dict(call.meta or {}).get(_TOOL_USE))
        try:
            text = await anyio.to_thread.run_sync(toolbox.answer, call.name, call.arguments or {}, asker)
        except UserError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        return types.CallToolResult(content=[types.TextContent(text=text)])

    async def run() -> None:
        server = Server(
            "looptally",
            version=own_version(),
            instructions=_INSTRUCTIONS,
            on_list_tools=list_tools,
            on_call_tool=call_tool,
        )
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(run)
