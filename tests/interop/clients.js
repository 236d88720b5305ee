// The official TypeScript clients behind one interface. Each answers a server's questions in a way
// that shows in the result.
import assert from "node:assert/strict";
import { EventEmitter } from "node:events";

import * as v2 from "@modelcontextprotocol/client";
import { StdioClientTransport as Stdio2 } from "@modelcontextprotocol/client/stdio";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport as Sse1 } from "@modelcontextprotocol/sdk/client/sse.js";
import { StdioClientTransport as Stdio1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as Http1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as types1 from "@modelcontextprotocol/sdk/types.js";

import { standpipe, surroundings, until } from "./gateway.js";

export const identity = { name: "interop", version: "1.0.0" };
const capabilities = { sampling: {}, elicitation: {} };

const sample = ({ params }) => ({
  role: "assistant",
  model: "echo",
  content: { type: "text", text: `Sampled: ${params.messages[0].content.text}` },
});

function fillIn({ params }) {
  const [first] = Object.keys(params.requestedSchema.properties);
  return { action: "accept", content: { [first]: "Ada" } };
}

const version1 = {
  transports: { http: Http1, sse: Sse1, stdio: Stdio1 },
  create() {
    const client = new Client1(identity, { capabilities });
    client.setRequestHandler(types1.CreateMessageRequestSchema, sample);
    client.setRequestHandler(types1.ElicitRequestSchema, fillIn);
    return client;
  },
};

export const version2 = (options) => ({
  transports: { http: v2.StreamableHTTPClientTransport, sse: v2.SSEClientTransport, stdio: Stdio2 },
  create() {
    const client = new v2.Client(identity, { capabilities, ...options });
    client.setRequestHandler("sampling/createMessage", sample);
    client.setRequestHandler("elicitation/create", fillIn);
    return client;
  },
});

export const byEra = {
  legacy: version2({ versionNegotiation: { mode: "legacy" } }),
  modern: version2({ versionNegotiation: { mode: { pin: "2026-07-28" } } }),
};

export const negotiating = version2({ versionNegotiation: { mode: "auto" } });

export const clients = [
  { name: "SDK 1", era: "legacy", fronts: ["http", "sse", "stdio"], ...version1 },
  { name: "SDK 2, legacy", era: "legacy", fronts: ["http", "sse", "stdio"], ...byEra.legacy },
  { name: "SDK 2, modern", era: "modern", fronts: ["http", "stdio"], ...byEra.modern },
];

/** Where a client connects: a front, and what that front's transport is made from. */
export const at = {
  http: (base) => ["http", new URL(`${base}/mcp`)],
  sse: (base) => ["sse", new URL(`${base}/sse`)],
  command: ([command, ...args], env) => [
    "stdio",
    { command, args, stderr: "ignore", ...surroundings(env) },
  ],
  stdio: (args, env) => at.command([standpipe, "serve", "--stdio", ...args], env),
};

/** Gives `use` a connected client, with `heard(method)` to wait for a notification. */
export async function connected(kind, [front, target], use) {
  const client = kind.create();
  const changes = new EventEmitter();
  const notifications = [];
  async function heard(method, count = 1) {
    const matching = () => notifications.filter((notification) => notification.method === method);
    await until(changes, () => matching().length >= count);
    return matching().map(({ params }) => params);
  }
  const transport = new kind.transports[front](target);
  await client.connect(transport);
  // Below the client, which drops progress that it reads together with the result.
  const deliver = transport.onmessage;
  transport.onmessage = (message, extra) => {
    deliver(message, extra);
    notifications.push(message);
    changes.emit("change");
  };
  try {
    return await use(client, heard);
  } finally {
    await client.close();
  }
}

const calls = {
  "tools/list": "listTools",
  "tools/call": "callTool",
  "prompts/list": "listPrompts",
  "prompts/get": "getPrompt",
  "resources/list": "listResources",
  "resources/templates/list": "listResourceTemplates",
  "resources/read": "readResource",
  "completion/complete": "complete",
};

/** The outcome of each step of a server's tour, as plain data. */
export async function tour(client, server) {
  const outcomes = [];
  for (const [method, params, expected] of server.tour) {
    const outcome = await client[calls[method]](params).catch(({ code, message }) => ({
      code,
      // SDK 1 puts the code before the server's own words.
      message: message.replace(/^(MCP error -?\d+: )+/, ""),
    }));
    const json = JSON.stringify(outcome);
    assert.ok(json.includes(expected), `${method} ${JSON.stringify(params)} gave ${json}`);
    outcomes.push(
      JSON.parse(server.varies ? json.replace(new RegExp(server.varies, "g"), "") : json),
    );
  }
  return outcomes;
}

/** Outcomes less what only one era has. */
export const eraless = (outcomes) =>
  structuredClone(outcomes).map((outcome) => {
    for (const key of ["resultType", "ttlMs", "cacheScope"]) delete outcome[key];
    delete outcome._meta?.["io.modelcontextprotocol/serverInfo"];
    if (outcome._meta && Object.keys(outcome._meta).length === 0) delete outcome._meta;
    for (const tool of outcome.tools ?? []) delete tool.execution;
    return outcome;
  });

/** A tour with no gateway: by this client if the server speaks its era, else by one that can. */
export async function directTour(kind, server) {
  const sameEra = server.eras.includes(kind.era);
  const place = at.command(server.command, server.env);
  const outcomes = await connected(sameEra ? kind : byEra[server.eras[0]], place, (client) =>
    tour(client, server),
  );
  // In shared mode standpipe makes the task that a tool requires, so the tool is listed as plain.
  for (const tool of outcomes.flatMap((outcome) => outcome.tools ?? [])) {
    if (tool.execution?.taskSupport === "required") delete tool.execution;
  }
  return (actual) =>
    sameEra
      ? assert.deepEqual(actual, outcomes)
      : assert.deepEqual(eraless(actual), eraless(outcomes));
}
