// The TypeScript SDKs' own servers: `remote.mjs http|polling|sse|modern PORT`. Prints the port that
// it has. `modern` is SDK 2, refusing older clients; `polling` closes each call's stream early.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { setTimeout } from "node:timers/promises";

const require = createRequire(new URL("../../interop/package.json", import.meta.url));
const sdk1 = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);
const sdk2 = require("@modelcontextprotocol/server");
const { z } = require("zod");

const [kind, port] = process.argv.slice(2);
const identity = { name: "remote", version: "1.0.0" };
const say = (text) => ({ content: [{ type: "text", text }] });
const question = {
  message: "Who are you?",
  requestedSchema: { type: "object", properties: { name: { type: "string" } } },
};

async function count(progressToken, notify) {
  const params = { progressToken, progress: 1, total: 2 };
  await notify({ method: "notifications/progress", params });
  await setTimeout(200);
  return say("counted");
}

function legacyServer() {
  const server = new (sdk1("server/mcp").McpServer)(identity);
  const inputSchema = { a: z.number(), b: z.number() };
  server.registerTool("add", { inputSchema }, ({ a, b }) => say(`${a + b}`));
  server.registerTool("greet", {}, async ({ requestId }) => {
    const answer = await server.server.elicitInput(question, { relatedRequestId: requestId });
    return say(`Hello, ${answer.content.name}`);
  });
  server.registerTool("count", {}, ({ _meta, sendNotification, closeSSEStream }) =>
    count(_meta.progressToken, async (notification) => {
      await sendNotification(notification);
      closeSSEStream?.();
    }),
  );
  return server;
}

function modernServer() {
  const server = new sdk2.McpServer(identity);
  const inputSchema = z.object({ a: z.int().meta({ "x-mcp-header": "A" }), b: z.number() });
  server.registerTool("add", { inputSchema }, ({ a, b }) => say(`${a + b}`));
  server.registerTool("greet", {}, ({ mcpReq }) =>
    mcpReq.inputResponses?.who
      ? say(`Hello, ${mcpReq.inputResponses.who.content.name}`)
      : sdk2.inputRequired({ inputRequests: { who: sdk2.inputRequired.elicit(question) } }),
  );
  server.registerTool("count", {}, ({ mcpReq }) => count(mcpReq._meta.progressToken, mcpReq.notify));
  return server;
}

const sessions = new Map();

async function streamable(request, response) {
  const id = request.headers["mcp-session-id"];
  if (id && !sessions.has(id)) return response.writeHead(404).end();
  let transport = sessions.get(id);
  if (!transport) {
    const { InMemoryEventStore } = sdk1("examples/shared/inMemoryEventStore");
    transport = new (sdk1("server/streamableHttp").StreamableHTTPServerTransport)({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => sessions.set(id, transport),
      ...(kind === "polling" && { eventStore: new InMemoryEventStore(), retryInterval: 20 }),
    });
    await legacyServer().connect(transport);
  }
  await transport.handleRequest(request, response);
}

async function sse(request, response) {
  if (request.method === "GET") {
    const transport = new (sdk1("server/sse").SSEServerTransport)("/messages", response);
    sessions.set(transport.sessionId, transport);
    return legacyServer().connect(transport);
  }
  const transport = sessions.get(new URLSearchParams(request.url.split("?")[1]).get("sessionId"));
  return transport ? transport.handlePostMessage(request, response) : response.writeHead(404).end();
}

const handler = sdk2.createMcpHandler(modernServer, { legacy: "reject" });

async function modern(request, response) {
  const { method, headers } = request;
  const body = method === "POST" ? Buffer.concat(await request.toArray()) : null;
  const url = `http://${headers.host}${request.url}`;
  const reply = await handler.fetch(new Request(url, { method, headers, body }));
  response.writeHead(reply.status, Object.fromEntries(reply.headers));
  // A client that closes a stream is cancelling, not failing.
  await pipeline(reply.body ?? Readable.from([]), response).catch(() => {});
}

const listener = createServer({ sse, modern }[kind] ?? streamable);
listener.listen(Number(port), "127.0.0.1", () => console.log(`${listener.address().port}`));
