"""Serves the tools on stdin and stdout."""

from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from looptally.asking.last_turn import Asker
from looptally.mcp_server.tools import TOOLS, Toolbox, description_of, schema_of
from mapping.model.errors import UserError
from storage.reports.status import own_version

_INSTRUCTIONS = """\
looptally knows what the user's Claude Code sessions cost, where their time went, what failed, and how much of the \
plan's limits is used. It holds no prompts, commands or file names. A loop is one turn: a prompt and all the work it \
caused. Costs are USD at API prices, even on a subscription, and durations are milliseconds. A figure with \
bound=lower is a lower bound. What is left out of an answer is unknown or none. \
The last five seconds may be missing."""
_TOOL_USE = "claudecode/toolUseId"
_READ_ONLY = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)


def serve(toolbox: Toolbox) -> None:
    async def list_tools(context: ServerRequestContext[Any], parameters: object) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=name, description=description_of(report), input_schema=schema_of(report), annotations=_READ_ONLY
            )
            for name, report in TOOLS.items()
        ]
        return types.ListToolsResult(tools=tools)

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
