// The odd server over HTTP, and a proxy that makes any client odd.
//
// Both take a middleware, `(request, next) => response`. A request is `{method, url, headers,
// message, state}`, and a response `{status, headers, body}`, whose body is bytes or a stream.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, request as httpRequest } from "node:http";
import { PassThrough, pipeline } from "node:stream";

import { Peer } from "./server.mjs";

export const json = { "content-type": "application/json" };
export const events = { "content-type": "text/event-stream" };
const event = (frame) => `event: message\ndata: ${frame}\n\n`;

/** Serves until the end of the test `t`, and gives the origin. */
async function listen(t, handler, middleware = (request, next) => next(request)) {
  const state = {};
  async function respond(incoming, outgoing) {
    const { method, url, headers } = incoming;
    const text = Buffer.concat(await incoming.toArray()).toString();
    const request = { method, url, headers, message: text ? JSON.parse(text) : {}, state };
    const { status = 200, headers: head, body } = await middleware(request, handler);
    outgoing.writeHead(status, head);
    if (!body?.pipe) return outgoing.end(body);
    outgoing.flushHeaders();
    pipeline(body, outgoing, () => {});
  }
  const server = createServer({ keepAliveTimeout: 0 }, (incoming, outgoing) =>
    respond(incoming, outgoing).catch((error) => outgoing.destroy(error)),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}

/** Replies with JSON, or with a stream if something precedes the reply. */
async function post(peer, message) {
  const { promise, resolve } = Promise.withResolvers();
  let stream;
  peer
    .receive(message, (frame, isReply) => {
      if (isReply && !stream) return resolve({ headers: json, body: frame });
      stream ??= new PassThrough();
      stream[isReply ? "end" : "write"](event(frame));
      resolve({ headers: events, body: stream });
    })
    .then(() => resolve({ status: 202 }));
  return promise;
}

function streamable(oddity) {
  const sessions = new Map();
  const stateless = oddity.era === "modern" && new Peer(oddity);
  return async ({ method, headers, message }) => {
    if (method !== "POST") return { status: 405 };
    if (stateless) return post(stateless, message);
    if (message.method === "initialize") {
      const id = randomUUID();
      const response = await post(sessions.set(id, new Peer(oddity)).get(id), message);
      return { ...response, headers: { ...response.headers, "mcp-session-id": id } };
    }
    const id = headers["mcp-session-id"];
    return sessions.has(id) ? post(sessions.get(id), message) : { status: id ? 404 : 400 };
  };
}

function sse(oddity) {
  const sessions = new Map();
  return ({ method, url, message }) => {
    if (method === "GET") {
      const [endpoint, stream] = [`/messages?session=${randomUUID()}`, new PassThrough()];
      sessions.set(endpoint, { peer: new Peer(oddity), stream });
      stream.write(`event: endpoint\ndata: ${endpoint}\n\n`);
      return { headers: events, body: stream };
    }
    if (!sessions.has(url)) return { status: 405 };
    const { peer, stream } = sessions.get(url);
    peer.receive(message, (frame) => stream.write(event(frame)));
    return { status: 202 };
  };
}

/** Starts a remote server with this oddity, and gives its URL. */
export async function remote(t, oddity) {
  const handler = (oddity.sse ? sse : streamable)(oddity);
  return `${await listen(t, handler, oddity.remote)}/mcp`;
}

/** Gives a URL that leads to `url` by way of `middleware`. */
export async function proxy(t, url, middleware) {
  async function forward({ method, headers: given, message }) {
    const headers = { ...given, host: new URL(url).host };
    delete headers["content-length"];
    if (!headers.upgrade) delete headers.connection;
    const outgoing = httpRequest(url, { method, headers, agent: false });
    outgoing.on("error", () => {}).end(method === "POST" ? JSON.stringify(message) : undefined);
    const [body] = await once(outgoing, "response");
    delete body.headers.connection;
    return { status: body.statusCode, headers: body.headers, body };
  }
  return `${await listen(t, forward, middleware)}/mcp`;
}
