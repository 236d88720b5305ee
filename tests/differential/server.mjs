// A small MCP server on no SDK, so that it can take on any oddity. It has one tool, `add`.
import { EventEmitter, once } from "node:events";

export const say = (text) => ({ content: [{ type: "text", text }] });
export const tool = (name, more) => ({ name, inputSchema: { type: "object" }, ...more });
export const failure = (code, message, data) => ({ code, message, data });

const serverInfo = { name: "odd", version: "1.0.0" };
const cached = /\/list$|^resources\/read$|^server\/discover$/;

/** One client's conversation with the server. */
export class Peer {
  /** For an oddity's own use. */
  state = {};
  #oddity;
  #methods;
  #answers = new EventEmitter();
  #questions = 0;

  constructor(oddity) {
    const { era, hello, methods } = oddity;
    const tools = { add: ({ a, b }) => say(`${a + b}`), ...oddity.tools };
    const about = { capabilities: { tools: {} }, ...hello };
    const opening =
      era === "modern"
        ? { "server/discover": () => ({ supportedVersions: ["2026-07-28"], ...about }) }
        : { initialize: ({ protocolVersion }) => ({ protocolVersion, serverInfo, ...about }) };
    this.#oddity = oddity;
    this.#methods = {
      ...opening,
      ping: () => ({}),
      "tools/list": () => ({ tools: Object.keys(tools).map((name) => tool(name)) }),
      "tools/call"({ name, arguments: args }, context) {
        if (!tools[name]) throw failure(-32602, `no tool ${name}`);
        return tools[name](args, context);
      },
      ...methods,
    };
  }

  /** Handles a message, and gives `write` each frame that it causes. */
  async receive(request, write) {
    const { id, method, params = {} } = request;
    if (method === undefined) return void this.#answers.emit(`${id}`, request);
    if (id === undefined) return;

    const { frame = (message) => message, era } = this.#oddity;
    const { state } = this;
    const send = (members) => {
      const framed = frame({ jsonrpc: "2.0", ...members }, { request, state });
      if (framed === undefined) return;
      const isText = typeof framed === "string" || Buffer.isBuffer(framed);
      write(Buffer.from(isText ? framed : JSON.stringify(framed)), members.method === undefined);
    };
    const ask = async (method, params) => {
      const id = ++this.#questions;
      send({ id, method, params });
      return (await once(this.#answers, `${id}`))[0];
    };
    try {
      if (!this.#methods[method] || (era === "modern" && !params._meta)) {
        throw failure(-32601, `no method ${method}`);
      }
      const result = await this.#methods[method](params, { meta: params._meta, state, send, ask });
      const lifetime = cached.test(method) && { ttlMs: 0, cacheScope: "private" };
      const modern = era === "modern" && { resultType: "complete", ...lifetime };
      send({ id, result: { ...modern, ...result } });
    } catch (error) {
      if (error instanceof Error) throw error;
      send({ id, error });
    }
  }
}
