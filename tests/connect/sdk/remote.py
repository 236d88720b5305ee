"""The Python SDK's own servers: `remote.py http|json|sse PORT`. Prints the port that it has."""

import socket
import sys
from typing import Annotated

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel

server = MCPServer("remote", version="1.0.0", log_level="ERROR")


class Person(BaseModel):
    name: str


def ask_name() -> Elicit[Person]:
    return Elicit("Who are you?", Person)


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


@server.tool()
def greet(person: Annotated[Person, Resolve(ask_name)]) -> str:
    return f"Hello, {person.name}"


@server.tool()
async def count(context: Context) -> str:
    await context.report_progress(1, 2)
    await anyio.sleep(0.2)
    return "counted"


kind, port = sys.argv[1:]
app = (
    server.sse_app() if kind == "sse" else server.streamable_http_app(json_response=kind == "json")
)
listener = socket.create_server(("127.0.0.1", int(port)))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
