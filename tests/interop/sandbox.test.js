// Real servers, runtimes and npm in a sandbox. The registry is the test's own.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { test } from "node:test";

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
  await once(registry.listen(0, "127.0.0.1"), "listening");
  t.after(() => registry.close().closeAllConnections());
  const url = `http://localhost:${registry.address().port}/`;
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
