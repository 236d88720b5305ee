"""The official Python client, in each era and over each front, to the servers of servers.json."""

import contextlib
import json
import os
import re
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import NamedTuple

import anyio
import pytest
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.sse import sse_client

HERE = Path(__file__).parent.resolve()
STANDPIPE = os.environ.get("STANDPIPE", str(HERE / "../../target/debug/standpipe"))
SERVERS = (HERE / "servers.json").read_text()
MODERN = "2026-07-28"
# What this client declares. The everything server chooses its tools by them.
CAPABILITIES = ["--capabilities", "sampling,elicitation,elicitation-url"]

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")]


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


class Server(NamedTuple):
    spec: dict
    env: dict
    direct_tours: dict

    def by_command(self, *prefix):
        command, *args = [*prefix, *self.spec["command"]]
        return StdioServerParameters(command=command, args=args, env=self.env, cwd=HERE)


@pytest.fixture(scope="module", params=json.loads(SERVERS))
def server(request, tmp_path_factory):
    scratch = str(tmp_path_factory.mktemp(request.param))
    spec = json.loads(SERVERS.replace("$DIR", scratch))[request.param]
    return Server(spec, {**os.environ, "XDG_STATE_HOME": scratch, **spec.get("env", {})}, {})


@contextlib.contextmanager
def serving(args, env, children=1):
    """Runs `standpipe serve ARGS`, and gives its origin once `children` are ready."""
    command = [STANDPIPE, "serve", "--listen", "127.0.0.1:0", *args]
    with subprocess.Popen(command, cwd=HERE, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while not (
                (url := re.search(r"listening on (http:\S+)/mcp", log))
                and len(re.findall(r"child \d+ ready", log)) >= children
            ):
                line = process.stderr.readline()
                assert line, f"standpipe ended:\n{log}"
                log += line
            threading.Thread(target=lambda: print(log, process.stderr.read()), daemon=True).start()
            yield url[1]
        finally:
            process.terminate()
            assert process.wait(60) == 0


@pytest.fixture(scope="module")
def origin(server):
    with serving([*CAPABILITIES, "--", *server.spec["command"]], server.env) as origin:
        yield origin


async def sample(_context, params):
    text = types.TextContent(type="text", text=f"Sampled: {params.messages[0].content.text}")
    return types.CreateMessageResult(role="assistant", model="echo", content=text)


async def fill_in(_context, params):
    first = next(iter(params.requested_schema["properties"]))
    return types.ElicitResult(action="accept", content={first: "Ada"})


def connect(target, mode, **options):
    return Client(
        target,
        mode=mode,
        sampling_callback=sample,
        elicitation_callback=fill_in,
        read_timeout_seconds=60,
        **options,
    )


async def step(client, method, params):
    match method:
        case "tools/list":
            return await client.list_tools()
        case "tools/call":
            return await client.call_tool(**params)
        case "prompts/list":
            return await client.list_prompts()
        case "prompts/get":
            return await client.get_prompt(**params)
        case "resources/list":
            return await client.list_resources()
        case "resources/templates/list":
            return await client.list_resource_templates()
        case "resources/read":
            return await client.read_resource(**params)
        case "completion/complete":
            return await client.complete(types.PromptReference(**params["ref"]), params["argument"])


async def tour(client, spec):
    outcomes = []
    for method, params, expected in spec["tour"]:
        try:
            outcome = await step(client, method, params)
        except MCPError as error:
            outcome = error.error
        text = outcome.model_dump_json(by_alias=True, exclude_none=True)
        assert expected in text, f"{method} {params}"
        outcomes.append(json.loads(re.sub(spec.get("varies", "^"), "", text)))
    return outcomes


def eraless(outcome):
    """An outcome less what only one era has."""
    kept = {k: v for k, v in outcome.items() if k not in ("resultType", "ttlMs", "cacheScope")}
    meta = kept.get("_meta", {})
    kept["_meta"] = {k: v for k, v in meta.items() if k != "io.modelcontextprotocol/serverInfo"}
    kept["tools"] = [{**tool, "execution": None} for tool in kept.get("tools", [])]
    return kept


async def direct_tour(server, era):
    if era not in server.direct_tours:
        async with connect(server.by_command(), "legacy" if era == "legacy" else MODERN) as client:
            server.direct_tours[era] = await tour(client, server.spec)
        # In shared mode standpipe makes the task that a tool requires, so it is listed as plain.
        for outcome in server.direct_tours[era]:
            for tool in outcome.get("tools", []):
                if tool.get("execution") == {"taskSupport": "required"}:
                    del tool["execution"]
    return server.direct_tours[era]


@pytest.mark.parametrize("front", ["http", "sse", "stdio"])
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_results_through_standpipe_equal_those_given_directly(server, origin, mode, front):
    target = {
        "http": lambda: f"{origin}/mcp",
        "sse": lambda: sse_client(f"{origin}/sse"),
        "stdio": lambda: server.by_command(STANDPIPE, "serve", "--stdio", *CAPABILITIES, "--"),
    }[front]()
    # A probe gives up after 10 s, and a busy machine can take longer to start a server.
    pinned = mode == "auto" and front == "stdio"
    async with connect(target, MODERN if pinned else mode) as client:
        era = "modern" if client.protocol_version == MODERN else "legacy"
        if front != "sse":
            assert era == {"legacy": "legacy", "auto": "modern"}[mode]
        outcomes = await tour(client, server.spec)

    if era in server.spec["eras"]:
        assert outcomes == await direct_tour(server, era)
    else:
        direct = await direct_tour(server, server.spec["eras"][0])
        assert list(map(eraless, outcomes)) == list(map(eraless, direct))


@pytest.fixture
def env(tmp_path):
    return {**os.environ, "XDG_STATE_HOME": str(tmp_path)}


@pytest.fixture
def desktop():
    """Variables that give `share` a daemon and lists of its own. A socket's path must be short."""
    with tempfile.TemporaryDirectory() as home:
        names = ["HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME", "XDG_CACHE_HOME"]
        variables = dict.fromkeys(names, home)
        yield variables
        stop_daemon(variables)


def stop_daemon(desktop: dict[str, str]) -> int:
    return subprocess.run([STANDPIPE, "stop"], env=desktop, check=False).returncode


def shared(server: Server, desktop: dict[str, str]) -> StdioServerParameters:
    return server._replace(env=server.env | desktop).by_command(STANDPIPE, "share", "--")


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_results_through_share_equal_those_given_directly(server, desktop, era):
    is_own_era = era in server.spec["eras"]
    direct = await direct_tour(server, era if is_own_era else server.spec["eras"][0])
    comparable = list if is_own_era else lambda outcomes: list(map(eraless, outcomes))
    for lists in ["from the child", "from disk"]:
        async with connect(shared(server, desktop), MODERN if era == "modern" else era) as client:
            assert comparable(await tour(client, server.spec)) == comparable(direct), lists
        assert stop_daemon(desktop) == 0


async def test_a_tool_that_elicits_by_request_asks_its_own_window_through_share(desktop):
    target = shared(Server(json.loads(SERVERS)["python"], dict(os.environ), {}), desktop)

    def window(name: str) -> Client:
        async def answer(_context: object, _params: object) -> types.ElicitResult:
            return types.ElicitResult(action="accept", content={"name": name})

        return Client(target, mode="legacy", elicitation_callback=answer, read_timeout_seconds=60)

    async with window("Ada") as first, window("Grace") as second:
        for client, name in [(first, "Ada"), (second, "Grace"), (first, "Ada")]:
            result = await client.call_tool("greet_by_request")
            assert result.content[0].text == f"Hello, {name}"


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_modern_client_hears_progress_and_changes(era, env):
    uri, progress, reported = "test://watched-resource", [], anyio.Event()

    # Each report runs as a task of its own, which the call does not wait for.
    async def report(done, _total, _message):
        progress.append(done)
        if len(progress) == 3:
            reported.set()

    with serving(["--", "node", "fixture/main.js", era], env) as origin, anyio.fail_after(60):
        async with (
            connect(f"{origin}/mcp", "auto") as client,
            client.listen(resource_subscriptions=[uri]) as changes,
        ):
            await client.call_tool("test_tool_with_progress", progress_callback=report)
            await reported.wait()
            assert progress == [0, 50, 100]
            await client.call_tool("test_trigger_resource_update")
            assert (await anext(aiter(changes))).uri == uri


async def test_a_client_that_negotiates_falls_back_to_initialize_in_session_mode(env):
    args = ["--mode", "session", "--", "node", "fixture/main.js", "modern"]
    with serving(args, env, children=0) as origin:
        async with connect(f"{origin}/mcp", "auto") as client:
            assert client.protocol_version == "2025-11-25"
            result = await client.call_tool("test_sampling", {"prompt": "ping"})
            assert "Sampled: ping" in result.content[0].text


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_servers_from_one_file_are_merged(mode, env, tmp_path):
    specs = json.loads(SERVERS.replace("$DIR", str(tmp_path)))
    names = ["everything", "filesystem", "memory", "time"]
    entries = {}
    for name in names:
        command, *args = specs[name]["command"]
        own = specs[name].get("env", {})
        entries[name] = {"command": command, "args": args, "env": own, "cwd": str(HERE)}
    config = tmp_path / "mcp.json"
    config.write_text(json.dumps({"mcpServers": entries}))

    with serving(["--config", str(config)], env, children=len(names)) as origin:
        for name in names:
            calls = [step for step in specs[name]["tour"] if step[0] == "tools/call"]
            renamed = [(m, {**p, "name": f"{name}__{p['name']}"}, text) for m, p, text in calls]
            async with connect(f"{origin}/servers/{name}/mcp", mode) as client:
                own = await tour(client, {**specs[name], "tour": calls})
            async with connect(f"{origin}/mcp", mode) as client:
                merged = await tour(client, {**specs[name], "tour": renamed})
            assert list(map(eraless, merged)) == list(map(eraless, own))
