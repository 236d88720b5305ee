// Each official client, through `standpipe connect`, to each official server.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { promisify } from "node:util";

import { at, clients, connected } from "../../interop/clients.js";
import { standpipe } from "../../interop/gateway.js";

const remotes = [
  { command: ["node", "remote.mjs", "http"], transport: "http" },
  { command: ["node", "remote.mjs", "polling"], transport: "http" },
  { command: ["node", "remote.mjs", "sse"], transport: "sse" },
  { command: ["node", "remote.mjs", "modern"], transport: "http-stateless" },
  { command: ["python", "remote.py", "http"], transport: "http-stateless" },
  // A plain JSON reply leaves no room for progress or for a question sent as a request.
  { command: ["python", "remote.py", "json"], transport: "http-stateless", plain: true },
  { command: ["python", "remote.py", "sse"], transport: "sse" },
];

async function start(t, [program, file, kind], port = "0") {
  const child = spawn(program, [join(import.meta.dirname, file), kind, port], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  const closed = once(child, "close");
  const stop = () => (child.kill("SIGKILL"), closed);
  t.after(stop);
  for await (const line of createInterface({ input: child.stdout })) return { port: line, stop };
  throw new Error(`${file} did not start`);
}

const run = async (...args) => (await promisify(execFile)(standpipe, args)).stdout;
const textOf = (result) => result.content[0].text;
const add = (client, a, b) => client.callTool({ name: "add", arguments: { a, b } }).then(textOf);

for (const { command, transport, plain } of remotes) {
  test(command.slice(1).join(" "), { timeout: 120_000 }, async (t) => {
    const remote = await start(t, command);
    const url = `http://127.0.0.1:${remote.port}/${transport === "sse" ? "sse" : "mcp"}`;
    const place = at.command([standpipe, "connect", url]);

    await t.test("probe and call", async () => {
      const report = JSON.parse(await run("probe", "--json", "--url", url));
      assert.deepEqual([report.name, report.transport], ["remote", transport]);
      assert.equal(await run("call", "add", "a=2", "b=3", "--url", url), "5\n");
    });

    for (const kind of clients) {
      await t.test(kind.name, () =>
        connected(kind, place, async (client, heard) => {
          const numbers = [...Array(20).keys()];
          const sums = await Promise.all(numbers.map((number) => add(client, number, 100)));
          assert.deepEqual(sums, numbers.map((number) => `${number + 100}`));
          const { tools } = await client.listTools();
          assert.deepEqual(tools.map(({ name }) => name), ["add", "greet", "count"]);
          if (plain) return;

          assert.equal(textOf(await client.callTool({ name: "greet" })), "Hello, Ada");
          const count = { name: "count", _meta: { progressToken: "mine" } };
          assert.equal(textOf(await client.callTool(count)), "counted");
          const reports = await heard("notifications/progress");
          assert.deepEqual(reports.map((report) => [report.progressToken, report.progress]), [["mine", 1]]);
        }),
      );
    }

    await t.test("a restart of the remote", () =>
      connected(clients[0], place, async (client) => {
        assert.equal(await add(client, 1, 2), "3");
        await remote.stop();
        await assert.rejects(add(client, 1, 2), /connection refused|may have run/);
        await start(t, command, remote.port);
        assert.equal(await add(client, 3, 4), "7");
      }),
    );
  });
}
