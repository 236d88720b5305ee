import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { chmodSync, existsSync, readFileSync, statSync } from "node:fs";
import { userInfo } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { gunzipSync } from "node:zlib";

import { connect, scratch, serve, until, write } from "./harness.mjs";

const manual = readFileSync(new URL("../../docs/deployment.md", import.meta.url), "utf8");

test("the manual's snippet for logrotate loses no line", async (t) => {
  const log = join(scratch, "audit.jsonl");
  const { uid, gid } = userInfo();
  const snippet = manual.match(/^\/var\/log\/standpipe\/audit\.jsonl( {.*?^})/ms)[1];
  const own = snippet.replace("su standpipe standpipe", `su ${uid} ${gid}`);
  const config = write("logrotate.conf", `${log}${own}\n`);
  chmodSync(config, 0o600);
  const env = { PATH: `${scratch}:/usr/sbin:/usr/bin:/bin` };
  const args = ["--force", "--state", join(scratch, "state"), config];
  const rotate = () => promisify(execFile)("logrotate", args, { env });
  // There is no file until standpipe has run.
  await rotate();

  const gateway = await serve(t, ["--audit-log", log, "--audit-bodies"]);
  // It stands in for the unit's ExecReload.
  chmodSync(write("systemctl", `#!/bin/sh\nkill -HUP ${gateway.pid}\n`), 0o700);
  const client = await connect(t, "modern", gateway.origin);
  const sent = [];
  const call = () => client.text("echo", { text: String(sent.length) }).then((it) => sent.push(it));
  for (let round = 0; round < 2; round++) {
    await call();
    await until("a line in the new file", () => existsSync(log) && statSync(log).size > 0);
    let isRotated = false;
    const rotated = rotate().finally(() => (isRotated = true));
    while (!isRotated) await call();
    await rotated;
    await until("the new file", () => existsSync(log));
  }
  await call();
  assert.equal(await gateway.stop(), 0);

  const text = gunzipSync(readFileSync(`${log}.2.gz`)) + readFileSync(`${log}.1`) + readFileSync(log);
  const lines = text.trim().split("\n").map((line) => JSON.parse(line));
  const calls = lines.filter(({ event, name }) => event === "call" && name === "echo");
  assert.deepEqual(calls.map((line) => JSON.parse(line.arguments).text).sort(), sent.sort());
  assert.equal(statSync(log).mode & 0o777, 0o600);
});
