// What a program runs in: a home of its own, and no way out to the network.
import { mkdirSync, mkdtempSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";

import { listen, scratch } from "../deploy/harness.mjs";

/** A home, a project and an environment of their own. */
export function newUser(env) {
  const root = mkdtempSync(join(scratch, "user-"));
  const [HOME, TMPDIR, cwd] = ["home", "tmp", "project"].map((name) => join(root, name));
  for (const directory of [HOME, TMPDIR, cwd]) mkdirSync(directory);
  const directories = {
    XDG_CACHE_HOME: join(HOME, ".cache"),
    XDG_CONFIG_HOME: join(HOME, ".config"),
    XDG_DATA_HOME: join(HOME, ".local/share"),
    XDG_STATE_HOME: join(HOME, ".local/state"),
  };
  const PATH = `${dirname(process.execPath)}:/usr/bin:/bin`;
  return { root, cwd, env: { HOME, TMPDIR, PATH, ...directories, ...env }, output: "" };
}

/** A proxy that forwards nothing, and notes in `asked` where a program tried to go. */
export async function deadEnd(t) {
  const asked = [];
  const refuse = (request) => {
    asked.push(request.url);
    request.socket.destroy();
  };
  const url = `http://127.0.0.1:${await listen(t, createServer(refuse).on("connect", refuse))}`;
  return { asked, env: { HTTP_PROXY: url, HTTPS_PROXY: url, NO_PROXY: "127.0.0.1" } };
}
