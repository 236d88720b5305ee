// How each program is given a config, kept off the network, and asked about its servers. None is
// logged in or given a prompt, so no model is called.
//
// `file` is where the config goes, under the user's directory. `list` gives each server's name with
// whether it is connected and, if the program says, its tools.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { stripVTControlCharacters } from "node:util";

const installed = (path) => join(import.meta.dirname, "node_modules", path);

export function place(path, text) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text);
}

/** Starts a program for `user`, with `env` and the user's own variables and no others. */
function start(user, path, args, env) {
  const options = { cwd: user.cwd, env: { ...user.env, ...env }, timeout: 120_000 };
  const child = spawn(installed(path), args, options);
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding("utf8").on("data", (text) => (user.output += text));
  }
  return child;
}

/** Runs `mcp list`, where `row` matches a server's `name` and its `state`. */
async function mcpList(user, path, env, row) {
  const child = start(user, path, ["mcp", "list"], env);
  child.stdin.end();
  await once(child, "close");
  return [...stripVTControlCharacters(user.output).matchAll(row)].map(({ groups }) => ({
    name: groups.name,
    connected: groups.state.toLowerCase() === "connected",
  }));
}

function claudeCode(user) {
  const env = {
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
    DISABLE_AUTOUPDATER: "1",
    ENABLE_CLAUDEAI_MCP_SERVERS: "false",
  };
  const path = `@anthropic-ai/claude-code-linux-${process.arch}/claude`;
  return mcpList(user, path, env, /^(?<name>.+?): http.*? - \S+ (?<state>.+)$/gm);
}

function gemini(user) {
  const settings = JSON.stringify({
    general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
    privacy: { usageStatisticsEnabled: false },
    telemetry: { enabled: false },
  });
  place(join(user.env.HOME, ".gemini/settings.json"), settings);
  const env = {
    GEMINI_CLI_SYSTEM_SETTINGS_PATH: join(user.root, "absent.json"),
    GEMINI_CLI_TRUST_WORKSPACE: "true",
  };
  return mcpList(user, ".bin/gemini", env, /^\S (?<name>.+?): http.* - (?<state>.+)$/gm);
}

function opencode(user) {
  const env = {
    OPENCODE_DISABLE_AUTOUPDATE: "1",
    OPENCODE_DISABLE_DEFAULT_PLUGINS: "1",
    OPENCODE_DISABLE_LSP_DOWNLOAD: "1",
    OPENCODE_DISABLE_MODELS_FETCH: "1",
    OPENCODE_PURE: "1",
    // It installs its plugin library beside any config that it reads.
    npm_config_offline: "true",
  };
  const path = `opencode-linux-${process.arch}/bin/opencode`;
  return mcpList(user, path, env, /^\S +[✓✗⚠○] (?<name>\S+) (?<state>.+)$/gm);
}

/** `codex mcp list` only prints the config, so this asks the server behind Codex's own windows. */
async function codex(user) {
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
  const child = start(user, ".bin/codex", args, {});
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

/** By the name that `--emit` takes. */
export const programs = {
  "claude-code": { file: "home/.claude.json", list: claudeCode },
  gemini: { file: "project/.gemini/settings.json", list: gemini },
  opencode: { file: "home/.config/opencode/opencode.json", list: opencode },
  codex: { file: "home/.codex/config.toml", list: codex },
};
