// Starts the binary in $STANDPIPE, and describes the servers to put behind it.
//
// servers.json, which the Python tests read too, gives each server's command, the eras that it
// speaks, the revision that standpipe should settle on, and a tour: steps of a method, its params
// and some text that the outcome must hold. $DIR is a scratch directory, and `varies` matches text
// that depends on the clock.
import { spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { mkdtempSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

export const here = import.meta.dirname;
export const standpipe = process.env.STANDPIPE ?? join(here, "../../target/debug/standpipe");

export const scratch = realpathSync(mkdtempSync(join(tmpdir(), "standpipe-interop-")));
process.on("exit", () => rmSync(scratch, { recursive: true }));

export const servers = JSON.parse(
  readFileSync(join(here, "servers.json"), "utf8").replaceAll("$DIR", scratch),
);

export const fixture = (era) => ["node", "fixture/main.js", era];

/** What a process is started with, beyond the caller's own environment. */
export const surroundings = (env) => ({
  cwd: here,
  env: { ...process.env, XDG_STATE_HOME: scratch, ...env },
});

/** Resolves once `holds` is true, which is asked again at each "change" of `emitter`. */
export async function until(emitter, holds) {
  const signal = AbortSignal.timeout(60_000);
  while (!holds()) await once(emitter, "change", { signal });
}

/** Runs `standpipe serve ARGS` until the end of the test `t`. Resolves when `children` are ready. */
export async function serve(t, args, { env, children = 1 } = {}) {
  const child = spawn(standpipe, ["serve", "--listen", "127.0.0.1:0", ...args], {
    ...surroundings(env),
    stdio: ["ignore", "inherit", "pipe"],
  });
  const closed = once(child, "close");
  const changes = new EventEmitter();
  let log = "";
  createInterface({ input: child.stderr }).on("line", (line) => {
    log += `${line}\n`;
    changes.emit("change");
  });
  /** Ends standpipe, and gives all that it logged. */
  async function stop() {
    child.kill("SIGTERM");
    await closed;
    return log;
  }
  t.after(async () => {
    await stop();
    const [status] = await closed;
    if (!t.passed || status !== 0) t.diagnostic(log);
    t.assert.equal(status, 0, "standpipe's exit status");
  });

  const origin = () => log.match(/listening on (http:\S+)\/mcp/)?.[1];
  const ready = () => log.match(/child \d+ ready/g)?.length ?? 0;
  await Promise.race([
    until(changes, () => origin() && ready() >= children),
    closed.then(() => Promise.reject(new Error(`standpipe ended:\n${log}`))),
  ]);
  const logged = (pattern) => until(changes, () => pattern.test(log));
  return { origin: origin(), logged, stop };
}
