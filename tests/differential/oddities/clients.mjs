// Clients, made odd by a proxy. Some stand for an SDK in another language, and fail as it does.
import { json } from "node:stream/consumers";

import { real } from "./children.mjs";

const add = { run: (client) => client.call("add", { a: 2, b: 3 }), expect: "5" };
const isLegacy = ({ params }) => !params?._meta?.["io.modelcontextprotocol/protocolVersion"];
const refuse = (why) => ({ status: 502, body: why });

/** Changes the legacy requests of one method. */
const changing = (method, change) => (request, next) =>
  next(request.message.method === method && isLegacy(request.message) ? change(request) : request);
const withHeaders = (headers) => (request) => ({
  ...request,
  headers: { ...request.headers, ...headers },
});
const withMembers = (members) => (request) => ({
  ...request,
  message: { ...request.message, ...members },
});

const nullParams = {
  command: real("server-everything"),
  client: changing("tools/list", withMembers({ params: null })),
  run: async (client) => (await client.names()).length > 0,
  expect: true,
};

export const clients = {
  "params is null": nullParams,
  "initialize has a modern revision in its header": {
    ...add,
    client: changing("initialize", withHeaders({ "mcp-protocol-version": "2026-07-28" })),
  },
  "a response with no Date is refused": {
    ...add,
    async client(request, next) {
      const response = await next(request);
      return response.headers.date ? response : refuse("no Date");
    },
  },
  "as in Rust, -32022 to server/discover is final": {
    ...add,
    entry: { mode: "session" },
    async client(request, next) {
      if (request.message.method === "server/discover") {
        const { error } = await json((await next(request)).body).catch(() => ({}));
        request.state.gaveUp = error?.code === -32022;
      }
      return request.state.gaveUp ? refuse("-32022") : next(request);
    },
  },
  "as in Go, a 404 whose body has an id is not a lost session": {
    ...add,
    async client(request, next) {
      if (request.message.method !== "tools/call" || !request.headers["mcp-session-id"]) {
        return next(request);
      }
      const lost = await next(withHeaders({ "mcp-session-id": "lost" })(request));
      const { id } = await json(lost.body).catch(() => ({}));
      return lost.status === 404 && !id ? next(request) : refuse(`${lost.status} with id ${id}`);
    },
  },
};
