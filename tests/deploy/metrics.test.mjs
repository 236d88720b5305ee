import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { test } from "node:test";

import { bearer, connect, serve, tokenFile, tokens } from "./harness.mjs";

test("promtool accepts the metrics of a gateway that has seen some of everything", async (t) => {
  const { origin } = await serve(t, ["--token-file", tokenFile]);
  const client = await connect(t, "legacy", origin, bearer(tokens[0]));
  await client.list();
  await assert.rejects(client.text("crash"));
  await assert.rejects(client.text('no "such"\ntool'));
  await client.text("echo", { text: "hi" });
  assert.equal((await fetch(`${origin}/metrics`)).status, 401);

  const input = await (await fetch(`${origin}/metrics`, bearer(tokens[0]).requestInit)).text();
  const labels = ['outcome="child_exited"', 'reason="unauthorized"', 'tool="echo"'];
  for (const part of [...labels, "seconds_bucket{"]) {
    assert.ok(input.includes(part), `no ${part} in:\n${input}`);
  }
  const checked = spawnSync("promtool", ["check", "metrics"], { input, encoding: "utf8" });
  assert.equal(checked.status, 0, checked.error ?? checked.stdout + checked.stderr);
});
