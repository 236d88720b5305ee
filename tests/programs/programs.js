// How each program is given a config, kept off the network, and asked about its servers. None is
// logged in or given a prompt, so no model is called.
//
// `file` is where the config goes, under the user's directory. `list` gives each server's name with
// whether it is connected and, if the program says, its tools. `add` runs its `mcp add`.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { stripVTControlCharacters } from "node:util";

const installed = (path) => join(import.meta.dirname, "node_modules", path);

export function place(path, text) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text);
}

/** Starts a program for `user`, with its `env` and the user's own variables and no others. */
function start(user, { path, env, prepare }, args) {
  prepare?.(user);
  const variables = { ...user.env, ...env?.(user) };
  const child = spawn(installed(path), args, { cwd: user.cwd, env: variables, timeout: 120_000 });
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding("utf8").on("data", (text) => (user.output += text));
  }
  return child;
}

/** Runs a program to its end, and gives its exit status. */
async function finish(user, program, args) {
  const child = start(user, program, args);
  child.stdin.end();
  return (await once(child, "close"))[0];
}

/** Runs `mcp list`, where the program's `row` matches a server's `name` and its `state`. */
async function mcpList(user, program) {
  await finish(user, program, ["mcp", "list"]);
  return [...stripVTControlCharacters(user.output).matchAll(program.row)].map(({ groups }) => ({
    name: groups.name,
    connected: groups.state.toLowerCase() === "connected",
  }));
}

const claudeCode = {
  path: `@anthropic-ai/claude-code-linux-${process.arch}/claude`,
  env: () => ({
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
    DISABLE_AUTOUPDATER: "1",
    ENABLE_CLAUDEAI_MCP_SERVERS: "false",
  }),
  row: /^(?<name>.+?): (http|\/).*? - \S+ (?<state>.+)$/gm,
};

const gemini = {
  path: ".bin/gemini",
  prepare(user) {
    const path = join(user.env.HOME, ".gemini/settings.json");
    const settings = JSON.stringify({
      general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
      privacy: { usageStatisticsEnabled: false },
      telemetry: { enabled: false },
    });
    if (!existsSync(path)) place(path, settings);
  },
  env: (user) => ({
    GEMINI_CLI_SYSTEM_SETTINGS_PATH: join(user.root, "absent.json"),
    GEMINI_CLI_TRUST_WORKSPACE: "true",
  }),
  row: /^\S (?<name>.+?): (http|\/).* - (?<state>.+)$/gm,
};

const opencode = {
  path: `opencode-linux-${process.arch}/bin/opencode`,
  env: () => ({
    OPENCODE_DISABLE_AUTOUPDATE: "1",
    OPENCODE_DISABLE_DEFAULT_PLUGINS: "1",
    OPENCODE_DISABLE_LSP_DOWNLOAD: "1",
    OPENCODE_DISABLE_MODELS_FETCH: "1",
    OPENCODE_PURE: "1",
    // It installs its plugin library beside any config that it reads.
    npm_config_offline: "true",
  }),
  row: /^\S +[✓✗⚠○] (?<name>\S+) (?<state>.+)$/gm,
};

const codex = { path: ".bin/codex" };

/** `codex mcp list` only prints the config, so this asks the server behind Codex's own windows. */
async function codexList(user) {
  const settings = [
    "check_for_update_on_startup=false",
    "analytics.enabled=false",
    "feedback.enabled=false",
    "features.apps=false",
    "features.plugins=false",
    "cli_auth_credentials_store=file",
    "mcp_oauth_credentials_store=file",
  ];
  const args = [...settings.flatMap((setting) => ["--config", setting]), "app-server"];
  const child = start(user, codex, args);
  const closed = once(child, "close");
  const send = (message) => child.stdin.write(`${JSON.stringify(message)}\n`);
  send({ id: 1, method: "initialize", params: { clientInfo: { name: "test", version: "1" } } });
  let servers = [];
  for await (const line of createInterface({ input: child.stdout })) {
    const { id, result } = JSON.parse(line);
    if (id === 1) {
      send({ method: "initialized" });
      send({ id: 2, method: "mcpServerStatus/list", params: {} });
    } else if (id === 2) {
      servers = result?.data ?? [];
      child.stdin.end();
    }
  }
  await closed;
  return servers.map(({ name, serverInfo, toolsError, tools }) => ({
    name,
    connected: serverInfo !== null && toolsError === null,
    tools: Object.keys(tools),
  }));
}

function described(program, file, list = mcpList) {
  return {
    file,
    list: (user) => list(user, program),
    add: (user, words) => finish(user, program, ["mcp", "add", ...words]),
  };
}

/** By the name that `--emit` and `adopt` take. */
export const programs = {
  "claude-code": described(claudeCode, "home/.claude.json"),
  gemini: described(gemini, "project/.gemini/settings.json"),
  opencode: described(opencode, "home/.config/opencode/opencode.json"),
  codex: described(codex, "home/.codex/config.toml", codexList),
};
