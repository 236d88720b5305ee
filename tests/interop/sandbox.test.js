// Real servers, runtimes, npm and uv in a sandbox. The registries are the test's own.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { test } from "node:test";

import { listen } from "../deploy/harness.mjs";
import { at, byEra, connected } from "./clients.js";
import { here, scratch, serve } from "./gateway.js";

function write(name, text) {
  const path = join(scratch, name);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text);
  return path;
}

const env = { XDG_CACHE_HOME: join(scratch, "cache") };

/** Gives `use` a function that calls a tool of `standpipe serve ARGS`. */
async function withTools(t, args, use) {
  const { origin } = await serve(t, args, { env });
  await connected(byEra.legacy, at.http(origin), (client) =>
    use(async (name, args) => {
      const { isError, content } = await client.callTool({ name, arguments: args });
      return isError ? content[0].text.split(":")[0] : content[0].text;
    }),
  );
}

test("server-filesystem, told that it may serve /, gets only what its sandbox lists", async (t) => {
  const command = ["--", join(here, "node_modules/.bin/mcp-server-filesystem"), "/"];
  const listed = ["--sandbox-read", `${scratch}/docs`, "--sandbox-write", `${scratch}/work`];
  for (const [flags, reads, writes] of [
    [listed, ["text", "text", "EACCES"], [false, true, false]],
    [[], ["text", "text", "text"], [true, true, true]],
  ]) {
    const files = ["docs/a", "work/a", "other"].map((name) => write(name, "text"));
    await withTools(t, [...flags, ...command], async (call) => {
      const read = files.map((path) => call("read_text_file", { path }));
      assert.deepEqual(await Promise.all(read), reads);
      await Promise.all(files.map((path) => call("write_file", { path, content: "new" })));
      const isChanged = (path) => readFileSync(path, "utf8") === "new";
      assert.deepEqual(files.map(isChanged), writes);
    });
  }
});

test("a Python server in a virtual environment needs no list of paths", async (t) => {
  await withTools(t, ["--sandbox", "--", join(here, ".venv/bin/mcp-server-time")], async (call) => {
    assert.match(await call("get_current_time", { timezone: "Asia/Tokyo" }), /\+09:00/);
  });
});

// Its one tool says whether its install script has run, and whether it can reach the registry.
const SERVER = `#!/usr/bin/env node
const input = require("node:readline").createInterface({ input: process.stdin });
input.on("line", async (line) => {
  const { id, method, params } = JSON.parse(line);
  const reply = (body) => console.log(JSON.stringify({ jsonrpc: "2.0", id, ...body }));
  if (method === "initialize") {
    const serverInfo = { name: "tiny", version: "1" };
    reply({ result: { ...params, capabilities: { tools: {} }, serverInfo } });
  } else if (method === "tools/call") {
    const built = require("node:fs").existsSync(__dirname + "/built");
    const reached = await fetch(process.argv[2]).then(() => true, () => false);
    reply({ result: { content: [{ type: "text", text: JSON.stringify({ built, reached }) }] } });
  } else if (id !== undefined) {
    reply({ error: { code: -32601, message: "no such method" } });
  }
});
`;

test("npm downloads an npx server once, and the server has the network only if it is given it", async (t) => {
  const scripts = { postinstall: "touch built" };
  const manifest = { name: "tiny", version: "1.0.0", bin: { "tiny-server": "main.js" }, scripts };
  write("package/package.json", JSON.stringify(manifest));
  write("package/main.js", SERVER);
  execFileSync("tar", ["-czf", "tiny.tgz", "package"], { cwd: scratch });
  let downloads = 0;
  const registry = createServer((request, response) => {
    const isTarball = request.url === "/tiny.tgz";
    downloads += isTarball;
    const versions = { "1.0.0": { ...manifest, dist: { tarball: `${url}tiny.tgz` } } };
    const index = JSON.stringify({ name: "tiny", "dist-tags": { latest: "1.0.0" }, versions });
    response.end(isTarball ? readFileSync(join(scratch, "tiny.tgz")) : index);
  });
  const url = `http://localhost:${await listen(t, registry)}/`;
  const settings = `npm_config_userconfig=${write("npmrc", `registry=${url}`)}`;

  for (const [flag, isOpen, count] of [
    ["--sandbox", false, 1],
    ["--sandbox", false, 1],
    ["--sandbox-network", true, 2],
  ]) {
    await withTools(t, [flag, "--env", settings, "--", "npx", "-y", "tiny", url], async (call) => {
      assert.deepEqual(JSON.parse(await call("any", {})), { built: isOpen, reached: isOpen });
    });
    assert.equal(downloads, count);
  }
});

// Its one tool says whether it can change its own file, and whether it can reach the index.
const MODULE = `
import json, sys, urllib.request

def succeeds(action):
    try:
        action().close()
    except OSError:
        return False
    return True

def main():
    for request in map(json.loads, sys.stdin):
        reply = {"error": {"code": -32601, "message": "no such method"}}
        if request["method"] == "initialize":
            info = {"capabilities": {"tools": {}}, "serverInfo": {"name": "tiny", "version": "1"}}
            reply = {"result": request["params"] | info}
        elif request["method"] == "tools/call":
            changed = succeeds(lambda: open(__file__, "a"))
            reached = succeeds(lambda: urllib.request.urlopen(sys.argv[1]))
            text = json.dumps({"changed": changed, "reached": reached})
            reply = {"result": {"content": [{"type": "text", "text": text}]}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)
`;

test("uv downloads a uvx server once, and the server has the network only if it is given it", async (t) => {
  const [wheel, info] = ["tiny-1.0-py3-none-any.whl", "tiny-1.0.dist-info"];
  write("tiny.py", MODULE);
  write(`${info}/METADATA`, "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n");
  write(`${info}/WHEEL`, "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
  write(`${info}/entry_points.txt`, "[console_scripts]\ntiny = tiny:main\n");
  write(`${info}/RECORD`, "");
  execFileSync("python3", ["-m", "zipfile", "--create", wheel, "tiny.py", info], { cwd: scratch });
  let lookups = 0;
  const index = createServer((request, response) => {
    lookups += request.url === "/tiny/";
    if (request.url === `/${wheel}`) return response.end(readFileSync(join(scratch, wheel)));
    response.setHeader("Content-Type", "text/html").end(`<a href="/${wheel}">${wheel}</a>`);
  });
  const url = `http://localhost:${await listen(t, index)}/`;
  const settings = ["--env", `UV_DEFAULT_INDEX=${url}`, "--env", "UV_NO_CONFIG=1"];
  const command = ["--", join(here, ".venv/bin/uvx"), "tiny", url];

  for (const [flag, reached, count] of [
    ["--sandbox", false, 1],
    ["--sandbox", false, 1],
    ["--sandbox-network", true, 2],
  ]) {
    await withTools(t, [flag, ...settings, ...command], async (call) => {
      assert.deepEqual(JSON.parse(await call("any", {})), { changed: false, reached });
    });
    assert.equal(lookups, count);
  }
});
