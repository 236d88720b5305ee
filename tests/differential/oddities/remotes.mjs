// Servers on HTTP.
import { PassThrough } from "node:stream";
import { deflateSync, gzipSync } from "node:zlib";

import { events, json } from "../http.mjs";
import { failure, say, tool } from "../server.mjs";
import { menu } from "./children.mjs";

const plain = (request, next) => next(request);
const withHeaders = (response, more) => ({
  ...response,
  headers: { ...response.headers, ...more },
});

/** Changes the body of each response that has one. */
const rewriting = (change, headers) => async (request, next) => {
  const response = await next(request);
  return response.body
    ? withHeaders({ ...response, body: change(response.body) }, headers)
    : response;
};
const encoding = (name, encode) => rewriting(encode, { "content-encoding": name });
const gzipping = encoding("gzip", gzipSync);

/** Gives `response` to the requests that `matches` picks. */
const answering = (matches, response) => (request, next) =>
  matches(request) ? response : next(request);
const isProbe = ({ message }) => message.method === "server/discover";
const isFirstPost = ({ method, url }) => method === "POST" && url === "/mcp";
const html = { headers: { "content-type": "text/html" }, body: "<p>Welcome</p>" };

/** Forgets the session that calls `forget`, and from then on gives it `answer`, but for lists. */
const forgetting = (answer) => ({
  tools: { forget: () => say("forgotten") },
  remote(request, next) {
    const { headers, message, state } = request;
    const session = headers["mcp-session-id"];
    // standpipe lists when it sees fit, and a list that failed would be one warning too many.
    if (session && state[session])
      return /list$/.test(message.method) ? { status: 404 } : answer(message);
    state[session] = message.params?.name === "forget";
    return next(request);
  },
  async run(client) {
    await client.names();
    await client.call("forget");
    return client.call("add", { a: 2, b: 3 });
  },
  expect: "5",
  beyond: true,
});
/** After such an answer a call may have run, so only the client may send it again. */
const costingOneCall = {
  async run(client) {
    const add = () => client.call("add", { a: 2, b: 3 });
    await client.names();
    await client.call("forget");
    return add().catch(add);
  },
};
const noSession =
  (status) =>
  ({ id }) => ({
    status,
    headers: json,
    body: JSON.stringify({ jsonrpc: "2.0", id, error: failure(-32001, "Session not found") }),
  });

const mirrored = (header) => ({
  inputSchema: { type: "object", properties: { a: { type: "integer", "x-mcp-header": header } } },
});

export const remotes = {
  "nothing is odd": { remote: plain },
  "nothing is odd, in a modern server": { remote: plain, era: "modern" },

  "it gzips unless told not to": {
    remote: (request, next) =>
      (/gzip/.test(request.headers["accept-encoding"] ?? "gzip") ? gzipping : plain)(request, next),
  },
  "it gzips whatever it is told": { remote: gzipping },
  "it deflates": { remote: encoding("deflate", deflateSync) },
  "a result is not UTF-8": { ...menu, remote: plain },
  "an id comes back as a string": {
    remote: rewriting((body) => `${body}`.replace(/(?<="id":)\d+/, '"$&"')),
    warns: /\bids?\b/,
  },
  "a reply is spread over data lines": {
    remote: rewriting(
      (body) => `data: ${`${body}`.replaceAll(",", ",\r\ndata: ")}\r\n\r\n`,
      events,
    ),
  },
  "a call is only accepted, and its reply comes on the session's stream": {
    async remote(request, next) {
      const { method, headers, message, state } = request;
      const stream = (state[headers["mcp-session-id"]] ??= new PassThrough());
      if (method === "GET") return { headers: events, body: stream };
      const response = await next(request);
      if (message.method !== "tools/call") return response;
      stream.write(`data: ${response.body}\n\n`);
      return { status: 202 };
    },
  },

  "it answers 401 to server/discover alone": {
    remote: answering(isProbe, { status: 401 }),
    warns: /401 to server\/discover/,
  },
  "it answers server/discover with a page": { remote: answering(isProbe, html) },
  "it adds a slash with a 307": {
    remote: answering(({ url }) => url === "/mcp", { status: 307, headers: { location: "/mcp/" } }),
  },
  "it adds a slash with a 301": {
    remote: answering(({ url }) => url === "/mcp", { status: 301, headers: { location: "/mcp/" } }),
    beyond: true,
  },
  "the session's id changes with a call": {
    async remote(request, next) {
      const { headers, message, state } = request;
      const [session, renewed] = headers["mcp-session-id"]?.split(".") ?? [];
      const isCall = message.method === "tools/call";
      if (isCall && state[session] && !renewed) return { status: 403 };
      const response = await next(withHeaders(request, { "mcp-session-id": session }));
      if (!isCall) return response;
      state[session] = true;
      return withHeaders(response, { "mcp-session-id": `${session}.new` });
    },
    run: async (client) => [
      await client.call("add", { a: 1, b: 2 }),
      await client.call("add", { a: 2, b: 3 }),
    ],
    expect: ["3", "5"],
  },
  "it needs its cookie back": {
    async remote(request, next) {
      const session = request.headers["mcp-session-id"];
      if (session && request.headers.cookie !== `node=${session}`) return { status: 404 };
      const response = await next(request);
      const made = response.headers?.["mcp-session-id"];
      return withHeaders(response, made && { "set-cookie": `node=${made}; Path=/; HttpOnly` });
    },
  },
  "it speaks sse, and answers a POST with a page": {
    sse: true,
    remote: answering(isFirstPost, html),
  },
  "it speaks sse, and pings before it names its endpoint": {
    sse: true,
    async remote(request, next) {
      const response = await next(request);
      response.body?.unshift("event: ping\ndata: hello\n\n");
      return response;
    },
  },
  "it has type sse, and streams on POST too": {
    sse: true,
    entry: { type: "sse" },
    remote: (request, next) =>
      next(request.url === "/mcp" ? { ...request, method: "GET" } : request),
  },

  "a lost session is a 404": forgetting(noSession(404)),
  "a lost session is a 410": forgetting(() => ({ status: 410 })),
  "a lost session is a 401": forgetting(noSession(401)),
  "a lost session is a 500": { ...forgetting(noSession(500)), ...costingOneCall },
  "a lost session is a 200 with an error": { ...forgetting(noSession(200)), ...costingOneCall },

  "a stream ends after a block with only an id": {
    async remote(request, next) {
      const { state, headers, message } = request;
      const held = state[headers["last-event-id"]];
      if (held) return { headers: events, body: `data: ${held}\n\n` };
      const response = await next(request);
      if (message.method !== "tools/call") return response;
      const id = `${headers["mcp-session-id"]}.${message.id}`;
      state[id] = response.body;
      return { headers: events, body: `retry: 10\n\nid: ${id}\n\n` };
    },
  },
  "a tool has an invalid x-mcp-header": {
    remote: plain,
    era: "modern",
    methods: {
      "tools/list": () => ({ tools: [tool("add", mirrored("A")), tool("bad", mirrored("A B"))] }),
    },
    warns: /x-mcp-header/,
  },
};
