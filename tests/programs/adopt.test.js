// Each program adds a server with its own command. After `adopt`, two windows of it connect and get
// one child between them, and `--undo` gives the file back.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, readFileSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";

import { programs } from "./programs.js";
import { deadEnd, newUser } from "./users.js";

const standpipe = process.env.STANDPIPE;
const scripted = join(dirname(standpipe), "examples/scripted-child");

/** The file that `mcp add NAME -- COMMAND` writes, from the home directory. */
const files = {
  "claude-code": ".claude.json",
  gemini: "project/.gemini/settings.json",
  opencode: ".config/opencode/opencode.jsonc",
  codex: ".codex/config.toml",
};

/** A user whose home holds all that `adopt` and the daemon look at, the project too. */
function newAdopter(env) {
  const user = newUser(env);
  const inHome = (name) => join(user.env.HOME, name);
  user.cwd = inHome("project");
  Object.assign(user.env, { XDG_RUNTIME_DIR: inHome("run"), STANDPIPE_SYSROOT: inHome("system") });
  for (const name of ["project", "run"]) mkdirSync(inHome(name), { mode: 0o700 });
  return user;
}

for (const [client, file] of Object.entries(files)) {
  test(`two windows of ${client} get one child`, async (t) => {
    const proxy = await deadEnd(t);
    const user = newAdopter(proxy.env);
    const options = { cwd: user.cwd, env: user.env, encoding: "utf8" };
    const run = (...args) => execFileSync(standpipe, args, options);
    const read = (path) => readFileSync(join(user.env.HOME, path), "utf8");
    const windows = [0, 1].map(() => ({ ...user, output: "" }));
    t.after(() => {
      if (!t.passed) {
        const status = spawnSync(standpipe, ["status", "local"], options).stdout;
        t.diagnostic([user, ...windows].map(({ output }) => output).join("\n") + status);
      }
      spawnSync(standpipe, ["stop"], options);
    });

    // Gemini takes the program before the `--`, and the others after it.
    const words = client === "gemini" ? [scripted, "--"] : ["--", scripted];
    const added = await programs[client].add(user, ["mine", ...words, "--dir", user.env.HOME]);
    assert.equal(added, 0);
    const original = read(file);
    assert.match(run("adopt", "--yes"), /Changed 1 entry in 1 file/);
    run("adopt", "--undo", "--yes");
    assert.equal(read(file), original);

    run("adopt", "--yes");
    const adopted = read(file);
    for (const listed of await Promise.all(windows.map(programs[client].list))) {
      assert.deepEqual(listed.map(({ name, connected }) => [name, connected]), [["mine", true]]);
    }
    const starts = read("journal").split("\n").filter((line) => line.split("\t")[3] === "start");
    assert.equal(starts.length, 1);
    assert.match(run("status", "local"), /\bmine\b/);
    run("stop");
    assert.deepEqual(proxy.asked, [], "the program must not call out");

    // Claude Code writes its file again as it runs. What it wrote must stay.
    const used = read(file);
    rmSync(join(user.env.XDG_STATE_HOME, "standpipe/backups"), { recursive: true });
    run("adopt", "--undo", "--yes");
    if (used === adopted) return assert.equal(read(file), original);
    const expected = JSON.parse(used);
    const servers = (config) => config.projects?.[user.cwd] ?? config;
    servers(expected).mcpServers = servers(JSON.parse(original)).mcpServers;
    assert.equal(read(file), JSON.stringify(expected, null, 2));
  });
}
