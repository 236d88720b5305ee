// Runs each oddity with every official client, directly and through standpipe. What any of them
// gets directly, each must get through standpipe. oddities/index.mjs says how to add one.
// With VERBOSE set, it prints what each client got.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, describe, test } from "node:test";
import { inspect, isDeepStrictEqual } from "node:util";

import { here, scratch, serve, standpipe } from "../interop/gateway.js";
import { clients, Connection, stopDrivers } from "./drivers.mjs";
import { proxy, remote } from "./http.mjs";
import { oddities } from "./oddities/index.mjs";

const launch = ([command, ...args]) => ({ command, args, cwd: here });
const oddServer = (name) => [process.execPath, join(import.meta.dirname, "stdio.mjs"), name];

after(stopDrivers);

// An odd client has no odd server to meet directly, so it meets the SDKs' own.
const officialServers = [
  [process.execPath, "remote.mjs"],
  [join(here, ".venv/bin/python"), "remote.py"],
].map(async ([program, script]) => {
  const path = join(here, "../connect/sdk", script);
  const child = spawn(program, [path, "http", "0"], { stdio: ["ignore", "pipe", "ignore"] });
  after(() => child.kill("SIGKILL"));
  const [port] = await once(createInterface({ input: child.stdout }), "line");
  return { name: script, url: `http://127.0.0.1:${port}/mcp` };
});

/** The places where a client meets the oddity with no gateway. */
async function directPlaces(t, oddity, command) {
  if (oddity.client) {
    return (await Promise.all(officialServers)).map(({ name, url }) => ({
      name: `directly to ${name}`,
      // These oddities are of the legacy era, so a modern client's success would show nothing.
      era: "legacy",
      reach: async () => ["http", await proxy(t, url, oddity.client)],
    }));
  }
  const front = oddity.sse ? "sse" : "http";
  const reach = async () => (oddity.remote ? [front, await remote(t, oddity)] : ["stdio", command]);
  return [{ name: "directly", reach }];
}

/** Starts a gateway with the odd server and a healthy one, and gives the places that it offers. */
async function startGateway(t, oddity, command) {
  const { server = "odd", entry } = oddity;
  const url = oddity.remote && (await remote(t, oddity));
  const mcpServers = {
    healthy: launch(oddServer("healthy")),
    [server]: { ...(url ? { url } : command), ...entry },
  };
  const config = join(mkdtempSync(join(scratch, "case-")), "mcp.json");
  const settings = { "list-wait": "1m", "drain-timeout": "1s" };
  writeFileSync(config, JSON.stringify({ mcpServers, standpipe: settings }));
  const gateway = await serve(t, ["--config", config], { children: 0, env: { HOME: scratch } });

  const reach = (path) => async () => {
    const target = gateway.origin + path;
    return ["http", oddity.client ? await proxy(t, target, oddity.client) : target];
  };
  const era = entry?.mode === "session" ? "legacy" : "modern";
  const prefix = oddity.server || entry?.prefix === "" ? "" : "odd__";
  const transport = entry?.type ? ["--transport", entry.type] : [];
  const connect = async () => ["stdio", launch([standpipe, "connect", ...transport, url])];
  const places = [
    { name: "own route", reach: reach(`/servers/${server.replace(/\W/g, "-")}/mcp`), era },
    { name: "merged", reach: reach("/mcp"), era, prefix },
    ...(url ? [{ name: "connect", reach: connect, era }] : []),
  ];
  return { gateway, places: places.filter(({ name }) => !oddity.only || name === oddity.only) };
}

async function checkHealthy(connection) {
  const names = (await connection.items("tools")).map(({ name }) => name);
  assert.ok(names.includes("healthy__add"), "the healthy server's tool is not listed");
  assert.equal(await connection.callExactly("healthy__add", { a: 1, b: 1 }), "2");
}

