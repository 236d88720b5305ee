// Servers whose lists, names or handshakes are hard to merge.
import { say, tool } from "../server.mjs";
import { real } from "./children.mjs";

/** A server that lists `item` after `add`. */
const listing = (item) => ({ methods: { "tools/list": () => ({ tools: [tool("add"), item] }) } });
/** An item for which a client refuses the whole list. */
const refused = { except: /own route/, warns: /merged list/ };

/** Methods for an `add` whose result has `member`, by a schema whose `$id` is always the same. */
export function structured(member, more) {
  const outputSchema = { $id: "https://example.test/out", type: "object", required: [member] };
  return {
    "tools/list": () => ({ tools: [tool("add", { outputSchema, ...more })] }),
    "tools/call": ({ arguments: { a, b } }) => ({
      ...say(`${a + b}`),
      structuredContent: { [member]: a + b },
    }),
  };
}

const paged = (page) => ({
  methods: { "tools/list": ({ cursor }) => page(cursor) },
  expect: [["add", "more"], "5"],
});

const tasks = "io.modelcontextprotocol/tasks";
const task = (taskId, status) => {
  const time = new Date().toISOString();
  return { taskId, status, createdAt: time, lastUpdatedAt: time, ttlMs: null, pollIntervalMs: 10 };
};

const app = { command: ["node", "fixture/app.js"], entry: { "child-revision": "2025-11-25" } };
const chrome = {
  server: "io.github.ChromeDevTools/chrome-devtools-mcp",
  tools: { click: () => say("clicked") },
  expect: "clicked",
};

export const merged = {
  "a tool's inputSchema is empty": {
    ...listing({ name: "bare", inputSchema: {} }),
    ...refused,
    expect: [["add", "bare"], "5"],
    beyond: true,
  },
  "a tool has no inputSchema": {
    ...listing({ name: "bare" }),
    ...refused,
    expect: [["add", "bare"], "5"],
    beyond: true,
  },
  "a tool's description is null": {
    ...listing(tool("mute", { description: null })),
    ...refused,
    except: /TypeScript.*own route/,
    expect: [["add", "mute"], "5"],
  },
  "a tool has no name": { ...listing(tool(undefined)), ...refused, beyond: true },
  "an outputSchema has the $id of another server's": {
    methods: structured("total"),
    warns: /\$id/,
  },

  "nextCursor never changes": {
    ...paged(() => ({ tools: [tool("add"), tool("more")], nextCursor: "again" })),
    warns: /ursor/,
  },
  "nextCursor is empty": paged((cursor) =>
    cursor === "" ? { tools: [tool("more")] } : { tools: [tool("add")], nextCursor: "" },
  ),
  "tools are not declared": {
    hello: { capabilities: {} },
    except: /TypeScript 2.*own route/,
    warns: /declar/,
  },

  "there are instructions": {
    hello: { instructions: "Add small numbers." },
    run: ({ instructions }) => ["Add small numbers.", "odd"].map((s) => instructions?.includes(s)),
    expect: [true, false],
    merged: [true, true],
  },
  "there is an extension": {
    era: "modern",
    hello: { capabilities: { tools: {}, extensions: { "example.test/sums": { most: 9 } } } },
    run: ({ capabilities }) => capabilities.extensions?.["example.test/sums"],
    expect: { most: 9 },
  },
  "a call becomes a task if the client takes them": {
    era: "modern",
    hello: { capabilities: { tools: {}, extensions: { [tasks]: {} } } },
    tools: {
      work: (_, { meta }) =>
        meta["io.modelcontextprotocol/clientCapabilities"].extensions?.[tasks]
          ? { resultType: "task", ...task("job", "working") }
          : say("done at once"),
    },
    methods: {
      "tasks/get": ({ taskId }) => ({ ...task(taskId, "completed"), result: say("done") }),
    },
    async run(client) {
      const declared = client.era === "legacy" || tasks in client.capabilities.extensions;
      return [declared, (await client.call("work")).startsWith("done")];
    },
    expect: [true, true],
  },

  "a tool adds a resource, and nothing says so": {
    hello: { capabilities: { tools: {}, resources: {} } },
    tools: {
      note({ name }, { state }) {
        state[name] = { name, uri: `note://${name}` };
        return say("noted");
      },
    },
    methods: {
      "resources/list": (_, { state }) => ({ resources: Object.values(state) }),
      "resources/templates/list": () => ({ resourceTemplates: [] }),
    },
    async run(client) {
      const listed = async () => (await client.names("resources")).includes(client.key);
      return [await listed(), await client.call("note", { name: client.key }), await listed()];
    },
    expect: [false, "noted", true],
  },
  "server-filesystem asks for roots outside a call": {
    command: real("server-filesystem"),
    entry: { mode: "session" },
    run: (client) =>
      client.eventually(async () => /\/root$/.test(await client.call("list_allowed_directories"))),
    expect: true,
    only: "merged",
  },

  "the server's name is long": {
    ...chrome,
    run: async (client) => client.call((await client.names()).find((name) => /click$/.test(name))),
  },
  "the server's name is long, and a tool is called by its old hashed name": {
    ...chrome,
    run: (client) => client.call("io-github-ChromeDevTools-chrome-devtool_0b5a7fe0"),
    only: "merged",
    beyond: true,
  },
  "a name has a dot, and there is no prefix": {
    tools: { "a.b": () => say("dotted") },
    entry: { prefix: "" },
    run: async (client) => [await client.names(), await client.call("a.b")],
    expect: [["add", "a.b"], "dotted"],
  },

  "an App has tools only for a client with the UI extension": {
    ...app,
    run: (client) => client.names(),
    expect: ["add", "clock", "tick"],
  },
  "an App's page is named only by its tool": {
    ...app,
    async run(client) {
      const clock = (await client.items("tools")).find(({ name }) => name.endsWith("clock"));
      return client.read(clock._meta.ui.resourceUri);
    },
    expect: "<p>A clock</p>",
  },
  "an App's page calls its tool with no prefix": {
    ...app,
    run: (client) => client.callExactly("tick"),
    expect: "tock",
  },
  "an App's page calls a tool whose name two servers have": {
    ...app,
    run: (client) => client.callExactly("add", { a: 2, b: 3 }).catch(({ code }) => code),
    expect: "5",
    merged: -32602,
    warns: /could belong to any/,
  },
};
