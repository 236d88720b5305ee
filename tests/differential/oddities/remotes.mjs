// Servers on HTTP.
import { gzipSync } from "node:zlib";

import { events, json } from "../http.mjs";
import { failure, say, tool } from "../server.mjs";

const plain = (request, next) => next(request);
const withHeaders = (response, more) => ({
  ...response,
  headers: { ...response.headers, ...more },
});

const gzipping = (wanted) => async (request, next) => {
  const response = await next(request);
  if (!response.body || !wanted(request.headers["accept-encoding"])) return response;
  return withHeaders(
    { ...response, body: gzipSync(response.body) },
    { "content-encoding": "gzip" },
  );
};

/** Forgets the session that calls `forget`, and from then on gives it `answer`. */
const forgetting = (answer) => ({
  tools: { forget: () => say("forgotten") },
  remote(request, next) {
    const { headers, message, state } = request;
    const session = headers["mcp-session-id"];
    if (session && state[session]) return answer(message);
    state[session] = message.params?.name === "forget";
    return next(request);
  },
  async run(client) {
    await client.call("forget");
    return client.call("add", { a: 2, b: 3 });
  },
  expect: "5",
  beyond: true,
});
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

  "it gzips unless told not to": { remote: gzipping((accepted = "gzip") => /gzip/.test(accepted)) },
  "it gzips whatever it is told": { remote: gzipping(() => true) },
  "it answers 401 to server/discover alone": {
    remote: (request, next) =>
      request.message.method === "server/discover" ? { status: 401 } : next(request),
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
  "it has type sse, and streams on POST too": {
    entry: { type: "sse" },
    remote: (request, next) =>
      next(request.url === "/mcp" ? { ...request, method: "GET" } : request),
  },

  "a lost session is a 404": forgetting(noSession(404)),
  "a lost session is a 410": forgetting(() => ({ status: 410 })),
  "a lost session is a 401": forgetting(noSession(401)),
  "a lost session is a 500": forgetting(noSession(500)),
  "a lost session is a 200 with an error": forgetting(noSession(200)),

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
