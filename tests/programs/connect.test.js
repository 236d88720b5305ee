// Each program reads what `check --emit` wrote, unchanged, and connects. Both its own report and
// standpipe's log must say so.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { dirname, join } from "node:path";
import { describe, test } from "node:test";

import { freePort, run, tokenFile, tokens, until, write } from "../deploy/harness.mjs";
import { place, programs } from "./programs.js";
import { deadEnd, newUser } from "./users.js";

const standpipe = process.env.STANDPIPE;
const scripted = join(dirname(standpipe), "examples/scripted-child");
const everything = join(import.meta.dirname, "../interop/node_modules/.bin/mcp-server-everything");

const servers = {
  everything: { command: everything },
  // `--emit` repeats a filter in the program's own keys, which the program must accept.
  modern: { command: scripted, args: ["--revision", "2026-07-28"], "deny-tools": ["crash"] },
  // This one refuses a client that sends no key, and moves standpipe's token to another header.
  private: { command: scripted, mode: "session", "env-from-header": { Authorization: "OWN_KEY" } },
};
const config = write("servers.json", JSON.stringify({ mcpServers: servers }));
const names = Object.keys(servers);

/** Serves the config with `flags`, and has `client` list its servers by what `--emit` writes. */
async function connect(t, client, { flags = [], emit = [], token }) {
  const address = `127.0.0.1:${await freePort()}`;
  const settings = ["--config", config, "--listen", address, ...flags];
  const operator = newUser();
  const logging = ["--access-log", "--log-level", "debug"];
  const gateway = run(t, standpipe, ["serve", ...settings, ...logging], operator.env);
  // The programs' own time limits are short, and are not to be spent on a slow start.
  const isReady = (name) => new RegExp(`"${name}": child \\d+ ready`).test(gateway.log);
  await until("the shared children", () => ["everything", "modern"].every(isReady));

  const proxy = await deadEnd(t);
  const user = newUser({ ...proxy.env, STANDPIPE_TOKEN: token, OWN_KEY: "own" });
  const check = ["check", ...settings, "--emit", client, ...emit];
  const emitted = execFileSync(standpipe, check, { env: operator.env });
  place(join(user.root, programs[client].file), emitted);
  t.after(() => t.passed || t.diagnostic(`${emitted}\n${user.output}`));

  const listed = await programs[client].list(user);
  assert.deepEqual(proxy.asked, [], "the program must not call out");
  await gateway.stop();
  const calls = gateway.log.split("\n").filter((line) => / call .*method=/.test(line));
  return { listed, log: gateway.log, served: calls.filter((line) => line.endsWith("outcome=ok")) };
}

const states = (listed) => listed.map(({ name, connected }) => [name, connected]).sort();

/** Asserts that each server is connected, and served a call whose log line holds `mark`. */
function assertEachConnected({ listed, served }, mark) {
  assert.deepEqual(states(listed), names.map((name) => [name, true]));
  for (const { name, tools } of listed) {
    const isIts = (line) => line.includes(`server="${name}"`) && line.includes(mark);
    assert.ok(served.some(isIts), `no call to ${name} with ${mark}`);
    if (tools) assert.ok(tools.includes("echo"), `${name} has only ${tools}`);
  }
}

const withToken = { flags: ["--token-file", tokenFile], token: tokens[7] };

for (const client of Object.keys(programs)) {
  describe(client, () => {
    test("connects to each server", async (t) => {
      assertEachConnected(await connect(t, client, {}), "transport=http");
    });

    test("connects to each server with a token", async (t) => {
      assertEachConnected(await connect(t, client, withToken), 'caller="user7"');
    });

    test("connects over sse when nothing else is served", async (t) => {
      const flags = [...withToken.flags, "--transports", "sse"];
      const mark = 'caller="user7" transport=sse';
      assertEachConnected(await connect(t, client, { ...withToken, flags }), mark);
    });

    test("connects to the merged endpoint with a token", async (t) => {
      const { listed, served } = await connect(t, client, { ...withToken, emit: ["--merged"] });
      assert.deepEqual(states(listed), [["standpipe", true]]);
      assert.ok(served.some((line) => line.includes('caller="user7"')));
      const { tools } = listed[0];
      if (tools) for (const name of names) assert.ok(tools.includes(`${name}__echo`), `${tools}`);
    });

    test("connects to nothing with a wrong token", async (t) => {
      const token = "wrong-0123456789abcdef";
      const { listed, log, served } = await connect(t, client, { ...withToken, token });
      assert.deepEqual(states(listed), names.map((name) => [name, false]));
      assert.match(log, /refused a request: the token is not valid/);
      assert.deepEqual(served, []);
    });
  });
}
