"""`looptally mcp` as a process, asked by the SDK's own client."""

import os
import time

import anyio
import pytest
from mcp import Client, MCPError, StdioServerParameters

from looptally.reports.registry import REPORTS
from tests.support.pipeline import Pipeline
from tests.support.plans import HOUR, turn
from tests.support.server import COMMAND


@pytest.mark.main_job
def test_it_lists_a_read_only_tool_for_each_report_and_outlives_a_missing_store(db):
    env = {name: os.environ[name] for name in ("HOME", "CLAUDE_CONFIG_DIR")} | {"TZ": "UTC"}
    server = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "mcp", "--db", str(db)], env=env)

    async def converse():
        async with Client(server) as client:
            tools, before = (await client.list_tools()).tools, await client.call_tool("usage", {})
            with pytest.raises(MCPError, match="no such tool") as unknown:
                await client.call_tool("forget", {})
            assert unknown.value.code == -32602
            with Pipeline(db) as pipeline:
                pipeline.events(*turn(time.time() - HOUR, 1.25, 2))
            return tools, before, await client.call_tool("usage", {"since": "1d"})

    tools, before, after = anyio.run(converse)

    left_out = {"changes", "compare", "records", "identity", "conflicts", "statusline", "loops/{id}"}
    assert {tool.name for tool in tools} == set(REPORTS) - left_out | {"loop"}
    assert all(tool.annotations.read_only_hint and tool.description for tool in tools)
    assert before.is_error
    assert "there is no store" in before.content[0].text
    assert not after.is_error
    assert "cost: usd=3.25 basis=vendor_reported" in after.content[0].text.splitlines()
