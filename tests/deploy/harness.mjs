// Processes, standpipe with the scripted child, and the official clients. `.ci/checks/deploy` sets
// $STANDPIPE and $CERTIFICATES.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";

const require = createRequire(new URL("../interop/package.json", import.meta.url));
export const sdk = require("@modelcontextprotocol/client");

export const certificate = (name) => join(process.env.CERTIFICATES, `${name}.pem`);

export const scratch = mkdtempSync(join(tmpdir(), "standpipe-deploy-"));
process.on("exit", () => rmSync(scratch, { recursive: true, maxRetries: 5 }));

export function write(name, text) {
  writeFileSync(join(scratch, name), text);
  return join(scratch, name);
}

export const tokens = Array.from({ length: 24 }, (_, n) => `token-${n}-0123456789abcdef`);
export const tokenFile = write("tokens", tokens.map((token, n) => `user${n} ${token}\n`).join(""));

/** Asks `probe` until it gives something. */
export async function until(what, probe) {
  const deadline = Date.now() + 60_000;
  for (;;) {
    const found = await probe();
    if (found) return found;
    assert.ok(Date.now() < deadline, `gave up waiting for ${what}`);
    await pause(20);
  }
}

/** Gives the port that `server` listens on until the end of the test `t`. */
export async function listen(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return server.address().port;
}

/**
 * For a program whose port has to be known before it starts. It is below those that the system
 * gives out, so nothing that a test starts meanwhile on port 0 can take it.
 */
export function freePort() {
  return until("a free port", async () => {
    const [server, port] = [createServer(), randomInt(20_000, 32_000)];
    const isFree = await once(server.listen(port, "127.0.0.1"), "listening").catch(() => false);
    if (isFree) await once(server.close(), "close");
    return isFree && port;
  });
}

/** Runs a program until `stop`, or the end of the test `t`. */
export function run(t, program, args, env = {}) {
  const child = spawn(program, args, { env: { ...process.env, ...env }, stdio: "pipe" });
  const closed = once(child, "close");
  const running = {
    log: "",
    pid: child.pid,
    stdin: child.stdin,
    async stop() {
      child.kill("SIGTERM");
      return (await closed)[0];
    },
  };
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (d) => (running.log += d));
  t.after(async () => {
    await running.stop();
    if (!t.passed) t.diagnostic(`${program}: ${running.log.slice(-3000)}`);
  });
  return running;
}

/** Runs `standpipe serve FLAGS -- scripted-child --name NAME`, and resolves once it is ready. */
export async function serve(t, flags, { name = "child", port = 0, env } = {}) {
  const program = process.env.STANDPIPE;
  const child = [join(dirname(program), "examples/scripted-child"), "--name", name];
  const common = [
    "--listen",
    `127.0.0.1:${port}`,
    "--session-secret-file",
    join(scratch, "secret"),
  ];
  const gateway = run(t, program, ["serve", ...common, ...flags, "--", ...child], env);
  const origin = () => gateway.log.match(/listening on (\S+:\d+)/)?.[1];
  gateway.origin = await until("standpipe to listen", origin);
  await until("standpipe", async () => (await fetch(`${gateway.origin}/readyz`)).ok);
  return gateway;
}

const kinds = {
  legacy: { mode: "legacy", route: "/mcp", Transport: sdk.StreamableHTTPClientTransport },
  modern: {
    mode: { pin: "2026-07-28" },
    route: "/mcp",
    Transport: sdk.StreamableHTTPClientTransport,
  },
  sse: { mode: "legacy", route: "/sse", Transport: sdk.SSEClientTransport },
};

export const bearer = (token) => ({
  requestInit: { headers: { Authorization: `Bearer ${token}` } },
});

/** A connected client. `text` calls a tool, and `heard` has the methods of its notifications. */
export async function connect(t, kind, base, options) {
  const { mode, route, Transport } = kinds[kind];
  const client = new sdk.Client(
    { name: "deploy", version: "1.0.0" },
    { capabilities: { elicitation: {} }, versionNegotiation: { mode } },
  );
  const heard = [];
  client.fallbackNotificationHandler = async ({ method }) => heard.push(method);
  client.setRequestHandler("elicitation/create", () => ({
    action: "accept",
    content: { name: "Ada" },
  }));
  t.after(() => client.close());
  await client.connect(new Transport(new URL(base + route), options));

  const text = async (name, args = {}, options = {}) =>
    (await client.callTool({ name, arguments: args }, options)).content[0].text;
  const replica = async () => JSON.parse(await text("about")).name;
  return { text, replica, heard, list: () => client.listTools(), close: () => client.close() };
}
