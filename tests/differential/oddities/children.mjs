// Servers on stdio.
import { failure, say } from "../server.mjs";

export const real = (name) => ["node", `node_modules/@modelcontextprotocol/${name}/dist/index.js`];

const respelt = (key, spell) => (message) =>
  JSON.stringify(message).replace(new RegExp(`(?<="${key}":)\\d+`), spell);
const quoted = (digits) => `"${digits}"`;
const fraction = (digits) => `${digits}.0`;

// A client drops progress that arrives with the result, so the tool waits for an answer between.
const reporting = {
  tools: {
    async count(_, { meta: { progressToken }, send, ask }) {
      const params = { progressToken, progress: 1, message: "half" };
      send({ method: "notifications/progress", params });
      await ask("elicitation/create", {
        message: "Go on?",
        requestedSchema: { type: "object", properties: { name: { type: "string" } } },
      });
      return say("counted");
    },
  },
  run: async (client) => [
    await client.call("count"),
    await client.eventually(async () => (await client.request("heard")).includes("half")),
  ],
  expect: ["counted", true],
};

/** Changes the replies to one method. */
const changing =
  (method, change) =>
  (message, { request }) =>
    request.method === method && !message.method ? change(message) : message;
const withResult = (more) => (message) => ({ ...message, result: { ...message.result, ...more } });

export const menu = {
  tools: { menu: () => say("caf\xe9") },
  frame: (message) => Buffer.from(JSON.stringify(message), "latin1"),
  run: (client) => client.call("menu"),
  expect: "caf\ufffd",
  warns: /UTF-8/,
};

const byteOrderMark = { preamble: "\ufeff", warns: /stray bytes/ };
const login = "https://login.example/";

export const children = {
  "nothing is odd": {},
  "nothing is odd, in a modern server": { era: "modern" },

  "an id comes back as a string": { frame: respelt("id", quoted), warns: /\bids?\b/ },
  "an id comes back as a string, in session mode": {
    frame: respelt("id", quoted),
    entry: { mode: "session" },
    warns: /\bids?\b/,
  },
  "an id comes back as a string, from a modern server": {
    era: "modern",
    frame: respelt("id", quoted),
    warns: /\bids?\b/,
  },
  "an id comes back with a fraction": { frame: respelt("id", fraction), warns: /\bids?\b/ },
  "a progress token comes back as a string": {
    ...reporting,
    frame: respelt("progressToken", quoted),
    warns: /token/,
  },
  "a progress token comes back with a fraction": {
    ...reporting,
    frame: respelt("progressToken", fraction),
    warns: /token/,
  },

  "a byte-order mark precedes the first reply, after a restart": {
    ...byteOrderMark,
    tools: { quit: () => process.exit() },
    first: (client) => client.call("quit"),
    expect: [["add", "quit"], "5"],
    warns: [/stray bytes/, /the child ended/],
  },
  "a byte-order mark precedes the first reply, in session mode": {
    ...byteOrderMark,
    entry: { mode: "session" },
  },
  "a prompt with no line end precedes every reply": {
    frame: (message) => `ready> ${JSON.stringify(message)}`,
    warns: /stray bytes/,
    beyond: true,
  },
  "a result is not UTF-8": menu,
  "a result has NaN": {
    frame: changing("tools/call", (message) =>
      JSON.stringify(withResult({ structuredContent: { mean: "NaN" } })(message)).replace(
        '"NaN"',
        "NaN",
      ),
    ),
    warns: /NaN/,
  },
  "a result has no content": {
    tools: { bare: () => ({ structuredContent: {} }) },
    run: (client) => client.call("bare"),
    expect: "",
    except: /Python, legacy/,
  },
  "a result's _meta is null": {
    frame: changing("tools/call", withResult({ _meta: null })),
    except: /TypeScript (1|2, legacy)/,
  },
  "a reply has its id twice": {
    frame: (message) => JSON.stringify(message).replace("{", `{"id":${message.id},`),
    warns: /twice/,
  },
  "a reply has a result and a null error": {
    frame: changing("tools/call", (message) => ({ ...message, error: null })),
    warns: /both a result and an error/,
  },
  "a reply has a member of its own": {
    frame: changing("tools/call", (message) => ({ ...message, took: 3 })),
    except: /TypeScript/,
  },
  "an error has a null id": {
    frame: (message) => (message.error?.code === -32602 ? { ...message, id: null } : message),
    methods: { "tools/call": () => Promise.reject(failure(-32602, "out of paper")) },
    run: (client) => client.call("add").catch(({ code, message }) => [code, /paper/.test(message)]),
    expect: [-32602, true],
    warns: /with no id/,
    beyond: true,
  },

  "server/discover gets no reply": { frame: changing("server/discover", () => undefined) },
  "server/discover gets an error with a null id": {
    frame: changing("server/discover", (message) => ({ ...message, id: null })),
    warns: /with no id/,
  },
  "server/discover spoils the connection": {
    frame(message, { request: { method }, state }) {
      state.spoilt ||= method === "server/discover";
      return state.spoilt
        ? { ...message, result: undefined, error: failure(-32600, "no") }
        : message;
    },
  },
  "initialize is answered with 2024-10-07": {
    hello: { protocolVersion: "2024-10-07" },
    warns: /2024-10-07/,
  },
  "initialize is refused with a list of revisions": {
    frame(message, { request: { method, params } }) {
      if (method !== "initialize" || params.protocolVersion === "2024-11-05") return message;
      const error = failure(-32602, "no", { supported: ["2024-11-05"] });
      return { ...message, result: undefined, error };
    },
    beyond: true,
  },
  "initialize is answered with nulls": {
    hello: { instructions: null, capabilities: { tools: { listChanged: null }, prompts: null } },
    warns: /its handshake has flaws/,
  },
  "a list is said to have changed before the handshake": {
    preamble: '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n',
  },
  // Only a child that is spoken to as modern can ask a shared client for its roots.
  "a server of both eras is slow to start": {
    command: ["sh", "-c", "sleep 3; exec node fixture/main.js both"],
    run: async (client) => /file:/.test(await client.call("test_input_required_result_list_roots")),
    expect: true,
  },

  "a tool needs a URL to be opened first": {
    tools: {
      secret({ key }, { state }) {
        if (state[key]) return say("opened");
        state[key] = true;
        const asked = { mode: "url", url: login, message: "Log in.", elicitationId: key };
        throw failure(-32042, "log in first", { elicitations: [asked] });
      },
    },
    // A legacy client is left to open the URL and call again; a modern one has a handler for it.
    async run(client) {
      const call = () => client.call("secret", { key: client.key });
      if (client.era === "modern") {
        return [await call(), (await client.request("heard")).filter((text) => URL.canParse(text))];
      }
      const { data } = await call().catch((error) => error);
      return [await call(), data.elicitations.map(({ url }) => url)];
    },
    expect: ["opened", [login]],
  },
  "server-everything has a tool that requires a task": {
    command: real("server-everything"),
    async run(client) {
      await client.names();
      const report = await client.call("simulate-research-query", { topic: "tides" });
      return report.split("\n")[0];
    },
    expect: "# Research Report: tides",
    warns: /requires a task/,
    slow: true,
  },
};
