// Drives the official TypeScript clients for drivers.mjs, which describes the orders and reports.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const require = createRequire(new URL("../interop/package.json", import.meta.url));
const sdk1 = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);
const sdk2 = (path = "") => require(`@modelcontextprotocol/client${path}`);

const identity = { name: "differential", version: "1.0.0" };
const capabilities = {
  elicitation: { form: {}, url: {} },
  roots: {},
  extensions: { "io.modelcontextprotocol/ui": { mimeTypes: ["text/html;profile=mcp-app"] } },
};
// The comparer decides how long to wait.
const timeout = 2 ** 30;

function version1() {
  const client = new (sdk1("client/index").Client)(identity, { capabilities });
  const { ElicitRequestSchema, ListRootsRequestSchema } = sdk1("types");
  const schemas = {
    "elicitation/create": ElicitRequestSchema,
    "roots/list": ListRootsRequestSchema,
  };
  return {
    client,
    transports: {
      stdio: sdk1("client/stdio").StdioClientTransport,
      http: sdk1("client/streamableHttp").StreamableHTTPClientTransport,
      sse: sdk1("client/sse").SSEClientTransport,
    },
    handle: (method, handler) => client.setRequestHandler(schemas[method], handler),
    // This makes a task of a call if the tool is listed as one that takes them.
    async call(params, options) {
      const stream = client.experimental.tasks.callToolStream(params, undefined, options);
      return sdk1("shared/responseMessage").takeResult(stream);
    },
  };
}

function version2(mode) {
  const tasks = mode === "auto" ? new (sdk2("/ext/tasks").TasksClientExtension)() : undefined;
  const options = { capabilities, versionNegotiation: { mode }, extensions: tasks ? [tasks] : [] };
  const client = new (sdk2().Client)(identity, options);
  return {
    client,
    transports: {
      stdio: sdk2("/stdio").StdioClientTransport,
      http: sdk2().StreamableHTTPClientTransport,
      sse: sdk2().SSEClientTransport,
    },
    handle: (method, handler) => client.setRequestHandler(method, handler),
    async call(params, options) {
      if (client.getProtocolEra() !== "modern") return client.callTool(params, options);
      const { task, result } = await tasks.callTool(params, options);
      return result ?? (await tasks.waitFor(task.taskId)).result;
    },
  };
}

const connections = new Map();

async function open(key, { sdk, mode, front, target, root }) {
  const { client, transports, handle, call } = sdk === 1 ? version1() : version2(mode);
  const heard = [];
  handle("roots/list", () => ({ roots: [{ uri: root }] }));
  handle("elicitation/create", ({ params }) => {
    heard.push(params.url ?? params.message);
    return params.url ? { action: "accept" } : { action: "accept", content: { name: "Ada" } };
  });
  const place = front === "stdio" ? { ...target, stderr: "ignore" } : new URL(target);
  const transport = new transports[front](place);
  const onprogress = ({ message }) => heard.push(message);
  connections.set(key, {
    close: () => Promise.allSettled([client.close(), transport.close()]),
    heard: () => heard,
    "tools/call": (params) => call(params, { timeout, onprogress }),
    "tools/list": (params) => client.listTools(params, { timeout }),
    "prompts/list": (params) => client.listPrompts(params, { timeout }),
    "resources/list": (params) => client.listResources(params, { timeout }),
    "resources/read": (params) => client.readResource(params, { timeout }),
  });
  await client.connect(transport, { timeout });
  return {
    era: client.getProtocolEra?.() ?? "legacy",
    capabilities: client.getServerCapabilities(),
    instructions: client.getInstructions(),
  };
}

async function obey({ id, key, method, params }) {
  const report = (outcome) => console.log(JSON.stringify({ id, ...outcome }));
  try {
    const work = method === "open" ? open(key, params) : connections.get(key)[method](params);
    report({ result: await work });
  } catch ({ code, message, data }) {
    report({ error: { code, message, data } });
  }
}

// The SDKs log to the console, and stdout is for reports.
console.debug = console.info = console.warn = () => {};
for await (const line of createInterface({ input: process.stdin })) obey(JSON.parse(line));
process.exit();
