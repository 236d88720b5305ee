"""Drives the official Python client for drivers.mjs, which describes the orders and reports."""

# Any failure of a client is an outcome to report.
# ruff: noqa: BLE001

import asyncio
import json
import logging
import subprocess
import sys
import warnings

from mcp import Client, MCPDeprecationWarning, MCPError, StdioServerParameters, types
from mcp.client import advertise
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client

UI = advertise("io.modelcontextprotocol/ui", {"mimeTypes": ["text/html;profile=mcp-app"]})
TRANSPORTS = {
    "stdio": lambda target: stdio_client(StdioServerParameters(**target), subprocess.DEVNULL),
    "http": lambda url: url,
    "sse": sse_client,
}


def plain(model):
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)


def report(order, **outcome):
    print(json.dumps({"id": order["id"], **outcome}), flush=True)


def report_failure(order, error):
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    known = isinstance(error, MCPError)
    report(order, error=plain(error.error) if known else {"message": repr(error)})


async def converse(order, orders):
    """Opens a connection, and obeys its orders until it is cancelled."""
    setup, heard = order["params"], []

    async def list_roots(_context):
        return types.ListRootsResult(roots=[types.Root(uri=setup["root"])])

    async def elicit(_context, params):
        url = getattr(params, "url", None)
        heard.append(url or params.message)
        return types.ElicitResult(action="accept", content=None if url else {"name": "Ada"})

    async def progress(_done, _total, message):
        heard.append(message)

    client = Client(
        TRANSPORTS[setup["front"]](setup["target"]),
        mode=setup["mode"],
        list_roots_callback=list_roots,
        elicitation_callback=elicit,
        extensions=[UI],
    )
    verbs = {
        "tools/call": lambda **params: client.call_tool(**params, progress_callback=progress),
        "tools/list": client.list_tools,
        "prompts/list": client.list_prompts,
        "resources/list": client.list_resources,
        "resources/read": client.read_resource,
    }
    try:
        async with client:
            opened = {
                "era": "modern" if client.protocol_version >= "2026" else "legacy",
                "capabilities": plain(client.server_capabilities),
                "instructions": client.instructions,
            }
            report(order, result=opened)
            while order := await orders.get():
                try:
                    if order["method"] == "heard":
                        report(order, result=heard)
                    else:
                        result = await verbs[order["method"]](**order.get("params", {}))
                        report(order, result=plain(result))
                except Exception as error:
                    report_failure(order, error)
    except Exception as error:
        # A transport that fails takes the whole connection with it.
        report_failure(order, error)
        while order := await orders.get():
            report_failure(order, error)


async def main():
    connections = {}
    while line := await asyncio.to_thread(sys.stdin.readline):
        order = json.loads(line)
        if order["method"] == "open":
            orders = asyncio.Queue()
            connections[order["key"]] = asyncio.create_task(converse(order, orders)), orders
            continue
        task, orders = connections[order["key"]]
        if order["method"] == "close":
            task.cancel()
            report(order, result=None)
        else:
            orders.put_nowait(order)


# Failures are in the reports.
logging.disable()
warnings.simplefilter("ignore", MCPDeprecationWarning)
asyncio.run(main())
