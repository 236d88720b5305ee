// The client that the conformance suite runs: the official SDK on stdio, which knows nothing of
// HTTP or OAuth, in front of `standpipe connect --login`. It uses everything that the server lists.
import { once } from "node:events";
import { createInterface } from "node:readline";

import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

import { here, scratch, standpipe } from "../gateway.js";

const revision = process.env.MCP_CONFORMANCE_PROTOCOL_VERSION;
const isLoggingIn = process.env.MCP_CONFORMANCE_SCENARIO.startsWith("auth/");
const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");

// The suite expects this document's URL as a client id, and nobody fetches it.
const document = "https://conformance-test.local/client-metadata.json";
const own = context.client_id && ["--client-id", context.client_id];
const secret = context.client_secret && ["--client-secret-env", "SECRET"];
const flags = ["--login", "--client-metadata-url", document, ...(own ?? []), ...(secret ?? [])];
const transport = new StdioClientTransport({
  command: standpipe,
  args: ["connect", ...flags, process.argv.at(-1)],
  cwd: here,
  env: { HOME: scratch, BROWSER: "node login/browser.js", SECRET: context.client_secret ?? "" },
  stderr: "pipe",
});
const log = createInterface({ input: transport.stderr });
log.on("line", (line) => {
  console.error(line);
  if (line.includes("cannot log in")) log.emit("error", new Error(line));
});
const failure = once(log, "never");

const client = new Client(
  { name: "driver", version: "1.0.0" },
  {
    capabilities: { elicitation: { form: { applyDefaults: true } }, sampling: {}, roots: {} },
    versionNegotiation: { mode: revision >= "2026" ? { pin: revision } : "legacy" },
  },
);
client.setRequestHandler("elicitation/create", ({ params }) => {
  const content = params.requestedSchema.properties.confirmed ? { confirmed: true } : {};
  return { action: "accept", content };
});

/** On a busy machine a login outlasts the handshake, and the lists are empty until it is over. */
async function listTools() {
  for (;;) {
    const news = once(log, "line");
    news.catch(() => {});
    const { tools } = await client.listTools(undefined, { cacheMode: "refresh" });
    if (tools.length > 0 || !isLoggingIn) return tools;
    await news;
  }
}

async function useEverything() {
  await client.connect(transport);
  const offered = client.getServerCapabilities();
  const tools = await listTools();
  const sum = ({ name }) => ({ name, arguments: name === "add_numbers" ? { a: 2, b: 3 } : {} });
  for (const call of context.toolCalls ?? tools.map(sum)) await client.callTool(call);
  if (isLoggingIn) return;
  for (const { uri } of offered.resources ? (await client.listResources()).resources : []) {
    await client.readResource({ uri });
  }
  for (const { name } of offered.prompts ? (await client.listPrompts()).prompts : []) {
    await client.getPrompt({ name });
  }
}

try {
  await Promise.race([useEverything(), failure]);
} finally {
  log.removeAllListeners("line");
  await client.close();
}
