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

const listingWith = (params) => ({
  client: changing("tools/list", withMembers({ params })),
  run: async (client) => (await client.names()).length > 0,
  expect: true,
  warns: /a client gave params as/,
});

export const clients = {
  "params is null, to server-everything": {
    ...listingWith(null),
    command: real("server-everything"),
  },
  "params is an empty array": { ...listingWith([]), beyond: true },
  "a notification has a null id": {
    ...add,
    client: changing("notifications/initialized", withMembers({ id: null })),
    warns: /a client gave id as null/,
  },
  "notifications/initialized has an id": {
    ...add,
    client: changing("notifications/initialized", withMembers({ id: "extra" })),
  },
  "the header keeps the unknown revision that initialize asked for": {
    ...add,
    client(request, next) {
      const { method, params } = request.message;
      if (!isLegacy(request.message)) return next(request);
      if (method === "initialize") params.protocolVersion = "2099-01-01";
      return next(withHeaders({ "mcp-protocol-version": "2099-01-01" })(request));
    },
    beyond: true,
  },
  "a call offers to upgrade to HTTP/2": {
    ...add,
    client: changing("tools/call", withHeaders({ connection: "Upgrade", upgrade: "h2c" })),
  },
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