/** One client's run in one place: whether it got the value expected, and in words what it got. */
async function attempt(oddity, client, place, signal) {
  const { run, expect, merged = expect } = oddity;
  const way = await place.reach();
  const connection = new Connection(client, place.prefix, signal);
  const outcome = (got, what) => {
    const label = `${client.name}, ${place.name}`;
    const text = `${label}: ${what}`.replace(/\s+/g, " ").slice(0, 400);
    return { client, got, label, text, silent: connection.silent };
  };
  try {
    const started = Date.now();
    await connection.open(...way);
    // Python gives up its probe after 10 s, which says nothing about standpipe on a busy machine.
    const gaveUp = connection.era === "legacy" && Date.now() - started >= 10_000;
    if (place.era && client.mode === "auto" && !gaveUp) assert.equal(connection.era, place.era);
    const value = await run(connection);
    if (place.name === "merged") await checkHealthy(connection);
    const expected = place.name === "merged" ? merged : expect;
    return outcome(isDeepStrictEqual(value, expected), inspect(value, { depth: 9 }));
  } catch (error) {
    return outcome(false, `failed: ${error.message}`);
  } finally {
    await connection.close();
  }
}

/** One client at a time, since a shared child's questions need a certain owner. */
async function attemptInTurn(oddity, runs) {
  const outcomes = [];
  for (const [client, place] of runs) {
    outcomes.push(await attempt(oddity, client, place));
    if (outcomes.at(-1).silent) break;
  }
  return outcomes;
}

const everyClient = (places) => places.flatMap((place) => clients.map((client) => [client, place]));
const texts = (outcomes) => outcomes.map(({ text }) => text);

async function compare(t, name, oddity) {
  const command = launch(oddity.command ?? oddServer(name));
  const giveUp = new AbortController();
  const direct = everyClient(await directPlaces(t, oddity, command)).map((run) =>
    attempt(oddity, ...run, giveUp.signal),
  );

  const { gateway, places } = await startGateway(t, oddity, command);
  if (oddity.first) await attempt({ run: oddity.first }, clients[0], places[0]);
  const runs = everyClient(places);
  const through = await (oddity.slow
    ? Promise.all(runs.map((run) => attempt(oddity, ...run)))
    : attemptInTurn(oddity, runs));

  // One direct success settles the matter, so the clients that hang need not be waited for.
  const succeed = async (outcome) => assert.ok((await outcome).got);
  if (!oddity.beyond) await Promise.any(direct.map(succeed)).catch(() => {});
  giveUp.abort();
  const directly = await Promise.all(direct);
  if (process.env.VERBOSE) t.diagnostic(texts([...directly, ...through]).join("\n"));
  assert.equal(
    directly.some(({ got }) => got),
    !oddity.beyond,
    `${oddity.beyond ? "A client" : "No client"} gets it directly:\n${texts(directly).join("\n")}`,
  );
  const wrong = through.filter(
    ({ got, label, silent }) => silent || got === Boolean(oddity.except?.test(label)),
  );
  const expected = inspect({ expect: oddity.expect, except: oddity.except });
  assert.equal(wrong.length, 0, `Not as in ${expected}:\n${texts(wrong).join("\n")}`);
  const lost = through.filter(
    ({ got, client }) => !got && directly.some((own) => own.got && own.client === client),
  );
  assert.deepEqual(texts(lost), [], "No exception may cover what a client itself gets directly");
  checkWarnings(await gateway.stop(), oddity);
}

function checkWarnings(log, { server = "odd", warns = [] }) {
  const warnings = log.split("\n").filter((line) => / WARN /.test(line));
  // Whether a start counts as slow depends on the machine.
  const others = warnings.filter((line) => !line.includes("still waiting for the child"));
  const about = others.filter((line) => line.includes(`"${server}"`));
  const patterns = [warns].flat();
  const counts = patterns.map((pattern) => about.filter((line) => pattern.test(line)).length);
  assert.ok(
    about.length === patterns.length && counts.every((count) => count === 1),
    `Expected one warning for each of ${inspect(patterns)}:\n${about.join("\n")}`,
  );
}

describe("what works directly works through standpipe", { concurrency: 4 }, () => {
  for (const [name, oddity] of Object.entries(oddities)) {
    test(name, (t) => compare(t, name, oddity));
  }
});
